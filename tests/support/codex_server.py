"""A fake of Codex's shared app-server."""

import json
import threading
from contextlib import suppress

from websockets.exceptions import ConnectionClosed
from websockets.sync.server import unix_serve

IDLE = {"type": "idle"}


def make_active_status(*flags):
    return {"type": "active", "activeFlags": list(flags)}


class AppServer:
    """Serves JSON-RPC on the Unix socket `socket`, and links it into the Codex home `home`."""

    def __init__(self, home, socket):
        self.threads = {}
        self.received_messages = []
        self.clients = []
        self._socket = socket
        self._server = unix_serve(self._serve, str(socket))
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        link = home / "app-server-control/app-server-control.sock"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(socket)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.unlink()
        self.disconnect_clients()
        self._server.shutdown()

    def disconnect_clients(self):
        for client in list(self.clients):
            client.close()

    def send(self, **message):
        """Broadcast `message` to all clients."""
        for client in list(self.clients):
            with suppress(ConnectionClosed):  # one client's reaction may disconnect another
                client.send(json.dumps(message))

    def set_status(self, thread_id, status):
        self.threads[thread_id] = status
        self.send(method="thread/status/changed", params={"threadId": thread_id, "status": status})

    def list_received_methods(self):
        return [message.get("method") for message in self.received_messages]

    def _serve(self, client):
        self.clients.append(client)
        with suppress(ConnectionClosed):
            for message in map(json.loads, client):
                self.received_messages.append(message)
                if "id" in message:
                    client.send(
                        json.dumps({"id": message["id"], "result": self._build_result(message)})
                    )
        self.clients.remove(client)

    def _build_result(self, request):
        match request:
            case {"method": "thread/loaded/list"}:
                return {"data": list(self.threads), "nextCursor": None}
            case {"method": "thread/read", "params": {"threadId": thread_id}}:
                return {"thread": {"id": thread_id, "status": self.threads[thread_id]}}
        return {}
