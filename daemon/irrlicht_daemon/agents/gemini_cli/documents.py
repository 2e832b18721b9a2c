"""Reads the single JSON document per session of older versions. It is counted, but not watched."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import msgspec
from msgspec import Raw

from irrlicht_daemon.agents.decoding import Decoder
from irrlicht_daemon.agents.jsonl import JsonlSource
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.agents.source import Address, Batch, Cursor, Reader
from irrlicht_daemon.core.files import open_regular_file

MAX_BYTES = 2**28

_decode_document = Decoder(dict[str, Raw])
_decode_messages = Decoder(list[Raw])


class ChatSource(JsonlSource):
    """Reads Gemini CLI's JSON Lines transcripts, and its older `session-*.json` documents."""

    compressed_suffixes = (*JsonlSource.compressed_suffixes, ".json")

    def list_addresses(self, path: Path, since: float) -> list[Address]:
        is_unrelated = path.suffix == ".json" and not path.name.startswith("session-")
        return [] if is_unrelated else [Address(path)]

    @contextmanager
    def open(self, address: Address) -> Iterator[Reader]:
        if address.path.suffix == ".json":
            with open_regular_file(address.path) as file:
                yield _DocumentReader(file, partial(self._agent.identify, address.path))
        else:
            with super().open(address) as reader:
                yield reader


class _DocumentReader(Reader):
    """Returns, in one batch, the records that a later version would have written."""

    def __init__(self, file: BinaryIO, identify: Callable[[bytes], Identity | None]) -> None:
        stat = os.fstat(file.fileno())
        self.modified_at = stat.st_mtime
        self._end = Cursor(stat.st_size, -1)
        self._file = file
        self._identify = identify
        self._is_done = False

    @cached_property
    def _records(self) -> list[bytes]:
        header = _decode_document(self._file.read(MAX_BYTES)) or {}
        messages = _decode_messages(bytes(header.pop("messages", b"[]"))) or []
        return [msgspec.json.encode(header), *map(bytes, messages)] if "sessionId" in header else []

    def identify(self) -> Identity | None:
        return self._identify(self._records[0]) if self._records else None

    def tell(self) -> Cursor:
        return self._end if self._is_done else Cursor()

    def seek(self, cursor: Cursor) -> bool:
        self._is_done = cursor == self._end
        return cursor == self.tell()

    def get_backlog_bytes(self) -> int:
        return 0 if self._is_done else self._end.offset

    def read(self, target_bytes: int) -> Batch:
        batch = Batch([] if self._is_done else self._records, self.get_backlog_bytes())
        self._is_done = True
        return batch

    def read_last(self, target_bytes: int) -> tuple[list[bytes], bool]:
        self._is_done = True
        return self._records, True
