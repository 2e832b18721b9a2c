"""Crashes and recovery with the real CLIs."""

import shlex

from support.model_server.tags import HELD
from support.sandbox import wait_until


def get_lost_sessions(sandbox):
    return {entry["session_id"]: entry for entry in sandbox.call("recovery.list")["sessions"]}


def start_blocked_turn(daemon, cli):
    terminal = cli.start()
    session = cli.run_turn(terminal, "first")
    terminal.submit("second #hold")
    terminal.wait_for(HELD)
    daemon.expect(session, state="working")
    return terminal, session


def test_killed_agent_is_resumable_crash(daemon, cli):
    terminal, session = start_blocked_turn(daemon, cli)
    terminal.kill()
    command = wait_until(lambda: get_lost_sessions(daemon).get(session))["command"]
    wait_until(
        lambda: any(
            incident["kind"] == "crash" for incident in daemon.call("incidents.list")["incidents"]
        )
    )

    env = cli.env | {"PATH": f"{cli.executable.parent}:{daemon.env['PATH']}"}
    resumed = cli.tmux.open(["sh", "-c", f"{command} {shlex.join(cli.options)}"], daemon.home, env)
    resumed.wait_for(r"(?<!\{)Answered first\.")
