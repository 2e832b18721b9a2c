"""Incremental reading of JSON Lines files."""

import json

from hypothesis import given
from hypothesis import strategies as st

from irrlicht_daemon.agents import jsonl
from irrlicht_daemon.core import files


@given(st.lists(st.text('}"\nü', max_size=5), max_size=6), st.integers(1, 30))
def test_partial_writes_are_read_once(tmp_path_factory, texts, chunk_size):
    records = [{"inner": {"text": text}} for text in texts]
    data = "".join(json.dumps(record, ensure_ascii=False) + "\r\n" for record in records).encode()
    path = tmp_path_factory.mktemp("records") / "records.jsonl"
    actual_records = []
    offset = 0
    for start in range(0, len(data), chunk_size):
        with path.open("ab") as writer:
            writer.write(data[start : start + chunk_size])
        with files.open_regular_file(path) as file:
            lines, offset = jsonl.read_lines(file, offset, len(data))
        actual_records += map(json.loads, lines)
    assert (actual_records, offset) == (records, len(data))


def test_oversized_record_is_truncated(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 100)
    path = tmp_path / "records.jsonl"
    path.write_bytes(b"x" * 200_000 + b"\n{}\n")
    with files.open_regular_file(path) as file:
        assert jsonl.read_lines(file, 0, 10**6) == ([b"x", b"{}\n"], 200_004)


def test_cursor_detects_rewrite(tmp_path):
    path = tmp_path / "records.jsonl"
    path.write_bytes(b"one\n")
    with files.open_regular_file(path) as file:
        cursor = jsonl.make_cursor(file, 4)
        for content, is_valid in ((b"one\ntwo\n", True), (b"two\none\n", False), (b"", False)):
            path.write_bytes(content)
            assert (jsonl.make_cursor(file, 4) == cursor) == is_valid
