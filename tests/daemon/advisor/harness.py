"""Runs the real advisor with synthetic machine samples and fake providers."""

import json
from collections import deque
from contextlib import asynccontextmanager
from types import SimpleNamespace

import trio
import trio.testing

from irrlicht_daemon.advisor import service
from irrlicht_daemon.advisor.context import Focus
from irrlicht_daemon.advisor.providers.client import Answer
from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import (
    MachineSampled,
    NewProcess,
    ProcessesChanged,
    ProcessesSampled,
    ProcessSample,
)
from support.components import Components
from support.events import get_notification_name

GB = 2**30
NOON = 1_800_014_400.0
"""12:00 UTC, so the budget resets 20 hours later."""
OFFENDER = ProcessKey(4_200_001, 77)
SETTINGS = {
    "intelligence": {"enabled": True},
    "general": {"check_interval_seconds": 1.0},
    "detection": {"consecutive_breaches": 1},
}


def build_diagnosis_json(kind="urgent", confidence=0.9, stop=None, **fields):
    """Return a model's JSON diagnosis. `stop` is the pid that it suggests stopping."""
    suggestions = [{"kind": "stop_process", "text": "Stop it.", "pid": stop}] if stop else []
    answer = {
        "verdict": kind,
        "confidence": confidence,
        "reason": "A leak.",
        "suggestions": suggestions,
    }
    return json.dumps(answer | fields)


async def hang_mid_reply(listener):
    listener.on_text("So far")
    await trio.sleep_forever()


class FakeProvider:
    """A fake provider.

    Each reply is a string, an exception, or an async function of the listener.
    """

    small_model, large_model = "small", "large"

    def __init__(self, name, is_free):
        self.name = name
        self.recipient = name.title()
        self.is_free = is_free
        self.cents = 0 if is_free else 1
        self.running = 0
        self.replies = deque()
        self.queries = []

    def queue_replies(self, *replies):
        self.replies.extend(replies)

    def list_models(self):
        return [query.model for query in self.queries]

    async def send_query(self, query, listener):
        self.queries.append(query)
        reply = self.replies.popleft() if self.replies else "Fine."
        if isinstance(reply, Exception):
            raise reply
        self.running += 1
        try:
            return Answer(await reply(listener) if callable(reply) else reply, 700, self.cents)
        finally:
            self.running -= 1


class Harness:
    def __init__(self, state_directory):
        self.settings = dict(SETTINGS)
        self.budget_file = state_directory / "budget.json"
        self.gemini = FakeProvider("gemini", is_free=True)
        self.claude = FakeProvider("claude", is_free=False)
        self.events = []
        self.proposed = []
        config = Config.model_validate(self.settings)
        self.parts = parts = Components(
            config,
            self._build_machine_sample(40, 16),
            lambda: NOON + trio.current_time(),
            state_directory,
        )
        self.app = parts.app
        providers = {"gemini": self.gemini, "claude": self.claude}
        scan_processes = trio.lowlevel.checkpoint
        self.advisor = service.start(
            self.app,
            parts.sessions,
            parts.guardian,
            parts.quotas,
            scan_processes,
            self._propose,
            providers,
        )
        self.spawn(OFFENDER, ("node", "server.js"), 2 * GB // 3)

    @asynccontextmanager
    async def run_tasks(self):
        with self.app.bus.subscribe_temporarily(self.events.append, object):
            async with trio.open_nursery() as nursery:
                for task in self.app.tasks.values():
                    nursery.start_soon(task)
                await trio.testing.wait_all_tasks_blocked()
                yield self
                nursery.cancel_scope.cancel()

    def configure(self, section, **keys):
        self.settings[section] = self.settings.get(section, {}) | keys
        self.parts.configure(**self.settings)

    def spawn(self, key, argv, memory_bytes):
        self.parts.apply(ProcessesChanged([NewProcess(key, 0, argv[0], argv)], []))
        sample = ProcessSample(key, memory_bytes, 0)
        self.parts.apply(ProcessesSampled(self.app.clock(), [sample]))

    async def simulate_memory_use(self, used_pct, gigabytes=16, load=1):
        """Report this memory use for 6 s, during which the advisor runs."""
        for _ in range(3):
            self.parts.apply(self._build_machine_sample(used_pct, gigabytes, load))
            await trio.sleep(2)

    async def ask(self, text="Why?", wait_s=1):
        """Ask `text`, and return the reply as it is after `wait_s` seconds."""
        self.advisor.chat.submit_question(text, Focus())
        await trio.sleep(wait_s)
        return self.advisor.chat.messages[-1]

    def list_events(self, name):
        return [event for event in self.events if get_notification_name(event) == name]

    def list_statuses(self):
        return [event.status for event in self.list_events("advisor_updated")]

    def list_notifications(self, key):
        return [
            event.notice for event in self.list_events("notice_posted") if key in event.notice.key
        ]

    def _build_machine_sample(self, used_pct, gigabytes, load=1):
        total = gigabytes * GB
        now = NOON + trio.current_time()
        free = int(total * (1 - used_pct / 100))
        return MachineSampled(now, total, free, 0, 0, (load,) * 3, 4)

    async def _propose(self, request, by):
        self.proposed.append((by, request.kind, request.pid, request.pid_birth))
        return SimpleNamespace(action_id=f"action{len(self.proposed)}")
