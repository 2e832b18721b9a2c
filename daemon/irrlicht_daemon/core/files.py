"""Reads files that other programs are writing, and that may not be regular files."""

import codecs
import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

MAX_SMALL_BYTES = 2**20
_BUFFER_BYTES = 2**16


def open_regular_file(path: Path) -> BinaryIO:
    """Open `path` for reading.

    Raise OSError unless it is a regular file, since reading a FIFO could block indefinitely.
    """
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(f"not a regular file: {path}")
    return os.fdopen(descriptor, "rb", buffering=_BUFFER_BYTES)


def read_small_file(path: Path) -> bytes:
    """Return the last `MAX_SMALL_BYTES` of `path`, or empty bytes if it is unreadable."""
    with suppress(OSError):
        return read_small_file_or_raise(path)
    return b""


def read_small_file_or_raise(path: Path) -> bytes:
    """Read like `read_small_file`, but raise OSError for an unreadable regular file."""
    try:
        with open_regular_file(path) as file:
            file.seek(max(0, get_file_size(file) - MAX_SMALL_BYTES))
            return file.read(MAX_SMALL_BYTES).removeprefix(codecs.BOM_UTF8)
    except OSError as error:
        if error.errno in (None, errno.ENOENT, errno.ENOTDIR):
            return b""
        raise


def list_files(directory: Path, pattern: str) -> list[Path]:
    """Return the entries of `directory` that match `pattern`, or none if it does not exist.

    Unlike `Path.glob`, this raises OSError if the directory cannot be listed.
    """
    try:
        return [path for path in directory.iterdir() if path.match(pattern)]
    except FileNotFoundError, NotADirectoryError:
        return []


@dataclass
class FileWalker:
    """Finds files recursively and follows symlinks.

    It visits each directory once, so a symlink cycle is harmless.
    """

    links: dict[str, str] = field(default_factory=dict)
    """The real path of each symlink that was followed."""
    unreadable_paths: list[str] = field(default_factory=list)

    def iter_files(
        self, directory: Path, suffix: str | tuple[str, ...]
    ) -> Iterator[tuple[os.stat_result, str]]:
        """Yield the status and path of each file under `directory` whose name ends with `suffix`.

        Symlinks are visited last, so a directory with two paths is reported under its real one.
        """
        root = Path(os.path.realpath(directory))
        visited: set[tuple[int, int]] = set()
        links: list[str] = []
        yield from self._scan_directory(str(directory), suffix, visited, links)
        for link in links:  # `_scan_directory` appends to it during the loop
            try:
                status = os.stat(link)  # noqa: PTH116
                real_path = os.path.realpath(link)
            except OSError as error:
                self._record_error(link, error)
                continue
            if stat.S_ISDIR(status.st_mode) and not root.is_relative_to(real_path):
                if (status.st_dev, status.st_ino) not in visited:
                    self.links[link] = real_path
                yield from self._scan_directory(link, suffix, visited, links)
            elif stat.S_ISREG(status.st_mode) and link.endswith(suffix):
                self.links[link] = real_path
                yield status, link

    def _scan_directory(
        self,
        directory: str,
        suffix: str | tuple[str, ...],
        visited: set[tuple[int, int]],
        links: list[str],
    ) -> Iterator[tuple[os.stat_result, str]]:
        try:
            status = os.stat(directory)  # noqa: PTH116
            if (status.st_dev, status.st_ino) in visited:
                return
            visited.add((status.st_dev, status.st_ino))
            with os.scandir(directory) as listing:
                entries = list(listing)
        except OSError as error:
            self._record_error(directory, error)
            return
        for entry in entries:
            try:
                if entry.is_symlink():
                    links.append(entry.path)
                elif entry.is_dir():
                    yield from self._scan_directory(entry.path, suffix, visited, links)
                elif entry.name.endswith(suffix) and entry.is_file():
                    yield entry.stat(), entry.path
            except OSError as error:
                self._record_error(entry.path, error)

    def _record_error(self, path: str, error: OSError) -> None:
        if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):  # no such file
            self.unreadable_paths.append(path)


def get_file_size(file: BinaryIO) -> int:
    """Return the size of the open `file` in bytes."""
    return os.fstat(file.fileno()).st_size
