"""Formats sizes, durations and session names, and truncates agents' text for display."""

import re
from collections.abc import Sequence

from irrlicht_ipc.formatting import format_count as format_count
from irrlicht_ipc.formatting import format_duration as format_duration
from irrlicht_ipc.formatting import format_size as format_size
from irrlicht_ipc.naming import format_project_branch as format_project_branch
from irrlicht_ipc.naming import format_session_name as format_session_name
from irrlicht_ipc.redaction import ARGUMENT_SEPARATOR, redact


def join_names(names: Sequence[str]) -> str:
    """Join `names` as "a, b and c"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), names[-1])))


MAX_TITLE = 120
MAX_SUMMARY = 240
MAX_DETAIL = 600
MAX_EXCERPT = 16_000


def truncate_text(text: str, limit: int = MAX_DETAIL) -> str:
    """Strip `text`, and truncate it with an ellipsis to at most `limit` characters."""
    text = text.strip()
    return text if len(text) <= limit else text[: limit - 1].rstrip() + "…"


def make_redacted_excerpt(text: str) -> str:
    """Return the start and end of `text`, redacted. Both are far longer than a view displays."""
    if len(text) > MAX_EXCERPT:
        text = f"{text[: MAX_EXCERPT // 2]}…{text[-MAX_EXCERPT // 2 :]}"
    return redact(text).replace(ARGUMENT_SEPARATOR, " ")


def get_first_line(text: str) -> str:
    """Return the first line of `text`, truncated to the length of a title."""
    return truncate_text(text.strip().partition("\n")[0], MAX_TITLE)


def summarize_markdown(message: str) -> str:
    """Return the start of the Markdown `message` as one line of plain text."""
    plain = re.sub(r"(?m)^#+ |^```.*|\*\*|`", "", message[: 2 * MAX_SUMMARY])
    return truncate_text(" ".join(plain.split()), MAX_SUMMARY)
