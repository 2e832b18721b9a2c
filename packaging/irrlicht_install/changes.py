"""Planned file changes, which are applied only to unmodified files and can be rolled back."""

import os
import stat
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from irrlicht_install.errors import InstallError
from irrlicht_ipc.paths import write_atomically

MAX_FILE_BYTES = 4 * 2**20


@dataclass(frozen=True)
class Change:
    """The content of `path` before and after a change. None means that the file does not exist.

    If `path` is a symlink, its target is modified and the link is preserved.
    """

    path: Path
    before: bytes | None
    after: bytes | None

    def apply(self, undo: ExitStack) -> None:
        """Write the change, and push its rollback onto `undo`. Raise InstallError on failure."""
        if self.before == self.after:
            return
        target = resolve_path(self.path)
        for directory in reversed(target.parents):
            if not directory.exists():
                directory.mkdir(0o700)
                undo.callback(remove_if_empty, directory)
        mode = 0o600 if not target.exists() else stat.S_IMODE(target.stat().st_mode)
        self._write(target, mode)
        undo.callback(replace(self, before=self.after, after=self.before)._write, target, mode)

    def _write(self, target: Path, mode: int) -> None:
        if read_if_present(target) != self.before:
            raise InstallError(f"{self.path} was edited meanwhile and is left alone. Try again.")
        # A rename needs no write permission on the file, but a read-only mode is respected.
        if self.before is not None and not (mode & stat.S_IWUSR and os.access(target, os.W_OK)):
            raise InstallError(f"{self.path} is read-only")
        try:
            if self.after is None:
                target.unlink()
            else:
                write_atomically(target, self.after, mode)
        except OSError as error:
            raise InstallError(f"cannot write {self.path}: {error.strerror}") from error


def plan_change(path: Path, content: bytes | None) -> Change:
    """Return the change that gives `path` the given `content`, or deletes it for None."""
    return Change(path, read_if_present(path), content)


def read_if_present(path: Path) -> bytes | None:
    """Return the content of `path`, or None if it does not exist.

    Raise InstallError if it is unreadable, too large or not a regular file.
    """
    try:
        file_stat = path.stat()
        if not stat.S_ISREG(file_stat.st_mode):
            raise InstallError(f"{path} is not a file")
        if file_stat.st_size > MAX_FILE_BYTES:
            raise InstallError(f"{path} is larger than {MAX_FILE_BYTES // 2**20} MiB")
        return path.read_bytes()
    except FileNotFoundError, NotADirectoryError:
        return None
    except OSError as error:
        raise InstallError(f"cannot read {path}: {error.strerror}") from error


def resolve_path(path: Path) -> Path:
    return Path(os.path.realpath(path))  # `resolve` raises on a loop of links


def remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
