"""Which incidents justify a bug report, and how their defects are described."""

import random
import time

import pytest

from irrlicht_daemon.incidents import postmortem
from irrlicht_daemon.incidents.archive import Archive
from irrlicht_daemon.incidents.reports.eligibility import (
    NotEligibleError,
    build_memory_curve,
    find_defects,
)
from irrlicht_ipc.models.machine import Share
from support.simulation import Machine
from support.stored_incidents import LEAK_MB, MB, make_crash, make_incident, make_session

SEGFAULT = "ghostty[42]: segfault at 0"


def list_symptoms(subject, other_incidents=()):
    return [defect.symptom for defect in find_defects(subject, other_incidents)]


def test_leak_excludes_baseline_and_decline():
    (defect,) = find_defects(make_incident(held_mb=[1500, *LEAK_MB, 1900, 1900, 200]), [])
    assert defect.symptom == "grows steadily in memory, by 300 MB/min"
    assert "from 400 MB to 1.9 GB in 5 min" in defect.evidence


def test_leak_is_detected_despite_gc_sawtooth():
    held_mb = [500 + 20 * step + 40 * (step % 5) for step in range(60)]
    assert "grows steadily" in list_symptoms(make_incident(held_mb=held_mb))[0]


@pytest.mark.parametrize(
    ("held_mb", "expected_reason"),
    [
        ([100, 900, 1800], "known from 3 samples"),
        ([4000] * 30, "grew by only 0 MB"),
        (LEAK_MB[::-1], "grew by only 0 MB"),
        ([400] * 20 + [2000, 4000] + [4000] * 20, "may be a burst"),
        ([400] + [2000] * 30 + [4000], "in jumps"),
    ],
)
def test_non_leak_curves_are_rejected(held_mb, expected_reason):
    with pytest.raises(NotEligibleError, match=expected_reason):
        find_defects(make_incident(held_mb=held_mb), [])


def test_noise_is_no_leak():
    for seed in range(200):
        noise = random.Random(seed)
        with pytest.raises(NotEligibleError):
            find_defects(make_incident(held_mb=[noise.gauss(3000, 300) for _ in range(60)]), [])


def test_session_growth_needs_large_offender():
    def make_session_incident(held_mb):
        offender = {"session_id": "s1", "memory_bytes": held_mb * MB}
        return make_incident(
            share="moonshot/fix-billing", culprit=offender, sessions=[make_session()]
        )

    assert "process tree" in find_defects(make_session_incident(1500), [])[0].evidence
    with pytest.raises(NotEligibleError, match="in other processes"):
        find_defects(make_session_incident(200), [])


def test_oom_kill_requires_system_record():
    killed = make_crash(record="Out of memory: Killed process 42 (ghostty)")
    assert list_symptoms(killed) == ["was killed for lack of memory"]
    assert list_symptoms(make_crash(record="zoom[42]: segfault at 0")) == ["crashed"]


def test_single_unrecorded_exit_is_eligible():
    (defect,) = find_defects(make_crash(), [])
    assert defect.symptom == "ended unexpectedly"
    assert "may have been killed" in defect.evidence


def test_unrelated_kill_is_not_eligible():
    with pytest.raises(NotEligibleError, match="no kill for lack of memory"):
        find_defects(make_crash(kills=[{"at": 1, "killer": "kernel", "pid": 1}]), [])


def test_only_related_crashes_are_counted():
    def make_past_crash(days, application="ghostty"):
        started_at = time.time() - days * 86400
        return make_crash(f"{application}{days}", application, SEGFAULT, started_at=started_at)

    latest = make_past_crash(0)
    other_incidents = [
        latest,
        make_past_crash(2),
        make_past_crash(40),
        make_past_crash(1, "zed"),
        make_incident(),
    ]
    assert find_defects(latest, other_incidents)[0].evidence.startswith("It crashed 2 times")
    (defect,) = find_defects(
        latest, [*other_incidents, make_past_crash(5), make_crash("unrecorded")]
    )
    assert defect.evidence == "It crashed 3 times in 5 days, by the system's own records."


def test_oom_kill_is_not_counted_as_crash():
    killed = make_crash(
        "killed", level="critical", kills=[{"at": 1, "killer": "kernel", "pid": 42}]
    )
    assert list_symptoms(make_crash(), [killed]) == ["ended unexpectedly"]


def test_incident_without_application_is_rejected():
    with pytest.raises(NotEligibleError, match="no application"):
        find_defects(make_incident(application=None), [])


@pytest.mark.parametrize("record", [None, "ghostty (42): EXC_CRASH SIGKILL"])
def test_killed_or_unexplained_exits_are_no_crashes(sandbox, record):
    archive = Archive(sandbox.paths.state / "incidents")
    archive.put(make_crash("recorded", record=SEGFAULT))
    for days in range(3):
        archive.put(make_crash(f"exit{days}", record=record, started_at=time.time() - days * 86400))
    sandbox.start_daemon()
    draft = sandbox.call("incidents.draft", incident_id="exit0")
    assert draft["title"] == "ghostty ended unexpectedly 3 times"
    assert "may have been killed" in draft["body"]
    assert "crashed" not in draft["body"]
    assert sandbox.call("incidents.draft", incident_id="recorded")["title"] == "ghostty crashed"


def test_crash_record_that_mentions_memory_is_no_kill():
    assert list_symptoms(make_crash(record="oom-tool[42]: segfault at 0\n  out of memory")) == [
        "crashed"
    ]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Unexpected exit"),
        ({"record": SEGFAULT}, "Crash"),
        ({"kills": [{"at": 1, "killer": "kernel"}]}, "Kill for lack of memory"),
        ({"kills": [{"at": 1, "killer": "earlyoom", "is_certain": False}]}, "Probable kill"),
    ],
)
def test_post_mortem_names_what_was_observed(fields, expected):
    assert postmortem.render_markdown(make_crash(**fields)).splitlines()[2].startswith(expected)


def test_linear_leak_with_uneven_samples():
    leak = make_incident(held_mb=[400 + step for step in range(1000)])
    points = leak.points[:940:100] + leak.points[940:]
    assert "grows steadily" in list_symptoms(leak.model_copy(update={"points": points}))[0]


@pytest.mark.parametrize("session_count", [1, 2])
def test_leak_is_matched_by_session(session_count):
    machine = Machine()
    agents = [machine.agent, machine.launch_agent()] if session_count == 2 else [machine.agent]
    machine.run(10)
    leaking_process = machine.spawn("pytest", agents[0], lambda age_s: 5 * MB * age_s)
    if session_count == 2:
        machine.spawn("postgres", agents[1], lambda _: 3000 * MB)
    machine.run(200)
    session_id = machine.guardian.process_tree.get(leaking_process.key).origin.session_id
    points = [moment.to_point() for moment in machine.guardian.history]
    leak = make_incident(culprit={"session_id": session_id}, points=points)
    (symptom,) = list_symptoms(leak)
    assert int(symptom.split()[-2]) == pytest.approx(300, rel=0.05)  # MB/min


def replace_shares(subject, get_shares):
    points = [
        point.model_copy(update={"largest": get_shares(index, point.largest[0].memory_bytes)})
        for index, point in enumerate(subject.points)
    ]
    return subject.model_copy(update={"points": points})


def test_curve_follows_agent_across_sessions_and_names():
    def get_shares(index, memory_bytes):
        identity = {"session_id": "cleared" if index < 30 else "s1", "agent_pid": 7}
        return [Share(name=f"branch{index}", memory_bytes=memory_bytes, **identity)]

    leak = replace_shares(make_incident(culprit={"session_id": "s1"}), get_shares)
    assert list(build_memory_curve(leak).bytes_by_time.values()) == [
        amount * MB for amount in LEAK_MB
    ]


def test_leak_stored_without_session_ids():
    def get_shares(_, memory_bytes):
        return [
            Share(name="moonshot/fix-billing (Codex, pid 8)", memory_bytes=3000 * MB),
            Share(name="moonshot/fix-billing (Codex, pid 7)", memory_bytes=memory_bytes),
        ]

    leak = replace_shares(
        make_incident(culprit={"session_id": "s1"}, sessions=[make_session()]), get_shares
    )
    assert list_symptoms(leak) == ["grows steadily in memory, by 300 MB/min"]
