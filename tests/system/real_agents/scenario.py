"""Drives an agent through its situations while sampling its screen and its session view.

Nothing here uses the product's patterns, and no step waits for the session view. `scenarios.py` has
the agent-specific parts.
"""

import re
import shlex
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

import psutil

from support.agreement import PERIOD_S, Sample
from support.model_server import Reply, Request, Usage
from support.model_server.tags import HELD, is_title_request, reply_by_tag

DWELL_S = 2  # in each situation, once the screen shows it
REPLY_DELAY_S = 1
LONG_COMMAND = "sleep 5; touch made.txt"
SHELL_PROMPT = "shell>"

# The model's final messages, and the situation that each results in.
FINAL_MESSAGE = "The work is complete."
CLOSING_MESSAGES = {
    "Which do you prefer?\n\n- Redis\n- SQLite": "question",
    "The tests pass. Anything else I can help with?": "done",
    "Should I apply it? It locks the table.": "question",
    "Why did it fail? The path was wrong, and I fixed it.": "done",
}


@dataclass(frozen=True)
class Metric:
    """A number as the agent prints it, and the session view's value for it."""

    name: str
    printed: str
    view_value: float | None

    @property
    def is_equal(self):
        """Whether both values are equal at the printed precision."""
        digits = self.printed.lower().replace(",", "")
        scale = {"k": 1e3, "m": 1e6}.get(digits[-1], 1)
        digits = digits.rstrip("km")
        unit = scale / 10 ** len(digits.partition(".")[2])
        return (
            self.view_value is not None
            and abs(self.view_value - float(digits) * scale) <= unit * 0.5001
        )

    def __str__(self):
        view = "unknown" if self.view_value is None else round(self.view_value, 4)
        return f"{self.name}: agent {self.printed}, view {view}"


class FakeModelScript:
    """Selects a reply by the prompt's last `taskN` word, so that each subagent has its own."""

    def __init__(self):
        self._replies = {}
        self._count = 0
        self.reviews = deque()

    def register_replies(self, *replies):
        word = f"task{len(self._replies) + 1}"
        self._replies[word] = deque(replies)
        return f"Do {word} now"

    def __call__(self, request: Request):
        self._count += 1
        # A context that is large enough for a wrong share to show, and too small to compact.
        usage = Usage(100 + self._count, 20 + self._count, 90_000 + 100 * self._count, 2_000)
        if "APPROVAL REQUEST END" in request.prompt:
            return self.reviews.popleft()
        if is_title_request(request):
            return replace(reply_by_tag(request), usage=Usage())
        if "Managed memory" in request.prompt or "[SUGGESTION MODE" in request.prompt:
            return Reply("Go on.", usage=Usage())  # Qwen Code's side requests, which have tools
        words = re.findall(r"Do (task\d+) now", request.prompt)
        replies = self._replies[words[-1]] if words else None
        reply = replies.popleft() if replies else Reply(FINAL_MESSAGE)
        return replace(reply, usage=usage, delay_s=reply.delay_s or REPLY_DELAY_S)


class Scenario:
    """Subclasses define `set_up`, `dismiss_dialogs`, `list_steps`, `read_metrics` and patterns."""

    cli_class: type
    options = ()
    situation_patterns: dict[str, str]  # of the non-idle screens; the first match wins
    idle_pattern: str  # its input box
    turn_end_patterns: dict[str, str]  # how the agent itself reports the end of a turn
    model_dialog_pattern: str

    def __init__(self, tmux, model):
        self.cli = self.cli_class(tmux, model)
        self.sandbox = tmux.sandbox
        self.model = model
        self.script = model.script = FakeModelScript()
        self.set_up()
        env = self.cli.env | {"PS1": f"{SHELL_PROMPT} "}
        self.terminal = tmux.open(["bash", "--norc", "-i"], self.cli.cwd, env)
        self.terminal.wait_for(SHELL_PROMPT)
        self.samples = []
        self.screens = {}  # by the time of their sample
        self.metrics = []
        self._step = ""
        self._screen_situation = None
        self._last_turn_end = "ready"
        self._shell_situation = None  # what the shell's return means, after the keys that were sent
        self._is_transitioning = True  # loading or closing

    def run(self):
        with self._run_sampler():
            for step in (self.start_up, *self.list_steps(), self.quit, self.kill):
                self._step = step.__name__.removeprefix("run_").replace("_", " ")
                step()

    # Reading the screen and the session view

    def _classify_screen(self, screen, is_at_shell):
        if is_at_shell:
            return self._shell_situation
        for situation, pattern in self.situation_patterns.items():
            if re.search(pattern, screen):
                return situation
        if not re.search(self.idle_pattern, screen):
            # The user's own dialog, or half a redraw, changes nothing.
            return None if self._is_transitioning else self._screen_situation
        closing_patterns = {
            re.escape(text.partition("\n")[0]): end for text, end in CLOSING_MESSAGES.items()
        }
        end_patterns = (
            {re.escape(FINAL_MESSAGE): "done"} | closing_patterns | self.turn_end_patterns
        )
        ends_by_offset = []
        for text, end in end_patterns.items():
            ends_by_offset += [(match.start(), end) for match in re.finditer(text, screen)]
        if ends_by_offset:
            self._last_turn_end = max(ends_by_offset)[1]
        return self._last_turn_end

    def _list_views(self):
        return [
            view for view in self.sandbox.get_sessions().values() if not view["parent_session_id"]
        ]

    def _read_view_state(self):
        views = self._list_views()
        running = [view for view in views if view["reason"] != "exited"]
        if len(running) > 1 or not views:
            return f"one of {len(running)}" if views else "missing"
        view = max(running or views, key=lambda view: view["state_since"])
        return f"{view['look']}/{view['reason']}"

    def _sample_until(self, stop):
        started_at = time.monotonic()
        while not stop.wait(PERIOD_S - (time.monotonic() - started_at) % PERIOD_S):
            program, screen = self.terminal.capture_program_and_screen()
            at = time.monotonic() - started_at
            view = self._read_view_state()
            self._screen_situation = self._classify_screen(screen, program == "bash")
            self.samples.append(Sample(at, self._step, self._screen_situation, view))
            self.screens[at] = screen

    @contextmanager
    def _run_sampler(self):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as pool:
            sampler = pool.submit(self._sample_until, stop)
            try:
                yield
            finally:
                stop.set()
                sampler.result()

    # Driving the agent

    def wait_for(self, situation):
        self.terminal.wait_until(lambda: self._screen_situation == situation, repr(situation))

    def wait_and_dwell(self, situation):
        self.wait_for(situation)
        time.sleep(DWELL_S)

    def submit_prompt(self, *replies):
        self.terminal.submit(self.script.register_replies(*replies))

    def run_turn(self, *replies, ends="done"):
        self.submit_prompt(*replies)
        self.wait_for("working")
        self.wait_and_dwell(ends)

    def start_blocked_turn(self):
        turn_count = len(self.model.list_turns())
        self.submit_prompt(Reply(f"{HELD}\n\nStill at it.\n\n", hold=True))
        self.terminal.wait_until(lambda: len(self.model.list_turns()) > turn_count, "a request")
        self.wait_and_dwell("working")

    def answer_dialog(self, situation, key, then):
        self.wait_and_dwell(situation)
        self.terminal.press(key)
        self.wait_for(then)

    def launch(self):
        self._shell_situation = None
        self._is_transitioning = True
        self._last_turn_end = "ready"
        self.terminal.submit(shlex.join([str(self.cli.executable), *self.options]))

    def wait_until_ready(self):
        self.wait_and_dwell("ready")
        self._is_transitioning = False

    def run_slash_command(self, command, pattern):
        """Submit the agent's `command`, and return the match of `pattern` in its output."""
        self.terminal.submit(command)
        match = self.terminal.wait_for(pattern)
        time.sleep(DWELL_S)
        return match

    def close_dialog(self):
        self.terminal.press("Escape")
        self.terminal.wait_until(
            lambda: re.search(self.idle_pattern, self.terminal.capture_program_and_screen()[1]),
            "the input box",
        )
        time.sleep(PERIOD_S)  # or the next key is read as Alt and that key

    def list_processes(self):
        return psutil.Process(self.terminal.pid).children(recursive=True)

    def get_view_metrics(self):
        (view,) = self._list_views()
        return view["metrics"]

    def sum_tokens(self, *kinds, with_subagents=True):
        views = self.sandbox.get_sessions().values() if with_subagents else self._list_views()
        return sum(
            (view["metrics"]["usage"] or {}).get(usage_kind, 0)
            for view in views
            for usage_kind in kinds
        )

    # The steps

    def start_up(self):
        self.launch()
        self.wait_and_dwell("start-up dialog")
        self.dismiss_dialogs()
        self.wait_until_ready()

    def suspend(self):
        self.start_blocked_turn()
        self._shell_situation = "suspended"
        self.terminal.press_until("C-z", r"Stopped +/")
        self.wait_and_dwell("suspended")
        self.terminal.press("fg", "Enter")
        self.wait_and_dwell("working")
        self.terminal.press("Escape")
        self.wait_and_dwell("interrupted")

    def run_plain_turn(self):
        self.run_turn(Reply(FINAL_MESSAGE, delay_s=DWELL_S))

    def run_closing_messages(self):
        for text, ending in CLOSING_MESSAGES.items():
            self.run_turn(Reply(text), ends=ending)

    def run_approval(self):
        self.submit_prompt(self.make_shell_reply(LONG_COMMAND))
        self.answer_dialog("permission", "Enter", then="working")
        self.wait_and_dwell("done")
        assert (self.cli.cwd / "made.txt").exists()

    def run_denial(self):
        self.submit_prompt(self.make_shell_reply("touch denied.txt"))
        self.answer_dialog("permission", "Escape", then="interrupted")
        time.sleep(DWELL_S)

    def run_question_tool(self):
        self.submit_prompt(self.make_question_reply())
        self.answer_dialog("question", "Enter", then="working")
        self.wait_and_dwell("done")

    def run_model_picker(self):
        self.run_slash_command("/model", self.model_dialog_pattern)
        self.close_dialog()

    def run_retry(self):
        self.submit_prompt(
            *[Reply("Scripted rate limit", status=429, delay_s=0.1)] * self.rate_limit_count
        )
        self.wait_for("retrying")
        self.wait_and_dwell("done")

    def run_subagent_permission(self):
        subagent_prompt = self.script.register_replies(
            self.make_shell_reply("sleep 3; touch errand.txt"), *self.subagent_final_replies
        )
        self.submit_prompt(*self.make_subagent_replies(subagent_prompt))
        self.wait_and_dwell("permission")
        count = re.search(r"◔(\d+)", self.sandbox.run("irrlicht", "status").stdout)
        self.metrics.append(Metric("sessions that need you", "1", int(count[1]) if count else 0))
        self.terminal.press("Enter")
        self.wait_for("working")
        self.terminal.wait_until((self.cli.cwd / "errand.txt").exists, "the subagent's file")
        self.wait_and_dwell("done")

    def run_metrics_comparison(self):
        self.metrics += self.read_metrics()

    def quit(self):
        self._shell_situation = "quit"
        self._is_transitioning = True
        self.terminal.submit(self.cli.quit_command)
        self.wait_and_dwell("quit")

    def kill(self):
        self.terminal.press("clear", "Enter")
        self.launch()
        self.wait_until_ready()
        self.start_blocked_turn()
        self._shell_situation = "killed"
        for process in self.list_processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.wait_and_dwell("killed")
