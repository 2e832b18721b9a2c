"""Context usage and quotas."""

import pytest

from support import claude, codex, gemini, pi
from support.claude import make_answer, make_prompt
from support.scenario import START

RESET_AT = START + 3600


def make_limits(used_pct, resets_at=RESET_AT):
    return {"five_hour": {"used_percentage": used_pct, "resets_at": resets_at}}


def list_quotas(scenario):
    return [(quota.window, quota.used_pct) for quota in scenario.quotas.list_quotas()]


def test_reported_window_overrides_catalog(scenario):
    session = scenario.start_session().write(make_prompt(), make_answer())
    session.expect(tokens_in=50_000, context_capacity=200_000, context_used_pct=25)
    window = {"context_window_size": 1_000_000}
    session.send_hook("StatusLine", model={"id": f"{claude.MODEL}[1m]"}, context_window=window)
    session.write(make_answer()).expect(context_used_pct=5)
    session.write(make_answer(model="unlisted"))
    session.expect(tokens_in=50_000, context_capacity=None, context_used_pct=None)


def test_oversized_context_has_no_percentage(scenario):
    session = scenario.create_session().write(make_answer(usage={"input_tokens": 300_000}))
    session.expect(tokens_in=300_000, context_used_pct=None, compaction_near=False)


def test_compaction_clears_warning(scenario):
    session = scenario.create_session().write(make_answer(usage={"input_tokens": 170_000}))
    session.expect(compaction_near=True)
    boundary = {"subtype": "compact_boundary", "compactMetadata": {"postTokens": 2000}}
    session.write(claude.make_record("system", **boundary)).expect(
        tokens_in=2000, compaction_near=False
    )


@pytest.mark.parametrize(
    ("agent", "reply", "boundary"),
    [
        ("codex", codex.make_token_count(50_000), codex.make_record("compacted", None)),
        ("pi", pi.make_answer(), pi.make_record("compaction")),
        ("gemini-cli", gemini.make_answer(), {"$rewindTo": "earlier"}),
    ],
)
def test_context_reset_clears_tokens(scenario, agent, reply, boundary):
    session = scenario.create_session(agent).write(reply).expect(tokens_in=50_000)
    session.write(boundary).expect(tokens_in=None)


def test_quota_expires_at_reset(scenario):
    session = scenario.create_session("codex").write(codex.make_quota(40, RESET_AT))
    session.write(codex.make_quota(7, RESET_AT + 86_400, minutes=10_080))
    session.write(codex.make_quota(99, RESET_AT, limit_id="one-model"))
    session.write(codex.make_quota(40, RESET_AT + 1), after_s=600)
    assert list_quotas(scenario) == [("five_hour", 40), ("weekly", 7)]
    assert scenario.quotas.list_quotas()[0].reported_at == scenario.now
    scenario.wait(3600)
    assert list_quotas(scenario) == [("weekly", 7)]


def test_idle_status_line_keeps_quota(scenario):
    idle = scenario.start_session(session_id="idle", cwd="/a").write(make_prompt(), make_answer())
    busy = scenario.start_session(session_id="busy", cwd="/b").write(make_prompt(), make_answer())
    replied_at = scenario.now
    busy.send_hook("StatusLine", rate_limits=make_limits(42))
    busy.send_hook("StatusLine", after_s=600, rate_limits=make_limits(42))
    idle.send_hook("StatusLine", rate_limits=make_limits(10))
    idle.write(make_prompt()).send_hook("StatusLine", rate_limits=make_limits(90, START))
    assert [(quota.used_pct, quota.reported_at) for quota in scenario.quotas.list_quotas()] == [
        (42, replied_at)
    ]


def test_cleared_quota_ignores_stale_report(scenario):
    old = scenario.start_session(session_id="old", cwd="/a").write(make_prompt(), make_answer())
    new = scenario.start_session(session_id="new", cwd="/b")
    old.send_hook("StatusLine", rate_limits=make_limits(93))
    new.write(make_prompt(), make_answer(), after_s=5).send_hook(
        "StatusLine", rate_limits=make_limits(92)
    )
    assert list_quotas(scenario) == [("five_hour", 93)]  # the two replies overlapped
    new.write(make_prompt(), make_answer(), after_s=5).send_hook(
        "StatusLine", rate_limits=make_limits(2)
    )
    old.write(make_prompt(), after_s=5).send_hook("StatusLine", rate_limits=make_limits(93))
    assert list_quotas(scenario) == [("five_hour", 2)]


def test_other_account_replaces_quota(scenario):
    scenario.create_session("codex").write(codex.make_quota(100, RESET_AT)).write(
        codex.make_quota(3, RESET_AT - 1800)
    )
    assert list_quotas(scenario) == [("five_hour", 3)]


def test_null_quota_is_ignored(scenario):
    session = scenario.start_session().write(make_prompt())
    session.send_hook("StatusLine", model={"id": "other"}, rate_limits=make_limits(None))
    session.expect(model="other")
    assert not list_quotas(scenario)


def test_zero_usage_is_unknown_context(scenario):
    scenario.create_session().write(make_answer(usage={"input_tokens": 0})).expect(
        context_used_pct=None
    )


def test_reported_percentage_overrides_window(scenario):
    session = scenario.start_session().write(
        make_prompt(), make_answer(usage={"input_tokens": 90_000})
    )
    window = {"context_window_size": 1_000_000, "used_percentage": 75}
    session.send_hook("StatusLine", model={"id": claude.MODEL}, context_window=window)
    session.expect(context_used_pct=75, compaction_near=False)
    session.write(make_answer(usage={"input_tokens": 108_000}))
    session.expect(context_used_pct=90, compaction_near=True)
    scenario.restart()
    session.write(make_answer(usage={"input_tokens": 108_000}))
    session.expect(context_used_pct=90, compaction_near=True)
