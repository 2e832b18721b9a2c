import os

import pytest
import trio

from daemon.advisor.harness import OFFENDER, build_diagnosis_json, hang_mid_reply
from irrlicht_daemon.advisor import diagnosis
from irrlicht_daemon.advisor.context import estimate_tokens
from irrlicht_daemon.advisor.providers.protocol import ProviderError
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.system import advisor_probes, os_api

IDLE, WARNING, CRITICAL = 40, 85, 92
NORMAL_DIAGNOSIS = build_diagnosis_json("normal_high_usage")


async def test_warning_escalates_to_stop_proposal(harness, autojump_clock):
    for pid in range(100, 400):
        harness.spawn(ProcessKey(pid, 1), ("worker", "--flag" * 40), 2**20)
    harness.gemini.queue_replies(
        build_diagnosis_json("investigate"),
        f"```json\n{build_diagnosis_json(stop=OFFENDER.pid)}\n```",
    )
    await harness.simulate_memory_use(WARNING)
    first, second = harness.gemini.queries
    assert [(query.model, query.attended) for query in (first, second)] == [
        ("small", False),
        ("large", False),
    ]
    assert 300 < estimate_tokens(first.instructions + first.prompt) <= 500
    assert 1000 < estimate_tokens(second.instructions + second.prompt) <= 2000
    assert f"looked at [{OFFENDER.pid}" in second.prompt
    assert harness.proposed == [("advisor", "stop_process", *OFFENDER)]
    latest, earlier = harness.list_statuses()[-1].diagnoses
    assert (earlier.tier, latest.tier, latest.suggestions[0].action_id) == (1, 2, "action1")
    assert len(harness.list_notifications("advisor:diagnosis")) == 1


async def test_normal_usage_ends_at_tier_1(harness, autojump_clock):
    harness.gemini.queue_replies(NORMAL_DIAGNOSIS, build_diagnosis_json())
    await harness.simulate_memory_use(WARNING)
    assert harness.gemini.list_models() == ["small"]
    await harness.simulate_memory_use(CRITICAL)
    assert harness.gemini.list_models() == ["small", "large"]


@pytest.mark.parametrize(("skip", "models"), [(True, ["large"]), (False, ["small", "large"])])
async def test_critical_alert_can_skip_tier_1(harness, autojump_clock, skip, models):
    harness.configure("intelligence", skip_tier1_on_critical=skip)
    harness.gemini.queue_replies(build_diagnosis_json(), build_diagnosis_json())
    await harness.simulate_memory_use(CRITICAL)
    assert harness.gemini.list_models() == models


async def test_overlapping_alerts_diagnosed_once(harness, autojump_clock):
    for _ in range(60):  # load alerts are suppressed during the startup grace period
        await harness.simulate_memory_use(IDLE)
    harness.gemini.queue_replies(*[build_diagnosis_json()] * 3)
    await harness.simulate_memory_use(CRITICAL)
    await harness.simulate_memory_use(CRITICAL, load=80)
    await harness.simulate_memory_use(IDLE, load=80)
    assert [alert.kind for alert in harness.parts.guardian.list_alerts().alerts] == ["load"]
    assert len(harness.gemini.queries) == 1
    await harness.simulate_memory_use(IDLE)
    await harness.simulate_memory_use(CRITICAL)
    assert len(harness.gemini.queries) == 2


async def test_no_diagnosis_without_available_memory(harness, autojump_clock):
    harness.gemini.queue_replies(build_diagnosis_json())
    await harness.simulate_memory_use(97)
    assert harness.gemini.queries == []
    await harness.simulate_memory_use(CRITICAL)
    assert harness.gemini.list_models() == ["large"]


async def test_disabling_prevents_and_cancels_diagnosis(harness, autojump_clock):
    harness.configure("intelligence", enabled=False)
    await harness.simulate_memory_use(CRITICAL)
    assert harness.gemini.queries == []
    harness.configure("intelligence", enabled=True)
    harness.gemini.queue_replies(hang_mid_reply)
    await harness.simulate_memory_use(CRITICAL)
    assert harness.gemini.running == 1
    harness.configure("intelligence", enabled=False)
    await trio.sleep(1)
    assert (harness.gemini.running, harness.advisor.get_status().busy) == (0, False)


@pytest.mark.parametrize(
    "malformed",
    [
        "It looks fine to me.",
        '{"verdict": "urgent"',
        build_diagnosis_json("panic"),
        build_diagnosis_json(confidence=90),
        build_diagnosis_json(confidence="high"),
        build_diagnosis_json(suggestions=[{"kind": "run_command", "text": "Do it."}]),
        build_diagnosis_json(suggestions=[{"kind": "stop_process", "text": "Stop it."}]),
    ],
)
async def test_malformed_answer_is_retried_once(harness, autojump_clock, malformed):
    harness.gemini.queue_replies(malformed, malformed, build_diagnosis_json())
    await harness.simulate_memory_use(CRITICAL)
    assert len(harness.gemini.queries) == 2
    assert "was not valid" in harness.gemini.queries[1].prompt
    status = harness.advisor.get_status()
    assert (status.diagnoses, status.budget.free_requests) == ([], 2)
    assert "not valid in two attempts" in status.problems["gemini"]


@pytest.mark.parametrize("allowed", [False, True])
async def test_paid_fallback_follows_config(harness, autojump_clock, allowed):
    harness.configure("budget", paid_fallback=allowed)
    harness.gemini.queue_replies(ProviderError("rate_limited", "Wait."))
    harness.claude.queue_replies(build_diagnosis_json())
    await harness.simulate_memory_use(CRITICAL)
    assert [entry.provider for entry in harness.advisor.get_status().diagnoses] == (
        ["claude"] if allowed else []
    )


async def test_unlisted_process_is_not_proposed(harness, autojump_clock):
    async def suggest_new_process(_):
        harness.spawn(ProcessKey(555, 1), ("newborn",), 2**30)
        return build_diagnosis_json(stop=555)

    harness.gemini.queue_replies(suggest_new_process)
    await harness.simulate_memory_use(CRITICAL)
    assert (harness.proposed, harness.advisor.get_status().diagnoses[0].suggestions) == ([], [])
    assert harness.advisor.diagnoser.get_denial_reason(ProcessKey(555, 1))


async def test_reused_pid_keeps_listed_start_time(harness, autojump_clock):
    reused_key = ProcessKey(OFFENDER.pid, OFFENDER.start_time + 1)

    async def reuse_pid_then_answer(_):
        harness.spawn(reused_key, ("vim",), 2**30)
        return build_diagnosis_json(stop=OFFENDER.pid)

    harness.gemini.queue_replies(reuse_pid_then_answer)
    await harness.simulate_memory_use(CRITICAL)
    assert harness.proposed == [("advisor", "stop_process", *OFFENDER)]
    assert harness.advisor.diagnoser.get_denial_reason(reused_key)


@pytest.mark.parametrize(
    ("answer", "is_allowed"),
    [
        (build_diagnosis_json(stop=OFFENDER.pid), True),
        (build_diagnosis_json(stop=OFFENDER.pid, confidence=0.7), False),
        (build_diagnosis_json("normal_high_usage", stop=OFFENDER.pid), False),
        (build_diagnosis_json(), False),
    ],
)
async def test_automatic_stop_needs_confident_recent_diagnosis(
    harness, autojump_clock, answer, is_allowed
):
    get_denial_reason = harness.advisor.diagnoser.get_denial_reason
    assert get_denial_reason(OFFENDER)
    harness.gemini.queue_replies(answer)
    await harness.simulate_memory_use(CRITICAL)
    assert (get_denial_reason(OFFENDER) is None) == is_allowed
    await trio.sleep(diagnosis.DIAGNOSIS_VALID_S)
    assert get_denial_reason(OFFENDER)


@pytest.mark.parametrize("key", [("safety", "require_diagnosis"), ("intelligence", "enabled")])
async def test_diagnosis_requirement_can_be_disabled(harness, autojump_clock, key):
    harness.configure(key[0], **{key[1]: False})
    assert harness.advisor.diagnoser.get_denial_reason(OFFENDER) is None


async def test_probes_describe_process_despite_hung_tool(sandbox, monkeypatch):
    for name in ("journalctl", "log"):
        sandbox.install_program(name, f"echo $$ >{sandbox.root}/pid; exec sleep 60")
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    monkeypatch.setattr(advisor_probes, "TIMEOUT_S", 2)
    probe_results = await advisor_probes.run_probes([os_api.read_stat(os.getpid()).key, OFFENDER])
    assert "threads" in probe_results[f"Details of pid {os.getpid()}"][0]
    assert "MB" in probe_results[f"Memory map of pid {os.getpid()}"][0]
    assert probe_results["System log"] == ["unknown: no answer within 2 s"]
    assert not os_api.read_stat(int((sandbox.root / "pid").read_text()))
    assert str(OFFENDER.pid) not in str(probe_results)
