"""Dialogs on an agent's screen: parsing them, and matching them to a pending request."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from irrlicht_daemon.agents.requests import FileChange, Request

_TRUNCATION = re.compile(r"\s*(?:\.\.\.|…) .*hidden.*")
_HUNK_SEPARATOR = re.compile(r"[\s═─]*")


class DialogKeys(NamedTuple):
    """The keys that answer a dialog. None may be Enter, which would run a command in a shell."""

    lines: Sequence[str]
    """The dialog's lines on the screen."""
    allow: str = ""
    deny: str = ""
    options: tuple[str, ...] = ()
    shows_queue: bool = False
    """The screen shows a call that may be asked about next."""


@dataclass(frozen=True)
class Dialogs:
    """The agent's dialogs can be answered by sending a key to its pane."""

    find_keys: Callable[[Request, str, str], DialogKeys | None]
    """Given a request, the screen and the working directory, return the keys of the last dialog.

    Returns None unless that dialog matches the whole request.
    """
    follows_call_order: bool = False
    """Dialogs open in the order of the calls in the transcript."""


def remove_whitespace(*lines: str) -> str:
    """Join `lines` without any whitespace, which line wrapping adds and removes."""
    return "".join("".join(lines).split())


def parse_last_box(screen: str) -> list[str]:
    """Return the lines of a framed dialog at the end of `screen`, without the frame."""
    match = re.search(r"(?mi)^╭─+╮\n((?:│.*\n)+)╰─+╯(?:\n.*ctrl\+o.*)?\Z", screen)
    return [line[1:].removesuffix("│") for line in match[1].splitlines()] if match else []


def get_box_lines(screen: str) -> list[str]:
    """Return the lines of the last framed dialog, with their frame."""
    return screen[screen.rfind("\n╭") + 1 :].split("\n")


def parse_inner_box(lines: Iterable[str]) -> list[str]:
    """Return the content of the box nested in a dialog's `lines`."""
    return [line[2:].rstrip().removesuffix("│") for line in lines if line.startswith(" │")]


def parse_numbered_options(lines: Iterable[str]) -> dict[str, str]:
    """Return each option's digit, by label.

    The dialog's options come last and override quoted ones.
    """
    matches = (re.fullmatch(r"[ ●›❯>▶]*([1-9])\. +(.*?) *", line) for line in lines)
    return {match[2]: match[1] for match in matches if match}


class _Row(NamedTuple):
    number: int
    marker: str
    text: str
    """Without white space."""


def matches_change(change: FileChange, cwd: str, path: str, lines: Sequence[str]) -> bool:
    """Return whether `path` is the whole path of `change`, and every one of `lines` fits it."""
    if _resolve_path(cwd, path) != _resolve_path(cwd, change.path):
        return False
    visible_lines = [line for line in lines if not _TRUNCATION.fullmatch(line)]
    is_truncated = len(visible_lines) < len(lines)
    rows = _parse_rows(visible_lines)
    if not rows:
        return False
    diff_rows = [_split_marker(row) for row in rows]
    if change.old is not None:
        return _matches_edit(diff_rows, change.old, change.new, "+", is_truncated) and (
            _matches_edit(diff_rows, change.new, change.old, "-", is_truncated)
        )
    new_lines = [remove_whitespace(line) for line in change.new.split("\n")]
    # A new file is listed without markers.
    listed_rows = [row._replace(text=remove_whitespace(row.marker, row.text)) for row in rows]
    is_complete = is_truncated or len(rows) >= len(change.new.rstrip().split("\n"))
    if is_complete and _matches_lines(listed_rows, new_lines):
        return True
    new_rows = [row for row in diff_rows if row.marker != "-"]
    if not new_rows:
        return not change.new.strip()
    return any(row.marker for row in diff_rows) and _matches_lines(new_rows, new_lines)


def _resolve_path(cwd: str, path: str) -> str:
    return os.path.normpath(os.path.join(cwd, path))  # noqa: PTH118


def _parse_rows(lines: Sequence[str]) -> list[_Row]:
    """Join wrapped lines. Line numbers are right-aligned, so the first gives the gutter's width."""
    lines = [line for line in lines if not _HUNK_SEPARATOR.fullmatch(line)]
    gutter = re.match(r" *\d+", lines[0]) if lines else None
    if not gutter:
        return []
    width = gutter.end()
    rows: list[_Row] = []
    for line in lines:
        number = line[:width].strip()
        if number.isdecimal():
            rows.append(
                _Row(int(number), line[width : width + 2], remove_whitespace(line[width + 2 :]))
            )
        else:
            rows[-1] = rows[-1]._replace(text=remove_whitespace(rows[-1].text, line))
    return rows


def _split_marker(row: _Row) -> _Row:
    marker = row.marker.strip()
    if marker in ("+", "-"):
        return row._replace(marker=marker)
    return _Row(row.number, "", marker + row.text)


def _matches_lines(rows: Sequence[_Row], lines: Sequence[str]) -> bool:
    return all(0 < row.number <= len(lines) and lines[row.number - 1] == row.text for row in rows)


def _matches_edit(
    rows: Sequence[_Row], before: str, after: str, marker: str, is_truncated: bool
) -> bool:
    """Return whether the rows with `marker` are what replacing `before` by `after` introduces."""
    before_lines = [remove_whitespace(line) for line in before.split("\n")]
    after_lines = [remove_whitespace(line) for line in after.split("\n")]
    marked_texts = [row.text for row in rows if row.marker == marker]
    side_text = remove_whitespace(*(row.text for row in rows if row.marker in ("", marker)))
    new_lines = [line for line in after_lines if line not in before_lines]
    if not is_truncated and not all(line in side_text for line in new_lines):
        return False
    # The first and last lines can be parts of a line of the file.
    first, last = after_lines[0], after_lines[-1]
    if len(after_lines) == 1:
        return all(first in text for text in marked_texts)
    return all(
        text in after_lines
        or (bool(first or before_lines[0]) and text.endswith(first))
        or (bool(last or before_lines[-1]) and text.startswith(last))
        for text in marked_texts
    )
