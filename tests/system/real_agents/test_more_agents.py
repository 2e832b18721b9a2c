"""OpenCode, Copilot CLI, Kimi Code and Qwen Code from outside, and sessions with no terminal."""

import json
import subprocess

import pytest

from support.model_server import Call, Reply
from support.model_server.tags import build_choice_call
from support.sandbox import wait_until
from system.real_agents.clis import Codex, Copilot, Kimi, OpenCode, Qwen
from system.real_agents.test_codex import set_replies
from system.real_agents.test_queue import wait_for_prompt

SHELLS = {OpenCode: "shell", Copilot: "bash", Kimi: "Bash", Qwen: "run_shell_command"}


def start_cli(cli):
    terminal = cli.start()
    if "rust" in terminal.capture_screen():
        terminal.press_until("2" if cli.name == "copilot" else "Enter", "/ commands|context: ")
    return terminal


def wait_for_view(sandbox, **fields):
    def find_view():
        return [view for view in sandbox.get_sessions().values() if fields.items() <= view.items()]

    return wait_until(find_view)[0]


@pytest.mark.parametrize("kind", SHELLS, ids=lambda kind: kind.name)
def test_answer_search_and_resume(daemon, tmux, model, kind):
    def run_cli(*arguments, **options):
        result = daemon.run("irrlicht", *arguments, **options)
        assert result.returncode == 0, f"{result.stderr}{terminal.capture_screen()}"
        return result.stdout

    def make_touch_reply(name):
        return Reply(calls=[Call(SHELLS[kind], {"command": f"touch {name}", "description": "Go"})])

    cli = kind(tmux, model)
    set_replies(model, allowed=make_touch_reply("a.txt"), denied=make_touch_reply("b.txt"))
    terminal = start_cli(cli)
    terminal.submit("zebra #say{Shall I go on?}")
    session = wait_for_view(daemon, need="question", pid_proven=True)["session_id"]
    assert daemon.expect(session)["pid"] in terminal.get_pids()
    wait_until(lambda: daemon.expect(session)["metrics"]["memory_bytes"])

    run_cli("reply", session, "allowed")
    assert wait_for_prompt(daemon)["body"].startswith("touch a.txt")
    run_cli("approve", input="y\n")
    wait_until((cli.cwd / "a.txt").exists)
    daemon.expect(session, state="finished", last_words="All done.")
    run_cli("reply", session, "denied")
    assert wait_for_prompt(daemon)["body"].startswith("touch b.txt")
    run_cli("deny", input="y\n")
    daemon.expect(session, state="finished")
    assert not (cli.cwd / "b.txt").exists()

    assert "Shall I go on?" in run_cli("tail", session)
    replayed = run_cli("replay", daemon.expect(session)["transcript_path"], "--agent", cli.name)
    assert "question" in replayed
    cli.quit(terminal)
    daemon.expect(session, reason="exited")
    (hit,) = json.loads(run_cli("search", "zebra", "--json"))["sessions"]
    env = cli.env | {"PATH": f"{cli.executable.parent}:{daemon.env['PATH']}"}
    terminal = tmux.open(["sh", "-c", hit["resume_command"]], daemon.root, env)
    terminal.wait_for(r"Shall I go on\?")


def test_opencode_question_is_answered(daemon, tmux, model):
    set_replies(
        model, ask=Reply(calls=[Call("question", build_choice_call("anthropic").arguments)])
    )
    OpenCode(tmux, model).start().submit("ask")
    session = wait_for_prompt(daemon)["session_id"]
    daemon.expect(session, need="blocked", question="Which colour?")
    assert "Answered Blue" in daemon.run("irrlicht", "answer", input="2\n").stdout
    wait_until(lambda: "user  Blue" in daemon.run("irrlicht", "tail", session).stdout)


def test_shared_codex_server_is_never_signalled(daemon, tmux, model):
    def call_server(method, **params):
        server.stdin.write(json.dumps({"id": method, "method": method, "params": params}) + "\n")
        server.stdin.flush()
        return next(
            message for message in map(json.loads, server.stdout) if message.get("id") == method
        )["result"]

    cli = Codex(tmux, model)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = daemon.spawn(
        [cli.executable, "app-server"], cwd=cli.cwd, env=daemon.env | cli.env, **pipes
    )
    call_server("initialize", clientInfo={"name": "an_editor", "version": "1"})
    threads = [call_server("thread/start", cwd=str(cli.cwd))["thread"]["id"] for _ in range(2)]
    for thread in threads:
        call_server("turn/start", threadId=thread, input=[{"type": "text", "text": "hello"}])
    views = [daemon.expect(name, reason="turn_done", pid_shared=True) for name in threads]
    assert views[0]["pid"] == views[1]["pid"]
    wait_until(lambda: "shared" in daemon.run("irrlicht", "ls").stdout)
    assert daemon.run("irrlicht", "close", threads[0], "--yes").returncode == 1
    assert server.poll() is None
    daemon.end(server)
    daemon.expect(threads[1], reason="exited")
