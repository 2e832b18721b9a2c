"""Infer from an agent's child processes whether a permission request has been approved."""

import math
import re
from collections.abc import Iterable

from irrlicht_daemon.agents.session_events import ToolSignature
from irrlicht_daemon.core.process import SHELLS
from irrlicht_daemon.sessions.rules.inputs import ChildProcess

TIMESTAMP_TOLERANCE_S = 1.0
"""A hook or a record is timestamped up to this long after the event that it reports."""
HELPER_WINDOW_S = 1.0
"""The agent's own hooks start within this time after a prompt opens, and its git calls end."""


def extract_words(text: str) -> frozenset[str]:
    """Return the words and paths in the command line `text`, except the names of shells."""
    return frozenset(re.findall(r"[A-Za-z./_][\w./-]+", text)) - SHELLS


def is_call_running(
    children: Iterable[ChildProcess], call: ToolSignature | None, asked_at: float
) -> bool:
    """Return whether a child that started after `asked_at` shares a word with `call`.

    An exact match is impossible: agents wrap and quote commands, and a shell may exec its last one.
    """
    if call is None:
        return False
    call_words = extract_words(call.subject)
    return any(
        child.started_at > asked_at - TIMESTAMP_TOLERANCE_S and child.words & call_words
        for child in children
    )


def compute_busy_time(children: Iterable[ChildProcess], asked_at: float) -> float:
    """Return when a child that started after `asked_at` has run too long to be a helper."""
    start_times = (
        child.started_at for child in children if child.started_at > asked_at + HELPER_WINDOW_S
    )
    return min(start_times, default=math.inf) + HELPER_WINDOW_S
