"""Grouping of alerts into episodes, and the recorder's saves."""

import pytest

from irrlicht_daemon.advisor.events import AdvisorUpdated
from irrlicht_daemon.guardian.rules.inputs import Stopping
from irrlicht_daemon.incidents import evidence
from irrlicht_daemon.incidents.episodes import Episode
from irrlicht_daemon.incidents.machine_snapshot import capture_snapshot
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.models.advisor import AdvisorStatus, Budget, Diagnosis
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.machine import HistoryPoint
from support.simulation import GB

FAST_CONFIG = {"general": {"check_interval_seconds": 2}}


def publish_diagnosis(machine, alert_id):
    diagnosis = Diagnosis(
        tier=2,
        verdict="urgent",
        confidence=0.9,
        reason="It keeps every batch.",
        alert_id=alert_id,
        provider="gemini",
        at=machine.now,
    )
    budget = Budget.model_construct()
    status = AdvisorStatus.model_construct(budget=budget, diagnoses=[diagnosis])
    machine.parts.app.bus.publish(AdvisorUpdated(status))


async def test_runaway_yields_one_complete_incident(new_machine, mock_clock):
    async with new_machine().run_recorder() as machine:
        await machine.proposals.write_audit_entry("remedy", "done", "user", "Long before.", {})
        leak = machine.spawn_leak(200)
        await machine.advance_async(60)
        assert [alert.level for alert in machine.list_alerts()] == ["watching"]
        assert machine.list_incidents() == []

        await machine.advance_async(125)
        (ongoing,) = machine.list_incidents()
        assert (ongoing.kind, ongoing.level, ongoing.ended_at) == ("alert", "critical", None)
        publish_diagnosis(machine, "another")
        publish_diagnosis(machine, machine.list_alerts("runaway")[0].alert_id)
        machine.apply(Stopping([leak.key]))
        machine.kill(leak)
        await machine.advance_async(3)
        await machine.proposals.write_audit_entry(
            "stop_process", "done", "user", "Stopped 1 process.", {}
        )
        await machine.advance_async(5)
        (ended,) = machine.list_incidents()
    assert ended.incident_id == ongoing.incident_id
    assert ended.ended_at is not None
    assert ended.culprit.pid == ended.processes[0].pid == leak.pid
    assert ended.processes[0].memory_bytes > 8 * GB
    assert "train was stopped" in ended.conclusion
    assert [entry.text.split()[0] for entry in ended.timeline] == [
        "The",
        "Warning:",
        "Critical:",
        "The",
    ]
    assert max(point.memory_pct for point in ended.points) > 94
    assert [diagnosis.reason for diagnosis in ended.diagnoses] == ["It keeps every batch."]
    assert [entry.message for entry in ended.actions] == ["Stopped 1 process."]
    assert [session.lost for session in ended.sessions] == [False]


async def test_flapping_alert_yields_one_incident(new_machine, mock_clock):
    async with new_machine(**FAST_CONFIG).run_recorder() as machine:
        for used_pct, seconds in ((85, 12), (40, 12), (85, 12), (40, 320), (85, 12)):
            machine.base_pct = used_pct
            await machine.advance_async(seconds)
        first, second = machine.list_incidents()
    assert sum(entry.text.startswith("Warning: Memory is at") for entry in first.timeline) == 2
    assert (second.culprit, second.application) == (None, None)
    assert "No single process stands out" in second.conclusion


async def test_answers_and_replies_are_not_actions(new_machine, mock_clock):
    async with new_machine(**FAST_CONFIG).run_recorder() as machine:
        machine.base_pct = 85
        await machine.advance_async(12)
        await machine.proposals.write_audit_entry(
            "stop_process", "done", "user", "Stopped 1 process.", {}
        )
        for _ in range(20):
            await machine.advance_async(2)
            await machine.parts.app.audit.append("prompt", "approved", "user", "Bash: make", {})
            await machine.parts.app.audit.append(
                "reply", "confirmed", "user", "Plan the merger", {}
            )
        await machine.advance_async(4)
        (incident,) = machine.list_incidents()
    assert [entry.message for entry in incident.actions] == ["Stopped 1 process."]


async def test_conclusion_names_each_process_once(new_machine, mock_clock):
    parts = new_machine().parts
    snapshot = capture_snapshot(parts.app, parts.sessions, parts.guardian)
    episode = Episode(snapshot.at)
    outcomes = [("cover", "recovered", None), ("make", "cc1 was paused", "cc1")]
    for process_name, outcome, subject in outcomes:
        alert = Alert(
            alert_id=process_name,
            kind="process",
            level="warning",
            message="It is large",
            process_name=process_name,
            raised_at=snapshot.at,
            outcome=outcome,
            outcome_subject=subject,
        )
        episode.add_raised_alert(alert, snapshot.at)
        episode.add_resolved_alert(alert, snapshot.at)
    episode.add_snapshot(snapshot, {})
    assert episode.build_incident().conclusion.endswith(": cover recovered, then cc1 was paused.")


async def test_old_open_alert_excludes_later_leak(new_machine, mock_clock):
    async with new_machine(**FAST_CONFIG).run_recorder() as machine:
        machine.spawn("node server.js", machine.terminal, 3 * GB)
        machine.disk_free = 3 * GB
        await machine.advance_async(20)
        machine.sleep(3600)
        machine.spawn_leak(60)
        await machine.advance_async(35)
        titles = sorted(incident.title.partition(":")[0] for incident in machine.list_incidents())
    assert titles == ["A process was large", "Memory was running out", "The disk was filling up"]


async def test_save_interval_follows_memory_pressure(new_machine, mock_clock, monkeypatch):
    saves = []

    async def save(_, black_box):
        saves.append(black_box.snapshot.at)

    monkeypatch.setattr(StateFile, "save", save)
    async with new_machine().run_recorder() as machine:
        await machine.advance_async(20)
        saves.clear()
        await machine.advance_async(300)
        assert len(saves) == 5
        machine.spawn_leak(100)
        await machine.advance_async(30)
        saves.clear()
        await machine.advance_async(30)
        assert len(saves) >= 10


async def test_failed_write_is_reported_once_and_retried(new_machine, mock_clock):
    async with new_machine(**FAST_CONFIG).run_recorder() as machine:
        directory = machine.black_box_path.with_name("incidents")
        directory.touch()
        machine.base_pct = 85
        await machine.advance_async(30)
        assert (len(machine.list_incidents()), len(machine.warnings)) == (1, 1)
        directory.unlink()
        await machine.advance_async(12)
        assert [path.stem for path in directory.iterdir()] == [
            machine.list_incidents()[0].incident_id
        ]


@pytest.mark.parametrize("peak_at", [1, 700, 1998])
def test_downsampling_keeps_ends_and_peak(peak_at):
    points = []
    for start in range(0, 2000, 50):
        new_points = [
            HistoryPoint(
                at=at, memory_pct=50 + 49 * (at == peak_at), swap_pct=0, load=1, largest=[]
            )
            for at in range(max(0, start - 10), start + 50)
        ]
        points = evidence.append_points(points, new_points)
    times = [point.at for point in points]
    assert len(times) == evidence.MAX_POINTS
    assert times == sorted(set(times))
    assert {0, peak_at, 1999} <= set(times)
