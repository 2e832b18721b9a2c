"""Diffs of requested edits and writes, against real files."""

import os
import random
import re

import pytest

from irrlicht_daemon.agents.diffs import Workspace, build_diff
from irrlicht_daemon.agents.requests import FileChange
from irrlicht_daemon.core.files import MAX_SMALL_BYTES

NUMBERED_LINES = "".join(f"line {number};\n" for number in range(1, 21))


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    return tmp_path.resolve() / "project"


def get_diff(project, content, old, new, path="f", **arguments):
    if content is not None:
        (project / path).write_bytes(content if isinstance(content, bytes) else content.encode())
    workspace = Workspace(str(project), str(project))
    return build_diff(FileChange(str(path), old, new), workspace, arguments).split("\n")


@pytest.mark.parametrize("line_ending", ["\n", "\r\n"])
def test_edit_has_line_numbers_context_and_relative_path(project, line_ending):
    content = NUMBERED_LINES.replace("\n", line_ending)
    assert get_diff(project, content, "4;\nline 5", "4;\nfive", project / "f") == [
        *("--- f", "+++ f", "@@ -2,7 +2,7 @@", " line 2;", " line 3;", " line 4;"),
        *("-line 5;", "+five;", " line 6;", " line 7;", " line 8;"),
    ]


@pytest.mark.parametrize(
    "arguments",
    [{"replace_all": True}, {"replaceAll": True}, {"allow_multiple": True}],
)
def test_replace_all_shows_every_match(project, arguments):
    lines = get_diff(project, NUMBERED_LINES, "5;", "5;\nextra", **arguments)
    assert [line for line in lines if line[0] == "@"] == ["@@ -3,6 +3,7 @@", "@@ -13,6 +14,7 @@"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        ("a\na\n", "the old text occurs 2 times"),
        ("c\n", "the old text is not in the file"),
        (None, "the file does not exist"),
        (b"a\xff", "the file is not UTF-8 text"),
        pytest.param("a" + "\n" * MAX_SMALL_BYTES, "the file exceeds 1 MiB", id="large"),
    ],
)
def test_line_numbers_are_never_invented(project, content, reason):
    expected = ["--- f", "+++ f", f"@@ no line numbers: {reason} @@", "-a", "+b"]
    assert get_diff(project, content, "a", "b") == expected


def test_fifo_is_not_read(project):
    os.mkfifo(project / "f")
    assert get_diff(project, None, None, "b\n") == [
        *("--- f (replaced whole, if it exists)", "+++ f"),
        *("@@ no line numbers: the file cannot be read @@", "+b"),
    ]


@pytest.mark.parametrize(
    ("content", "old", "new", "expected"),
    [
        (None, None, "a\n", ["--- /dev/null", "+++ f", "@@ -0,0 +1,1 @@", "+a"]),
        (None, "", "a\n", ["--- /dev/null", "+++ f", "@@ -0,0 +1,1 @@", "+a"]),
        ("a\nb\n", None, "", ["--- f", "+++ f (emptied)", "@@ -1,2 +0,0 @@", "-a", "-b"]),
        ("a\r\n", None, "a\nb\n", ["--- f (CRLF)", "+++ f", "@@ -1,1 +1,2 @@", " a", "+b"]),
    ],
)
def test_write_shows_what_it_replaces(project, content, old, new, expected):
    assert get_diff(project, content, old, new) == expected


@pytest.mark.parametrize("path", ["../project-2/f", "link/f"])
def test_path_outside_project_is_absolute(project, path):
    outside = project.with_name("project-2")
    outside.mkdir()
    (project / "link").symlink_to(outside)
    assert get_diff(project, "a\n", "a", "b", path)[1] == f"+++ {outside}/f"


@pytest.mark.parametrize("path", ["~/f", "a\0b", "link/../f"])
def test_unclear_path_is_not_reported_as_new_file(project, path):
    (project / "link").symlink_to(project.parent)
    assert "cannot be resolved" in get_diff(project, None, None, "a", path)[2]


def apply_diff(content, diff_lines):
    """Apply the hunks strictly at their line numbers."""
    old_lines, new_lines, index = content.splitlines(keepends=True), [], 0
    body = "".join(f"{line}\n" for line in diff_lines[2:])
    body = body.replace("\n\\ No newline at end of file\n", "\0\n")
    for line in body.splitlines(keepends=True):
        header = re.match(r"@@ -(\d+),(\d+) \+(\d+),(\d+)", line)
        if header:
            old_start, old_count, new_start, new_count = map(int, header.groups())
            new_lines += old_lines[index : old_start - bool(old_count)]
            index = old_start - bool(old_count)
            assert len(new_lines) == new_start - bool(new_count)
            continue
        text = line[1:].removesuffix("\0\n")
        if line[0] != "+":
            assert old_lines[index] == text
            index += 1
        if line[0] != "-":
            new_lines.append(text)
    return "".join(new_lines + old_lines[index:])


def test_diff_reproduces_the_change(project):
    generator = random.Random(11)

    def generate_text(max_length):
        return "".join(generator.choices("abc\n\n", k=generator.randint(0, max_length)))

    for _ in range(500):
        content, new = generate_text(80) + "a", generate_text(6)
        start = generator.randrange(len(content))
        old = content[start : start + generator.randint(1, 5)]
        diff = get_diff(project, content, old, new, replace_all=True)
        assert apply_diff(content, diff) == content.replace(old, new)
        new_content = generate_text(80)
        assert apply_diff(content, get_diff(project, content, None, new_content)) == new_content
