"""A link receives this machine's notifications, and no other host's."""

import json

import trio

from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.server import unix
from irrlicht_daemon.server.rpc import Dispatcher
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.base import Done, Params
from irrlicht_ipc.protocol import Method


def open_link(_, caller):
    caller.linked_from = "laptop"
    caller.subscribe()
    return Done()


async def test_origin_is_the_host_field(sandbox, nursery):
    bus = Bus()
    dispatcher = Dispatcher(bus)
    dispatcher.serve(Method("open", Params, Done, ""), open_link)
    dispatcher.forward(notice_posted=NotificationPosted, notice_withdrawn=NotificationWithdrawn)
    path = sandbox.root / "test.sock"
    nursery.start_soon(unix.Server(dispatcher, lambda _: None).run, await unix.listen(path))
    async with await trio.open_unix_socket(path) as link:
        await link.send_all(b'{"jsonrpc":"2.0","id":1,"method":"open"}\n')
        await link.receive_some()
        for key, host in (("remote", "box"), ("hoard:db-mcp@2", None), ("last", None)):
            notification = Notice(key=key, level="warning", title="", body="", host=host)
            bus.publish(NotificationPosted(notification))
            bus.publish(NotificationWithdrawn(key, host))
        received = b""
        while received.count(b'"last"') < 2 or not received.endswith(b"\n"):
            received += await link.receive_some()
    params = [json.loads(line)["params"] for line in received.splitlines()]
    keys = [fields.get("notice", fields)["key"] for fields in params]
    assert keys == ["hoard:db-mcp@2", "hoard:db-mcp@2", "last", "last"]
