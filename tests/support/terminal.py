"""Full-screen programs in a private tmux server, controlled through their screens."""

import re
import subprocess
import time
from contextlib import suppress

import psutil

from support.sandbox import wait_until

# Agents are slow to draw their first screen on a busy machine.
DRAW_TIMEOUT_S = 90
# Gemini CLI treats an Enter that closely follows a paste as part of it, with no visible effect.
PASTE_GUARD_S = 0.3
KEY_TIMEOUT_S = 2


class Tmux:
    def __init__(self, sandbox):
        self.sandbox = sandbox
        socket = sandbox.root / "tmux.sock"
        config = sandbox.root / "tmux.conf"
        # A dead pane stays, so that a failure can show its final output.
        config.write_text("set -g remain-on-exit on\nset -s escape-time 0\n")
        self._argv = ["tmux", "-u", "-S", str(socket), "-f", str(config)]
        sandbox.spawn([*self._argv, "-D"], stdin=subprocess.DEVNULL)
        # The socket exists before the server listens on it.
        wait_until(lambda: sandbox.run(*self._argv, "-N", "show-options", "-s").returncode == 0)

    def run(self, *arguments):
        result = self.sandbox.run(*self._argv, "-N", *arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def open(self, argv, cwd, env):
        variables = [f"{name}={value}" for name, value in env.items()]
        options = ["-d", "-x", "140", "-y", "60", "-c", cwd, "-P", "-F", "#{pane_id} #{pane_pid}"]
        pane, pid = self.run("new-session", *options, "env", *variables, *argv).split()
        return Terminal(self, pane, int(pid))

    def iter_processes(self):
        """Yield every process of this sandbox, including the servers that agents detach."""
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.sandbox.home):
                    yield process

    def close(self):
        for process in self.iter_processes():
            with suppress(psutil.Error):
                process.kill()


class Terminal:
    def __init__(self, tmux, pane, pid):
        self._tmux = tmux
        self._pane = pane
        self.pid = pid

    def capture_screen(self):
        return self._tmux.run("capture-pane", "-p", "-J", "-t", self._pane)

    def capture_program_and_screen(self):
        """Return the foreground program's name and the screen, read in one command."""
        program = ("display-message", "-p", "-t", self._pane, "#{pane_current_command}")
        output = self._tmux.run(*program, ";", "capture-pane", "-p", "-t", self._pane)
        return output.split("\n", 1)

    def wait_until(self, probe, description):
        with suppress(AssertionError):
            return wait_until(probe, DRAW_TIMEOUT_S)
        raise AssertionError(
            f"never saw {description}; the screen is:\n{self.capture_screen().rstrip()}"
        )

    def wait_for(self, pattern):
        return self.wait_until(lambda: re.search(pattern, self.capture_screen()), repr(pattern))

    def wait_for_exit(self):
        query = ("display-message", "-p", "-t", self._pane, "#{pane_dead}")
        self.wait_until(lambda: self._tmux.run(*query).strip() == "1", "the program exit")

    def press(self, *keys):
        self._tmux.run("send-keys", "-t", self._pane, *keys)

    def press_until(self, key, pattern):
        """Repeat `key` until the screen matches `pattern`: a new dialog ignores keys briefly."""

        def press_and_check():
            self.press(key)
            with suppress(AssertionError):
                return wait_until(lambda: re.search(pattern, self.capture_screen()), KEY_TIMEOUT_S)
            return None

        self.wait_until(press_and_check, repr(pattern))

    def type(self, text):
        """Paste the text and wait for its echo. After fast keystrokes, Enter is a line break."""
        initial_count = self.capture_screen().count(text)
        self._tmux.run("set-buffer", "--", text)
        self._tmux.run("paste-buffer", "-p", "-d", "-t", self._pane)
        self.wait_until(
            lambda: self.capture_screen().count(text) > initial_count, f"the echo of {text!r}"
        )

    def submit(self, text):
        self.type(text)
        time.sleep(PASTE_GUARD_S)
        self.press("Enter")

    def get_pids(self):
        """Return the pids of the program and its descendants."""
        children = psutil.Process(self.pid).children(recursive=True)
        return {self.pid, *(child.pid for child in children)}

    def kill(self):
        for pid in self.get_pids():
            with suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()
