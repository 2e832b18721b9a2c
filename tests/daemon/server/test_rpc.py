"""JSON-RPC request handling and line framing."""

import json

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.process import PeerCredentials
from irrlicht_daemon.server import unix
from irrlicht_daemon.server.rpc import MAX_BATCH, Caller, Dispatcher
from irrlicht_ipc import protocol
from irrlicht_ipc.models.chat import ChatStarted
from irrlicht_ipc.protocol import ErrorCode

CALL = {"jsonrpc": "2.0", "id": 7, "method": "chat.send", "params": {"text": "abc"}}
NOTIFICATION = {key: value for key, value in CALL.items() if key != "id"}


def dispatch(message):
    dispatcher = Dispatcher(Bus())
    dispatcher.serve(protocol.CHAT_SEND, lambda params, _: ChatStarted(message_id=len(params.text)))
    dispatcher.serve(protocol.HEALTH_GET, lambda *_: 1 / 0)
    line = message if isinstance(message, bytes) else json.dumps(message).encode()
    reply = trio.run(
        dispatcher.handle_message,
        line,
        Caller(PeerCredentials(pid=1, uid=0), lambda: None, lambda: None, protocol.Channel.SOCKET),
    )
    assert b"\n" not in (reply or b"")
    return reply and json.loads(reply, parse_constant=pytest.fail)


@pytest.mark.parametrize("call_id", [0, -1, 1.5, 2**70, "", "ü\n", None])
def test_response_echoes_request_id(call_id):
    expected = {"jsonrpc": "2.0", "id": call_id, "result": {"message_id": 3}}
    assert dispatch(CALL | {"id": call_id}) == expected


@pytest.mark.parametrize(
    ("message", "call_id", "code"),
    [
        (b'{"jsonrpc": "2.0", "id": 7', None, ErrorCode.PARSE_ERROR),
        (b'"\xff"', None, ErrorCode.PARSE_ERROR),
        (b"[" * 5000, None, ErrorCode.PARSE_ERROR),
        (b'{"jsonrpc": "2.0", "id": 1e999, "method": "x"}', None, ErrorCode.INVALID_REQUEST),
        ([], None, ErrorCode.INVALID_REQUEST),
        ([CALL] * (MAX_BATCH + 1), None, ErrorCode.INVALID_REQUEST),
        (CALL | {"id": True}, None, ErrorCode.INVALID_REQUEST),
        (CALL | {"jsonrpc": "1.0"}, 7, ErrorCode.INVALID_REQUEST),
        (NOTIFICATION | {"method": 1}, None, ErrorCode.INVALID_REQUEST),
        (CALL | {"method": "chat.sned"}, 7, ErrorCode.METHOD_NOT_FOUND),
        (CALL | {"params": ["abc"]}, 7, ErrorCode.INVALID_PARAMS),
        (CALL | {"params": {"text": "a", "txet": "b"}}, 7, ErrorCode.INVALID_PARAMS),
        (CALL | {"method": "health.get", "params": False}, 7, ErrorCode.INVALID_PARAMS),
        (CALL | {"method": "health.get", "params": []}, 7, ErrorCode.INTERNAL_ERROR),
    ],
    ids=lambda value: str(value)[:30],
)
def test_errors_use_standard_codes(message, call_id, code):
    reply = dispatch(message)
    assert (reply["id"], reply["error"]["code"]) == (call_id, code)


def test_notifications_get_no_response():
    assert dispatch(NOTIFICATION) is None
    assert dispatch([NOTIFICATION, NOTIFICATION | {"method": "unknown"}]) is None
    replies = dispatch([CALL, NOTIFICATION, 5])
    assert [(reply["id"], "result" in reply) for reply in replies] == [(7, True), (None, False)]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text('a\n"ü\ud800'),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["text", "id"]), inner),
    max_leaves=4,
)


@given(st.dictionaries(st.sampled_from(list(CALL)), JSON))
def test_malformed_call_gets_one_valid_response(changes):
    reply = dispatch(CALL | changes)
    assert reply.keys() - {"jsonrpc", "id"} in ({"result"}, {"error"})
    assert reply.get("error", {}).get("code") != ErrorCode.INTERNAL_ERROR


@given(st.lists(st.text("{}ü \r\n").map(str.encode)), st.integers(1, 9))
def test_line_splitting_ignores_chunk_boundaries(parts, chunk_size):
    data = b"\n".join(parts)

    async def iter_chunks():
        for start in range(0, len(data), chunk_size):
            yield data[start : start + chunk_size]

    async def collect_lines():
        return [line async for line in unix._read_lines(iter_chunks(), pytest.fail)]

    assert trio.run(collect_lines) == [line for line in data.split(b"\n") if line.strip()]
