"""Formats text for a terminal, and removes the control characters from untrusted text."""

import io
import re
import sys
import time
from typing import TextIO

from irrlicht_ipc.appearance import Look

UNKNOWN = "–"
GLYPHS: dict[Look, tuple[str, str]] = {
    "waiting": ("◔", "bold yellow"),
    "error": ("✗", "bold red"),
    "working": ("●", "green"),
    "finished": ("✓", "default"),
    "ready": ("○", "default"),
    "idle": ("✓", "dim"),
    "exited": ("–", "dim"),
}
"""The glyph and the rich style of each look."""

# Control characters other than the newline, bidirectional controls, and lone surrogates.
UNSAFE_CHARACTER = re.compile(
    r"[\x00-\x09\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
_ALLOWED_SEQUENCE = r"\t|\x1b\[(?:[0-9;]*m|H|\?(?:25|1049)[hl])"
"""Tabs, styles, and the cursor and screen sequences of the live table."""
_CONTROL_SEQUENCE = re.compile(f"({_ALLOWED_SEQUENCE})|{UNSAFE_CHARACTER.pattern}")


def escape_unprintable(text: str) -> str:
    """Replace each control character in `text`, except newlines, with U+FFFD, and expand tabs."""
    return UNSAFE_CHARACTER.sub("\ufffd", text.replace("\r\n", "\n").expandtabs(4))


def to_single_line(text: str) -> str:
    """Collapse the whitespace in `text`, and replace its control characters."""
    return escape_unprintable(" ".join(text.split()))


def format_percent(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:.0f}%"


def format_clock_time(timestamp: float, pattern: str = "%H:%M:%S") -> str:
    """Format `timestamp` in local time with the strftime `pattern`, or return UNKNOWN."""
    try:
        return time.strftime(pattern, time.localtime(timestamp))
    except OverflowError, OSError, ValueError:  # A transcript can contain any timestamp.
        return UNKNOWN


class _EscapingStream(io.TextIOWrapper):
    def write(self, text: str) -> int:
        super().write(
            _CONTROL_SEQUENCE.sub(lambda match: match[1] or f"\\u{ord(match[0]):04x}", text)
        )
        return len(text)


def escape_output() -> None:
    """Wrap stdout and stderr so that they write control characters as JSON escapes.

    In JSON those occur only inside strings, so the value is unchanged. Style sequences pass
    through, so untrusted text must still be escaped before it is printed.
    """
    sys.stdout, sys.stderr = _wrap_stream(sys.stdout), _wrap_stream(sys.stderr)


def _wrap_stream(stream: TextIO) -> TextIO:
    if not isinstance(stream, io.TextIOWrapper):  # it is closed
        return stream
    # click would bypass the wrapper of an ASCII stream.
    encoding = "utf-8" if stream.encoding == "ascii" else stream.encoding
    return _EscapingStream(
        stream.buffer, encoding, stream.errors, line_buffering=stream.line_buffering
    )
