"""Unified diffs of the edits and writes for which an agent requests permission.

A call contains only the text to find and its replacement. Line numbers and context come from the
file on disk. If the result cannot be derived from that file, the diff contains the call's own text,
and its hunk header gives the reason instead of line numbers.
"""

import difflib
import json
import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.agents.requests import FileChange, Patch, Request
from irrlicht_daemon.core.files import MAX_SMALL_BYTES, open_regular_file
from irrlicht_daemon.core.tasks import run_off_loop

CONTEXT_LINES = 3
MAX_COMPARED_LINES = 1000
"""Comparison takes quadratic time or worse. A longer block is shown as old text, then new text."""
MAX_DIFF_CHARS = 2**18
NO_FILE = "/dev/null"
_REPLACE_ALL_ARGUMENTS = ("replace_all", "replaceAll", "allow_multiple")


class Workspace(NamedTuple):
    """The directories of a session. None means unknown."""

    cwd: str | None
    """The base of a relative path in a call."""
    project_directory: str | None
    """The base of a displayed path."""


class _DiffLine(NamedTuple):
    sign: str
    text: str
    """With its line terminator, if it has one."""


class _UnknownPositionError(Exception):
    """The change cannot be located in the file. The message is the reason."""


async def resolve_diff(request: Request, workspace: Workspace) -> Request:
    """Return `request` with a `FileChange` subject replaced by its diff against the file."""
    if not isinstance(request.subject, FileChange):
        return request
    diff = await run_off_loop(build_diff, request.subject, workspace, request.extra_arguments)
    return replace(request, subject=Patch(diff))


def build_diff(
    change: FileChange, workspace: Workspace, arguments: Mapping[str, object] = frozendict()
) -> str:
    """Read the file of `change` and return the diff. `arguments` are the call's other arguments."""
    label = format_path(change.path, workspace)
    try:
        content = _read_text(_resolve_path(change.path, workspace))
        if change.old is None or (not change.old and not content):
            diff = _format_write(label, content, change.new)
        else:
            diff = _format_edit(label, content, change, arguments)
    except _UnknownPositionError as error:
        return format_call_text(change._replace(path=label), str(error))
    if len(diff) > MAX_DIFF_CHARS:
        return format_call_text(change._replace(path=label), "the diff is too large")
    return diff


def format_call_text(change: FileChange, reason: str) -> str:
    """Return a diff of only the text in the call, with `reason` in place of line numbers."""
    note = " (replaced whole, if it exists)" if change.old is None else ""
    old_lines = change.old.split("\n") if change.old else []
    new_text = change.new.removesuffix("\n") if change.old is None else change.new
    new_lines = new_text.split("\n") if new_text else []
    header = [f"--- {change.path}{note}", f"+++ {change.path}", f"@@ no line numbers: {reason} @@"]
    return "\n".join([*header, *(sign + text for sign, text in _compare(old_lines, new_lines))])


def format_deletion(label: str, content: str) -> str:
    """Return the diff that deletes the file `label`, whose text is `content`."""
    return _format_diff(label, NO_FILE, _compare(_split_lines(content), []))


def format_path(path: str, workspace: Workspace) -> str:
    """Return the real `path`: relative if it is inside the project, else absolute. May block."""
    real_path = _resolve_path(path, workspace)
    project_path = _resolve_path(workspace.project_directory or "", Workspace(None, None))
    if real_path and project_path and real_path.is_relative_to(project_path):
        path = str(real_path.relative_to(project_path))
    elif real_path:
        path = str(real_path)
    return path if path.isprintable() else json.dumps(path)


def _resolve_path(path: str, workspace: Workspace) -> Path | None:
    """Follow symbolic links, which can lead out of the project. Return None if `path` is unclear.

    Only some agents expand `~`, and `/proc/self` would name the daemon instead of the agent.
    """
    joined_path = Path(workspace.cwd or "", path)
    if not joined_path.is_absolute() or path.startswith(("~", "/proc/")):
        return None
    try:
        real_path = os.path.realpath(joined_path)
        # After a link, `..` has two meanings: Node removes it from the text, the kernel does not.
        is_ambiguous = real_path != os.path.realpath(os.path.normpath(joined_path))
    except OSError, ValueError:
        return None
    return None if is_ambiguous else Path(real_path)


def _read_text(path: Path | None) -> str | None:
    """Return the content of `path`, or None if it does not exist."""
    if path is None:
        raise _UnknownPositionError("the path cannot be resolved")
    try:
        with open_regular_file(path) as file:
            content = file.read(MAX_SMALL_BYTES + 1)
        if len(content) > MAX_SMALL_BYTES:
            raise _UnknownPositionError(f"the file exceeds {MAX_SMALL_BYTES // 2**20} MiB")
        return content.decode()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise _UnknownPositionError("the file cannot be read") from error
    except UnicodeDecodeError as error:
        raise _UnknownPositionError("the file is not UTF-8 text") from error


def _format_write(label: str, content: str | None, new_text: str) -> str:
    old_label, new_label = NO_FILE if content is None else label, label
    old_text = content or ""
    if _uses_crlf(old_text):
        old_text, old_label = old_text.replace("\r\n", "\n"), f"{old_label} (CRLF)"
    if _uses_crlf(new_text):
        new_text, new_label = new_text.replace("\r\n", "\n"), f"{new_label} (CRLF)"
    if content and not new_text:
        new_label += " (emptied)"
    lines = _compare(_split_lines(old_text), _split_lines(new_text))
    return _format_diff(old_label, new_label, lines)


def _format_edit(
    label: str, content: str | None, change: FileChange, arguments: Mapping[str, object]
) -> str:
    if content is None:
        raise _UnknownPositionError("the file does not exist")
    old_text, new_text = change.old or "", change.new
    if _uses_crlf(content):  # agents match and replace in terms of LF, and keep the file's endings
        content, old_text, new_text = (
            text.replace("\r\n", "\n") for text in (content, old_text, new_text)
        )
    match_count = content.count(old_text) if old_text else 0
    replaces_all = arguments.get("expected_replacements") == match_count or any(
        arguments.get(name) is True for name in _REPLACE_ALL_ARGUMENTS
    )
    if not match_count:
        raise _UnknownPositionError("the old text is not in the file")
    if match_count > 1 and not replaces_all:
        raise _UnknownPositionError(f"the old text occurs {match_count} times")
    is_deletion = change.deletes_line_break and not new_text and not old_text.endswith("\n")
    if is_deletion and f"{old_text}\n" in content:
        old_text += "\n"
    if match_count * len(new_text) > MAX_DIFF_CHARS:
        raise _UnknownPositionError("the diff is too large")
    return _format_diff(label, label, list(_replace_matches(content, old_text, new_text)))


def _replace_matches(content: str, old_text: str, new_text: str) -> Iterator[_DiffLine]:
    """Yield the diff of the whole file, comparing only the lines that contain a match."""
    old_block: list[str] = []
    new_block: list[str] = []
    for index, unchanged_text in enumerate(content.split(old_text)):
        if index:
            old_block.append(old_text)
            new_block.append(new_text)
        line_end, newline, remainder = unchanged_text.partition("\n")
        old_block.append(line_end + newline)
        new_block.append(line_end + newline)
        if newline:
            yield from _compare(_split_lines("".join(old_block)), _split_lines("".join(new_block)))
            *whole_lines, line_start = remainder.split("\n")
            yield from (_DiffLine(" ", f"{line}\n") for line in whole_lines)
            old_block, new_block = [line_start], [line_start]
    yield from _compare(_split_lines("".join(old_block)), _split_lines("".join(new_block)))


def _compare(old_lines: list[str], new_lines: list[str]) -> list[_DiffLine]:
    prefix_count = _count_common_prefix(old_lines, new_lines)
    old_rest, new_rest = old_lines[prefix_count:], new_lines[prefix_count:]
    suffix_count = _count_common_prefix(old_rest[::-1], new_rest[::-1])
    removed = old_rest[: len(old_rest) - suffix_count]
    added = new_rest[: len(new_rest) - suffix_count]

    opcodes: list[tuple[str, int, int, int, int]] = [("replace", 0, len(removed), 0, len(added))]
    if max(len(removed), len(added)) <= MAX_COMPARED_LINES:
        opcodes = [*difflib.SequenceMatcher(None, removed, added).get_opcodes()]
    lines = [_DiffLine(" ", text) for text in old_lines[:prefix_count]]
    for tag, old_start, old_end, new_start, new_end in opcodes:
        if tag == "equal":
            lines += (_DiffLine(" ", text) for text in removed[old_start:old_end])
        else:
            lines += (_DiffLine("-", text) for text in removed[old_start:old_end])
            lines += (_DiffLine("+", text) for text in added[new_start:new_end])
    return lines + [_DiffLine(" ", text) for text in old_rest[len(removed) :]]


def _count_common_prefix(old_lines: list[str], new_lines: list[str]) -> int:
    for index, (old_line, new_line) in enumerate(zip(old_lines, new_lines, strict=False)):
        if old_line != new_line:
            return index
    return min(len(old_lines), len(new_lines))


def _format_diff(old_label: str, new_label: str, lines: list[_DiffLine]) -> str:
    output = [f"--- {old_label}", f"+++ {new_label}"]
    previous_end = old_offset = new_offset = 0
    for start, end in _find_hunks(lines):
        old_offset += start - previous_end
        new_offset += start - previous_end
        hunk = lines[start:end]
        old_count = sum(line.sign != "+" for line in hunk)
        new_count = sum(line.sign != "-" for line in hunk)
        old_range = _format_range(old_offset, old_count)
        output.append(f"@@ -{old_range} +{_format_range(new_offset, new_count)} @@")
        for sign, text in hunk:
            output.append(sign + text.removesuffix("\n"))
            if not text.endswith("\n"):
                output.append("\\ No newline at end of file")
        previous_end, old_offset, new_offset = end, old_offset + old_count, new_offset + new_count
    return "\n".join(output)


def _find_hunks(lines: list[_DiffLine]) -> list[tuple[int, int]]:
    """Return the start and end index of each run of changes, including its context."""
    hunks: list[tuple[int, int]] = []
    for index, line in enumerate(lines):
        if line.sign != " ":
            start = max(0, index - CONTEXT_LINES)
            if hunks and start <= hunks[-1][1]:
                start = hunks.pop()[0]
            hunks.append((start, index + 1 + CONTEXT_LINES))
    return hunks


def _format_range(offset: int, line_count: int) -> str:
    """Format a hunk's range. An empty one is numbered by the line before it."""
    return f"{offset + 1 if line_count else offset},{line_count}"


def _split_lines(text: str) -> list[str]:
    """Split at LF only, and keep it. `str.splitlines` also splits at form feeds and U+2028."""
    *whole_lines, last_line = text.split("\n")
    return [f"{line}\n" for line in whole_lines] + ([last_line] if last_line else [])


def _uses_crlf(text: str) -> bool:
    return 0 < text.count("\r\n") == text.count("\n")
