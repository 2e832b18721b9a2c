"""Quarantines the daemon's corrupt files by renaming them."""

import time
from contextlib import suppress
from pathlib import Path


def quarantine_file(path: Path, *sidecar_suffixes: str) -> str:
    """Rename `path` and its sidecar files, and return a message that reports the outcome."""
    quarantine_path = f"{path}.damaged-{int(time.time())}"
    try:
        for suffix in sidecar_suffixes:
            with suppress(FileNotFoundError):
                Path(f"{path}{suffix}").replace(quarantine_path + suffix)
        path.replace(quarantine_path)
    except OSError as error:
        return f"{path} is damaged, and cannot be renamed: {error.strerror}"
    return f"{path} was damaged; it is kept as {Path(quarantine_path).name}"
