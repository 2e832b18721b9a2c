"""Validates a host's data and tags it with the host's name, for merging with local state.

Each id gets the suffix `@HOST`, and each action request gets its `host` field. A call about any of
them is therefore routed back to that host, and never reaches a local session or process.
"""

from typing import Any

from irrlicht_ipc.models.actions import Action, Pause
from irrlicht_ipc.models.alerts import Alert, Notice, NoticeWithdrawn
from irrlicht_ipc.models.base import Model
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.incidents import Incident, IncidentSummary

ID_FIELDS = frozenset(
    f"{kind}_id"
    for kind in ("session", "parent_session", "subagent", "alert", "action", "prompt", "incident")
)
MAX_TEXT_CHARS = 4000
MAX_NUMBER = 10**18
MAX_TIMESTAMP = 2**33

_UNTRUNCATED_FIELDS = ("body", "text", "markdown", "undo")
_TIMESTAMP_SUFFIXES = ("at", "since", "until", "seen")
_FIELD_TEMPLATES: dict[type, dict[str, str]] = {
    Alert: {"message": "{host}: {text}"},
    Action: {"preview": "On {host}: {text}"},
    DataGap: {"message": "{host}: {text}"},
    Pause: {"subject": "{text} on {host}"},
    IncidentSummary: {"title": "{host}: {text}"},
    Incident: {"title": "{host}: {text}"},
    Notice: {
        "key": "@{host}:{text}",
        "title": "{host}: {text}",
        "brief": "{host}: {text}",
        "body": f"{{text:.{MAX_TEXT_CHARS}}}",
    },
    NoticeWithdrawn: {"key": "@{host}:{text}"},
}


def parse_and_tag[M: Model](model: type[M], payload: object, host: str) -> M:
    """Validate `payload` as `model`, and tag it with `host`.

    Raise ValueError if it is invalid, or was relayed from a third machine.
    """
    result: M = _tag_value(model.model_validate(payload), host, "")
    return result


def _tag_value(value: Any, host: str, key: str) -> Any:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str):
        text = value if key in _UNTRUNCATED_FIELDS else value[:MAX_TEXT_CHARS]
        return f"{text}@{host}" if key in ID_FIELDS else text
    if isinstance(value, int | float):
        is_time = key.endswith(_TIMESTAMP_SUFFIXES)
        if not (0 <= value <= MAX_TIMESTAMP if is_time else abs(value) <= MAX_NUMBER):
            raise ValueError(f"{key} is out of range")
        return value
    if isinstance(value, list):
        return [_tag_value(item, host, "") for item in value]
    if isinstance(value, dict):
        return {name: _tag_value(item, host, "") for name, item in value.items()}
    fields = {name: _tag_value(item, host, name) for name, item in vars(value).items()}
    if "host" in fields:
        if fields["host"] is not None:
            raise ValueError(f"{host} relayed data of another host")
        fields["host"] = host
    for name, template in _FIELD_TEMPLATES.get(type(value), {}).items():
        if fields[name]:
            fields[name] = template.format(host=host, text=fields[name])
    return value.model_copy(update=fields)


def untag_params(params: Model, host: str) -> dict[str, object]:
    """Return `params` as a dict with the tags of `host` removed."""
    fields = params.model_dump(mode="json", exclude_defaults=True, exclude={"host"})
    return {
        name: value.removesuffix(f"@{host}") if name in ID_FIELDS else value
        for name, value in fields.items()
    }
