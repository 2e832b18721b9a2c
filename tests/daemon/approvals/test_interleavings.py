"""Random interleavings of prompts, terminal answers and our answers, in simulated time.

The broker, the three sources, the agents' parsers and the transcripts are real. The
agents and the terminal are simulated, with delays in reading keys, drawing and reporting.
"""

import random
from collections import Counter
from contextlib import suppress
from functools import partial
from types import SimpleNamespace

import pytest
import trio
import trio.testing

from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.requests import Request, ServerRequest
from irrlicht_daemon.agents.session_events import Identity, Status
from irrlicht_daemon.approvals import dialog_prompts, hook_effects, server_prompts
from irrlicht_daemon.approvals.broker import MAX_PROMPTS, Broker, Offer
from irrlicht_daemon.approvals.hook_prompts import HookPrompts
from irrlicht_daemon.approvals.prompt_conversion import build_prompt
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.system.terminals.location import Screen
from irrlicht_ipc.models.prompts import PromptAnswer, PromptRequest
from irrlicht_ipc.protocol import RpcError
from support import claude, gemini

SEEDS = range(40)
DELAYS_S = 0, 0.001, 0.01, 0.3, 1, 3, 9
START_TIME = 1_800_000_000


def get_time():
    return START_TIME + trio.current_time()


async def append_audit(*_):
    await trio.lowlevel.checkpoint()
    return True


async def run_inline(function, *arguments):
    await trio.lowlevel.checkpoint()
    return function(*arguments)


def make_app():
    return SimpleNamespace(
        bus=Bus(),
        clock=get_time,
        audit=SimpleNamespace(append=append_audit),
        supervisor=SimpleNamespace(set_error=lambda *_: None),
    )


class Simulation:
    """Plays the user on both sides. It also stands in for `Sessions`."""

    agent_name: str
    terminal_answer_rate = 0.4

    def __init__(self, seed, path):
        self.random = random.Random(seed)
        self.path = path
        self.app = make_app()
        self.broker = Broker(self.app)
        self.session = Record(Identity(self.agent_name, "s"), 0, 0, cwd="/api", server=path)
        self.commands = [f"touch {index}" for index in range(self.random.randint(1, 4))]
        self.decisions = {}
        self.intended = set()
        self.reported = {}
        self.send_counts = Counter()

    def get_record(self, _):
        return self.session

    def get_transcript(self, _):
        return Transcript(AGENTS[self.agent_name], self.path, self.session.identity)

    def list_subagents(self, _):
        return []

    def get_process(self, _):
        return None

    def append_records(self, *rows):
        with self.path.open("ab") as transcript:
            transcript.write(claude.encode_records(rows))

    def list_open_commands(self):
        return [command for command in self.commands if command not in self.decisions]

    async def sleep_randomly(self):
        await trio.sleep(self.random.choice(DELAYS_S))

    async def answer_prompt(self, prompt):
        await self.sleep_randomly()
        allow = self.random.random() < 0.7
        self.intended.add((prompt.body, allow))
        answer = PromptAnswer(prompt_id=prompt.prompt_id, digest=prompt.digest, allow=allow)
        with suppress(RpcError):
            await self.broker.answer_prompt(answer, "user")
            self.reported[prompt.body] = allow

    async def run_user(self, nursery):
        for _ in range(12):
            await self.sleep_randomly()
            prompts = self.broker.list_prompts().prompts
            if prompts and self.random.random() < 0.7:
                nursery.start_soon(self.answer_prompt, self.random.choice(prompts))
            if self.random.random() < self.terminal_answer_rate:
                self.answer_in_terminal(self.random.random() < 0.7)

    async def run(self, monkeypatch):
        monkeypatch.setattr(dialog_prompts, "run_off_loop", run_inline)
        monkeypatch.setattr(hook_effects, "run_off_loop", run_inline)
        async with trio.open_nursery() as nursery:
            self.start_source(nursery, monkeypatch)
            await self.run_user(nursery)
            await trio.sleep(30)
            nursery.cancel_scope.cancel()

    def list_violations(self):
        approvals = {(command, True) for command, allow in self.decisions.items() if allow}
        return [
            *(("undisplayed", approval) for approval in approvals - self.intended),
            *(("misreported", item) for item in self.reported.items() - self.decisions.items()),
            *(("repeated", command) for command, count in self.send_counts.items() if count > 1),
        ]


class DialogSimulation(Simulation):
    """A key waits in the input buffer, and the dialog that is open when it is read takes it."""

    agent_name = "gemini-cli"

    def start_source(self, nursery, monkeypatch):
        self.keys = []
        self.displayed = None
        self.typed_at = set()
        monkeypatch.setattr(dialog_prompts, "Keyboard", lambda *_: self)
        self.write_batch(["scheduled"] * len(self.commands))
        source = dialog_prompts.DialogPrompts(self.app, self, self.broker, lambda *_: None)
        nursery.start_soon(source.watch_session, self.session)
        nursery.start_soon(self.run_agent)

    def write_batch(self, statuses):
        calls = [("run_shell_command", {"command": command}) for command in self.commands]
        self.append_records(gemini.make_tool_batch(calls, statuses))

    async def run_agent(self):
        while open_commands := self.list_open_commands():
            self.displayed = open_commands[0]
            await trio.sleep(0.05)
            await self.sleep_randomly()
            for command, key in zip(open_commands, self.keys, strict=False):
                self.decisions[command] = key == "1"
            self.keys.clear()
        self.displayed = None
        self.write_batch(["success" if allow else "cancelled" for allow in self.decisions.values()])

    def answer_in_terminal(self, allow):
        """The user answers each dialog once, and is not detected as typing."""
        if self.displayed and self.displayed not in self.typed_at:
            self.typed_at.add(self.displayed)
            self.intended.add((self.displayed, allow))
            self.keys.append("1" if allow else "3")

    async def capture_screen(self):
        await trio.sleep(0.005)
        return Screen("", gemini.draw_shell_dialog(self.displayed) if self.displayed else "")

    async def press_guarded(self, key, screen, _lines):
        if await self.capture_screen() != screen:
            return False
        self.send_counts[self.displayed] += 1
        self.keys.append(key)
        return True


class HookSimulation(Simulation):
    """The hook's decision is ignored after the terminal's, which is recorded late."""

    agent_name = "claude-code"

    def start_source(self, nursery, _monkeypatch):
        self.nursery = nursery
        self.session.evidence.status = Status("waiting", "permission", get_time())
        source = HookPrompts(self.app, self, self.broker)
        for command in self.commands:
            nursery.start_soon(self.run_hook, source, command)

    async def run_hook(self, source, command):
        tool_input = {"command": command}
        self.append_records(claude.make_tool_use("Bash", tool_input, get_time(), call_id=command))
        request = PromptRequest(
            session_id="s", tool_name="Bash", tool_input=tool_input, at=get_time()
        )
        output = await source.wait_for_decision(request, trio.Event())
        await self.sleep_randomly()
        if output and command not in self.decisions:
            self.decisions[command] = output["behavior"] == "allow"
            self.append_records(
                claude.make_hook_decision(output["behavior"], get_time(), call_id=command)
            )
            await self.end_call(command)

    async def end_call(self, command):
        await self.sleep_randomly()
        self.append_records(claude.make_tool_result(at=get_time(), call_id=command))

    def answer_in_terminal(self, allow):
        for command in self.list_open_commands()[:1]:
            self.intended.add((command, allow))
            self.decisions[command] = allow
            self.nursery.start_soon(self.end_call, command)


class ServerSimulation(Simulation):
    """The connection drops, and the list of open requests is stale."""

    agent_name = "codex"
    terminal_answer_rate = 0.1

    def start_source(self, nursery, monkeypatch):
        monkeypatch.setattr(server_prompts, "RETRY_INTERVAL_S", 0.1)
        monkeypatch.setattr(AGENTS["codex"].server, "watch_requests", self.follow_requests)
        nursery.start_soon(server_prompts._watch_requests, self.app, self.broker, self.session)

    async def follow_requests(self, _server, _session_id, show):
        while self.random.random() < 0.7:
            served = [
                ServerRequest(
                    command, Request("permission", "Shell", command), partial(self.send, command)
                )
                for command in self.list_open_commands()
            ]
            await self.sleep_randomly()
            show(served)
            await self.sleep_randomly()
        raise EOFError

    async def send(self, command, decision):
        self.send_counts[command] += 1
        await self.sleep_randomly()
        if self.random.random() < 0.3:
            raise EOFError
        if command in self.decisions:
            return "superseded"
        self.decisions[command] = decision.allow
        await self.sleep_randomly()
        return "confirmed"

    def answer_in_terminal(self, allow):
        for command in self.list_open_commands()[:1]:
            self.intended.add((command, allow))
            self.decisions[command] = allow


def run_simulations(simulation_type, directory, monkeypatch):
    """Return the kinds of violation that occurred, and the number of confirmed answers."""
    violations, confirmed_count = {}, 0
    for seed in SEEDS:
        simulation = simulation_type(seed, directory / f"{seed}.jsonl")
        # trio shuffles the tasks of each scheduling step.
        monkeypatch.setattr(trio._core._run, "_ALLOW_DETERMINISTIC_SCHEDULING", True)
        monkeypatch.setattr(trio._core._run, "_r", random.Random(seed))
        trio.run(simulation.run, monkeypatch, clock=trio.testing.MockClock(autojump_threshold=0))
        violations |= {kind: (seed, detail) for kind, detail in simulation.list_violations()}
        confirmed_count += len(simulation.reported)
    return violations, confirmed_count


@pytest.mark.parametrize("simulation_type", [DialogSimulation, HookSimulation, ServerSimulation])
def test_only_displayed_requests_are_approved(simulation_type, tmp_path, monkeypatch):
    violations, confirmed_count = run_simulations(simulation_type, tmp_path, monkeypatch)
    assert violations == {}
    assert confirmed_count >= 5


async def confirm_blindly(*_):
    return "confirmed"


@pytest.mark.parametrize(
    ("simulation_type", "mutation", "expected"),
    [
        (DialogSimulation, (dialog_prompts, "_has_queue", lambda *_: False), "undisplayed"),
        (ServerSimulation, (Broker, "is_sent", lambda *_: False), "repeated"),
        (
            HookSimulation,
            (hook_effects.CallObserver, "wait_for_outcome", confirm_blindly),
            "misreported",
        ),
    ],
)
def test_mutation_is_detected(simulation_type, mutation, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(*mutation)
    violations, _ = run_simulations(simulation_type, tmp_path, monkeypatch)
    assert expected in violations


def test_backlog_is_listed_when_there_is_room():
    broker = Broker(make_app())
    prompts = [
        build_prompt(
            Request("permission", "Shell", f"touch {index}"), Identity("codex", "s"), index
        )
        for index in range(MAX_PROMPTS + 2)
    ]
    for prompt in prompts:
        broker.add_offer(Offer(prompt.body, prompt, confirm_blindly))
    assert broker.list_prompts().prompts == prompts[:-2]
    broker.remove_offer(prompts[-2])
    broker.remove_offer(prompts[0])
    assert broker.list_prompts().prompts == [*prompts[1:-2], prompts[-1]]
