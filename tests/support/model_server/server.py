"""The HTTP server, which gets each reply from the script and records the exchange."""

import json
import threading
import time
from collections import deque
from contextlib import suppress
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

from support.model_server.apis import PAUSE, find_api, get_current_turn
from support.model_server.messages import Exchange, Request, Usage
from support.model_server.tags import is_title_request, reply_by_tag

HOLD_LIMIT_S = 120


class ModelServer(ThreadingHTTPServer):
    def __init__(self, script=reply_by_tag):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = script
        self.exchanges = []
        self._queued = deque()
        self._release_event = threading.Event()
        self._lock = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.release()
        self.shutdown()
        self.server_close()

    def queue(self, *replies):
        """Give these replies to the next requests, ahead of the script."""
        self._queued.extend(replies)

    def release(self):
        """Let every reply that is now held or hanging finish."""
        with self._lock:
            self._release_event.set()
            self._release_event = threading.Event()

    def list_turns(self, text=""):
        """Return the exchanges of the turns whose prompt contains `text`."""
        return [
            exchange
            for exchange in self.exchanges
            if text in exchange.request.prompt and not is_title_request(exchange.request)
        ]

    def sum_usage(self, text=""):
        """Return the usage of the turns whose prompt contains `text`."""
        return sum((exchange.reply.usage for exchange in self.list_turns(text)), Usage())

    def answer(self, request):
        """Return the reply to `request`, and the event that releases it."""
        with self._lock:
            reply = self._queued.popleft() if self._queued else self.script(request)
            # No two requests cost the same, so counting the wrong one changes the total.
            request_number = len(self.exchanges) + 1
            usage = reply.usage or Usage(
                100 + request_number,
                20 + request_number,
                12_000 + request_number,
                2_000 + request_number,
            )
            if request.api != "anthropic":
                usage = replace(usage, cache_write=0)
            reply = replace(reply, usage=usage if reply.status == 200 else Usage())
            self.exchanges.append(Exchange(request, reply))
            return reply, self._release_event


class _Handler(BaseHTTPRequestHandler):
    def handle(self):
        # An interrupted agent disconnects in the middle of a reply.
        with suppress(ConnectionError):
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        path = urlsplit(self.path).path
        api = find_api(path)
        if not api:
            self._send_json(404, {"error": {"message": f"nothing is scripted at {path}"}})
            return
        body = json.loads(data)
        model = body.get("model") or path.rpartition("/")[2].partition(":")[0]
        prompt, results = get_current_turn(api.iter_entries(body))
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(api.name, model, prompt, results, api.list_tools(body), body, headers)
        reply, release_event = self.server.answer(request)
        time.sleep(reply.delay_s)
        if reply.hang:
            release_event.wait(HOLD_LIMIT_S)
        if reply.status != 200:
            self._send_json(reply.status, api.build_error(reply))
        elif body.get("stream") or path.endswith(":streamGenerateContent"):
            self._begin(200, "text/event-stream")
            for event in api.iter_events(model, reply):
                if event is not PAUSE:
                    name = f"event: {event['type']}\n" if "type" in event else ""
                    self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())
                elif reply.hold:
                    release_event.wait(HOLD_LIMIT_S)
        else:
            self._send_json(200, api.build_response(model, reply))

    def _begin(self, status, content_type):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()

    def _send_json(self, status, content):
        self._begin(status, "application/json")
        self.wfile.write(json.dumps(content).encode())
