"""The network filters: every string field gets a marker, and only allowlisted ones may pass."""

import json
from types import SimpleNamespace, UnionType
from typing import Literal, get_args, get_origin

import pytest

from daemon.dashboard.clients import build_request
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.dashboard.access import ACCESS_POLICIES
from irrlicht_daemon.dashboard.tokens import Tokens
from irrlicht_daemon.server.rpc import Caller, Dispatcher
from irrlicht_daemon.sessions.queries import select_session
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Model
from irrlicht_ipc.models.sessions import AgentInfo

METHODS = {
    method.name: method.result
    for method in vars(protocol).values()
    if isinstance(method, protocol.Method)
}
NETWORK_METHODS = [
    method.name
    for method in protocol.METHODS.values()
    if protocol.Channel.NETWORK_DASHBOARD in method.channels
]
VIEWS = {
    **dict.fromkeys(NETWORK_METHODS, ACCESS_POLICIES["figures"].filter_result),
    **ACCESS_POLICIES["figures"].notifications,
}
PUBLIC_FIELDS = (
    "version session_id parent_session_id adapter reason model project alert_id kind host"
)


def build_marked_instance(annotation, name):
    """Return an instance with no null or empty field, and `<field name>` in each string."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return arguments[0]
    if origin is list:
        return [build_marked_instance(arguments[0], name)]
    if origin is dict:
        return {f"<{name}>": build_marked_instance(arguments[1], name)}
    if origin is UnionType or type(None) in arguments:
        return build_marked_instance(arguments[0], name)
    if annotation is AgentInfo:  # constants, identical on every machine
        return AgentInfo(**dict.fromkeys(AgentInfo.model_fields, "public"))
    if issubclass(annotation, Model):
        fields = annotation.model_fields.items()
        return annotation(
            **{key: build_marked_instance(field.annotation, key) for key, field in fields}
        )
    return annotation(1) if annotation in (int, float, bool) else f"<{name}>"


@pytest.mark.parametrize("name", VIEWS)
def test_only_allowlisted_text_passes(name):
    unfiltered = build_marked_instance((METHODS | protocol.NOTIFICATIONS)[name], name)
    filtered = VIEWS[name](unfiltered)
    assert type(filtered) is type(unfiltered)
    markers = {part.partition(">")[0] for part in filtered.model_dump_json().split("<")[1:]}
    assert markers <= set(PUBLIC_FIELDS.split())
    assert filtered != unfiltered or name == "agents.list"


def test_other_snapshot_parts_are_empty():
    filtered = VIEWS["events.subscribe"](
        build_marked_instance(protocol.SUBSCRIBE.result, "")
    ).model_dump()
    assert filtered.pop("settings") == {"config": {}, "error": None}
    filled_parts = {name for name, part in filtered.items() if part}
    assert filled_parts == {"version", "agents", "sessions", "health", "quotas", "alerts", "gaps"}


def test_only_allowlisted_notifications_are_sent():
    subjects = {name.partition("_")[0] for name in ACCESS_POLICIES["figures"].notifications}
    assert subjects == {"session", "health", "alert", "quota", "gaps"}


@pytest.mark.parametrize("access", ACCESS_POLICIES)
async def test_errors_hide_branch_from_network_clients(access):
    common = {"project": "api", "adapter": "codex", "reason": "tool", "parent_session_id": None}
    sessions = [
        SimpleNamespace(session_id=session_id, branch=f"layoffs-{session_id}", **common)
        for session_id in "12"
    ]
    rpc = Dispatcher(Bus())
    rpc.serve(protocol.SESSIONS_GET, lambda params, _: select_session(params.session_id, sessions))
    caller = Caller(
        None,
        lambda: None,
        lambda: None,
        ACCESS_POLICIES[access].channel,
        ACCESS_POLICIES[access].filter_result,
    )
    call = json.dumps(build_request("sessions.get", session_id="api")).encode()
    error = json.loads(await rpc.handle_message(call, caller))["error"]
    assert error["code"] == protocol.ErrorCode.INVALID_PARAMS
    assert ("layoffs" in error["message"]) == (access == "read")


def test_tokens_persist_unless_corrupt_or_exposed(tmp_path):
    file = tmp_path / "web-token.json"
    first = Tokens(file, print)
    assert Tokens(file, print).list_valid_secrets("read") == [first.get_token("read")]
    assert first.get_token("figures") not in first.list_valid_secrets("read")
    assert first.issue_ticket() not in first.list_valid_secrets("figures")

    file.chmod(0o644)
    assert first.get_token("read") not in Tokens(file, print).list_valid_secrets("read")
    file.write_text('{"read": "", "figures": ""}')
    assert "" not in Tokens(file, print).list_valid_secrets("read")
