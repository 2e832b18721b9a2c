import pytest
import trio

from daemon.advisor.harness import hang_mid_reply
from irrlicht_daemon.advisor.budget import BudgetError, BudgetStore
from irrlicht_daemon.advisor.providers.protocol import ProviderError

HOUR_S = 3600


def reload_budget(harness):
    return BudgetStore(harness.app)


async def test_warns_once_then_pauses_until_reset(harness, autojump_clock):
    harness.claude.cents = 5
    for _ in range(11):
        answer = await harness.ask()
    assert (len(harness.claude.queries), answer.answered_by) == (10, "gemini")
    assert [query.max_cents for query in harness.claude.queries[-3:]] == [15, 10, 5]
    assert [notification.body[:8] for notification in harness.list_notifications("budget")] == [
        "40 of 50",
        "50 of 50",
    ]
    assert reload_budget(harness).get_summary().level == "paused"

    await trio.sleep(19.9 * HOUR_S)
    assert harness.list_statuses()[-1].budget.level == "paused"
    await trio.sleep(0.2 * HOUR_S)
    budget = harness.list_statuses()[-1].budget
    assert (budget.level, budget.spent_cents, budget.free_requests) == ("ok", 0, 0)
    assert budget.resets_at % (24 * HOUR_S) == 8 * HOUR_S


async def test_reservations_are_exclusive_and_persisted(harness, autojump_clock):
    budget = reload_budget(harness)
    with budget.reserve_paid_call(30) as first, budget.reserve_paid_call(30) as second:
        assert (first.max_cents, second.max_cents, budget.get_summary().spent_cents) == (30, 20, 0)
        with pytest.raises(BudgetError, match="spent or reserved"), budget.reserve_paid_call(1):
            pass
        assert reload_budget(harness).get_summary().spent_cents == 50
        first.cents, second.cents = 1, 2
    assert reload_budget(harness).get_summary().spent_cents == 3


async def test_failed_and_stopped_calls_are_charged(harness, autojump_clock):
    harness.claude.queue_replies(ProviderError("failed", "Ask again.", cents=2), hang_mid_reply)
    await harness.ask()
    await harness.ask()
    await harness.advisor.chat.stop()
    assert harness.advisor.get_status().budget.spent_cents == 2 + 5


async def test_call_spanning_reset_charges_new_day(harness, autojump_clock):
    budget = reload_budget(harness)
    with budget.reserve_paid_call(25) as reservation:
        await trio.sleep(21 * HOUR_S)
        reservation.cents = 4
    assert budget.get_summary().spent_cents == 4


async def test_clock_rollback_refunds_nothing(harness, autojump_clock):
    harness.claude.cents = 50
    await harness.ask()
    last_week = harness.app.clock() - 7 * 24 * HOUR_S
    harness.app.clock = lambda: last_week
    assert harness.advisor.get_status().budget.level == "paused"


@pytest.mark.parametrize(
    ("limit", "expected_error", "reset_delay_s"),
    [
        ({"free_requests_per_minute": 2}, "This minute's", 60),
        ({"free_tokens_per_minute": 1400}, "This minute's", 60),
        ({"free_requests_per_day": 2}, "2 free requests are used", 20 * HOUR_S),
    ],
)
async def test_free_limits_survive_restart(
    harness, autojump_clock, limit, expected_error, reset_delay_s
):
    harness.configure("budget", daily_limit_cents=0.0, **limit)
    answers = [await harness.ask() for _ in range(3)]
    assert [answer.answered_by for answer in answers] == ["gemini", "gemini", "measurements"]
    assert expected_error in answers[-1].problem
    with (
        pytest.raises(BudgetError, match=expected_error),
        reload_budget(harness).reserve_free_call(1),
    ):
        pass
    await trio.sleep(reset_delay_s)
    assert (await harness.ask()).answered_by == "gemini"
    assert harness.claude.queries == []


async def test_unwritable_budget_blocks_paid_calls(harness, autojump_clock):
    harness.budget_file.mkdir()
    assert (await harness.ask()).answered_by == "gemini"
    assert (harness.claude.queries, harness.advisor.get_status().budget.spent_cents) == ([], 0)


async def test_corrupt_budget_file_is_quarantined(harness, autojump_clock):
    harness.budget_file.write_text('{"cents": -40')
    assert reload_budget(harness).get_summary().spent_cents == 0
    [quarantined] = harness.budget_file.parent.glob("budget.json.damaged-*")
    assert quarantined.read_text() == '{"cents": -40'


@pytest.mark.parametrize(("reported_cents", "expected_cents"), [(0, 5), (2, 5), (9, 9)])
async def test_interrupted_call_costs_at_least_estimate(
    harness, autojump_clock, reported_cents, expected_cents
):
    harness.claude.queue_replies(
        ProviderError("failed", "Ask again.", reported_cents, is_cut_off=True)
    )
    await harness.ask()
    assert harness.advisor.get_status().budget.spent_cents == expected_cents
