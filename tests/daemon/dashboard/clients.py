"""Helpers that enable the dashboard and connect to its WebSocket."""

import json
import socket
from contextlib import contextmanager
from urllib.parse import urlsplit

from websockets.sync.client import connect

from irrlicht_ipc.protocol import RpcError
from support.sandbox import WAIT_TIMEOUT_S


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def start_dashboard(sandbox, address="127.0.0.1"):
    sandbox.configure(f'[web]\nenabled = true\nport = {find_free_port()}\naddress = "{address}"\n')
    sandbox.start_daemon()
    return sandbox.call("web.links")


def extract_token(link):
    return link.partition("#token=")[2]


class DashboardClient:
    def __init__(self, websocket):
        self.websocket = websocket
        self.frames = []
        self.welcome = self.receive()["params"]

    def receive(self):
        self.frames.append(self.websocket.recv(WAIT_TIMEOUT_S))
        return json.loads(self.frames[-1])

    def receive_until(self, condition):
        while True:
            message = self.receive()
            if condition(message):
                return message

    def call(self, method, **params):
        self.websocket.send(json.dumps(build_request(method, **params)))
        reply = self.receive_until(lambda message: "id" in message)
        error = reply.get("error")
        if error:
            raise RpcError(error["code"], error["message"])
        return reply["result"]


def build_request(method, **params):
    return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}


@contextmanager
def connect_dashboard(link, token=None, host=None, **options):
    """Yield a client of `link`. `host` overrides only the Host header, not the address."""
    url = urlsplit(link)
    subprotocols = ["irrlicht", f"token.{extract_token(link) if token is None else token}"]
    options = {"subprotocols": subprotocols, "max_queue": None, "close_timeout": 0, **options}
    with (
        socket.create_connection((url.hostname, url.port)) as sock,
        connect(f"ws://{host or url.netloc}/rpc", sock=sock, **options) as websocket,
    ):
        yield DashboardClient(websocket)
