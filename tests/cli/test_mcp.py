import json
import sys

import trio
from mcp import Client, StdioServerParameters

from support import claude
from support.faults import SQLITE, start_faulty_daemon, wait_for_gaps
from support.sandbox import BIN, wait_until_async

SECRET = "hunter2hunter2hunter2"


def make_client(sandbox):
    return Client(
        StdioServerParameters(command=str(BIN / "irrlicht"), args=["mcp"], env=sandbox.env)
    )


async def test_client_calls_every_tool(daemon):
    transcript = daemon.home / ".claude/projects/-work/s1.jsonl"
    transcript.parent.mkdir(parents=True)
    records = [claude.make_prompt(sessionId="s1"), claude.make_answer("Shall I read your diary?")]
    transcript.write_bytes(claude.encode_records(records))
    code = "import time; kept = b'x' * 10**8; time.sleep(300)"
    large_process = daemon.spawn([sys.executable, "-", f"--token={SECRET}"], stdin=-1)
    large_process.stdin.write(code.encode())
    large_process.stdin.close()
    await wait_until_async(lambda: "diary" in str(daemon.get_sessions()))
    await wait_until_async(lambda: daemon.call("health.history")["points"])

    def is_sampled():
        processes = daemon.call("processes.list", limit=100)["processes"]
        return any(
            process["pid"] == large_process.pid and process["memory_bytes"] >= 10**8
            for process in processes
        )

    await wait_until_async(is_sampled)
    called = set()

    async def call(name, **arguments):
        result = await client.call_tool(name, arguments)
        assert not result.is_error, result
        assert SECRET not in result.content[0].text
        called.add(name)
        return json.loads(result.content[0].text)

    async with make_client(daemon) as client:
        metrics = await call("get_sentinel_metrics")
        assert (
            metrics["memory"]["total_bytes"] == daemon.call("health.get")["memory"]["total_bytes"]
        )
        assert (await call("get_memory_timeline", minutes=5))["points"][0]["memory_pct"] > 0
        [session] = (await call("get_sessions"))["sessions"]
        assert session["session_id"] == "s1"
        assert "diary" not in str(session)
        assert (await call("get_alerts")).keys() == {"alerts", "recent"}
        processes = (await call("get_top_processes", limit=100))["processes"]
        [listed] = [process for process in processes if process["pid"] == large_process.pid]
        assert listed["command"].endswith("'--token=[redacted]'")

        proposal = await call("suggest_kill", pid=large_process.pid)
        [action] = daemon.call("actions.list")["actions"]
        assert (action["action_id"], action["status"]) == (proposal["action_id"], "proposed")
        assert large_process.poll() is None

        refusal = await client.call_tool("suggest_kill", {"pid": daemon.daemon_process.pid})
        assert refusal.is_error
        assert "part of Irrlicht" in refusal.content[0].text
        assert (await client.call_tool("get_memory_timeline", {"minutes": -1})).is_error

        tools = (await client.list_tools()).tools
        assert {tool.name for tool in tools} == called
        assert [t.name for t in tools if not t.annotations.read_only_hint] == ["suggest_kill"]

        daemon.kill_daemon()
        unavailable = await client.call_tool("get_alerts", {})
        assert unavailable.is_error
        assert "irrlicht daemon start" in unavailable.content[0].text


def test_missing_extra_prints_hint(sandbox):
    code = "import sys; sys.modules['mcp'] = None; from irrlicht_cli.__main__ import main; main()"
    result = sandbox.run(sys.executable, "-c", code, "mcp")
    assert result.returncode == 1
    assert "extras add mcp" in result.stderr


async def test_sessions_tool_warns_of_unknown_cost(sandbox):
    claude.ClaudeSession(sandbox).write(claude.make_prompt(), claude.make_answer())
    start_faulty_daemon(sandbox, SQLITE)
    await trio.to_thread.run_sync(wait_for_gaps, sandbox, "cost")
    async with make_client(sandbox) as client:
        result = await client.call_tool("get_sessions", {})
    listed = json.loads(result.content[0].text)
    assert "cost are not fully counted" in listed["warning"]
    assert [session["cost"] for session in listed["sessions"]] == ["unknown"]
