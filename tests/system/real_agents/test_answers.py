"""An answer reaches only the displayed request of a real agent, and is reported as it ended."""

import signal

import psutil
import pytest

from irrlicht_daemon.approvals.dialog_prompts import QUEUED_REASON
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.model_server import Call, Reply
from support.model_server.tags import build_choice_call
from support.sandbox import wait_until
from system.real_agents.clis import ClaudeCode, Copilot, GeminiCli, Kimi, Qwen, write_file
from system.real_agents.test_codex import set_replies
from system.real_agents.test_install import install
from system.real_agents.test_more_agents import SHELLS, start_cli, wait_for_view
from system.real_agents.test_queue import list_prompts, wait_for_prompt

SHELL_TOOLS = SHELLS | {GeminiCli: "run_shell_command"}


def submit_calls(cli, model, *calls):
    set_replies(model, go=Reply(calls=list(calls)))
    terminal = start_cli(cli)
    terminal.submit("go")
    terminal.wait_for(r"1\. +(Yes|Allow once|Approve once|Red)")
    return terminal


def make_shell_call(kind, command):
    return Call(SHELL_TOOLS[kind], {"command": command, "description": "Go"})


def answer_prompt(daemon, prompt, **params):
    daemon.call("prompts.answer", prompt_id=prompt["prompt_id"], digest=prompt["digest"], **params)


def list_audit_events(daemon):
    entries = daemon.call("audit.list")["entries"]
    return [entry["event"] for entry in entries if entry["kind"] == "prompt"]


def test_queued_write_with_same_basename(daemon, tmux, model):
    cli = GeminiCli(tmux, model)
    old_path, new_path = cli.cwd / "old/config.py", cli.cwd / "new/config.py"
    write_file(old_path, "a = 1\n")
    terminal = submit_calls(
        cli,
        model,
        Call("write_file", {"file_path": str(old_path), "content": ""}),
        Call("write_file", {"file_path": str(new_path), "content": "a = 1\n"}),
    )
    wait_for_view(daemon, terminal_only_reason=QUEUED_REASON)
    assert QUEUED_REASON in daemon.run("irrlicht", "approve", input="y\n").stderr
    assert old_path.read_text() == "a = 1\n"
    terminal.press("1")
    assert "new/config.py" in wait_for_prompt(daemon)["body"]
    answer_prompt(daemon, wait_for_prompt(daemon))
    assert new_path.read_text() == "a = 1\n"


@pytest.mark.parametrize("kind", [GeminiCli, Copilot, Kimi, Qwen], ids=lambda kind: kind.name)
def test_only_the_last_queued_dialog_is_offered(daemon, tmux, model, kind):
    cli = kind(tmux, model)
    terminal = submit_calls(cli, model, *(make_shell_call(kind, f"touch {name}") for name in "ab"))
    wait_for_view(daemon, terminal_only_reason=QUEUED_REASON)
    assert list_prompts(daemon) == []
    terminal.press("1")
    prompt = wait_for_prompt(daemon)
    last_name = prompt["body"].split()[1]
    assert not (cli.cwd / last_name).exists()
    answer_prompt(daemon, prompt)
    wait_until(lambda: (cli.cwd / "a").exists() and (cli.cwd / "b").exists())


@pytest.mark.parametrize("kind", [GeminiCli, Copilot, Qwen], ids=lambda kind: kind.name)
def test_file_dialogs_are_answered(daemon, tmux, model, kind):
    cli = kind(tmux, model)
    path = cli.cwd / "config.py"
    content = f"a = 1\nb = 2\n\n\tc = '{'long ' * 40}'\n"
    create = Call("write_file", {"file_path": str(path), "content": content})
    edit_arguments = {"file_path": str(path), "old_string": "= 2", "new_string": "= 7\nd = 8"}
    edit = Call("edit", edit_arguments)
    if kind is GeminiCli:
        edit = Call("replace", edit_arguments | {"instruction": "Change b"})
    if kind is Copilot:
        create = Call("create", {"path": str(path), "file_text": content})
        edit = Call("edit", {"path": str(path), "old_str": "= 2", "new_str": "= 7\nd = 8"})
    terminal = submit_calls(cli, model, create)
    answer_prompt(daemon, terminal.wait_until(lambda: list_prompts(daemon), "the write")[0])
    wait_for_view(daemon, last_words="All done.")
    set_replies(model, change=Reply(calls=[edit]))
    terminal.submit("change")
    answer_prompt(daemon, terminal.wait_until(lambda: list_prompts(daemon), "the edit")[0])
    wait_until(lambda: path.read_text() == content.replace("= 2", "= 7\nd = 8"))


@pytest.mark.parametrize("kind", [GeminiCli, Qwen], ids=lambda kind: kind.name)
def test_approval_is_confirmed_while_the_command_runs(daemon, tmux, model, kind):
    cli = kind(tmux, model)
    submit_calls(cli, model, make_shell_call(kind, "touch a; tail -f a"))
    answer_prompt(daemon, wait_for_prompt(daemon))
    wait_until((cli.cwd / "a").exists)


def test_denied_question_is_confirmed(daemon, tmux, model):
    submit_calls(GeminiCli(tmux, model), model, build_choice_call("gemini"))
    answer_prompt(daemon, wait_for_prompt(daemon), allow=False)
    assert list_audit_events(daemon) == ["attempted", "denied"]


def test_blocked_agent_is_answered_once(daemon, tmux, model):
    cli = GeminiCli(tmux, model)
    terminal = submit_calls(cli, model, make_shell_call(GeminiCli, "touch a"))
    prompt = wait_for_prompt(daemon)
    # Gemini CLI relaunches itself, and the child runs the event loop.
    (event_loop,) = psutil.Process(terminal.pid).children()
    event_loop.send_signal(signal.SIGSTOP)
    with pytest.raises(RpcError) as raised:
        answer_prompt(daemon, prompt)
    assert raised.value.code == ErrorCode.UNCONFIRMED
    assert "already sent" in wait_until(
        lambda: next(iter(cli.get_session_views().values()))["terminal_only_reason"]
    )
    assert list_prompts(daemon) == []
    event_loop.send_signal(signal.SIGCONT)
    wait_until((cli.cwd / "a").exists)
    assert list_audit_events(daemon) == ["attempted", "unconfirmed"]


@pytest.mark.parametrize("delay", ["immediately", "after_withdrawal"])
def test_call_approved_in_the_terminal_is_not_reported_denied(daemon, tmux, model, delay):
    cli = ClaudeCode(tmux, model)
    (cli.home / ".claude").mkdir(exist_ok=True)
    install(cli, "--approve")
    for name in ("one", "two"):
        write_file(daemon.root / name, "text\n")
    commands = [f"tail -f '{daemon.root / name}' | cat" for name in ("one", "two")]
    terminal = submit_calls(cli, model, *(Call("Bash", {"command": text}) for text in commands))
    wait_until(lambda: len(list_prompts(daemon)) == 2)
    first_command = terminal.wait_for(r"(tail .*cat) *\n╌+\s+Do you want")[1]
    first, second = sorted(list_prompts(daemon), key=lambda prompt: prompt["body"] != first_command)
    terminal.press_until("Enter", "2 of 2")
    if delay == "after_withdrawal":
        wait_until(lambda: list_prompts(daemon) == [second])
    with pytest.raises(RpcError) as raised:
        answer_prompt(daemon, first, allow=False)
    assert raised.value.code == ErrorCode.NOT_FOUND
    answer_prompt(daemon, second, allow=False)
    assert list_audit_events(daemon).count("denied") == 1
