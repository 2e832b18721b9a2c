"""The values of a session's `reason` field."""

from enum import StrEnum
from typing import Self


class Reason(StrEnum):
    """Why a session has its state.

    A newer daemon may send or store other values. The models therefore declare `reason` as `str`,
    and `Reason(value)` preserves an unknown `value`, which equals none of the members.
    """

    # State "working"
    STARTING = "starting"
    PROMPT = "prompt"
    TOOL = "tool"
    SUBAGENTS = "subagents"
    BACKGROUND = "background"
    """A background command runs. Between turns, the published state is "finished"."""
    COMPACTING = "compacting"
    RETRYING = "retrying"

    # State "waiting"
    PERMISSION = "permission"
    PLAN = "plan"
    QUESTION = "question"
    STARTUP = "startup"
    SUSPENDED = "suspended"

    # State "finished"
    TURN_DONE = "turn_done"
    INTERRUPTED = "interrupted"
    ERROR = "error"
    NEW = "new"
    EXITED = "exited"

    @classmethod
    def _missing_(cls, value: object) -> Self | None:
        if not isinstance(value, str):
            return None
        unknown = str.__new__(cls, value)
        unknown._name_ = "UNKNOWN"
        unknown._value_ = value
        return unknown
