"""What each agent leaves running after `cmd &`, whose parent ends before any scan."""

import shlex
import sys
from contextlib import suppress

import psutil
import pytest

from support.model_server.tags import AFTER_TOOL
from support.sandbox import wait_until

NO_APPROVAL_OPTIONS = {
    "claude-code": ("--allowedTools", "Bash"),
    "codex": ("--sandbox", "danger-full-access"),
    "gemini-cli": ("--yolo",),
    "pi": (),
}
# Codex and Gemini CLI end what stays in their command's process group.
SERVER = """
import os, pathlib, socket, time
os.setsid()
server = socket.create_server(("127.0.0.1", 0))
pathlib.Path("up").write_text(f"{os.getpid()} {server.getsockname()[1]}")
time.sleep(120)
"""


@pytest.mark.parametrize("daemon_is_down", [False, True], ids=["watched", "unwatched"])
def test_leftover_server_is_cleaned_up(daemon, cli, daemon_is_down):
    (cli.cwd / "devserver.py").write_text(SERVER)
    command = f"{shlex.quote(sys.executable)} devserver.py >/dev/null 2>&1"
    (cli.cwd / "serve").write_text(f"({command} &); until [ -s up ]; do sleep 0.05; done")
    terminal = cli.start(*NO_APPROVAL_OPTIONS[cli.name])
    session = cli.run_turn(terminal, "first")
    daemon.expect(session, pid_proven=True)
    noted = daemon.paths.state / "leftovers.json"
    wait_until(lambda: noted.exists() and session in noted.read_text())
    if daemon_is_down:
        daemon.kill_daemon()
    terminal.submit("second #shell{sh serve}")
    terminal.wait_for(AFTER_TOOL)
    pid, port = map(int, (cli.cwd / "up").read_text().split())
    server = psutil.Process(pid)
    try:
        cli.quit(terminal)
        if daemon_is_down:
            daemon.start_daemon()

        def list_leftovers():
            leftovers = daemon.call("leftovers.list")["leftovers"]
            return [
                (leftover["name"], leftover["pid"], leftover["session_id"], leftover["ports"])
                for leftover in leftovers
            ]

        assert wait_until(list_leftovers) == [("devserver", pid, session, [port])]
        cleaned = daemon.run("irrlicht", "leftovers", "--clean", "--yes")
        assert "Stopped 1 process" in cleaned.stdout
    finally:
        with suppress(psutil.NoSuchProcess):
            server.kill()
