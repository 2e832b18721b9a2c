"""A fake of Graphiti's MCP server and REST service."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from irrlicht_daemon.incidents.archive import Archive


class FakeGraphiti(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.redirects_to = self.url
        self.episodes = []
        self.requests = []
        self.sessions = set()
        self.status = None
        """If set, the HTTP status of every response."""
        self.tool_result = None
        """If set, the result of `add_memory`, which then stores nothing."""
        self.streams = True
        self.never_finishes = False
        self.disconnected = threading.Event()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.requests.append(self.headers)
        if server.never_finishes:
            self._respond(200, Content_Type="text/event-stream")
            with suppress(OSError):
                while not server.disconnected.wait(0.01):
                    self.wfile.write(b": ping\n\n")
            server.disconnected.set()
        elif server.status:
            self._respond(server.status, "<html>")
        elif self.path == "/mcp/":
            self._respond(307, Location=f"{server.redirects_to}/mcp")
        elif self.path == "/mcp":
            self._handle_mcp(message)
        elif self.path != "/messages":
            self._respond(404)
        elif "invalid-content" in str(message):
            self._respond(422)
        else:
            server.episodes += [
                episode | {"group_id": message["group_id"]} for episode in message["messages"]
            ]
            self._respond(202, json.dumps({"message": "queued", "success": True}))

    def do_DELETE(self):
        self.server.sessions.discard(self.headers["Mcp-Session-Id"])
        self._respond(200)

    def _handle_mcp(self, message):
        server = self.server
        if message["method"] == "initialize":
            session = f"s{len(server.requests)}"
            server.sessions.add(session)
            self._send_result(message, {"protocolVersion": "2025-03-26"}, Mcp_Session_Id=session)
        elif self.headers["Mcp-Session-Id"] not in server.sessions:
            self._respond(400)
        elif "id" not in message:
            self._respond(202)
        elif server.tool_result:
            self._send_result(message, server.tool_result)
        else:
            assert message["params"]["name"] == "add_memory"
            server.episodes.append(message["params"]["arguments"])
            self._send_result(
                message, {"content": [{"type": "text", "text": '{"message": "queued"}'}]}
            )

    def _send_result(self, request, result, **headers):
        text = json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result})
        if self.server.streams:
            notification = json.dumps({"jsonrpc": "2.0", "method": "notifications/message"})
            text = f"data: {notification}\r\n\r\nevent: message\r\ndata: {text}\r\n\r\n"
            headers["Content_Type"] = "text/event-stream"
        self._respond(200, text, **headers)

    def _respond(self, status, text="", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def graphiti():
    with FakeGraphiti() as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.disconnected.set()
        server.shutdown()


@pytest.fixture
def archive(sandbox):
    return Archive(sandbox.paths.state / "incidents")
