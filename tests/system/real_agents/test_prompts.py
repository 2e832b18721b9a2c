"""The real Claude Code's prompts, answered from outside and from its own terminal."""

import re
from pathlib import Path

import pytest

from irrlicht_ipc.protocol import RpcError
from support.model_server import ModelServer
from support.model_server.messages import Call, Reply
from support.model_server.tags import AFTER_TOOL, is_title_request, reply_by_tag
from support.sandbox import wait_until
from system.real_agents.clis import ClaudeCode, write_file
from system.real_agents.test_install import install

COMMAND = "touch made.txt"
PERMISSION_DIALOG = "Do you want to"
SUBAGENT_ARGUMENTS = {"description": "Run an errand", "prompt": f"errand #shell{{{COMMAND}}}"}


@pytest.fixture
def calls():
    """What the model calls at the prompt `scripted`."""
    return []


@pytest.fixture
def model(calls):
    def build_reply(request):
        if is_title_request(request) or "scripted" not in request.prompt:
            return reply_by_tag(request)
        return Reply(AFTER_TOOL) if request.tool_results else Reply(calls=calls)

    with ModelServer(build_reply) as server:
        yield server


@pytest.fixture
def cli(daemon, tmux, model):
    cli = ClaudeCode(tmux, model)
    (cli.home / ".claude").mkdir(exist_ok=True)
    install(cli, "--approve")
    return cli


@pytest.fixture
def terminal(cli):
    return cli.start()


def list_prompts(daemon):
    return daemon.call("prompts.list")["prompts"]


def wait_for_prompt(daemon, text):
    return wait_until(lambda: [item for item in list_prompts(daemon) if text in item["body"]])[0]


def run_cli(daemon, *arguments, typed=""):
    result = daemon.run("irrlicht", *arguments, input=typed)
    assert result.returncode == 0, result.stderr
    return result.stdout


def get_tool_results(model):
    return str([turn.request.tool_results for turn in model.list_turns()])


def test_earlier_approval_wins_over_terminal(daemon, cli, terminal):
    terminal.submit(f"first #shell{{{COMMAND}}}")
    terminal.wait_for(PERMISSION_DIALOG)
    wait_for_prompt(daemon, COMMAND)
    assert COMMAND in run_cli(daemon, "approve", typed="y\n")
    terminal.wait_for(AFTER_TOOL)
    assert PERMISSION_DIALOG not in terminal.capture_screen()
    assert (cli.cwd / "made.txt").exists()


def test_late_answer_reaches_no_later_prompt(daemon, cli, terminal):
    terminal.submit(f"first #shell{{{COMMAND}; until [ -e go ]; do sleep 0.1; done}}")
    first = wait_for_prompt(daemon, COMMAND)
    terminal.wait_for(PERMISSION_DIALOG)
    terminal.press_until("Enter", rf"\A(?![\s\S]*{PERMISSION_DIALOG})")
    wait_until(lambda: not list_prompts(daemon))  # while the command still runs
    (cli.cwd / "go").touch()
    terminal.wait_for(AFTER_TOOL)

    terminal.submit("second #shell{touch later.txt}")
    wait_for_prompt(daemon, "later.txt")
    with pytest.raises(RpcError, match="no longer open"):
        daemon.call("prompts.answer", prompt_id=first["prompt_id"])
    terminal.press_until("Escape", "Interrupted")
    wait_until(lambda: not list_prompts(daemon))
    assert not (cli.cwd / "later.txt").exists()


def test_prompt_survives_daemon_kill(daemon, cli, terminal):
    terminal.submit(f"first #shell{{{COMMAND}}}")
    wait_for_prompt(daemon, COMMAND)
    daemon.kill_daemon()
    daemon.start_daemon()
    assert not (cli.cwd / "made.txt").exists()
    terminal.press_until("Enter", AFTER_TOOL)
    assert (cli.cwd / "made.txt").exists()


def test_parallel_calls_are_answered_separately(daemon, cli, model, calls, terminal):
    calls += [Call("Bash", {"command": f"touch {name}.txt"}) for name in ("one", "two")]
    calls += [Call("Write", {"file_path": str(cli.cwd / "three.txt"), "content": "three\n"})]
    terminal.submit("scripted")
    daemon.call("prompts.answer", prompt_id=wait_for_prompt(daemon, "one.txt")["prompt_id"])
    run_cli(
        daemon,
        "deny",
        wait_for_prompt(daemon, "two.txt")["prompt_id"],
        "--yes",
        "-m",
        "Not that one",
    )
    daemon.call("prompts.answer", prompt_id=wait_for_prompt(daemon, "+three")["prompt_id"])
    terminal.wait_for(AFTER_TOOL)
    assert {path.stem for path in cli.cwd.glob("*.txt")} == {"one", "three"}
    assert "Not that one" in get_tool_results(model)


def test_question_is_answered(daemon, model, terminal):
    terminal.submit("first #choose")
    wait_for_prompt(daemon, "Which colour?")
    run_cli(daemon, "answer", typed="2\n")
    terminal.wait_for(AFTER_TOOL)
    assert "Blue" in get_tool_results(model)


def test_queued_prompts_in_any_order(daemon, model, calls, terminal):
    for name in ("one", "two", "three"):
        write_file(daemon.root / f"{name}.txt", f"content of {name}")
        calls.append(Call("Read", {"file_path": str(daemon.root / f"{name}.txt")}))
    terminal.submit("scripted")
    wait_until(lambda: len(list_prompts(daemon)) == len(calls))
    displayed = rf"(\w+)\.txt\)\s+╌*\s*{PERMISSION_DIALOG}"
    first = terminal.wait_for(displayed)[1]
    denied, last = {"one", "two", "three"} - {first}
    daemon.call(
        "prompts.answer",
        prompt_id=wait_for_prompt(daemon, f"{denied}.txt")["prompt_id"],
        allow=False,
    )
    terminal.press_until("Enter", rf"{last}\.txt\)\s+╌*\s*{PERMISSION_DIALOG}")
    wait_until(lambda: len(list_prompts(daemon)) == 1)
    daemon.call("prompts.answer", prompt_id=wait_for_prompt(daemon, f"{last}.txt")["prompt_id"])
    terminal.wait_for(AFTER_TOOL)
    assert set(re.findall(r"content of (\w+)", get_tool_results(model))) == {first, last}


def test_plan_is_read_from_file(daemon, cli, model, calls):
    calls.append(Call("ExitPlanMode", {"plan": "Something else."}))
    cli.options = ("--permission-mode", "plan")
    terminal = cli.start()
    cli.run_turn(terminal, "first")
    file = re.search(
        rf"{cli.home}/\.claude/plans/[\w-]+\.md", str(model.list_turns()[0].request.body)
    )
    write_file(Path(file[0]), "Paint the shed.")
    terminal.submit("scripted")
    wait_for_prompt(daemon, "Paint the shed.")
    run_cli(daemon, "approve", typed="y\n")
    terminal.wait_for(AFTER_TOOL)
    assert "approved" in get_tool_results(model)


def test_foreground_subagent_is_approved(daemon, cli, calls):
    calls.append(Call("Agent", SUBAGENT_ARGUMENTS))
    cli.env["CLAUDE_CODE_DISABLE_BACKGROUND_TASKS"] = "1"
    terminal = cli.start()
    terminal.submit("scripted")
    terminal.wait_for(PERMISSION_DIALOG)
    prompt = wait_for_prompt(daemon, COMMAND)
    assert prompt["subagent_id"]
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"])
    wait_until((cli.cwd / "made.txt").exists)


def test_background_subagent_prompts_in_terminal(cli, calls, terminal):
    calls.append(Call("Agent", SUBAGENT_ARGUMENTS))
    terminal.submit("scripted")
    terminal.wait_for(PERMISSION_DIALOG)
    terminal.press_until("Enter", rf"\A(?![\s\S]*{PERMISSION_DIALOG})")
    wait_until((cli.cwd / "made.txt").exists)


def test_headless_run_is_not_blocked(cli):
    assert cli.start_headless(f"first #shell{{{COMMAND}}}").wait(60) == 0
    assert not (cli.cwd / "made.txt").exists()


@pytest.mark.parametrize(
    ("new_text", "hunk", "content"),
    [
        ("five", "@@ -2,5 +2,5 @@\n 2\n 3\n 4\n-5\n+five\n 6", "1\n2\n3\n4\nfive\n6\n"),
        ("", "@@ -2,5 +2,4 @@\n 2\n 3\n 4\n-5\n 6", "1\n2\n3\n4\n6\n"),
    ],
    ids=["replacement", "deletion"],
)
def test_edit_has_line_numbers_and_context(daemon, cli, calls, terminal, new_text, hunk, content):
    path = cli.cwd / "a.txt"
    write_file(path, "1\n2\n3\n4\n5\n6\n")
    calls.append(Call("Read", {"file_path": str(path)}))
    terminal.submit("scripted")
    terminal.wait_for(AFTER_TOOL)
    calls[:] = [Call("Edit", {"file_path": str(path), "old_string": "5", "new_string": new_text})]
    terminal.submit("scripted again")
    prompt = wait_for_prompt(daemon, "-5")
    assert prompt["body"] == f"--- a.txt\n+++ a.txt\n{hunk}"
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"])
    wait_until(lambda: path.read_text() == content)
