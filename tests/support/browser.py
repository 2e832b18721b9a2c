"""The real page in Chromium, with a fake of the popover process that embeds it."""

import json
import shutil
import socket
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import sync_playwright

from irrlicht_ipc import __version__
from irrlicht_ui import INDEX

# The page's half of pywebview. It arrives after the load, as the real one does.
FAKE_PYWEBVIEW = """() => {
    window.sent = [];
    window.pywebview = { state: { set up(value) { sent.push(value); } } };
    window.dispatchEvent(new CustomEvent("pywebviewready"));
}"""

# Playwright allows no calls from other threads, so the page polls to exchange messages.
RELAY_LOOP = """async function relayLoop(from = 0) {
    const outgoing = sent.slice(from).map((up) => up.message);
    for (const line of await exchange(outgoing)) irrlicht.receive(JSON.parse(line));
    window.relayed = from + outgoing.length;
    setTimeout(relayLoop, 20, relayed);
}"""
VIEWPORT = {"width": 400, "height": 500}

# The shell is the same engine without a browser around it, and loads a page sooner.
CHROMIUM_NAMES = (
    "chromium-headless-shell",
    "chromium",
    "google-chrome",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
)


def find_chromium():
    """Return the path of Chromium, or skip the test."""
    return next(filter(None, map(shutil.which, CHROMIUM_NAMES)), None) or pytest.skip(
        "needs Chromium"
    )


@contextmanager
def launch_chromium(**options):
    """Yield one tab for tests to reload, because a new tab takes longer than most tests."""
    executable = find_chromium()
    with sync_playwright() as playwright:
        # pywebview grants the same, and ES modules need it under file://.
        arguments = ["--allow-file-access-from-files"]
        browser = playwright.chromium.launch(executable_path=executable, args=arguments)
        yield Tab(browser.new_page(viewport=VIEWPORT, **options))


class Tab:
    def __init__(self, page):
        self.page = page
        self.errors = []
        self.relay = None
        page.on("pageerror", lambda error: self.errors.append(error.message))
        page.on("console", lambda line: line.type == "error" and self.errors.append(line.text))
        page.expose_function(
            "exchange", lambda messages: self.relay.exchange(messages) if self.relay else []
        )


@contextmanager
def connect_popover(tab, sandbox):
    """Yield the page connected to the sandbox's daemon, and assert that it logs no error."""
    popover = Popover(tab)
    popover.notify("host.offline")
    relay = tab.relay = Relay(sandbox.paths.socket)
    popover.page.evaluate(RELAY_LOOP)
    try:
        yield popover
    finally:
        tab.relay = None
        relay.close()
    assert popover.errors == []


class Popover:
    """A newly loaded page. No state carries over from an earlier load."""

    def __init__(self, tab, index=INDEX):
        self.page = tab.page
        self.errors = tab.errors = []
        self.page.set_viewport_size(VIEWPORT)
        self.page.mouse.move(0, 0)
        self.page.goto(index.as_uri())
        self.page.evaluate(FAKE_PYWEBVIEW)

    def receive(self, *messages):
        script = "text => JSON.parse(text).forEach(irrlicht.receive)"
        self.page.evaluate(script, json.dumps(messages))

    def notify(self, method, **params):
        self.receive({"jsonrpc": "2.0", "method": method, "params": params})

    def get_sent_methods(self):
        """Return the methods that the page has called, oldest first."""
        return self.page.evaluate("sent.map(up => up.message.method)")

    def get_last_params(self, method):
        """Return the parameters of the page's latest call of `method`."""
        script = "method => sent.findLast(up => up.message.method === method).message.params"
        return self.page.evaluate(script, method)

    def wait_for_frame(self):
        self.page.evaluate("new Promise(requestAnimationFrame)")

    def wait_for_relay(self):
        """Wait until the daemon has all that the page sent: the relay runs only during a call."""
        self.page.wait_for_function("() => relayed === sent.length")

    def get_card(self, session_id):
        return self.page.locator(f'[data-session="{session_id}"]')

    def wait_until_armed(self, session_id):
        """Wait until the session's card accepts keys."""
        self.wait_for_frame()
        self.get_card(session_id).locator("[data-armed]").wait_for()

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def choose(self, item):
        """Select `item` from the gear menu."""
        self.get_button("Menu").click()
        self.page.get_by_role("menuitem", name=item).click()


class Relay:
    """Connects a page to a daemon's socket, and reconnects after a restart."""

    def __init__(self, path):
        self._path = path
        self._socket = None
        self._buffer = b""

    def exchange(self, messages):
        """Forward the page's `messages`, and return the lines that the daemon has sent."""
        for message in messages:
            if self._socket and not message["method"].startswith("host."):
                with suppress(ConnectionError):
                    self._socket.sendall(json.dumps(message).encode() + b"\n")
        return self._poll()

    def close(self):
        if self._socket:
            self._socket.close()
        self._socket, self._buffer = None, b""

    def _poll(self):
        try:
            return self._read() if self._socket else self._connect()
        except BlockingIOError:
            return []
        except OSError:
            self.close()
            return [json.dumps({"jsonrpc": "2.0", "method": "host.offline"})]

    def _connect(self):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(self._path))
        online = {"method": "host.online", "params": {"tray_version": __version__}}
        return [json.dumps({"jsonrpc": "2.0", **online})]

    def _read(self):
        data = self._socket.recv(2**20, socket.MSG_DONTWAIT)
        if not data:
            raise ConnectionResetError
        *lines, self._buffer = (self._buffer + data).split(b"\n")
        return [line.decode() for line in lines]
