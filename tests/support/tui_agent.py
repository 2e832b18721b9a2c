"""A fake agent that draws an input box or dialog in a real tmux pane, under a real shell."""

import json
import shutil
import sys

import psutil

from support.claude import ClaudeSession
from support.sandbox import wait_until

# It shows the file `dialog` if there is one, else Claude Code's input box with a dim placeholder.
_TUI_SCRIPT = r"""
import datetime, json, os, pathlib, select, sys, tty
tty.setraw(0)
print("\x1b[?2004h", end="")
typed, drawn, rule, dialog = "", None, "─" * 40, pathlib.Path("dialog")
while True:
    box = typed.replace("\n", "\n  ") or "\x1b[7mT\x1b[0;2mry this\x1b[0m"
    input_box = f"{rule}\n❯ {box}\n{rule}\n  ? for shortcuts"
    screen = dialog.read_text() if dialog.exists() else input_box
    if screen != drawn:
        drawn = screen
        print("\x1b[H\x1b[2J" + screen.replace("\n", "\r\n"), end="", flush=True)
    if not select.select([0], [], [], 0.05)[0]:
        continue
    keys = os.read(0, 65536).decode()
    if "DIE" in keys:
        os.kill(os.getpid(), 9)
    if dialog.exists() or keys == "\r":
        with open("inputs", "a") as inputs:
            print(json.dumps(keys if dialog.exists() else typed), file=inputs)
        if not dialog.exists() and os.path.islink("transcript"):
            now = datetime.datetime.now(datetime.UTC).isoformat()
            message = {"role": "user", "content": typed.strip().replace("ALTERED", "")}
            record = {"type": "user", "uuid": now, "timestamp": now, "message": message}
            with open("transcript", "a") as transcript:
                print(json.dumps(record), file=transcript)
        typed = ""
    else:
        typed += keys.replace("\x1b[200~", "").replace("\x1b[201~", "")
"""


class TuiAgent:
    def __init__(self, tmux, program, cwd):
        self.tmux = tmux
        self.cwd = cwd
        sandbox = tmux.sandbox
        cwd.mkdir(exist_ok=True)
        script = sandbox.root / "tui.py"
        script.write_text(_TUI_SCRIPT)
        shell = shutil.which("bash"), "--norc"
        self.pane, shell_pid = tmux.create_pane(
            "new-session", "-s", cwd.name, "-c", cwd, command=shell
        )
        python = f"PYTHONHOME={sys.base_prefix} exec -a {program} {sys.executable} -S {script}"
        self.press(f"({python})", "Enter")
        wait_until(lambda: "? for shortcuts" in self.capture_screen())
        (self.process,) = psutil.Process(shell_pid).children()

    def press(self, *keys):
        self.tmux("send-keys", "-t", self.pane, *keys)

    def capture_screen(self):
        return self.tmux("capture-pane", "-p", "-t", self.pane)

    def show(self, dialog):
        """Display `dialog` instead of the input box, and wait until it is drawn."""
        (self.cwd / "next").write_text(dialog)
        (self.cwd / "next").replace(self.cwd / "dialog")
        wait_until(lambda: self.capture_screen().strip() == dialog.strip())

    def record_messages(self, transcript):
        """Append each submitted message to `transcript`, trimmed and without the word ALTERED."""
        (self.cwd / "transcript").symlink_to(transcript)

    def read_inputs(self):
        """Return the submitted messages and the keys that a dialog received."""
        file = self.cwd / "inputs"
        return list(map(json.loads, file.read_text().splitlines())) if file.exists() else []


def start_claude_in_tmux(tmux, project):
    """Start a fake Claude Code in a new pane of `tmux`, and return its session and its TUI."""
    session = ClaudeSession(tmux.sandbox, project, process=False)
    agent = TuiAgent(tmux, "claude", session.cwd)
    session.process = agent.process
    return session, agent
