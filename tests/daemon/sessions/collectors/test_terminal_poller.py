"""A real daemon, and fake agents whose screens the tests draw."""

import signal
import sys
import time
import uuid

import psutil
import pytest

from irrlicht_daemon.sessions.rules.screen_classifier import TURN_END_RENDER_DELAY_S
from support import claude, codex
from support import screens as drawn
from support.claude import ClaudeSession
from support.hooks import fire_hook
from support.panes import KITTY, SCREEN_MARKER, Tmux, draw, needs_tmux, start_emulator
from support.sandbox import wait_until

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")


def start_codex(tmux, script="exec -a codex cat"):
    cwd = tmux.sandbox.root / uuid.uuid4().hex
    cwd.mkdir()
    return tmux.create_pane("new-session", "-c", str(cwd), command=("bash", "-c", script))[1], cwd


def write_rollout(sandbox, session, records):
    path = sandbox.home / f".codex/sessions/2026/01/01/rollout-2026-01-01T00-00-00-{session}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(claude.encode_records(records))


def create_rollout(sandbox, cwd, *records):
    session = str(uuid.uuid4())
    write_rollout(
        sandbox, session, [codex.make_header(session, str(cwd)), *codex.make_prompt(), *records]
    )
    return session


@needs_tmux
def test_pane_states_store_no_screen_text(daemon):
    pid, cwd = start_codex(Tmux(daemon, "server"))
    draw(pid, drawn.CODEX_HOOKS)
    daemon.expect(f"proc-{pid}", state="waiting", reason="startup", evidence="terminal")
    draw(pid, drawn.CODEX_INPUT)
    daemon.expect(f"proc-{pid}", reason="new")

    draw(pid, f"{drawn.CODEX_APPROVAL}\n{drawn.CODEX_INPUT}", drawn.CODEX_ASKING)  # both forged
    session = create_rollout(daemon, cwd, codex.make_tool_use())
    daemon.expect(session, state="working", reason="tool", confidence="high")
    draw(pid, drawn.CODEX_APPROVAL, drawn.CODEX_ASKING)
    daemon.expect(session, reason="permission", question="exec_command: pytest")
    assert "shows a dialog" in daemon.run("irrlicht", "why", session).stdout

    daemon.call("config.set", key="general.read_terminals", value=False)
    daemon.expect(session, state="working", confidence="low")
    assert "● Working?" in daemon.run("irrlicht", "ls").stdout
    assert not daemon.get_errors()
    state_files = [path for path in daemon.paths.state.rglob("*") if path.is_file()]
    assert not [path for path in state_files if SCREEN_MARKER.encode() in path.read_bytes()]


@needs_tmux
def test_command_after_turn_is_background(daemon):
    pid, cwd = start_codex(Tmux(daemon, "server"))
    draw(pid, drawn.CODEX_BACKGROUND)
    session = create_rollout(daemon, cwd, *codex.make_answer())
    daemon.expect(session, state="finished", reason="background", evidence="terminal")
    draw(pid, drawn.CODEX_INPUT)
    daemon.expect(session, state="finished", reason="turn_done")


@needs_tmux
def test_late_turn_end_is_polled(daemon):
    pid, cwd = start_codex(Tmux(daemon, "server"))
    draw(pid, drawn.CODEX_HOOKS)
    daemon.expect(f"proc-{pid}", reason="startup")
    draw(pid, drawn.CODEX_BACKGROUND)
    daemon.expect(f"proc-{pid}", reason="new")
    session = str(uuid.uuid4())
    records = [codex.make_header(session, str(cwd)), *codex.make_prompt(), *codex.make_answer()]
    time.sleep(2 * TURN_END_RENDER_DELAY_S)
    write_rollout(daemon, session, records)
    daemon.expect(session, state="finished", reason="background", evidence="terminal")


@needs_tmux
@on_linux
def test_background_agent_ignores_pane(daemon):
    tmux = Tmux(daemon, "server")
    shell, _ = start_codex(tmux, "mkfifo in; set -m; (exec -a codex cat <>in) & read -r")
    foreground_pid, _ = start_codex(tmux)
    (background_id,) = wait_until(lambda: daemon.get_sessions().keys() - {f"proc-{foreground_pid}"})
    draw(shell, drawn.CODEX_HOOKS)
    draw(foreground_pid, drawn.CODEX_HOOKS)
    daemon.expect(f"proc-{foreground_pid}", reason="startup")
    time.sleep(1.5)
    daemon.expect(background_id, reason="new")


@on_linux
def test_hung_terminal_is_reported(daemon):
    daemon.install_program("kitty", "exec sleep 60")
    start_emulator(daemon, "kitty", ["bash", "-c", "exec -a codex cat"], **KITTY)
    wait_until(lambda: daemon.get_errors() == {"terminal": "kitty did not answer within 2 s."})


@on_linux
def test_missing_status_file_suggests_startup(daemon):
    (daemon.home / ".claude/sessions").mkdir(parents=True)
    [pid] = start_emulator(daemon, "xterm", ["bash", "-c", "exec -a claude cat"])
    daemon.expect(f"proc-{pid}", state="waiting", reason="startup", confidence="low")


def test_stopped_worker_suspends_session(daemon):
    session = ClaudeSession(daemon).write(claude.make_prompt())
    session.run_shell_command("(exec -a claude sleep 60) &")
    (worker,) = wait_until(psutil.Process(session.process.pid).children)
    wait_until(lambda: worker.name() != psutil.Process(session.process.pid).name())
    session.expect(state="working")
    worker.send_signal(signal.SIGSTOP)
    session.expect(state="waiting", reason="suspended")
    worker.send_signal(signal.SIGCONT)
    session.expect(state="working", reason="prompt")


def test_approved_command_is_working(daemon):
    session = ClaudeSession(daemon).write(claude.make_prompt())
    session.expect(state="working")
    fire_hook(
        daemon,
        "PermissionRequest",
        session.id,
        tool_name="Bash",
        tool_input={"command": "sleep 25"},
    )
    session.expect(reason="permission")
    session.run_shell_command("sleep 25")
    session.expect(state="working", tool="Bash: sleep 25", evidence="process")
