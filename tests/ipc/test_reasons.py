"""`Reason` keeps the released wire values and preserves unknown ones."""

import json

from irrlicht_ipc.models.sessions import Span
from irrlicht_ipc.reasons import Reason

RELEASED_VALUES = """
    starting prompt tool subagents background compacting retrying permission plan question
    startup suspended turn_done interrupted error new exited
"""


def test_released_values_are_members() -> None:
    assert set(RELEASED_VALUES.split()) <= {reason.value for reason in Reason}


def test_unknown_value_survives_round_trip() -> None:
    reason = Reason("rate_limited")
    span = Span(state="waiting", reason=reason, start=0, end=1)

    assert reason not in list(Reason)
    assert json.loads(span.model_dump_json())["reason"] == "rate_limited"
    assert Span.model_validate_json(span.model_dump_json()) == span
