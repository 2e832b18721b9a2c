"""Reads a transcript that its agent has compressed. It no longer grows, and is only counted."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from compression import zstd
from contextlib import contextmanager
from typing import BinaryIO, cast

from irrlicht_daemon.agents.jsonl import read_lines
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.agents.source import Batch, Cursor, Reader

_CHUNK_BYTES = 2**18


class ZstdReader(Reader):
    """Reads a Zstandard-compressed JSON Lines file.

    At the end, the cursor's offset is the compressed size, so the file need not be opened again. At
    any other position, its mark is that size.
    """

    def __init__(
        self, compressed_file: BinaryIO, identify: Callable[[bytes], Identity | None]
    ) -> None:
        stat = os.fstat(compressed_file.fileno())
        self.modified_at = stat.st_mtime
        self._size = stat.st_size
        self._file = zstd.ZstdFile(compressed_file)
        self._identify = identify
        self._offset = 0
        self._is_done = False

    def identify(self) -> Identity | None:
        with _convert_to_os_error():
            records, _ = read_lines(cast("BinaryIO", self._file), 0, 1)
        return self._identify(records[0]) if records else None

    def tell(self) -> Cursor:
        return Cursor(self._size, -1) if self._is_done else Cursor(self._offset, self._size)

    def seek(self, cursor: Cursor) -> bool:
        self._is_done = cursor == Cursor(self._size, -1)
        self._offset = cursor.offset if cursor.mark == self._size else 0
        return self._is_done or cursor.mark == self._size or cursor == Cursor()

    def get_backlog_bytes(self) -> int:
        return 0 if self._is_done else self._size

    def read(self, target_bytes: int) -> Batch:
        if self._is_done:
            return Batch([], 0)
        start = self._offset
        with _convert_to_os_error():
            file = cast("BinaryIO", self._file)
            records, self._offset = read_lines(file, start, target_bytes)
            self._is_done = not self._file.peek(1)
        return Batch(records, self._offset - start)

    def read_last(self, target_bytes: int) -> tuple[list[bytes], bool]:
        self.seek(Cursor())
        batches = deque[Batch](maxlen=target_bytes // _CHUNK_BYTES + 1)
        while (batch := self.read(_CHUNK_BYTES)).size_bytes:
            batches.append(batch)
        is_all = sum(batch.size_bytes for batch in batches) == self._offset
        return [record for batch in batches for record in batch.records], is_all


@contextmanager
def _convert_to_os_error() -> Iterator[None]:
    try:
        yield
    except (zstd.ZstdError, EOFError) as error:
        raise OSError(f"cannot decompress the transcript: {error}") from error
