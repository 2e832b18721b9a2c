"""Helpers that start target processes and call the action methods."""

import subprocess
import sys
from contextlib import suppress

import psutil

from support.claude import ClaudeSession, make_answer, make_prompt
from support.sandbox import wait_until

FAST_CONFIG = "[notification]\nenabled = false\n[safety]\ngrace_seconds = 0.5\n"


def is_running(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    return False


def is_paused(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def write_script(sandbox, name, code):
    """Write `code` to a file, and return the argv of a process that the daemon calls `name`."""
    path = sandbox.root / f"{name}.py"
    path.write_text(code)
    return [sys.executable, "-S", str(path)]


def spawn_shell(sandbox, commands):
    """Start bash on `commands`, with pipes for stdin and stdout."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    return sandbox.spawn(["bash", "-c", commands], **pipes)


def start_finished_session(sandbox, project="api"):
    session = ClaudeSession(sandbox, project).write(make_prompt(), make_answer())
    session.expect(state="finished", pid=session.process.pid)
    return session


def start_background_job(session, command):
    """Run `command` as a background job of the agent of `session`, and return its pid."""
    pid_file = session.sandbox.root / "pid"
    pid_file.write_text("")
    session.run_shell_command(f"{command} & echo $! >{pid_file}")
    return int(wait_until(pid_file.read_text))


def propose_action(sandbox, kind="stop_process", **request):
    return sandbox.call("actions.propose", kind=kind, **request)


def confirm_action(sandbox, action):
    return sandbox.call("actions.confirm", action_id=action["action_id"])


def list_audit_entries(sandbox):
    return sandbox.call("audit.list")["entries"]


def list_audit_events(sandbox):
    return [entry["event"] for entry in list_audit_entries(sandbox)]
