"""Classifies an agent's terminal screen. The text is only matched, and never forwarded."""

import re
from dataclasses import dataclass
from typing import Literal, NamedTuple

from irrlicht_daemon.agents.dialogs import Dialogs
from irrlicht_daemon.agents.input_box import InputBox

MAX_LINES = 40
MAX_COLUMNS = 500
_ESCAPE = re.compile(r"(\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\a\x1b]*(?:\a|\x1b\\)|[()].))")
_STYLE_CODE = re.compile(r"[345]8;(?:5;\d+|2(?:;\d+){3})|[\d:]+")

ScreenState = Literal["startup", "approval", "plan", "retry", "busy", "input", "background"]
"""The last three all mean that no dialog is open."""


@dataclass(frozen=True)
class ScreenPatterns:
    """Regular expressions, in multiline mode. An empty one never matches.

    Screen patterns match the last lines, without blank lines or trailing spaces. An agent draws
    its input box or a dialog below all that it prints, so a pattern that ends at `\\Z` cannot be
    matched by an answer or a tool's output.
    """

    input_box: str = ""
    typed: str = ""
    """Matches the input box in message mode, not in shell mode. Group 1 is its content."""
    hint: str = ""
    """Matches text in the placeholder's color, for an agent whose placeholders are not faint."""
    startup: str = ""
    """Matches a startup dialog. It applies only while there is no input box."""
    approval: str = ""
    plan: str = ""
    retry: str = ""
    busy: str = ""
    asking_title: str = ""
    busy_title: str = ""
    background: str = ""
    """Matches the indicator of a command that still runs after its turn."""
    shows_every_turn: bool = False
    """An idle input box means that the turn has ended, even if no record says so."""

    def classify_screen(
        self, title: str, text: str, *, runs_command: bool = False
    ) -> ScreenState | None:
        """Return the state that the terminal's `title` and `text` show, or None if it is unknown.

        Any program can set the title, so it counts only if `text` does not contradict it. A title
        that indicates a dialog is ignored if `runs_command` is true.
        """
        tail = get_screen_tail(text)
        is_busy = _matches(self.busy_title, title) or _matches(self.busy, tail)
        if _matches(self.retry, tail):
            return "retry"
        if _matches(self.input_box, tail):
            if _matches(self.background, tail):
                return "background"
            return "busy" if is_busy else "input"
        if is_busy:
            return "busy"
        if _matches(self.approval, tail):
            return "approval"
        if _matches(self.plan, tail):
            return "plan"
        if _matches(self.startup, tail):
            return "startup"
        return "approval" if _matches(self.asking_title, title) and not runs_command else None

    def parse_typed_text(self, title: str, styled_text: str) -> str | None:
        """Return the text in an idle agent's input box, or None if there is no such box.

        `styled_text` includes escape sequences. A placeholder or a suggested prompt is drawn faint,
        except for the character under the cursor, and is excluded.
        """
        cells = _parse_cells(styled_text)
        plain_text = "".join(cell.character for cell in cells)
        match = re.search(self.typed, plain_text, re.MULTILINE) if self.typed else None
        if not match or self.classify_screen(title, plain_text) in ("busy", "retry"):
            return None
        hint_match = re.search(self.hint, plain_text, re.MULTILINE) if self.hint else None
        hint_color = cells[hint_match.start()].color if hint_match else ""
        box = cells[slice(*match.span(1))]
        hints = [cell.is_faint or bool(hint_color and cell.color == hint_color) for cell in box]
        typed = (
            cell.character
            for cell, is_hint, precedes_hint in zip(box, hints, (*hints[1:], False), strict=False)
            if not (is_hint or (cell.is_cursor and precedes_hint))
        )
        return "".join(typed).strip(" \n\xa0\u200b│")


@dataclass(frozen=True)
class ScreenSupport:
    """The screen capability: the agent's terminal can be read, and optionally typed into."""

    patterns: ScreenPatterns
    input_box: InputBox | None = None
    """Present if a reply can be typed. It requires `patterns.typed`."""
    dialogs: Dialogs | None = None
    """Present if a dialog can be answered with a key."""


def get_screen_tail(text: str) -> str:
    """Return the last `MAX_LINES` non-blank lines of `text`, trimmed."""
    lines = list(filter(None, map(_trim_line, text.split("\n"))))
    return "\n".join(lines[-MAX_LINES:])


def _trim_line(line: str) -> str:
    """Truncate `line` to `MAX_COLUMNS`, and remove trailing spaces and a scroll bar."""
    trimmed = line[:MAX_COLUMNS].rstrip()
    return trimmed[:-1].rstrip() if trimmed.endswith((" █", " ┃")) else trimmed


class _Cell(NamedTuple):
    character: str
    is_faint: bool
    is_cursor: bool
    color: str


def _parse_cells(styled_text: str) -> list[_Cell]:
    """Return one cell for each character of the screen tail of `styled_text`."""
    lines: list[list[_Cell]] = [[]]
    is_faint = is_cursor = False
    color = ""
    for segment in _ESCAPE.split(styled_text.replace("\r", "")):
        match = re.fullmatch(r"\x1b\[([\d;:]*)m", segment)
        if match:
            for code in _STYLE_CODE.findall(match[1] or "0"):
                is_faint = code == "2" or (is_faint and code not in ("0", "22"))
                is_cursor = code in ("4", "7") or (is_cursor and code not in ("0", "24", "27"))
                if re.match(r"0$|[39]\d", code):
                    color = "" if code in ("0", "39") else code
        elif not segment.startswith("\x1b"):
            for character in segment:
                lines[-1].append(_Cell(character, is_faint, is_cursor, color))
                if character == "\n":
                    lines.append([])
    visible_lines = []
    for line in lines:
        width = len(_trim_line("".join(cell.character for cell in line)))
        if width:
            visible_lines.append(line[:width])
    cells: list[_Cell] = []
    for line in visible_lines[-MAX_LINES:]:
        if cells:
            cells.append(_Cell("\n", is_faint=False, is_cursor=False, color=""))
        cells += line
    return cells


def _matches(pattern: str, text: str) -> bool:
    return bool(pattern and re.search(pattern, text, re.MULTILINE))
