"""Watches directories with inotify, which needs no thread and no wake-ups while idle."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterator

_MODIFY, _ATTRIB, _MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x2, 0x4, 0x40, 0x80, 0x100, 0x200
_DELETE_SELF, _MOVE_SELF, _OVERFLOW, _IGNORED, _IS_DIRECTORY = 0x400, 0x800, 0x4000, 0x8000, 2**30
_MASK_ADD = 2**29
_ADDED, _REMOVED = _CREATE | _MOVED_TO, _DELETE | _MOVED_FROM | _DELETE_SELF | _MOVE_SELF
_WATCH_MASK = _MODIFY | _ATTRIB | _ADDED | _REMOVED
_EVENT = struct.Struct("iIII")
_IGNORED_ERRNOS = (errno.ENOENT, errno.ENOTDIR, errno.EACCES, errno.ELOOP, errno.ENAMETOOLONG)

_libc = ctypes.CDLL(None, use_errno=True)


class Inotify:
    """An inotify instance. Its methods raise OSError when a system limit is reached."""

    def __init__(self, roots: list[str], missing_directories: list[str]) -> None:
        self._roots = roots
        self._missing_directories = missing_directories
        self._paths: dict[int, str] = {}
        self._missing_by_parent: dict[tuple[int, str], str] = {}
        """The path of each missing directory, by its parent's watch descriptor and its name."""
        self.descriptor: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def close(self) -> None:
        os.close(self.descriptor)

    def watch_all(self) -> None:
        """Watch each root recursively, and the parent of each missing directory."""
        for root in self._roots:
            self._watch_tree(root)
        for path in self._missing_directories:
            parent, name = os.path.split(path)
            watch = self._add_watch(parent, _ADDED | _MASK_ADD)
            if watch:
                self._missing_by_parent[watch, name] = path

    def read_changes(self) -> Iterator[tuple[str, str]]:
        """Yield `(change, path)` for each queued event. Call it once `descriptor` is readable.

        A directory that may contain unreported files is yielded as added.
        """
        events = os.read(self.descriptor, 2**16)
        offset = 0
        while offset < len(events):
            watch, mask, _, length = _EVENT.unpack_from(events, offset)
            offset += _EVENT.size + length
            name = os.fsdecode(events[offset - length : offset].rstrip(b"\0"))
            if mask & _OVERFLOW:
                self.watch_all()
                yield from (("added", root) for root in self._roots)
            elif mask & _IGNORED:
                self._paths.pop(watch, None)
            elif (watch, name) in self._missing_by_parent:
                yield "added", self._missing_by_parent[watch, name]
            elif watch in self._paths:
                directory = self._paths[watch]
                path = f"{directory}/{name}" if name else directory
                if mask & _IS_DIRECTORY and mask & (_ADDED | _ATTRIB):  # new, or newly readable
                    self._watch_tree(path)
                    yield "added", path
                elif mask & _ADDED:
                    yield "added", path
                else:
                    yield "deleted" if mask & _REMOVED else "modified", path

    def _watch_tree(self, root: str) -> None:
        """Watch each directory before listing it, so that none created concurrently is missed."""
        self._watch(root)
        for directory, children, _ in os.walk(root):
            for path in (f"{directory}/{name}" for name in children):
                if not os.path.islink(path):  # noqa: PTH114
                    self._watch(path)

    def _watch(self, path: str) -> None:
        watch = self._add_watch(path, _WATCH_MASK)
        if watch:
            self._paths[watch] = path

    def _add_watch(self, path: str, mask: int) -> int | None:
        watch = _libc.inotify_add_watch(self.descriptor, os.fsencode(path), mask)
        if watch >= 0:
            return int(watch)
        error_number = ctypes.get_errno()
        if error_number not in _IGNORED_ERRNOS:
            raise OSError(error_number, os.strerror(error_number))
        return None
