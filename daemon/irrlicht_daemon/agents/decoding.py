"""Decodes lines of JSON into typed records, and recovers records from corrupt lines."""

import json
import re
from contextlib import suppress
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Annotated

import msgspec

from irrlicht_daemon.core.files import read_small_file

Count = Annotated[int, msgspec.Meta(ge=0, le=10**12)]
"""Bounded, so that sums fit SQLite's integers."""
BoundedFloat = Annotated[float, msgspec.Meta(ge=0, le=10**12)]
"""Bounded, because JSON cannot represent NaN or infinity."""
EpochMillis = Annotated[float, msgspec.Meta(ge=0, le=10**13)]
"""Milliseconds since the Unix epoch."""

MAX_RECOVERY_ATTEMPTS = 200
MAX_ERROR_DEPTH = 3

# JavaScript writes a lone surrogate when it truncates a string inside an emoji. Pairs and escaped
# backslashes are matched first, so that they are kept.
_SURROGATES = re.compile(
    r"(\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\ud[89a-f][0-9a-f]{2}", re.IGNORECASE
)
_OBJECT_START = re.compile(rb'\{\s*"')
_BODY_START = re.compile(r'(?:\[\s*)?\{\s*"')
_STRING_OR_JSONC_SYNTAX = re.compile(
    rb'("(?:[^"\\]++|\\.)*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[\]}])', re.DOTALL
)


class Decoder[T]:
    """Decodes JSON into `record_type`. A call returns None for input that does not fit."""

    def __init__(self, record_type: type[T], *, lenient: bool = False) -> None:
        """Set `lenient` for files that users edit: `20000.0` and `"20000"` are then integers."""
        self._decode = msgspec.json.Decoder(record_type, strict=not lenient).decode

    def __call__(self, line: bytes) -> T | None:
        try:
            return self._decode(line)
        except msgspec.ValidationError, RecursionError:
            return None
        except ValueError:
            return self._recover_record(line)

    def _recover_record(self, line: bytes) -> T | None:
        """Replace invalid characters, and find a complete record after a truncated one."""
        text = _SURROGATES.sub(lambda match: match[1] or "\ufffd", line.decode(errors="replace"))
        repaired = memoryview(text.encode())
        for start in islice(_OBJECT_START.finditer(repaired), MAX_RECOVERY_ATTEMPTS):
            with suppress(ValueError, RecursionError):
                return self._decode(repaired[start.start() :])
        return None


def to_epoch_seconds(timestamp: datetime | None) -> float | None:
    """Return `timestamp` as seconds since the epoch, or None if it is missing or out of range."""
    try:  # `suppress` would add 5% to the time of counting a history
        return timestamp.timestamp() if timestamp else None
    except ValueError, OverflowError:
        return None


def read_settings[T](path: Path, decode: Decoder[T]) -> T | None:
    """Decode the JSON file at `path`, allowing comments and trailing commas. None if invalid."""
    with suppress(ValueError):  # a directory from a transcript may be an invalid path
        return decode(
            _STRING_OR_JSONC_SYNTAX.sub(lambda match: match[1] or b"", read_small_file(path))
        )
    return None


def extract_error_message(text: str) -> str:
    """Return `text` with a provider's JSON error body replaced by its message, recursively."""
    for _ in range(MAX_ERROR_DEPTH):
        start = _BODY_START.search(text)
        if not start:
            break
        try:
            body, end = json.JSONDecoder().raw_decode(text, start.start())
            message = _find_message(body)
        except ValueError, RecursionError:
            break
        if not message:
            break
        text = text[: start.start()] + message.strip() + text[end:]
    return text


def _find_message(body: object) -> str | None:
    match body:
        case str():
            return body
        case [first, *_]:
            return _find_message(first)
        case dict():
            fields = map(body.get, ("error", "message", "detail", "type", "status"))
            return next(filter(None, map(_find_message, fields)), None)
    return None
