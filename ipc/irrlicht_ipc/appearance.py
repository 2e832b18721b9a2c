"""The glyph, label and sort order of a session. Internal: clients read them from its fields.

This module does not import pydantic, so that `irrlicht status` starts fast.
"""

from collections import Counter
from collections.abc import Iterable
from typing import Literal, get_args

State = Literal["working", "waiting", "finished"]
Look = Literal["waiting", "error", "working", "finished", "ready", "idle", "exited"]
Need = Literal["blocked", "failed", "question", "unseen"]
"""Why a session is in the queue, in the queue's order."""

_LOOKS: tuple[Look, ...] = get_args(Look)
_RANKS = {"working": 4, "finished": 5, "ready": 5, "idle": 6, "exited": 7}
"""The ranks of sessions outside the queue. A waiting or failed subagent ranks as working."""

_LABELS = {
    "starting": "Starting",
    "prompt": "Thinking",
    "tool": "Working",
    "subagents": "Subagents at work",
    "background": "Background work",
    "compacting": "Compacting its context",
    "retrying": "Retrying",
    "permission": "Needs permission",
    "plan": "Has a plan for you",
    "question": "Has a question",
    "startup": "Needs you to start",
    "suspended": "Suspended",
    "turn_done": "Done",
    "interrupted": "Interrupted",
    "error": "Failed",
    "new": "Ready",
    "exited": "Exited",
}


def compute_look(
    state: State, reason: str, idle: bool = False, *, crashed: bool = False, dismissed: bool = False
) -> Look:
    """Return the `look`, which selects the glyph and colour, of a session with these fields."""
    if dismissed:
        if reason == "exited":
            return "exited"
        return "idle" if idle else "finished"
    if state != "finished":
        return state
    if reason in ("error", "exited"):
        return "error" if reason == "error" or crashed else "exited"
    if idle:
        return "idle"
    if reason == "background":
        return "working"
    return "ready" if reason == "new" else "finished"


def compute_rank(look: Look, need: Need | None) -> int:
    """Return a session's sort key: by `need` if it is in the queue, and by `look` after that."""
    return get_args(Need).index(need) if need else _RANKS.get(look, _RANKS["working"])


def format_state_label(state: State, reason: str, *, crashed: bool = False) -> str:
    """Return the display text for `state` and `reason`, such as "Needs permission"."""
    if crashed:
        return "Crashed"
    return _LABELS.get(reason) or f"{state.capitalize()}: {reason.replace('_', ' ')}"


def count_looks(looks: Iterable[Look]) -> dict[Look, int]:
    """Count each of `looks`, the most urgent first. Idle counts as finished; exited is omitted."""
    counts = Counter[Look]("finished" if look == "idle" else look for look in looks)
    return {look: counts[look] for look in _LOOKS if counts[look] and look != "exited"}


def format_look_count(look: Look, number: int) -> str:
    """Format `number` sessions with `look`, such as "1 needs you" or "3 working"."""
    labels = {"waiting": "needs you" if number == 1 else "need you", "error": "failed"}
    return f"{number} {labels.get(look, look)}"
