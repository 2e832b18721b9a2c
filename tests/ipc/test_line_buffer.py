from itertools import batched

import pytest
from hypothesis import given
from hypothesis import strategies as st

from irrlicht_ipc.line_buffer import LineBuffer, LineTooLongError

STREAMS = st.text("ab\n").map(str.encode)


def feed_in_chunks(buffer, stream, chunk_bytes):
    lines = []
    for chunk in batched(stream, chunk_bytes, strict=False):
        lines += buffer.feed(bytes(chunk))
    return [*lines, buffer.flush()]


@given(STREAMS, st.integers(1, 9))
def test_truncation_is_independent_of_chunks(stream, chunk_bytes):
    lines = feed_in_chunks(LineBuffer(3, truncate=True), stream, chunk_bytes)
    assert lines == [line[:3] for line in stream.split(b"\n")]


@pytest.mark.parametrize("chunk_bytes", [1, 2, 99])
def test_line_at_limit_is_accepted(chunk_bytes):
    assert feed_in_chunks(LineBuffer(3), b"abc\n\ndef", chunk_bytes) == [b"abc", b"", b"def"]


@pytest.mark.parametrize("chunk_bytes", [1, 2, 99])
@pytest.mark.parametrize("stream", [b"abcd", b"abcd\n", b"a\nabcd\nb"])
def test_line_over_limit_raises(stream, chunk_bytes):
    with pytest.raises(LineTooLongError, match="3 bytes"):
        feed_in_chunks(LineBuffer(3), stream, chunk_bytes)
