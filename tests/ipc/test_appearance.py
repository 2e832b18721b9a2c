import pytest

from irrlicht_ipc.models.sessions import Session

COMMON_FIELDS = {
    "session_id": "s",
    "adapter": "pi",
    "confidence": "low",
    "evidence": "hook",
    "metrics": {},
}
TIMES = {"state_since": 0, "first_seen": 0, "updated_at": 0}


@pytest.mark.parametrize(
    ("state", "reason", "fields", "expected"),
    [
        ("waiting", "permission", {"need": "blocked"}, ("waiting", "Needs permission", 0, True)),
        ("waiting", "new_kind", {"need": "blocked"}, ("waiting", "Waiting: new kind", 0, True)),
        ("finished", "error", {"need": "failed", "idle": True}, ("error", "Failed", 1, True)),
        ("waiting", "question", {"need": "question"}, ("waiting", "Has a question", 2, True)),
        ("finished", "turn_done", {"need": "unseen", "idle": True}, ("finished", "Done", 3, True)),
        ("working", "prompt", {}, ("working", "Thinking", 4, True)),
        ("waiting", "question", {"dismissed": True}, ("finished", "Has a question", 5, True)),
        ("finished", "new", {}, ("ready", "Ready", 5, True)),
        ("finished", "new", {"idle": True}, ("idle", "Ready", 6, False)),
        ("finished", "exited", {}, ("exited", "Exited", 7, False)),
    ],
)
def test_computed_fields_are_serialized(state, reason, fields, expected):
    session = Session(state=state, reason=reason, **fields, **COMMON_FIELDS, **TIMES)
    serialized = session.model_dump()
    assert (
        serialized["look"],
        serialized["label"],
        serialized["rank"],
        serialized["counted"],
    ) == expected
    assert Session.model_validate(serialized) == session
