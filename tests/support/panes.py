"""Terminals for an agent to run in: private tmux servers and a fake terminal emulator."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from support.sandbox import wait_until

KITTY = {"KITTY_WINDOW_ID": "7", "KITTY_LISTEN_ON": "unix:/nowhere"}
SCREEN_MARKER = "xyzzy"
needs_tmux = pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")

# It renames itself, runs each command in a pty, and opens a real window if DISPLAY is set.
_EMULATOR_SCRIPT = """
import json, os, pty, select, sys
name, commands = sys.argv[1], json.loads(sys.argv[2])
with open("/proc/self/comm", "w") as comm:
    comm.write(name)
if "DISPLAY" in os.environ:
    from Xlib import Xatom, display
    server = display.Display()
    window = server.screen().root.create_window(500, 300, 200, 100, 0, 0)
    window.set_wm_name(name)
    window.change_property(server.get_atom("_NET_WM_PID"), Xatom.CARDINAL, 32, [os.getpid()])
    while not window.get_attributes().map_state:  # a window manager that starts can miss it
        window.map()
        server.sync()
        select.select([], [], [], 0.05)
pids, terminals = [], []
for command in commands:
    pid, terminal = pty.fork()
    if not pid:
        os.execvp(command[0], command)
    pids.append(pid)
    terminals.append(terminal)
print(*pids, flush=True)
while terminals:
    for terminal in select.select(terminals, [], [])[0]:
        try:
            os.read(terminal, 65536)
        except OSError:
            terminals.remove(terminal)
"""
_PYTHON = os.path.realpath(sys.executable)
IDLE_COMMAND = ["cat"]


def start_emulator(sandbox, name, *commands, **env):
    """Start a fake terminal named `name`, with a tab for each of `commands`. Return their pids."""
    argv = [sys.executable, "-c", _EMULATOR_SCRIPT, name, json.dumps(commands or [IDLE_COMMAND])]
    process = sandbox.spawn(argv, env=sandbox.env | {"TERM": "xterm"} | env, stdout=subprocess.PIPE)
    pids = [int(pid) for pid in process.stdout.readline().split()]
    for pid in pids:
        wait_until(lambda pid=pid: os.path.realpath(f"/proc/{pid}/exe") != _PYTHON)
        wait_until(lambda pid=pid: has_started(pid, "HOME", str(sandbox.home)))
    return pids


def has_started(pid, variable, value):
    """Return whether `pid` has `variable` set to `value`, which shows that its exec is complete.

    Before the exec, a process has its parent's environment, and during the exec it has none.
    """
    return psutil.Process(pid).environ().get(variable) == value


def get_tty(pid):
    return os.path.realpath(f"/proc/{pid}/fd/0")


def set_last_input_time(pid, at):
    """Set the last input time of the terminal of `pid` to `at`."""
    os.utime(get_tty(pid), (at, at))


class Tmux:
    """A private tmux server that exits with the sandbox. Call it to run a tmux command."""

    def __init__(self, sandbox, name):
        self.sandbox = sandbox
        self.socket = sandbox.root / name
        self.argv = ["tmux", "-f", "/dev/null", "-S", str(self.socket)]
        sandbox.spawn([*self.argv, "-D"], stdin=subprocess.DEVNULL)
        wait_until(self.socket.exists)

    def __call__(self, *command):
        result = self.sandbox.run(*self.argv, *command)
        assert result.returncode == 0, result.stderr
        return result.stdout.strip()

    def create_pane(self, *tmux_command, command=("cat", "-")):
        """Create a pane that runs `command`, and return its id and pid."""
        pane, pid = self(
            *tmux_command, "-d", "-P", "-F", "#{pane_id} #{pane_pid}", *command
        ).split()
        wait_until(lambda: has_started(int(pid), "TMUX_PANE", pane))
        return pane, int(pid)

    def attach(self, session, terminal="term", tabs=(), **env):
        """Attach a client to `session` in a fake terminal, and return the client's pid."""
        client = [*self.argv, "attach", "-t", session]
        pid, *_ = start_emulator(self.sandbox, terminal, client, *tabs, **env)
        wait_until(lambda: pid in self.get_client_panes())
        return pid

    def get_client_panes(self):
        """Return the current pane of each client, by the client's pid."""
        lines = self("list-clients", "-F", "#{client_pid} #{pane_id}").splitlines()
        return {int(pid): pane for pid, pane in map(str.split, lines)}


def draw(pid, text, title=""):
    """Replace the screen of the terminal of `pid` with `text`, and set its `title`."""
    device = Path(psutil.Process(pid).terminal() or f"/proc/{pid}/fd/0")
    device.write_bytes(f"\x1b]2;{title}\x07\x1b[2J\x1b[H{SCREEN_MARKER}\n{text}".encode())
