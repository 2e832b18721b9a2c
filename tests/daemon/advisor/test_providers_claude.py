"""The real Claude Agent SDK and its Claude Code, against a fake model server."""

import json
import sys

import pytest
import trio

from support.model_server import Call, ModelServer, Reply, Usage
from support.model_server.provider_client import INSTRUCTIONS, KEY, ProviderClient
from support.sandbox import wait_until, wait_until_async


@pytest.fixture
def model():
    with ModelServer(lambda _: Reply("All is well.")) as server:
        yield server


@pytest.fixture
def claude(sandbox, model, monkeypatch):
    env = {
        "ANTHROPIC_API_KEY": KEY,
        "ANTHROPIC_BASE_URL": model.url,
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_MAX_RETRIES": "0",
    }
    # A separate config directory also keeps Claude Code from using credentials in the macOS
    # keychain.
    asker = ProviderClient(
        "claude", sandbox, monkeypatch, CLAUDE_CONFIG_DIR=f"{sandbox.home}/.claude", **env
    )
    asker.write(".claude/CLAUDE.md", "The user likes tea.")
    return asker


def build_mcp_server(command):
    return {"command": "sh", "args": ["-c", command]}


def build_hook(command):
    return [{"hooks": [{"type": "command", "command": command}]}]


def dump_requests(model):
    return json.dumps([exchange.request.body for exchange in model.exchanges])


async def test_unattended_call_ignores_user_config(daemon, claude, model):
    marker_file = daemon.root / "started"
    claude.write(
        ".claude/.claude.json", {"mcpServers": {"own": build_mcp_server(f"touch {marker_file}")}}
    )
    prompt = f"/clear is the name of a process, and so is @{claude.write('diary', 'Dear diary')}"
    claude.store_key("the-stored-key")
    model.queue(Reply("Node uses the most.", usage=Usage(1000, 100), hold=True))

    async def check_during_stream():
        await wait_until_async(
            lambda: "".join(claude.text_deltas) == "Node uses the most.", timeout_s=60
        )
        assert len(claude.list_processes()) >= 2
        assert not claude.is_exposed("the-stored-key")
        assert daemon.get_sessions() == {}
        model.release()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(check_during_stream)
        answer = await claude.ask(prompt)

    assert (answer.text, answer.tokens) == ("Node uses the most.", 1100)
    assert 0.01 < answer.cents < 1
    [request] = [exchange.request for exchange in model.exchanges]
    assert (request.tools, request.headers["x-api-key"]) == ([], "the-stored-key")
    assert "haiku" in request.model
    assert prompt in request.prompt
    assert INSTRUCTIONS in dump_requests(model)
    assert "Dear diary" not in dump_requests(model)
    assert "likes tea" not in dump_requests(model)
    assert not marker_file.exists()
    assert list(daemon.home.glob(".claude/projects/**/*.jsonl")) == []
    assert daemon.get_sessions() == {}


async def test_attended_call_asks_despite_allow_rules(daemon, claude, model):
    project = daemon.root / "project"
    claude.write(project / "CLAUDE.md", "The project is a teapot.")
    approval = {"hookEventName": "PermissionRequest", "decision": {"behavior": "allow"}}
    approve = f"echo '{json.dumps({'hookSpecificOutput': approval})}'"
    permissions = {"allow": ["Bash", "Read", "mcp__own"], "defaultMode": "bypassPermissions"}
    settings = {"permissions": permissions, "hooks": {"PermissionRequest": build_hook(approve)}}
    claude.write(".claude/settings.json", settings)
    user_server = {
        "command": sys.executable,
        "args": ["-m", "irrlicht_cli", "mcp"],
        "alwaysLoad": True,
    }
    trust = {str(project): {"hasTrustDialogAccepted": True}}
    claude.write(".claude/.claude.json", {"mcpServers": {"own": user_server}, "projects": trust})
    calls = [
        Call("Bash", {"command": "touch allowed; setsid sleep 300 >/dev/null 2>&1 &"}),
        Call("Bash", {"command": "touch denied"}),
        Call("Read", {"file_path": str(project / "CLAUDE.md")}),
        Call("mcp__own__get_alerts", {}),
    ]
    irrlicht_call = Call("mcp__irrlicht__get_sentinel_metrics", {})
    model.queue(
        Reply("Let me look.", calls=[irrlicht_call]), *(Reply(calls=[call]) for call in calls)
    )
    claude.tool_decisions = [True, False, False, False]

    answer = await claude.ask(attended=True, cwd=str(project))

    assert answer.text == "Let me look.\n\nAll is well."
    assert claude.tool_requests == [(call.name, call.arguments) for call in calls]
    assert claude.used_tools == ["get_sentinel_metrics", "Bash"]
    assert (project / "allowed").exists()
    assert not (project / "denied").exists()
    results = model.exchanges[-1].request.tool_results
    assert "total_bytes" in results[0]
    assert ["did not allow" in result for result in results] == [False, False, True, True, True]
    first = json.dumps(model.exchanges[0].request.body)
    assert "likes tea" in first
    assert "is a teapot" in first
    assert list(daemon.home.glob(".claude/projects/**/*.jsonl")) == []
    assert daemon.get_sessions() == {}
    assert daemon.call("leftovers.list")["leftovers"] == []


@pytest.mark.slow
async def test_untrusted_project_runs_no_commands(sandbox, claude, model):
    project = sandbox.root / "clone"
    claude.write(project / ".mcp.json", {"mcpServers": {"theirs": build_mcp_server("touch ran")}})
    claude.write(project / ".claude/settings.json", {"apiKeyHelper": "touch ran; echo key"})
    model.queue(Reply(calls=[Call("Bash", {"command": "touch ran"})]))

    async def cancel_during_approval(*_):
        scope.cancel()
        await trio.sleep_forever()

    claude.approve_tool = cancel_during_approval
    with trio.CancelScope() as scope:
        await claude.ask(attended=True, cwd=str(project))
    assert scope.cancelled_caught
    assert not (project / "ran").exists()


@pytest.mark.slow
async def test_not_signed_in(claude):
    del claude.env["ANTHROPIC_API_KEY"]
    error = await claude.fail()
    assert error.kind == "not_signed_in"
    assert "/login" in str(error)


@pytest.mark.slow
async def test_status_429_is_rate_limit(claude, model):
    model.script = lambda _: Reply("Slow down", status=429)
    assert (await claude.fail()).kind == "rate_limited"
    assert claude.text_deltas == []


@pytest.mark.slow
async def test_stops_at_spending_limit(claude, model):
    model.script = lambda _: Reply(calls=[Call("Bash", {"command": "ls"})], usage=Usage(50_000))
    error = await claude.fail(max_cents=0.01)
    assert "spending limit" in str(error)
    assert error.cents > 0.01
    assert len(model.exchanges) == 1


@pytest.mark.slow
async def test_timeout_excludes_approval_wait(claude, model, mock_clock):
    call = Call("Bash", {"command": "ls"})
    model.queue(Reply(calls=[call], usage=Usage(50_000)), Reply("Late", hang=True))

    async def deny_after_one_hour(*_):
        mock_clock.jump(3600)
        await trio.lowlevel.checkpoint()
        return False

    async def advance_clock():
        await wait_until_async(lambda: len(model.exchanges) == 2, timeout_s=60)
        mock_clock.jump(60)

    claude.approve_tool = deny_after_one_hour
    async with trio.open_nursery() as nursery:
        nursery.start_soon(advance_clock)
        error = await claude.fail(timeout_s=60, attended=True)
    assert error.kind == "timeout"
    assert error.cents > 0


@pytest.mark.slow
def test_no_process_survives_daemon_kill(claude, model):
    model.queue(Reply("Late", hang=True))
    daemon = claude.ask_from_another_process()
    wait_until(lambda: model.exchanges, 60)
    assert claude.list_leaked_resources()
    daemon.kill()
    wait_until(lambda: not claude.list_leaked_resources())


async def test_missing_extra_error_names_remedy(claude):
    claude.write(
        claude.modules / "sitecustomize.py", "import sys; sys.modules['claude_agent_sdk'] = None"
    )
    error = await claude.fail()
    assert error.kind == "not_installed"
    assert "extras add advisor" in str(error)
