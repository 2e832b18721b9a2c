"""Delete Irrlicht's data.

Files are matched by name, since the Go implementation uses the same directory on macOS.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from irrlicht_install.changes import remove_if_empty
from irrlicht_ipc.paths import Paths

_STATE_FILE_PATTERNS = (
    ".irrlicht-*.tmp",
    "audit.jsonl*",
    "blackbox.json*",
    "budget.json*",
    "daemon-keeper.lock",
    "daemon.lock",
    "daemon.sock",
    "history.db*",
    "learning.json*",
    "leftovers.json*",
    "snoozes.json*",
    "limits.json*",
    "oom_scores.json*",
    "paused.json*",
    "popover.lock",
    "prices.json*",
    "quota.json*",
    "redaction.json*",
    "retired.json*",
    "spend.json*",
    "timeline.db*",
    "stopped",
    "tray-keeper.lock",
    "tray.lock",
    "tray.sock",
    "web-token.json*",
    "graphiti/.irrlicht-*.tmp",
    "graphiti/*.json*",
    "incidents/.irrlicht-*.tmp",
    "incidents/*.json*",
    "instances/.irrlicht-*.tmp",
    "instances/*.json.damaged-*",
    "logs/daemon.log*",
    "logs/daemon.stderr",
    "logs/hook.log*",
    "logs/tray.stderr",
    "spool/[0-9]*.[0-9]*-[0-9]*.json",
    "spool/[0-9]*.[0-9]*-[0-9]*.tmp",
)
_SESSION_FILE_MARKER = b'"pid_birth"'


def purge(paths: Paths) -> list[Path]:
    """Delete the state and config files. Return the directories that still contain other files."""
    files = [file for pattern in _STATE_FILE_PATTERNS for file in paths.state.glob(pattern)]
    files += paths.backups.glob("*")
    files += filter(_has_session_marker, paths.instances.glob("*.json"))
    for file in (*files, paths.config):
        if not file.is_dir():
            file.unlink(missing_ok=True)
    shutil.rmtree(paths.state / "resuming", ignore_errors=True)
    root_directories = dict.fromkeys([paths.state, paths.config.parent])
    subdirectories = (paths.instances, paths.logs, paths.spool, paths.backups)
    for directory in (
        *subdirectories,
        paths.state / "incidents",
        paths.state / "graphiti",
        *root_directories,
    ):
        remove_if_empty(directory)
    return [directory for directory in root_directories if directory.exists()]


def _has_session_marker(path: Path) -> bool:
    with suppress(OSError):
        return _SESSION_FILE_MARKER in path.read_bytes()
    return False
