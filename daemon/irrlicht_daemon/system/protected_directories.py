"""The directories for which macOS shows a permission dialog, which names Python."""

import os
import sys
from pathlib import Path, PurePath

_MACOS_DIRECTORIES = ("Desktop", "Documents", "Downloads", "Library/Mobile Documents")
DIRECTORIES = _MACOS_DIRECTORIES if sys.platform == "darwin" else ()
_ENV_VARIABLE = "IRRLICHT_READS_PROTECTED_FOLDERS"
"""The setting is stored in the environment, so that worker processes inherit it."""


def allow(is_allowed: bool) -> None:
    """Set whether the daemon and its workers may read the protected directories."""
    os.environ[_ENV_VARIABLE] = "1" if is_allowed else ""


def may_read(directory: str) -> bool:
    """Return whether `directory` may be read without an explicit request from the user."""
    return bool(os.environ.get(_ENV_VARIABLE)) or not any(
        PurePath(directory).is_relative_to(Path.home() / name) for name in DIRECTORIES
    )
