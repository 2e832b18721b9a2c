"""Run by `test_lan.py` in a network namespace. It creates a second one, joined by a veth pair."""

import json
import select
import subprocess
import sys

import pytest
from playwright.sync_api import expect
from websockets.exceptions import ConnectionClosed

from daemon.dashboard.clients import connect_dashboard, extract_token, start_dashboard
from irrlicht_daemon.dashboard import addresses
from irrlicht_ipc.protocol import RpcError
from support import claude
from support.browser import launch_chromium
from support.claude import ClaudeSession
from support.sandbox import WAIT_TIMEOUT_S, wait_until

LOCAL_ADDRESS, PEER_ADDRESS = "192.168.77.1", "192.168.77.2"
MDNS_BROWSER_SCRIPT = f"""
import json, sys, urllib.request
from zeroconf import ServiceBrowser, ServiceStateChange, Zeroconf

def report(zeroconf, service_type, name, state_change):
    if state_change is ServiceStateChange.Added:
        info = zeroconf.get_service_info(service_type, name, {WAIT_TIMEOUT_S * 1000})
        page = urllib.request.urlopen(f"http://{{info.parsed_addresses()[0]}}:{{info.port}}/")
        print(json.dumps({{"txt": info.decoded_properties, "status": page.status}}), flush=True)
    elif state_change is ServiceStateChange.Removed:
        print('"removed"', flush=True)

ServiceBrowser(Zeroconf(interfaces=["{PEER_ADDRESS}"]), "_irrlicht._tcp.local.", handlers=[report])
sys.stdin.read()
"""


def run_ip_commands(commands, *nsenter_prefix):
    subprocess.run([*nsenter_prefix, "ip", "-batch", "-"], input=commands.encode(), check=True)


@pytest.fixture
def next_mdns_event(sandbox):
    """A function that returns the next mDNS event seen from the other namespace."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    namespace_process = sandbox.spawn(["unshare", "--net", "sh", "-c", "echo; exec cat"], **pipes)
    namespace_process.stdout.readline()
    nsenter_prefix = ["nsenter", "--target", str(namespace_process.pid), "--net"]
    run_ip_commands(f"link add here type veth peer name there netns {namespace_process.pid}")
    run_ip_commands(f"link set lo up\naddress add {LOCAL_ADDRESS}/24 dev here\nlink set here up")
    run_ip_commands(
        f"link set lo up\naddress add {PEER_ADDRESS}/24 dev there\nlink set there up",
        *nsenter_prefix,
    )
    wait_until(lambda: addresses.list_reachable_addresses("0.0.0.0"))
    browser = sandbox.spawn([*nsenter_prefix, sys.executable, "-c", MDNS_BROWSER_SCRIPT], **pipes)

    def read_event():
        assert select.select([browser.stdout], [], [], WAIT_TIMEOUT_S)[0]
        return json.loads(browser.stdout.readline())

    return read_event


def test_lan_client_discovers_dashboard_with_metrics_only(sandbox, next_mdns_event):
    links = start_dashboard(sandbox, "0.0.0.0")
    [link], local = links["network"], links["local"]
    for url, other_url in ((link, local), (local, link)):
        with (
            pytest.raises(ConnectionClosed, match="token"),
            connect_dashboard(url, extract_token(other_url)),
        ):
            pass
    with connect_dashboard(local) as client:
        assert client.welcome["access"] == "read"

    with connect_dashboard(link) as client, launch_chromium() as tab:
        client.call("events.subscribe")
        tab.page.goto(link)
        sandbox.call("chat.send", text="A secret")
        session = ClaudeSession(sandbox).write(
            claude.make_prompt("A secret"),
            claude.make_title("A secret"),
            claude.make_tool_use("Bash", {"command": "echo secret"}),
        )
        session.report("waiting", "permission prompt")
        session.expect(state="waiting", title="A secret", question="Bash: echo secret")
        client.receive_until(lambda message: '"state":"waiting"' in client.frames[-1])
        assert client.call("sessions.get", session_id=session.id)["project"] == "api"
        for method in ("sessions.tail", "chat.history", "processes.list", "config.get"):
            with pytest.raises(RpcError, match="only states and figures"):
                client.call(method)
        for private in ("secret", str(sandbox.root), extract_token(local)):
            assert private not in "".join(client.frames)

        card = tab.page.locator(f'[data-session="{session.id}"]')
        expect(card).to_contain_text("Needs permission", timeout=WAIT_TIMEOUT_S * 1000)
        expect(tab.page.get_by_role("alert")).to_have_text("", use_inner_text=True)
        assert tab.errors == []

    assert next_mdns_event() == {
        "txt": {"host": addresses.get_host_label(), "ipv4": LOCAL_ADDRESS},
        "status": 200,
    }
    sandbox.daemon_process.terminate()
    assert next_mdns_event() == "removed"
    assert sandbox.daemon_process.wait(WAIT_TIMEOUT_S) == 0
