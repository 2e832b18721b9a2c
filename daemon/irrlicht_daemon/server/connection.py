"""A client connection: its concurrent calls, its subscription and its outgoing queue."""

import logging
from collections.abc import AsyncIterator, Awaitable, Callable

import trio

from irrlicht_daemon.core.process import PeerCredentials
from irrlicht_daemon.server.rpc import Caller, Dispatcher, View, identity_view
from irrlicht_ipc.protocol import Channel

MAX_BACKLOG_BYTES = 4 * 2**20
MAX_CONCURRENT_CALLS = 16

log = logging.getLogger(__name__)


class Connection:
    """Serves one client over any transport. `send` writes a batch of encoded messages."""

    def __init__(
        self,
        dispatcher: Dispatcher,
        peer: PeerCredentials | None,
        send: Callable[[list[bytes]], Awaitable[None]],
        get_denial_reason: Callable[[], str | None],
        channel: Channel,
        view: View = identity_view,
    ) -> None:
        self.subscribed = False
        self._dispatcher = dispatcher
        self._caller = Caller(peer, self._subscribe, get_denial_reason, channel, view)
        self._send = send
        self._outbox: list[bytes] = []
        self._backlog_bytes = 0
        self._outbox_ready = trio.Event()
        self._drain_waiters = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope()

    @property
    def is_link(self) -> bool:
        return self._caller.linked_from is not None

    async def run(self, messages: AsyncIterator[bytes]) -> None:
        """Handle `messages` until they end.

        A client that half-closes, as `nc` does, still receives its responses.
        """
        with self._scope:
            async with trio.open_nursery() as sender:
                sender.start_soon(self._send_outbox)
                slots = trio.Semaphore(MAX_CONCURRENT_CALLS)
                async with trio.open_nursery() as calls:
                    async for message in messages:
                        await slots.acquire()
                        await self._drain(max_backlog_bytes=MAX_BACKLOG_BYTES // 2)
                        await calls.start(self._handle_message, message, slots)
                    self._caller.disconnected.set()
                # A link receives nothing periodic, so no failed send would reveal its disconnect.
                if not self.subscribed or self.is_link:
                    await self._drain(max_backlog_bytes=0)
                    sender.cancel_scope.cancel()

    def notify(self, message: bytes) -> None:
        """Queue the notification `message` without blocking.

        A subscriber whose backlog exceeds `MAX_BACKLOG_BYTES` is disconnected, and may subscribe
        again.
        """
        if self._backlog_bytes <= MAX_BACKLOG_BYTES:
            self.enqueue(message)
        elif not self._scope.cancel_called:
            client_name = f"pid {self._caller.process.pid}" if self._caller.process else "WebSocket"
            log.warning("dropped a subscriber that was not reading (%s)", client_name)
            self._scope.cancel()

    def enqueue(self, message: bytes) -> None:
        """Queue `message` for sending, regardless of the backlog."""
        self._outbox.append(message)
        self._backlog_bytes += len(message)
        self._outbox_ready.set()

    def _subscribe(self) -> None:
        self.subscribed = True

    async def _handle_message(
        self, message: bytes, slots: trio.Semaphore, task_status: trio.TaskStatus[None]
    ) -> None:
        task_status.started()  # calls start in the order of arrival
        reply = await self._dispatcher.handle_message(message, self._caller)
        if reply:
            self.enqueue(reply)
        slots.release()

    async def _send_outbox(self) -> None:
        while True:
            await self._outbox_ready.wait()
            messages, self._outbox = self._outbox, []
            self._outbox_ready = trio.Event()
            await self._send(messages)
            self._backlog_bytes -= sum(map(len, messages))
            self._drain_waiters.unpark_all()

    async def _drain(self, max_backlog_bytes: int) -> None:
        while self._backlog_bytes > max_backlog_bytes:
            await self._drain_waiters.park()
