"""Splits a byte stream into lines. The hook receiver uses this module, so it imports nothing."""


class LineTooLongError(ValueError):
    """A line exceeds the limit of its `LineBuffer`."""


class LineBuffer:
    """Holds the incomplete line between the chunks of a stream."""

    def __init__(self, max_line_bytes: int, *, truncate: bool = False) -> None:
        """Limit each line to `max_line_bytes`, not counting the newline.

        A longer line is cut to that length if `truncate` is true, and is an error otherwise.
        """
        self._max_line_bytes = max_line_bytes
        self._truncate = truncate
        self._incomplete_line = bytearray()

    def feed(self, chunk: bytes | bytearray) -> list[bytes]:
        """Return the lines that `chunk` completes, without their newlines.

        Raises LineTooLongError as soon as a line exceeds the limit, even if it is incomplete.
        """
        *line_ends, next_line_start = chunk.split(b"\n")
        lines = []
        for line_end in line_ends:
            self._append(line_end)
            lines.append(self.flush())
        self._append(next_line_start)
        return lines

    def flush(self) -> bytes:
        """Remove and return the bytes after the last newline."""
        line = bytes(self._incomplete_line)
        self._incomplete_line.clear()
        return line

    def _append(self, data: bytes | bytearray) -> None:
        available_bytes = self._max_line_bytes - len(self._incomplete_line)
        if len(data) > available_bytes and not self._truncate:
            raise LineTooLongError(f"a line may have at most {self._max_line_bytes} bytes")
        self._incomplete_line += data[:available_bytes]
