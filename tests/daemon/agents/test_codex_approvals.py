"""Codex's requests and the outcomes of answers, against a fake app-server on a real socket."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

from irrlicht_daemon.agents.codex import approvals
from irrlicht_daemon.agents.codex.client import connect
from irrlicht_daemon.agents.requests import Decision
from irrlicht_daemon.system.websocket import MAX_MESSAGE_CHARS
from support.codex_server import AppServer
from support.sandbox import wait_until_async

COMMAND_METHOD = "item/commandExecution/requestApproval"
OVERSIZED_TEXT = "x" * MAX_MESSAGE_CHARS


class ApprovalServer(AppServer):
    """After a response from a client, it sends `item/completed` with the fields in `final_item`."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.final_item = None
        self.last_turn_items = []

    def notify(self, method, request_id=None, **params):
        self.send(method=method, id=request_id, params={"threadId": "t", **params})

    def request_approval(self, **params):
        self.notify(COMMAND_METHOD, 7, **{"itemId": "i", "command": "make", "cwd": "/api"} | params)

    def _build_result(self, request):
        match request:
            case {"method": "thread/resume", "params": {"initialTurnsPage": _}}:
                return {"initialTurnsPage": {"data": [{"items": self.last_turn_items}]}}
            case {"method": "thread/resume"}:
                return {"cwd": "/api"}
            case {"method": "large"}:
                return OVERSIZED_TEXT
            case {"result": _}:
                self.notify("serverRequest/resolved", requestId=request["id"])
                if self.final_item:
                    self.notify("item/completed", item={"id": "i", **self.final_item})
        return {}


@pytest.fixture
def server(sandbox):
    with ApprovalServer(sandbox.home / ".codex", sandbox.root / "s") as server:
        server.path = sandbox.root / "s"
        yield server


@asynccontextmanager
async def watch_requests(server):
    """Yield a channel that receives the list of requests after each change."""
    sender, receiver = trio.open_memory_channel(100)
    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(approvals.watch_requests, server.path, "t", sender.send_nowait)
            await wait_until_async(lambda: "thread/resume" in server.list_received_methods())
            yield receiver
            nursery.cancel_scope.cancel()


async def test_oversized_message_is_logged_and_prompt_stays(server, caplog):
    async with watch_requests(server) as updates:
        await trio.to_thread.run_sync(lambda: server.notify("item/completed", text=OVERSIZED_TEXT))
        server.request_approval()
        (pending,) = await updates.receive()
    assert pending.request.subject == "make"
    assert "'item/completed': a message has 1,048," in caplog.text
    assert "initialTurnsPage" not in json.dumps(server.received_messages)


async def test_oversized_response_is_an_error(server):
    async with connect(server.path) as client:
        with pytest.raises(ValueError, match="response to large exceeds 1,048,576"):
            await client.call("large", {})
        assert await client.call("small", {}) == {}


async def test_edit_is_fetched_if_server_does_not_repeat_it(server):
    change = {"path": "/api/a", "kind": {"type": "delete"}, "diff": "x\n"}
    server.last_turn_items = [{"type": "fileChange", "id": "i", "changes": [change]}]
    async with watch_requests(server) as updates:
        server.notify("item/fileChange/requestApproval", 7, itemId="i")
        (pending,) = await updates.receive()
    assert pending.request.subject.diff == "--- a\n+++ /dev/null\n@@ -1,1 +0,0 @@\n-x"


@pytest.mark.parametrize(
    ("params", "tool", "extra_arguments"),
    [
        ({"kind": "command", "environmentId": "local"}, "Shell", {}),
        ({"kind": "writeStdin"}, "Input to a running command", {"kind": "writeStdin"}),
        ({"environmentId": "prod"}, "Remote shell", {"environmentId": "prod", "cwd": "/api"}),
    ],
)
async def test_only_local_command_is_labelled_shell(server, params, tool, extra_arguments):
    async with watch_requests(server) as updates:
        server.notify(COMMAND_METHOD, 6, command="ls", kind="unknownKind")
        server.request_approval(**params)
        (pending,) = await updates.receive()
    assert (pending.request.tool, pending.request.extra_arguments) == (tool, extra_arguments)


@pytest.mark.parametrize(
    ("allow", "params", "final_item", "expected"),
    [
        (True, {}, {"status": "completed"}, "confirmed"),
        (True, {}, {"status": "failed", "exitCode": 1}, "confirmed"),
        (True, {}, {"status": "declined"}, "superseded"),
        (False, {}, {"status": "declined"}, "confirmed"),
        (False, {}, {"status": "completed"}, "superseded"),
        (True, {}, None, None),
        (True, {}, {"status": "completed", "id": "other"}, None),
        (True, {"kind": "writeStdin"}, {"status": "completed"}, None),
        (True, {"approvalId": "a"}, {"status": "completed", "command": "parent"}, None),
    ],
)
async def test_outcome_follows_observed_effect(server, allow, params, final_item, expected):
    server.final_item = final_item
    outcome = None
    async with watch_requests(server) as updates:
        server.request_approval(**params)
        (pending,) = await updates.receive()
        with trio.move_on_after(20 if expected else 0.5):
            outcome = await pending.answer(Decision(allow))
    assert outcome == expected


async def test_resolved_request_is_not_answered(server):
    async with watch_requests(server) as updates:
        server.request_approval()
        (pending,) = await updates.receive()
        server.notify("serverRequest/resolved", requestId=7)
        assert await updates.receive() == []
        assert await pending.answer(Decision(allow=True)) == "superseded"
    assert not [message for message in server.received_messages if "result" in message]
