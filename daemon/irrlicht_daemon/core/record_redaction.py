"""Redacts every field of a pydantic model, such as a language model's response."""

from pydantic import BaseModel

from irrlicht_ipc.redaction import redact_json


def redact_model[M: BaseModel](record: M) -> M:
    """Return a copy of `record` with secrets redacted, or `record` itself if it has none."""
    original = record.model_dump(mode="json")
    redacted = redact_json(original)
    return record if redacted == original else record.model_validate(redacted)
