"""The paths of Irrlicht's files, with helpers for atomic writes and lock files."""

import fcntl
import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

from irrlicht_ipc import directories


@dataclass(frozen=True)
class Paths:
    """The state directory, the config file, and the paths that are derived from them."""

    state: Path
    config: Path

    @classmethod
    def from_environment(cls) -> Self:
        return cls(
            Path(directories.get_state_directory()),
            Path(directories.get_config_directory(), "config.toml"),
        )

    @property
    def socket(self) -> Path:
        return self.state / directories.SOCKET_NAME

    @property
    def daemon_lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def stopped(self) -> Path:
        """An empty file that exists from `irrlicht daemon stop` until the next start."""
        return self.state / "stopped"

    @property
    def tray_lock(self) -> Path:
        return self.state / "tray.lock"

    @property
    def tray_socket(self) -> Path:
        """The tray's datagram socket. Any datagram opens or closes the popover."""
        return self.state / "tray.sock"

    @property
    def instances(self) -> Path:
        return self.state / "instances"

    @property
    def history(self) -> Path:
        return self.state / "history.db"

    @property
    def audit(self) -> Path:
        return self.state / "audit.jsonl"

    @property
    def backups(self) -> Path:
        """The backups of agents' settings. If it exists, the tray does not offer to install."""
        return self.state / "settings-backups"

    @property
    def logs(self) -> Path:
        return self.state / directories.LOGS_NAME

    @property
    def spool(self) -> Path:
        return self.state / directories.SPOOL_NAME


def make_private_directory(directory: Path) -> None:
    """Create `directory` if necessary, and restrict it to its owner."""
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    directory.chmod(0o700)


def write_atomically(
    path: Path, content: bytes, mode: int = 0o600, *, durably: bool = False
) -> None:
    """Replace `path` with `content`, so that a reader never sees a partial file.

    With `durably`, also fsync the file and its directory, so that this holds after a power loss.
    """
    descriptor, temporary_path = tempfile.mkstemp(
        dir=path.parent, prefix=".irrlicht-", suffix=".tmp"
    )
    try:
        with os.fdopen(descriptor, "wb") as file:
            os.fchmod(descriptor, mode)
            file.write(content)
            if durably:
                file.flush()
                os.fsync(descriptor)
        Path(temporary_path).replace(path)
    except BaseException:
        Path(temporary_path).unlink(missing_ok=True)
        raise
    if durably:
        directory_descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(directory_descriptor)
        finally:
            os.close(directory_descriptor)


def is_lock_orphaned(lock: IO[str], path: Path) -> bool:
    """Return whether the file of `lock` was deleted or replaced, so `path` excludes nobody."""
    try:
        return not os.path.samestat(os.fstat(lock.fileno()), path.stat())
    except FileNotFoundError, NotADirectoryError:
        return True
    except OSError:  # transient, such as ENOMEM
        return False


def try_acquire_lock(path: Path) -> IO[str] | None:
    """Lock `path` exclusively and write this pid to it. Return None if it is already locked.

    The lock lasts while the returned file is open. The kernel releases it after a kill -9 too.
    """
    make_private_directory(path.parent)
    file = os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    print(f"{os.getpid():<10}", file=file, flush=True)  # in place, which works on a full disk
    return file
