"""Answers by key, through a real daemon and a real tmux."""

import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from irrlicht_daemon.approvals.dialog_prompts import ANSWERED_REASON, QUEUED_REASON
from irrlicht_daemon.system.terminals import screens
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support import gemini
from support.claude import encode_records
from support.panes import Tmux, needs_tmux
from support.sandbox import wait_until
from support.tui_agent import TuiAgent

pytestmark = needs_tmux

SESSION_ID = "aaaaaaaa"
SPECIAL_COMMAND = "a #{pane_id} #(touch x) {b,c}; [d]* \\ $e ^|%H #[ü];"


@pytest.fixture
def agent(daemon):
    return TuiAgent(Tmux(daemon, "tmux"), "gemini", daemon.root / "api")


def write_calls(agent, calls, status="scheduled"):
    chat = agent.tmux.sandbox.home / f".gemini/tmp/api/chats/session-1-{SESSION_ID}.jsonl"
    records = [gemini.make_tool_batch(calls, [status] * len(calls))]
    if not chat.exists():
        chat.parent.mkdir(parents=True)
        (chat.parent.parent / ".project_root").write_text(str(agent.cwd))
        records = [gemini.make_header(SESSION_ID), gemini.make_prompt(), *records]
    with chat.open("ab") as transcript:
        transcript.write(encode_records(records))


def make_shell_calls(*commands):
    return [("run_shell_command", {"command": command}) for command in commands]


def offer_command(daemon, agent, command):
    write_calls(agent, make_shell_calls(command))
    agent.show(gemini.draw_shell_dialog(command))
    (prompt,) = wait_until(lambda: daemon.call("prompts.list")["prompts"])
    assert prompt["body"] == command
    return prompt["prompt_id"]


@pytest.mark.parametrize(("status", "event"), [("cancelled", "denied"), ("success", "superseded")])
def test_outcome_follows_the_transcript(daemon, agent, status, event):
    prompt_id = offer_command(daemon, agent, SPECIAL_COMMAND)
    with ThreadPoolExecutor() as pool:
        denial = pool.submit(daemon.call, "prompts.answer", prompt_id=prompt_id, allow=False)
        assert wait_until(agent.read_inputs) == ["3"]
        write_calls(agent, make_shell_calls(SPECIAL_COMMAND), status)
    assert (denial.exception() is None) == (event == "denied")
    assert [entry["event"] for entry in daemon.call("audit.list")["entries"]] == [
        "attempted",
        event,
    ]


def test_changed_dialog_gets_no_key(daemon, agent):
    prompt_id = offer_command(daemon, agent, "rm a")
    agent.show(gemini.draw_shell_dialog("rm a -rf /"))
    with pytest.raises(RpcError, match=r"does not show|no longer open"):
        daemon.call("prompts.answer", prompt_id=prompt_id)
    assert agent.read_inputs() == []


def test_queued_dialog_is_terminal_only(daemon, agent):
    write_calls(agent, make_shell_calls("touch a", "touch b"))
    agent.show(gemini.draw_shell_dialog("touch a"))
    daemon.expect(SESSION_ID, terminal_only_reason=QUEUED_REASON)
    assert QUEUED_REASON in daemon.run("irrlicht", "approve", input="y\n").stderr
    agent.show(gemini.draw_shell_dialog("touch b"))
    daemon.expect(SESSION_ID, terminal_only_reason=None)
    assert [prompt["body"] for prompt in daemon.call("prompts.list")["prompts"]] == ["touch b"]
    assert agent.read_inputs() == []


def test_unconfirmed_answer_is_not_offered_again(daemon, agent):
    prompt_id = offer_command(daemon, agent, "rm a")
    with pytest.raises(RpcError) as raised:
        daemon.call("prompts.answer", prompt_id=prompt_id)
    assert raised.value.code == ErrorCode.UNCONFIRMED
    daemon.expect(SESSION_ID, terminal_only_reason=ANSWERED_REASON)
    assert (daemon.call("prompts.list")["prompts"], agent.read_inputs()) == ([], ["1"])


def test_typing_in_pane_blocks_key(daemon, agent):
    prompt_id = offer_command(daemon, agent, "rm a")
    typing_script = (
        "import os, pty, sys, time\n"
        "pid, terminal = pty.fork()\n"
        "if not pid: os.execvp(sys.argv[1], sys.argv[1:])\n"
        "while os.write(terminal, b'x'): time.sleep(0.2)"
    )
    argv = [sys.executable, "-c", typing_script, *agent.tmux.argv, "attach", "-t", "api"]
    daemon.spawn(argv, env=daemon.env | {"TERM": "xterm"})
    wait_until(agent.read_inputs)
    with pytest.raises(RpcError, match="in use"):
        daemon.call("prompts.answer", prompt_id=prompt_id)
    assert set("".join(agent.read_inputs())) == {"x"}
    assert [prompt["prompt_id"] for prompt in daemon.call("prompts.list")["prompts"]] == [prompt_id]


async def test_tmux_checks_lines_atomically(sandbox):
    agent = TuiAgent(Tmux(sandbox, "tmux"), "gemini", sandbox.root / "api")
    pane = screens.find_pane(agent.process.pid)
    dialog = gemini.draw_shell_dialog(SPECIAL_COMMAND)
    agent.show(dialog)
    screen = (await screens.capture_panes([pane]))[pane]
    longer_dialog = gemini.draw_dialog(f"? Shell  {SPECIAL_COMMAND}", SPECIAL_COMMAND, "rm b")
    for other_dialog in (dialog.replace("[d]", "[e]"), longer_dialog):
        agent.show(other_dialog)
        assert not await pane.press_if_unchanged("1", screen, dialog.splitlines())
    agent.show(dialog)
    assert await pane.press_if_unchanged("2", screen, dialog.splitlines())
    assert (wait_until(agent.read_inputs), agent.tmux("list-buffers")) == (["2"], "")
    assert not list(sandbox.root.rglob("x"))
