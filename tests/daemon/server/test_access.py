"""The method table's access rules, and their enforcement by the dispatcher."""

import json

import pytest

from daemon.server.access_matrix import ACCESS_MATRIX
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.process import PeerCredentials
from irrlicht_daemon.server.rpc import Caller, Dispatcher
from irrlicht_ipc.models.base import Done, Params
from irrlicht_ipc.protocol import METHODS, Callers, Channel, ErrorCode, Method

CALLER_NAMES = {
    Callers.ANYONE: "anyone",
    Callers.PERSON: "person",
    Callers.PERSON_AUDITED: "audited",
    Callers.NOBODY: "nobody",
    None: "local",
}


async def call_method(method, channel, denial_reason=None, params=None):
    """Return the error code or None, and what the dispatcher ran."""
    steps = []

    def handle(*_):
        steps.append("handler")
        return Done()

    async def audit_denial(_params, _caller, reason):
        steps.append(f"audit {reason}")

    dispatcher = Dispatcher(Bus())
    is_audited = method.callers is Callers.PERSON_AUDITED
    dispatcher.serve(method, handle, audit_denial=audit_denial if is_audited else None)
    caller = Caller(PeerCredentials(pid=1, uid=0), lambda: None, lambda: denial_reason, channel)
    request = {"jsonrpc": "2.0", "id": 1, "method": method.name, "params": params}
    reply = json.loads(await dispatcher.handle_message(json.dumps(request).encode(), caller))
    return reply.get("error", {}).get("code"), steps


def test_callers_match_matrix():
    actual = {
        name: (CALLER_NAMES[method.callers], CALLER_NAMES[method.forwarded_callers])
        for name, method in METHODS.items()
    }
    assert actual == {name: (row.local, row.forwarded) for name, row in ACCESS_MATRIX.items()}


@pytest.mark.parametrize("channel", Channel)
async def test_channels_match_matrix(channel):
    expected = {
        Channel.SOCKET: set(ACCESS_MATRIX),
        Channel.OVERLOADED_SOCKET: {"hooks.deliver"},
        Channel.LOOPBACK_DASHBOARD: {
            method_name
            for method_name, access in ACCESS_MATRIX.items()
            if access.dashboard != "none"
        },
        Channel.NETWORK_DASHBOARD: {
            method_name
            for method_name, access in ACCESS_MATRIX.items()
            if access.dashboard == "network"
        },
    }
    served = set()
    for name, method in METHODS.items():
        # Parameters are validated only after the channel is accepted.
        code, _ = await call_method(method, channel, params=[1])
        if code == ErrorCode.INVALID_PARAMS:
            served.add(name)
        else:
            assert code == ErrorCode.REFUSED
    assert served == expected[channel]


@pytest.mark.parametrize("channel", Channel)
@pytest.mark.parametrize("denial_reason", [None, "agent"])
async def test_default_is_person_on_socket(channel, denial_reason):
    result = await call_method(Method("new", Params, Done, ""), channel, denial_reason)
    is_allowed = channel is Channel.SOCKET and denial_reason is None
    assert result == ((None, ["handler"]) if is_allowed else (ErrorCode.REFUSED, []))


async def test_audited_denial_skips_handler():
    method = Method("new", Params, Done, "", callers=Callers.PERSON_AUDITED)
    result = await call_method(method, Channel.SOCKET, "agent")
    assert result == (ErrorCode.REFUSED, ["audit agent"])


def test_audited_method_requires_auditor():
    method = Method("new", Params, Done, "", callers=Callers.PERSON_AUDITED)
    with pytest.raises(ValueError, match="audit_denial"):
        Dispatcher(Bus()).serve(method, lambda *_: Done())
