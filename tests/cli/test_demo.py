import re
import signal
import sys
from pathlib import Path

import psutil
import pytest

from irrlicht_ipc.client import Client
from support import claude
from support.claude import ClaudeSession
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="it would show a real tray icon")


def parse_state_directory(output):
    return Path(re.search(r"IRRLICHT_HOME=(\S+)", output)[1])


def test_demo_is_isolated_and_cleans_up(daemon, background_command):
    real_session = ClaudeSession(daemon, "real").write(claude.make_prompt())
    real_session.expect(state="working")
    daemon.env["CLAUDE_CONFIG_DIR"] = str(real_session.profile)
    demo = background_command("demo")
    for text in ("◔ Needs permission", "● Working", "✓ Done", "✗ Failed", "api · fix-auth", "└ "):
        demo.wait_for(text)

    state = parse_state_directory(demo.stdout)
    with Client(state / "daemon.sock") as client:
        assert {session.project for session in client.sessions()} == {"api", "docs", "web"}
        wait_until(lambda: any(s.adapter == "codex" and s.pid for s in client.sessions()))
        assert len(client.raw_call("quota.list")["quotas"]) == 2
    assert {session["project"] for session in daemon.get_sessions().values()} == {"real"}

    children = psutil.Process(demo.process.pid).children()
    assert children
    demo.process.send_signal(signal.SIGTERM)
    demo.process.wait(30)
    assert demo.stderr == ""
    assert not state.parent.exists()
    wait_until(lambda: not any(child.is_running() for child in children))


def test_demo_exits_after_seconds(irrlicht):
    result = irrlicht("demo", "--seconds", "0.1")
    assert result.returncode == 0
    assert not parse_state_directory(result.stdout).parent.exists()
