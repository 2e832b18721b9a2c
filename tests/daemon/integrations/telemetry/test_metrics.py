import time

import pytest
import trio

from irrlicht_daemon.config.schema import ModelSettings
from irrlicht_daemon.guardian.events import AlertRaised, AlertResolved, AlertUpdated
from irrlicht_daemon.integrations.telemetry.metrics import (
    MAX_MODELS,
    EventCounters,
    Instrument,
    UsageCounters,
    iter_current_points,
)
from irrlicht_daemon.sessions.events import SessionDeleted, SessionUpdated
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.sessions import Metrics, Session
from irrlicht_ipc.models.usage import Quota
from support.components import Components

NOW = 1_800_000_000


def get_values(points, instrument):
    matching = (point for point in points if point.instrument is instrument)
    return {tuple(value for _, value in point.labels): point.value for point in matching}


def make_catalog(usd):
    return ModelCatalog({"mine": ModelSettings(input=usd, output=usd)})


@pytest.fixture
def history(tmp_path):
    return tmp_path / "history.db"


def record_usage(history, model, output, slot=NOW, transcript=1):
    with database.open_database(history, LEDGER_SCHEMA) as ledger:
        ledger.execute(
            "INSERT OR IGNORE INTO transcripts (id, agent, session_id, seniority)"
            " VALUES (?, 'pi', 's', 0)",
            [transcript],
        )
        ledger.execute(
            "INSERT OR REPLACE INTO buckets (transcript, slot, model, band, tier, project, branch,"
            " output) VALUES (?, ?, ?, 0, '', '', '', ?)",
            [transcript, slot, model, output],
        )


def test_usage_grows_only_with_new_requests(history):
    usage_counters = UsageCounters(history)

    def read_totals(now=NOW, usd=1):
        usage_counters.update(now, make_catalog(usd))
        tokens = get_values(usage_counters.iter_points(), Instrument.TOKENS).get(
            ("pi", "mine", "output")
        )
        return tokens, get_values(usage_counters.iter_points(), Instrument.COST).get(("pi", "mine"))

    record_usage(history, "mine", 5_000_000)
    assert read_totals() == (None, None)
    record_usage(history, "mine", 7_000_000)
    assert read_totals() == (2_000_000, 2)

    record_usage(history, "mine", 9_000_000, slot=NOW - 86_400)  # from an old transcript
    assert read_totals(usd=0.5) == (2_000_000, 2)
    history.unlink()
    assert read_totals() == (2_000_000, 2)
    record_usage(history, "mine", 7_000_000, transcript=2)  # recounted under another transcript
    assert read_totals() == (2_000_000, 2)

    record_usage(history, "mine", 1_000_000)  # just before a long system sleep
    assert read_totals(NOW + 30_000, usd=3) == (3_000_000, 5)
    assert read_totals(NOW) == read_totals(NOW) == (3_000_000, 5)  # the clock is set back


def test_model_labels_bounded_and_unknown_cost_omitted(history):
    usage_counters = UsageCounters(history)
    usage_counters.update(NOW, make_catalog(1))
    for model in ["a prompt, not a name", *(f"made-up-{index}" for index in range(MAX_MODELS + 2))]:
        record_usage(history, model, 1)
    usage_counters.update(NOW, make_catalog(1))
    tokens = get_values(usage_counters.iter_points(), Instrument.TOKENS)
    assert len({model for _, model, _ in tokens}) == MAX_MODELS + 1
    assert tokens["pi", "other", "output"] == 3
    assert get_values(usage_counters.iter_points(), Instrument.COST) == {}


async def test_quota_is_maximum_across_profiles():
    fixed = {"adapter": "codex", "window": "weekly", "resets_at": NOW + 600}
    used = {"/work": 20, "/private": 75, "/spare": 5}
    quotas = [
        Quota(profile=profile, used_pct=pct, reported_at=0, **fixed)
        for profile, pct in used.items()
    ]
    points = iter_current_points([], quotas, Components().guardian.health, NOW)
    assert get_values(points, Instrument.QUOTA) == {("codex", "weekly"): 0.75}


async def test_events_between_exports_are_counted(autojump_clock):
    counters = EventCounters([], Components().guardian)

    async def hold_state(span_s, state, event=SessionUpdated, **fields):
        times = dict.fromkeys(["state_since", "first_seen", "updated_at"], time.time())
        fixed = {"adapter": "pi", "reason": "tool", "confidence": "low", "evidence": "hook"}
        fields = {"session_id": "a", "metrics": Metrics(), **times, **fixed, **fields}
        counters.on_event(event(Session(state=state, **fields)))
        await trio.sleep(span_s)

    await hold_state(5, "working")
    await hold_state(2, "working", session_id="b", parent_session_id="a")
    await hold_state(20, "waiting")
    assert get_values(counters.iter_points(), Instrument.SESSION_TIME) == {
        ("pi", "working"): 7,
        ("pi", "waiting"): 20,
    }
    await hold_state(3, "working")
    await hold_state(100, "working", SessionDeleted)
    assert get_values(counters.iter_points(), Instrument.SESSION_TIME)["pi", "working"] == 10

    alert = Alert(alert_id="1", kind="runaway", level="critical", message="", raised_at=0)
    for event in (AlertRaised, AlertUpdated, AlertResolved):
        counters.on_event(event(alert))
    assert get_values(counters.iter_points(), Instrument.ALERTS_RAISED) == {
        ("runaway", "critical"): 1
    }
    assert get_values(counters.iter_points(), Instrument.ALERTS) == {("runaway", "critical"): 0}
