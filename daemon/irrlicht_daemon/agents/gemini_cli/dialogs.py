"""Matches Gemini CLI's dialogs to requests, and finds the keys that answer them."""

import re

from irrlicht_daemon.agents.dialogs import (
    DialogKeys,
    get_box_lines,
    matches_change,
    parse_inner_box,
    parse_last_box,
    parse_numbered_options,
    remove_whitespace,
)
from irrlicht_daemon.agents.requests import FileChange, Request

_QUEUE_POSITION = re.compile(r" +(\d+) of (\d+)$")
_PATH = re.compile(r"\? WriteFile +Writing to (.+)|\? Edit +(.+?): .* =>.*")


def find_dialog_keys(request: Request, screen: str, cwd: str) -> DialogKeys | None:
    """Return the keys of the last dialog on `screen`, or None unless it matches `request`."""
    lines = parse_last_box(screen)
    if not lines:
        return None
    heading = lines[0].strip()
    inner_lines = parse_inner_box(lines)
    options = parse_numbered_options(lines)
    position = _QUEUE_POSITION.search(heading)
    heading = _QUEUE_POSITION.sub("", heading)
    keys = DialogKeys(
        get_box_lines(screen), shows_queue=bool(position and position[1] != position[2])
    )
    match request:
        case Request("question", questions=[question]) if not question.is_multi_select:
            is_match = heading == "Answer Questions" and remove_whitespace(*lines[1:]).startswith(
                remove_whitespace(question.text)
            )
            digits = tuple(options.get(label, "") for label, _ in question.options)
            return keys._replace(deny="\x1b", options=digits) if is_match and all(digits) else None
        case Request("permission", subject=FileChange() as change):
            path = _PATH.fullmatch(heading)
            is_match = path is not None and matches_change(
                change, cwd, path[1] or path[2], inner_lines
            )
        case Request("permission", subject=str(command)) if command:
            is_match = heading.startswith("? Shell") and remove_whitespace(
                *inner_lines
            ) == remove_whitespace(command)
        case _:
            return None
    allow, deny = options.get("Allow once"), options.get("No, suggest changes (esc)")
    return keys._replace(allow=allow, deny=deny) if is_match and allow and deny else None
