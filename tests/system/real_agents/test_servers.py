"""Prompts that the real Codex and OpenCode hold in their servers."""

import pytest
import trio

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.requests import Decision
from irrlicht_ipc.protocol import RpcError
from support.model_server import Call, Reply
from support.sandbox import wait_until
from system.real_agents.clis import Codex, OpenCode, write_file
from system.real_agents.test_codex import make_escalated_reply, set_replies
from system.real_agents.test_queue import list_prompts, wait_for_prompt


def list_audit_entries(sandbox, event):
    return [entry for entry in sandbox.call("audit.list")["entries"] if entry["event"] == event]


def test_codex_prompt_follows_large_output(daemon, tmux, model):
    cli = Codex(tmux, model)
    config = cli.home / ".codex/config.toml"
    config.write_text(config.read_text().replace("workspace-write", "danger-full-access"))
    write_file(
        cli.home / ".codex/rules/a.rules", 'prefix_rule(pattern=["sleep"], decision="prompt")'
    )
    arguments = {"cmd": "seq 20000", "max_output_tokens": 20}  # or the context is compacted
    noisy_calls = [Call("exec_command", arguments) for _ in range(24)]
    set_replies(model, noisy=Reply(calls=noisy_calls))
    first_script = model.script

    def build_reply(request):
        if request.tool_results and "sleep 600" not in str(request.body):
            return Reply(calls=[Call("exec_command", {"cmd": "sleep 600"})])
        return first_script(request)

    model.script = build_reply
    terminal = cli.start()
    terminal.submit("noisy")
    terminal.wait_for("Yes, proceed")
    prompt = wait_for_prompt(daemon)
    assert prompt["body"] == "sleep 600"
    assert cli.list_transcripts()[0].stat().st_size > 2**20
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"])  # confirmed while it runs silently
    assert len(list_audit_entries(daemon, "approved")) == 1


def test_codex_denial_is_confirmed(daemon, tmux, model):
    cli = Codex(tmux, model)
    set_replies(model, deploy=make_escalated_reply("touch a.txt"))
    cli.start().submit("deploy")
    prompt = wait_for_prompt(daemon)
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"], allow=False)
    daemon.expect(prompt["session_id"], state="finished")
    assert len(list_audit_entries(daemon, "denied")) == 1
    assert not (cli.cwd / "a.txt").exists()


def test_opencode_denial_lists_the_other_requests(daemon, tmux, model):
    cli = OpenCode(tmux, model)
    calls = [Call("shell", {"command": f"touch {name}", "description": "Go"}) for name in "abc"]
    set_replies(model, touch=Reply(calls=calls))
    cli.start().submit("touch")

    def find_prompt(name, other_count):
        for prompt in list_prompts(daemon):
            command, _, others = prompt["body"].partition("\n\nDenying this also denies:\n")
            if command == f"touch {name}" and others.count("shell: touch") == other_count:
                return prompt
        return None

    stale_prompt = wait_until(lambda: find_prompt("b", 2))
    daemon.call("prompts.answer", prompt_id=wait_until(lambda: find_prompt("a", 2))["prompt_id"])
    prompt = wait_until(lambda: find_prompt("b", 1))
    with pytest.raises(RpcError, match="no longer open"):
        daemon.call("prompts.answer", prompt_id=stale_prompt["prompt_id"], allow=False)
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"], allow=False)
    daemon.expect(prompt["session_id"], state="finished")
    assert [name for name in "abc" if (cli.cwd / name).exists()] == ["a"]
    (entry,) = list_audit_entries(daemon, "denied")
    assert entry["context"]["also_denied"] == ["shell: touch c"]


def test_opencode_edit_has_line_numbers(daemon, tmux, model):
    cli = OpenCode(tmux, model)
    config = cli.home / ".config/opencode/opencode.json"
    config.write_text(config.read_text().replace('"bash"', '"edit"'))
    write_file(cli.cwd / "a.txt", "1\n2\n3\n4\n5\n")
    arguments = {"path": str(cli.cwd / "a.txt"), "oldString": "5", "newString": "five"}
    set_replies(model, edit=Reply(calls=[Call("edit", arguments)]))
    cli.start().submit("edit")
    prompt = wait_for_prompt(daemon)
    assert prompt["body"] == "--- a.txt\n+++ a.txt\n@@ -2,4 +2,4 @@\n 2\n 3\n 4\n-5\n+five"
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"])
    wait_until(lambda: (cli.cwd / "a.txt").read_text() == "1\n2\n3\n4\nfive\n")


async def test_opencode_answer_that_comes_second_is_superseded(daemon, tmux, model):
    cli, agent = OpenCode(tmux, model), AGENTS["opencode"]
    calls = [Call("shell", {"command": f"touch {name}", "description": "Go"}) for name in "ab"]
    set_replies(model, touch=Reply(calls=calls))
    cli.start().submit("touch")
    wait_until(lambda: len(list_prompts(daemon)) == 2)
    service_file = next(daemon.root.rglob("state/opencode/service.json"))
    sender, receiver = trio.open_memory_channel(10)
    async with trio.open_nursery() as nursery:
        session_id = list_prompts(daemon)[0]["session_id"]
        nursery.start_soon(
            agent.server.watch_requests, service_file, session_id, sender.send_nowait
        )
        first, second = await receiver.receive()
        nursery.cancel_scope.cancel()

    assert await first.answer(Decision(allow=True)) == "confirmed"
    assert await first.answer(Decision(allow=False)) == "superseded"
    with pytest.raises(RpcError, match="they have changed"):
        await second.answer(Decision(allow=False))
    wait_until(
        lambda: ["also denies" in prompt["body"] for prompt in list_prompts(daemon)] == [False]
    )
    daemon.call("prompts.answer", prompt_id=wait_for_prompt(daemon)["prompt_id"], allow=False)
    assert await second.answer(Decision(allow=True)) == "superseded"
