"""Watches Codex's shared app-server, which broadcasts the status of each thread to all clients.

This client is read-only. It never resumes a thread, and never answers the server's requests.
"""

from pathlib import Path

from irrlicht_daemon.agents.base import is_safe_id
from irrlicht_daemon.agents.capabilities import ServerListener
from irrlicht_daemon.agents.codex.client import Client, Message, connect
from irrlicht_ipc.reasons import Reason

MAX_THREADS = 500


async def watch_status(socket: Path, listener: ServerListener) -> None:
    """Report each thread's status to `listener` until the server at `socket` disconnects."""
    async with connect(socket) as client:
        await _Observer(client, listener).run()


class _Observer:
    def __init__(self, client: Client, listener: ServerListener) -> None:
        self._client = client
        self._listener = listener
        self._unreported_ids: set[str] = set()
        """Loaded threads without a notification yet. A notification overrides a response."""
        client.on_message = self._on_message

    async def run(self) -> None:
        match await self._client.call("thread/loaded/list", {"limit": MAX_THREADS}):
            case {"data": list(loaded_ids)}:
                self._unreported_ids = {
                    name for name in loaded_ids[:MAX_THREADS] if isinstance(name, str)
                }
            case _:
                raise ValueError("the result of thread/loaded/list has an unknown format")
        self._listener.on_connected()
        for thread_id in list(self._unreported_ids):
            match await self._client.call("thread/read", {"threadId": thread_id}):
                case {"thread": {"status": status}} if thread_id in self._unreported_ids:
                    self._report_status(thread_id, status)
        while True:
            await self._client.receive()

    async def _on_message(self, message: Message) -> None:
        match message.method, message.params:
            case "thread/status/changed", {"threadId": str(thread_id), "status": status}:
                self._report_status(thread_id, status)
            case "thread/status/changed", _:
                raise ValueError("thread/status/changed has an unknown format")
            case "thread/closed", {"threadId": str(thread_id)}:
                self._report_status(thread_id, {"type": "notLoaded"})
            case str(method), {"threadId": str(thread_id)} if method.startswith(("turn/", "item/")):
                # The server subscribes all clients to a new subagent, which keeps it loaded.
                await self._client.request("thread/unsubscribe", {"threadId": thread_id})

    def _report_status(self, thread_id: str, status: object) -> None:
        self._unreported_ids.discard(thread_id)
        if not is_safe_id(thread_id):
            return
        listener = self._listener
        match status:
            case {"type": "active", "activeFlags": list(flags)} if "waitingOnApproval" in flags:
                listener.on_status(thread_id, "waiting", Reason.PERMISSION)
            case {"type": "active", "activeFlags": list(flags)} if "waitingOnUserInput" in flags:
                listener.on_status(thread_id, "waiting", Reason.QUESTION)
            case {"type": "active", "activeFlags": []}:
                listener.on_status(thread_id, "working", Reason.PROMPT)
            case {"type": "idle"}:
                listener.on_status(thread_id, "finished", Reason.TURN_DONE)
            case {"type": "systemError"}:
                listener.on_status(thread_id, "finished", Reason.ERROR)
            case {"type": "notLoaded"}:
                listener.on_lost(thread_id)
            case _:
                listener.on_lost(
                    thread_id, "reported a thread status that this version does not know"
                )
