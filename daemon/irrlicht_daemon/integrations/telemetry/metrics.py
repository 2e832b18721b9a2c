"""The exported metrics and their collection. `system.*` follows OpenTelemetry's conventions.

Label values never come from a session's text. Tokens are not exported as
`gen_ai.client.token.usage`, which is a histogram of single requests.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from enum import Enum
from pathlib import Path
from typing import Literal, NamedTuple, get_args

import trio

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.guardian.events import AlertRaised
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.sessions.events import SessionChanged, SessionDeleted
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.totals import UsageSum
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.machine import Health, Level
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.models.usage import Quota

AGENT_LABEL = "gen_ai.agent.name"
MODEL_LABEL = "gen_ai.response.model"
STATE_LABEL = "irrlicht.session.state"
STATES = ("working", "waiting", "failed", "finished")
MAX_REQUEST_AGE_S = 3600
"""A request that reaches the ledger more than this long after it was made is not counted."""
MAX_MODELS = 32
MODEL_NAME_PATTERN = re.compile(r"[\w.:/@\[\]-]{1,80}", re.ASCII)
TOKEN_TYPES = ("input", "output", "cache_read", "cache_write")

# Sum across transcripts, since a request that two of them share can move between them.
_RECENT_BUCKETS_QUERY = """
    SELECT agent, slot, model, band, tier, sum(input), sum(output), sum(cache_read),
        sum(cache_write), sum(cache_write_1h), sum(web_searches), sum(reported_usd)
    FROM buckets JOIN transcripts ON transcript = transcripts.id
    WHERE slot > ? GROUP BY agent, slot, model, band, tier
"""

_BucketKey = tuple[str, int, str, int, str]
Labels = tuple[tuple[str, str], ...]


class InstrumentSpec(NamedTuple):
    """The definition of an instrument. `text` is the description that is exported."""

    name: str
    kind: Literal["counter", "updowncounter", "gauge"]
    unit: str
    text: str


class Instrument(Enum):
    SESSIONS = InstrumentSpec(
        "irrlicht.session.count", "updowncounter", "{session}", "Sessions, without subagents"
    )
    SESSION_TIME = InstrumentSpec(
        "irrlicht.session.time", "counter", "s", "Time that sessions spent working or waiting"
    )
    LONGEST_WAIT = InstrumentSpec(
        "irrlicht.session.longest_wait", "gauge", "s", "The longest present wait for a person"
    )
    FULLEST_CONTEXT = InstrumentSpec(
        "irrlicht.session.fullest_context", "gauge", "1", "The used share of the fullest context"
    )
    SESSION_MEMORY = InstrumentSpec(
        "irrlicht.session.memory.usage", "updowncounter", "By", "Memory of sessions' process trees"
    )
    SESSION_CPU = InstrumentSpec(
        "irrlicht.session.cpu.usage", "gauge", "{cpu}", "Cores that sessions' process trees use"
    )
    TOKENS = InstrumentSpec("irrlicht.usage.tokens", "counter", "{token}", "Tokens used")
    COST = InstrumentSpec(
        "irrlicht.usage.cost", "counter", "{USD}", "Cost, estimated at API prices"
    )
    QUOTA = InstrumentSpec(
        "irrlicht.quota.utilization", "gauge", "1", "The used share of a provider's quota"
    )
    ALERTS = InstrumentSpec("irrlicht.alert.count", "updowncounter", "{alert}", "Open alerts")
    ALERTS_RAISED = InstrumentSpec(
        "irrlicht.alert.raised", "counter", "{alert}", "Alerts that opened or rose to a level"
    )
    HEALTH = InstrumentSpec(
        "irrlicht.machine.status", "updowncounter", "{machine}", "1 for the machine's present level"
    )
    STALLED = InstrumentSpec(
        "irrlicht.machine.memory.stalled", "gauge", "1", "The share of time spent awaiting memory"
    )
    LOAD = InstrumentSpec("irrlicht.machine.load", "gauge", "{thread}", "The load over one minute")
    DISK = InstrumentSpec(
        "irrlicht.machine.disk.free", "updowncounter", "By", "Room on the fuller watched disk"
    )
    MEMORY = InstrumentSpec("system.memory.usage", "updowncounter", "By", "Memory by state")
    MEMORY_LIMIT = InstrumentSpec("system.memory.limit", "updowncounter", "By", "All memory")
    MEMORY_SHARE = InstrumentSpec(
        "system.memory.utilization", "gauge", "1", "Memory's share by state"
    )
    SWAP = InstrumentSpec("system.paging.usage", "updowncounter", "By", "Swap by state")
    SWAP_SHARE = InstrumentSpec("system.paging.utilization", "gauge", "1", "Swap's share by state")
    CORES = InstrumentSpec("system.cpu.logical.count", "updowncounter", "{cpu}", "Logical cores")


class Point(NamedTuple):
    """One measurement. It is deeply immutable, so it can be passed to another thread."""

    instrument: Instrument
    value: float
    labels: Labels = ()


class EventCounters:
    """Counters for session time and alerts, updated from the events between two exports."""

    def __init__(self, sessions: list[Session], guardian: Guardian) -> None:
        self._guardian = guardian
        self._raised_counts = Counter[Labels]()
        self._known_alert_labels: set[Labels] = set()
        self._spent_s = defaultdict[Labels, float](float)
        self._spans: dict[str, tuple[Labels, float]] = {}
        """Labels and start time by session id, on trio's clock, which excludes system sleep."""
        for session in sessions:
            self._open_span(session)

    def on_event(self, event: object) -> None:
        """Update the counters for a session or alert `event`."""
        if isinstance(event, AlertRaised):
            self._raised_counts[_get_alert_labels(event.alert)] += 1
        elif isinstance(event, SessionChanged):
            self._close_span(event.session.session_id)
            if not isinstance(event, SessionDeleted):
                self._open_span(event.session)

    def iter_points(self) -> Iterator[Point]:
        """Yield the cumulative session times and the alert counts."""
        for session_id, (labels, _) in list(self._spans.items()):
            self._close_span(session_id)
            self._spans[session_id] = labels, trio.current_time()
        for labels, spent_s in self._spent_s.items():
            yield Point(Instrument.SESSION_TIME, spent_s, labels)
        # Keep exporting 0 for known labels, or a back end would keep showing the last value.
        active = Counter(map(_get_alert_labels, self._guardian.list_alerts().alerts))
        self._known_alert_labels |= {*active, *self._raised_counts}
        for labels in self._known_alert_labels:
            yield Point(Instrument.ALERTS, active[labels], labels)
            yield Point(Instrument.ALERTS_RAISED, self._raised_counts[labels], labels)

    def _open_span(self, session: Session) -> None:
        if _is_counted(session) and session.state != "finished":
            labels = (AGENT_LABEL, session.adapter), (STATE_LABEL, session.state)
            self._spans[session.session_id] = labels, trio.current_time()

    def _close_span(self, session_id: str) -> None:
        span = self._spans.pop(session_id, None)
        if span:
            labels, since = span
            self._spent_s[labels] += trio.current_time() - since


def iter_current_points(
    sessions: list[Session], quotas: list[Quota], health: Health, now: float
) -> Iterator[Point]:
    """Yield the points for the current state of `sessions`, `quotas` and the machine's `health`."""
    for agent in AGENTS:
        agent_sessions = [
            session for session in sessions if session.adapter == agent and _is_counted(session)
        ]
        yield from _iter_session_points(agent, agent_sessions, now)
    yield from _iter_quota_points(quotas)
    yield from _iter_machine_points(health)


def _is_counted(session: Session) -> bool:
    return session.parent_session_id is None and session.look != "exited"


def _get_alert_labels(alert: Alert) -> Labels:
    return ("irrlicht.alert.kind", alert.kind), ("irrlicht.alert.level", alert.level)


def _iter_session_points(agent: str, sessions: list[Session], now: float) -> Iterator[Point]:
    """Yield the points for the `sessions` of `agent`, omitting unknown values."""
    labels = ((AGENT_LABEL, agent),)
    states = Counter("failed" if session.look == "error" else session.state for session in sessions)
    for state in STATES:
        yield Point(Instrument.SESSIONS, states[state], (*labels, (STATE_LABEL, state)))
    waits_s = [now - session.state_since for session in sessions if session.state == "waiting"]
    yield Point(Instrument.LONGEST_WAIT, max([0.0, *waits_s]), labels)

    all_metrics = [session.metrics for session in sessions]
    used_pct = [
        metrics.context_used_pct for metrics in all_metrics if metrics.context_used_pct is not None
    ]
    if used_pct:
        yield Point(Instrument.FULLEST_CONTEXT, max(used_pct) / 100, labels)
    measured = [metrics for metrics in all_metrics if metrics.memory_bytes is not None]
    if measured or not sessions:
        yield Point(
            Instrument.SESSION_MEMORY,
            sum(metrics.memory_bytes or 0 for metrics in measured),
            labels,
        )
        yield Point(
            Instrument.SESSION_CPU, sum(metrics.cpu_pct or 0 for metrics in measured) / 100, labels
        )


def _iter_quota_points(quotas: list[Quota]) -> Iterator[Point]:
    """Yield the highest utilization per agent and window. Profiles are paths, so not labels."""
    by_usage = sorted(quotas, key=lambda quota: quota.used_pct)
    most_used = {(quota.adapter, quota.window): quota for quota in by_usage}
    for quota in most_used.values():
        labels = (AGENT_LABEL, quota.adapter), ("irrlicht.quota.window", quota.window)
        yield Point(Instrument.QUOTA, quota.used_pct / 100, labels)


def _iter_machine_points(health: Health) -> Iterator[Point]:
    for level in get_args(Level):
        labels = (("irrlicht.machine.level", level),)
        yield Point(Instrument.HEALTH, int(level == health.level), labels)
    for gauge, usage, utilization, key, unused_state in (
        (health.memory, Instrument.MEMORY, Instrument.MEMORY_SHARE, "memory", "available"),
        (health.swap, Instrument.SWAP, Instrument.SWAP_SHARE, "paging", "free"),
    ):
        amounts = {"used": gauge.used_bytes, unused_state: gauge.total_bytes - gauge.used_bytes}
        for state, amount_bytes in amounts.items():
            state_labels = ((f"system.{key}.state", state),)
            yield Point(usage, amount_bytes, state_labels)
            if gauge.total_bytes:
                yield Point(utilization, amount_bytes / gauge.total_bytes, state_labels)
    yield Point(Instrument.MEMORY_LIMIT, health.memory.total_bytes)
    yield Point(Instrument.CORES, health.load.cores)
    yield Point(Instrument.LOAD, health.load.avg_1m)
    if health.disk:
        yield Point(Instrument.DISK, health.disk.free_bytes)
    if health.pressure and health.pressure.stalled_pct is not None:
        yield Point(Instrument.STALLED, health.pressure.stalled_pct / 100)


class UsageCounters:
    """Monotonic token and cost totals since the export started.

    They accumulate the increases of the ledger's recent 15-minute buckets. The ledger's totals are
    unsuitable: they jump when old transcripts are imported, and change when a price changes.
    """

    def __init__(self, history_path: Path) -> None:
        self._history_path = history_path
        self._since: float | None = None
        self._high_water_marks: dict[_BucketKey, list[float]] = {}
        """The maximum of each sum, so that a rebuilt ledger is not counted twice."""
        self._models: set[str] = set()
        self._totals = defaultdict[Labels, UsageSum](UsageSum)

    def update(self, now: float, catalog: ModelCatalog) -> None:
        """Add the ledger's increases to the totals. This blocks. The first call sets a baseline."""
        since = now - MAX_REQUEST_AGE_S if self._since is None else self._since
        with database.open_database(self._history_path, LEDGER_SCHEMA) as ledger:
            rows = ledger.execute(_RECENT_BUCKETS_QUERY, [since]).fetchall()
        for agent, slot, model, band, tier, *sums in rows:
            key = agent, slot, model, band, tier
            previous_sums = self._high_water_marks.get(key, [0] * len(sums))
            current_sums = list(map(max, previous_sums, sums, strict=True))
            self._high_water_marks[key] = current_sums
            if self._since is not None and current_sums != previous_sums:
                increases = [
                    new - old for new, old in zip(current_sums, previous_sums, strict=True)
                ]
                labels = (AGENT_LABEL, agent), (MODEL_LABEL, self._get_model_label(model))
                self._totals[labels].add([slot, model, band, tier, *increases], catalog)
        since = max(since, now - MAX_REQUEST_AGE_S)
        self._since = since
        self._high_water_marks = {
            key: sums_so_far
            for key, sums_so_far in self._high_water_marks.items()
            if key[1] > since
        }

    def iter_points(self) -> Iterator[Point]:
        for labels, total in self._totals.items():
            for token_type in TOKEN_TYPES:
                typed_labels = (*labels, ("irrlicht.token.type", token_type))
                yield Point(Instrument.TOKENS, getattr(total, token_type), typed_labels)
            if total.priced_usd or not total.missing:
                yield Point(Instrument.COST, float(total.priced_usd), labels)

    def _get_model_label(self, model: str) -> str:
        """Return `model` or "other", since a transcript can have arbitrary model names."""
        if len(self._models) < MAX_MODELS and MODEL_NAME_PATTERN.fullmatch(model):
            self._models.add(model)
        return model if model in self._models else "other"
