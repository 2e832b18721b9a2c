"""The source for an agent that appends lines of JSON to one file for each session."""

import codecs
import os
import zlib
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

import msgspec

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.agents.source import Address, Batch, Cursor, Reader, Source
from irrlicht_daemon.core.files import get_file_size, open_regular_file
lazy from irrlicht_daemon.agents.zstd_reader import ZstdReader

MAX_LINE_BYTES = 64 * 2**20
_MARK_BYTES = 1024
_CHUNK_BYTES = 2**16


class JsonlAgent(Agent):
    """An agent whose transcripts are JSON Lines files."""

    def __init__(self) -> None:
        self.source = JsonlSource(self)

    @abstractmethod
    def identify(self, path: Path, first_record: bytes) -> Identity | None:
        """Return the identity of the session at `path`, or None if the file is no transcript."""

    @abstractmethod
    def get_transcript_glob(self, session_id: str) -> str:
        """Return a glob in the transcript directory for ids that start with `session_id`."""


class JsonlSource(Source):
    """Reads one JSON Lines file per session, plain or compressed with Zstandard."""

    suffixes = (".jsonl",)
    compressed_suffixes: tuple[str, ...] = (".jsonl.zst",)

    def __init__(self, agent: JsonlAgent) -> None:
        self._agent = agent

    def list_addresses(self, path: Path, since: float) -> list[Address]:
        return [Address(path)]

    def find(self, directory: Path, session_id: str) -> list[Address]:
        paths = directory.glob(self._agent.get_transcript_glob(session_id))
        return [Address(path) for path in paths]

    @contextmanager
    def open(self, address: Address) -> Iterator[Reader]:
        with open_regular_file(address.path) as file:
            if address.path.suffix == ".zst":
                yield ZstdReader(file, partial(self._agent.identify, address.path))
            else:
                yield _JsonlReader(self._agent, address.path, file)

    def get_revision(self, address: Address) -> object:
        stat = address.path.stat()
        return stat.st_size, stat.st_mtime_ns

    def peek(self, path: str, offset: int) -> Batch | None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            block = os.pread(descriptor, _CHUNK_BYTES, offset)
        finally:
            os.close(descriptor)
        is_complete = block.endswith(b"\n") and len(block) < _CHUNK_BYTES
        return Batch(block.splitlines(), len(block)) if is_complete else None

    def estimate_backlog(self, size_bytes: int, cursor: Cursor) -> int:
        return abs(size_bytes - cursor.offset)


class _JsonlReader(Reader):
    def __init__(self, agent: JsonlAgent, path: Path, file: BinaryIO) -> None:
        self.modified_at = os.fstat(file.fileno()).st_mtime
        self._agent = agent
        self._path = path
        self._file = file
        self._offset = 0

    def identify(self) -> Identity | None:
        records, _ = read_lines(self._file, 0, 1)
        return self._agent.identify(self._path, records[0]) if records else None

    def tell(self) -> Cursor:
        return make_cursor(self._file, self._offset)

    def seek(self, cursor: Cursor) -> bool:
        is_valid = make_cursor(self._file, cursor.offset) == cursor
        self._offset = cursor.offset if is_valid else 0
        return is_valid

    def get_backlog_bytes(self) -> int:
        """Return the unread size, excluding an incomplete last line, which may stay incomplete."""
        return max(0, find_line_start(self._file, get_file_size(self._file)) - self._offset)

    def read(self, target_bytes: int) -> Batch:
        start = self._offset
        records, self._offset = read_lines(self._file, start, target_bytes)
        return Batch(records, self._offset - start)

    def read_last(self, target_bytes: int) -> tuple[list[bytes], bool]:
        size = get_file_size(self._file)
        start = self._offset = find_line_start(self._file, max(0, size - target_bytes))
        return self.read(size - start).records, not start

    def read_bulk(self, target_bytes: int) -> Batch:
        """Split lines in C. The first line, an incomplete one and a long one need `read_lines`."""
        block = os.pread(self._file.fileno(), target_bytes, self._offset) if self._offset else b""
        size = block.rfind(b"\n") + 1
        if not size:
            return self.read(1)
        records = BytesIO(block).readlines()
        self._offset += size
        return Batch(records if size == len(block) else records[:-1], size)


def make_cursor(file: BinaryIO, offset: int) -> Cursor:
    """Return the cursor at `offset`. Its mark, a CRC of the preceding bytes, detects a rewrite."""
    start = max(0, offset - _MARK_BYTES)
    return Cursor(offset, zlib.crc32(os.pread(file.fileno(), offset - start, start)))


def find_line_start(file: BinaryIO, offset: int) -> int:
    """Return the offset of the start of the line that contains `offset`."""
    while offset > 0:
        start = max(0, offset - _CHUNK_BYTES)
        newline_index = os.pread(file.fileno(), offset - start, start).rfind(b"\n")
        if newline_index >= 0:
            return start + newline_index + 1
        offset = start
    return 0


def read_lines(file: BinaryIO, offset: int, target_bytes: int) -> tuple[list[bytes], int]:
    """Return about `target_bytes` of complete lines from `offset`, and the offset after them.

    A partially written line is left for the next call. A line longer than `MAX_LINE_BYTES` is
    truncated to its first byte, so that it counts as a corrupt record.
    """
    file.seek(offset)
    lines = []
    end = offset + target_bytes
    while offset < end and (line := file.readline(MAX_LINE_BYTES)):
        size = len(line)
        if line[-1:] != b"\n":
            if size == MAX_LINE_BYTES:
                line = line[:1]
                while (rest := file.readline(_CHUNK_BYTES)) and rest[-1:] != b"\n":
                    pass
                size = file.tell() - offset
            elif not _is_complete_record(line):
                break
        if offset == 0:
            line = line.removeprefix(codecs.BOM_UTF8)
        if not line.isspace():
            lines.append(line)
        offset += size
    return lines, offset


def _is_complete_record(line: bytes) -> bool:
    """Return whether `line` is a complete JSON object. An editor may omit the last newline."""
    if line.rstrip().endswith(b"}"):
        with suppress(ValueError, RecursionError):
            return bool(msgspec.json.decode(line.removeprefix(codecs.BOM_UTF8), type=msgspec.Raw))
    return False
