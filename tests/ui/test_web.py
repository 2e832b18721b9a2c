"""The page as the daemon serves it to a browser."""

import json
import re
import signal
import threading
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect
from websockets.sync.server import serve

from daemon.dashboard.clients import (
    connect_dashboard,
    extract_token,
    find_free_port,
    start_dashboard,
)
from irrlicht_daemon.dashboard.tokens import sign
from support import claude
from support.browser import Tab
from support.claude import ClaudeSession
from support.sandbox import wait_until


def test_reconnect_and_token_renewal(tab, sandbox):
    def is_reconnected():
        page.clock.fast_forward(500)  # Skip the delay between reconnection attempts.
        return card.is_visible()

    link = start_dashboard(sandbox)["local"]
    url_without_token = link.partition("#")[0]
    session = ClaudeSession(sandbox).write(
        claude.make_prompt(), claude.make_title("Ship"), claude.make_tool_use()
    )
    with tab.page.context.browser.new_page(viewport={"width": 1400, "height": 900}) as page:
        errors = Tab(page).errors
        card = page.locator(f'[data-session="{session.id}"]')
        alert = page.locator("[data-connection-error]:visible")
        page.clock.install()
        page.goto(url_without_token)
        expect(alert).to_contain_text("This link has no token")

        page.goto(link)
        expect(card).to_contain_text("Ship")
        assert page.url == url_without_token
        session.report("waiting", "permission prompt")
        expect(card).to_contain_text("Needs permission")
        for width in (390, 1400):
            page.set_viewport_size({"width": width, "height": 800})
            expect(card).to_be_in_viewport(ratio=1)
            expect(page.get_by_role("textbox", name="Ask about your")).to_be_in_viewport(ratio=1)
        assert errors == []

        sandbox.daemon_process.send_signal(signal.SIGSTOP)  # Simulates a lost network.
        wait_until(lambda: page.clock.fast_forward(15_000) or card.is_hidden())
        expect(alert).to_contain_text("No connection to the daemon")
        sandbox.daemon_process.send_signal(signal.SIGCONT)
        wait_until(is_reconnected)

        sandbox.kill_daemon()
        expect(alert).to_contain_text("No connection to the daemon")
        session.write(claude.make_tool_result(), claude.make_answer()).report("idle")
        sandbox.start_daemon()
        wait_until(is_reconnected)
        expect(card).to_contain_text("Done")

        page.get_by_role("textbox", name="Ask about your").fill("What uses memory?")
        page.get_by_role("textbox", name="Ask about your").press("Enter")
        expect(page.get_by_role("log", name="Messages")).to_contain_text("From measurements")

        renewed = sandbox.call("web.renew")["once"]
        expect(alert).to_contain_text("The token is not accepted")
        page.goto(renewed)
        expect(card).to_be_visible()
        page.reload()
        expect(card).to_be_visible()


@contextmanager
def serve_fake_daemon(link, make_challenge):
    """Run another server on the link's port. Yield what it received, and its closed connections."""
    received, closed_connections = [], []

    def handle_request(socket, request):
        received.append(str(request.headers))
        return None if request.path == "/rpc" else socket.respond(200, "Not Irrlicht")

    def handle_connection(socket):
        with suppress(ConnectionClosed):
            socket.send(
                make_challenge(socket.request.headers["Sec-WebSocket-Protocol"].split(", "))
            )
            received.extend(f"frame {frame}" for frame in socket)
        closed_connections.append(socket)

    options = {"process_request": handle_request, "subprotocols": ["irrlicht"]}
    with serve(handle_connection, "127.0.0.1", urlsplit(link).port, **options) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield received, closed_connections


def get_socket_url(link):
    return f"ws://{urlsplit(link).netloc}/rpc"


def is_secret_accepted(link, secret):
    """Return whether the daemon accepts `secret`, as a token or as the key in a challenge."""
    with suppress(ConnectionClosed), connect_dashboard(link, secret):
        return True
    with connect(get_socket_url(link), subprotocols=["irrlicht", "nonce.1"]) as socket:
        socket.send(sign(secret, f"page 1 {json.loads(socket.recv())['params']['nonce']}"))
        with suppress(ConnectionClosed):
            return bool(socket.recv())
    return False


def get_stored_values(page):
    return page.evaluate("[sessionStorage, localStorage].flatMap(Object.values)")


@pytest.fixture
def page(tab):
    with tab.page.context.browser.new_page() as page:
        page.clock.install()
        yield page


@pytest.fixture
def link(sandbox, page):
    """The link of a dashboard that is open in `page`."""
    link = start_dashboard(sandbox)["local"]
    ClaudeSession(sandbox).write(claude.make_prompt(), claude.make_title("Ship"))
    page.goto(link)
    expect(page.locator("[data-session]")).to_contain_text("Ship")
    return link


@pytest.mark.parametrize(
    "response_kind", ["a welcome", "a false proof", "the proof of another port"]
)
def test_other_server_receives_no_secret(sandbox, page, link, response_kind):
    def make_challenge(subprotocols):
        if response_kind == "the proof of another port":
            with connect(get_socket_url(new_link), subprotocols=subprotocols) as daemon:
                return daemon.recv()
        method = "web.welcome" if response_kind == "a welcome" else "web.challenge"
        params = {"access": "read", "token": "theirs", "nonce": "1", "proofs": ["0" * 64]}
        return json.dumps({"jsonrpc": "2.0", "method": method, "params": params})

    def get_new_link():
        current_link = sandbox.call("web.links")["local"]
        return current_link if f":{port}/" in current_link else None

    port = find_free_port()
    sandbox.configure(f"[web]\nenabled = true\nport = {port}\n")
    new_link = wait_until(get_new_link)
    with serve_fake_daemon(link, make_challenge) as (received, closed_connections):
        wait_until(lambda: page.clock.fast_forward(500) or closed_connections[1:])
        expect(page.locator("[data-connection-error]:visible")).to_contain_text("another program")
    assert extract_token(link) not in str(received)
    assert not [item for item in received if item.startswith("frame")]
    assert not any(
        is_secret_accepted(new_link, word) for word in re.findall(r"\w{32,}", str(received))
    )
    assert get_stored_values(page) == []

    sandbox.kill_daemon()
    sandbox.configure(f"[web]\nenabled = true\nport = {urlsplit(link).port}\n")
    sandbox.start_daemon()
    wait_until(lambda: page.clock.fast_forward(500) or page.locator("[data-session]").is_visible())


def test_reload_key_expires_with_daemon(sandbox, page, link):
    page.evaluate("token => localStorage.setItem('irrlicht.token', token)", extract_token(link))
    page.reload()
    expect(page.locator("[data-session]")).to_be_visible()
    page.goto("about:blank")
    sandbox.kill_daemon()
    with serve_fake_daemon(link, lambda _: ""):
        page.goto(link.partition("#")[0])
        [stored_key] = get_stored_values(page)
    sandbox.start_daemon()
    assert is_secret_accepted(sandbox.call("web.links")["local"], extract_token(link))
    assert not is_secret_accepted(link, stored_key)


def test_hmac_matches_daemon(page, link):
    cases = [["k" * (size % 80), "é" + "x" * size] for size in range(200)]
    script = "async cases => { const m = await import('/core/hmac.js');"
    script += "return cases.map(pair => m.computeHmac(...pair)) }"
    assert page.evaluate(script, cases) == [sign(*item) for item in cases]
