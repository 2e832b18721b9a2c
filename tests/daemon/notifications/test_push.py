"""Push rules, and delivery through Apprise to ntfy, or to a fake if ntfy is not installed."""

import json
import math
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.request import urlopen

import pytest
import trio

from irrlicht_daemon.core.notification_events import NotificationWithdrawn
from irrlicht_daemon.notifications import push
from irrlicht_ipc.models.alerts import Notice
from support.claude import ClaudeSession, make_prompt, make_tool_use
from support.components import Components
from support.sandbox import wait_until
from support.ssh import find_free_port, is_port_open

TOPIC = "secret-topic-4711"


class _FakeNtfyHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.received += self.rfile.read(int(self.headers["Content-Length"])) + b"\n"
        self.do_GET()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.received)

    def log_message(self, *_):
        pass


@pytest.fixture
def port(sandbox):
    if shutil.which("ntfy"):
        port = find_free_port()
        config = sandbox.root / "ntfy.yml"
        config.write_text(f"listen-http: 127.0.0.1:{port}")
        sandbox.spawn(["ntfy", "serve", "--config", config])
        yield wait_until(lambda: is_port_open(port) and port)
        return
    with ThreadingHTTPServer(("127.0.0.1", 0), _FakeNtfyHandler) as server:
        server.received = b""
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def fetch_messages(port):
    with urlopen(f"http://127.0.0.1:{port}/{TOPIC}/json?poll=1") as response:
        return [json.loads(line)["message"] for line in response]


def test_push_without_display_leaks_no_url(daemon, port):
    urls = [f"ntfy://127.0.0.1:{port}/{TOPIC}", f"ntfy://127.0.0.1:{find_free_port()}/{TOPIC}"]
    results = []

    def run_cli(*arguments):
        results.append(daemon.run("irrlicht", *arguments))
        return results[-1].stdout + results[-1].stderr

    run_cli("config", "set", "notification.push_url", json.dumps(urls), "--yes")
    run_cli("config", "set", "notification.push_urls", urls[0], "--yes")
    assert "is changed" in run_cli(
        "config", "set", "notification.push_urls", json.dumps(urls), "--yes"
    )
    assert "ntfy://… is out of reach" in run_cli("push")
    assert "its push has a problem" in run_cli("doctor", "daemon")

    session = ClaudeSession(daemon).write(
        make_prompt(), make_tool_use(arguments={"command": "make deploy"})
    )
    session.report("waiting", "permission prompt")
    wait_until(
        lambda: fetch_messages(port)[1:] == ["Claude in api needs permission"], interval_s=0.5
    )

    daemon.configure(f'[notification]\npush_urls = ["{urls[0]}" x]')
    wait_until(lambda: daemon.call("config.get")["error"])
    responses = [
        daemon.call(method) for method in ("events.subscribe", "audit.list", "daemon.status")
    ]
    files = [
        path
        for path in daemon.paths.state.rglob("*")
        if path.is_file() and path != daemon.paths.config
    ]
    assert TOPIC not in f"{responses}{[(result.stdout, result.stderr) for result in results]}"
    assert [file for file in files if TOPIC.encode() in file.read_bytes()] == []


class PushHarness:
    """A pusher with a fake idle time, whose messages are recorded instead of sent."""

    def __init__(self, monkeypatch, nursery):
        self.parts = Components(clock=trio.current_time)
        self.parts.configure(notification={"push_urls": ["a://", "b://"]})
        self.input_at = math.inf
        self.failing_urls = set()
        self.sent = []

        async def get_fake_idle_s(_):
            return max(0, trio.current_time() - self.input_at)

        async def fake_send(urls, text):
            self.sent.append(("".join(url[0] for url in urls), text))
            return {url: "no" for url in urls if url in self.failing_urls}

        monkeypatch.setattr(push, "get_idle_s", get_fake_idle_s)
        pusher = push.Pusher(self.parts.app)
        monkeypatch.setattr(pusher, "_send", fake_send)
        nursery.start_soon(pusher.run)

    async def post(self, key, **overrides):
        await trio.sleep(1)
        fields = {"level": "warning", "title": "Title", "body": "Body", "brief": key, **overrides}
        self.parts.app.post_notification(Notice(key=key, **fields))


async def test_open_notifications_are_pushed_once(autojump_clock, monkeypatch, nursery):
    harness = PushHarness(monkeypatch, nursery)
    await harness.post("waits", lasts=True)
    await harness.post("answered", lasts=True)
    await harness.post("seen")
    await harness.post("private", brief=None, lasts=True)
    await trio.sleep(600)
    harness.input_at = trio.current_time()
    await harness.post("unseen")
    harness.parts.app.bus.publish(NotificationWithdrawn("answered"))
    await trio.sleep(290)
    assert harness.sent == []
    await trio.sleep(60)
    await harness.post("waits", lasts=True, is_update=True)
    await trio.sleep(3600)
    assert "\n".join(text for _, text in harness.sent).split() == ["unseen", "waits"]


async def test_only_failed_url_is_retried(autojump_clock, monkeypatch, nursery):
    harness = PushHarness(monkeypatch, nursery)
    harness.parts.configure(notification={"push_urls": ["a://", "b://"], "push_details": True})
    harness.input_at = -math.inf
    harness.failing_urls = {"b://"}
    await harness.post("waits", lasts=True)
    await trio.sleep(86_400)
    assert harness.sent == [("ab", "Title: Body"), *[("b", "Title: Body")] * 3]
