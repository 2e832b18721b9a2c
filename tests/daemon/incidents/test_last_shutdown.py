"""How a restarted daemon classifies each kind of shutdown."""

import json
import os

import pytest

from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.incidents.recovery import lost_sessions
from irrlicht_daemon.sessions.rules.inputs import TranscriptRead
from support.simulation import GB, START


def start_turn(machine, *extra_events):
    """Give the agent a session that is mid-turn, and return its transcript's path."""
    path = machine.directory / ".claude/projects/-code-api/s1.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    os.utime(path, (machine.now, machine.now))
    entry = session_events.Entry(
        machine.now,
        (
            session_events.DirectoryChanged("/code/api"),
            session_events.Prompted("Train it"),
            *extra_events,
        ),
    )
    machine.apply(
        TranscriptRead(Identity("claude-code", "s1"), str(path), (entry,), machine.now, True)
    )
    return path


async def restart_daemon(new_machine, after_s):
    """Restart after `after_s`, and return the incidents and the resume commands."""
    machine = new_machine()
    machine.sleep(after_s)
    async with machine.run_recorder():
        return machine.list_incidents(), [
            session.command for session in machine.recorder.lost_sessions.list_resumable()
        ]


async def test_freeze_continues_preceding_episode(new_machine, mock_clock, boot_ids):
    async with new_machine().run_recorder(simulate_freeze=True) as machine:
        start_turn(machine)
        leak = machine.spawn_leak(120)
        await machine.advance_async(118)
        (episode,) = machine.list_incidents()
    boot_ids[0] = "second"
    (incident,), commands = await restart_daemon(new_machine, 400)
    assert (incident.incident_id, incident.kind) == (episode.incident_id, "shutdown")
    assert not incident.seen
    assert "The likely cause is train in" in incident.conclusion
    assert incident.culprit.pid == leak.pid
    assert machine.now - incident.points[-1].at <= 2
    assert incident.timeline[: len(episode.timeline)] == episode.timeline
    assert commands == ["cd /code/api && claude --resume s1"]

    assert await restart_daemon(new_machine, 500) == ([incident], commands)
    assert await restart_daemon(new_machine, 500 + lost_sessions.RETENTION_S) == ([incident], [])


@pytest.mark.parametrize(
    ("uptime_s", "expected_text"), [(0, "too little data"), (70, "Nothing in the samples")]
)
async def test_power_loss_has_no_offender(
    new_machine, mock_clock, boot_ids, uptime_s, expected_text
):
    async with new_machine().run_recorder(simulate_freeze=True) as machine:
        machine.spawn("firefox", machine.terminal, 4 * GB)
        await machine.advance_async(uptime_s)
    boot_ids[0] = "second"
    (incident,), _ = await restart_daemon(new_machine, 400)
    assert expected_text in incident.conclusion
    assert incident.culprit is None


async def test_orderly_reboot_only_lists_sessions(new_machine, mock_clock, boot_ids):
    async with new_machine().run_recorder() as machine:
        start_turn(machine)
    boot_ids[0] = "second"
    assert await restart_daemon(new_machine, 100) == ([], ["cd /code/api && claude --resume s1"])


async def test_daemon_exit_before_reboot_is_no_incident(new_machine, mock_clock, boot_ids):
    async with new_machine().run_recorder(simulate_freeze=True) as machine:
        transcript = start_turn(machine)
        await machine.advance_async(2)
    os.utime(transcript, (START + 3600, START + 3600))
    boot_ids[0] = "second"
    assert await restart_daemon(new_machine, 7200) == ([], [])


@pytest.mark.parametrize(
    ("downtime_s", "titles"), [(30, ["All sessions ended at once"]), (3600, [])]
)
async def test_agents_killed_with_daemon(new_machine, mock_clock, downtime_s, titles):
    async with new_machine().run_recorder(simulate_freeze=True) as machine:
        start_turn(machine)
        await machine.advance_async(2)
    incidents, _ = await restart_daemon(new_machine, downtime_s)
    assert [incident.title for incident in incidents] == titles


async def test_restart_closes_open_episode(new_machine, mock_clock):
    async with new_machine().run_recorder() as machine:
        machine.spawn_leak(60)
        await machine.advance_async(50)
    (incident,), _ = await restart_daemon(new_machine, 60)
    assert (incident.kind, incident.ended_at) == ("alert", machine.now)
    assert "did not see how this ended" in incident.timeline[-1].text


def reword_title(stored):
    stored["title"] = "Reworded"


def downgrade_to_release_0_2(stored):
    del stored["alert_kind"]


@pytest.mark.parametrize("edit_incident", [reword_title, downgrade_to_release_0_2])
async def test_interrupted_episode_keeps_alert_kind(new_machine, mock_clock, edit_incident):
    async with new_machine(general={"check_interval_seconds": 2}).run_recorder(
        simulate_freeze=True
    ) as first:
        first.disk_free = 3 * GB
        await first.advance_async(20)
    (path,) = first.black_box_path.with_name("incidents").iterdir()
    stored = json.loads(path.read_text())
    edit_incident(stored)
    path.write_text(json.dumps(stored))
    second = new_machine()
    second.sleep(30)
    async with second.run_recorder():
        second.spawn_leak(60)
        await second.advance_async(50)
        disk_incident, memory_incident = second.list_incidents()
    assert (disk_incident.incident_id, disk_incident.alert_kind) == (path.stem, "disk")
    assert disk_incident.ended_at is not None
    assert memory_incident.alert_kind == "runaway"


async def test_interrupted_disk_episode_stays_separate(new_machine, mock_clock):
    async with new_machine(general={"check_interval_seconds": 2}).run_recorder(
        simulate_freeze=True
    ) as first:
        first.disk_free = 3 * GB
        await first.advance_async(20)
    machine = new_machine()
    machine.sleep(30)
    async with machine.run_recorder():
        machine.spawn_leak(60)
        await machine.advance_async(50)
        titles = [incident.title.partition(":")[0] for incident in machine.list_incidents()]
    assert titles == ["The disk was filling up", "Memory was running out"]


async def test_damaged_black_box_is_quarantined(new_machine, mock_clock):
    machine = new_machine()
    machine.black_box_path.write_text('{"version": 1, "scene": {"at"')
    async with machine.run_recorder():
        assert machine.list_incidents() == []
    assert "damaged" in machine.warnings[0]
    assert len(list(machine.directory.glob("blackbox.json.damaged-*"))) == 1


@pytest.mark.parametrize(("used_pct", "expected_ids"), [(40, []), (96, ["s1"])])
async def test_terminal_loss_under_memory_pressure(new_machine, mock_clock, used_pct, expected_ids):
    async with new_machine(used_pct=used_pct).run_recorder() as machine:
        start_turn(machine, session_events.TurnEnded("Done."))
        await machine.advance_async(2)
        machine.kill(machine.agent)  # os_api reports every simulated process as dead
        await machine.advance_async(5)
        assert [
            session.session_id for session in machine.recorder.lost_sessions.list_resumable()
        ] == expected_ids
        assert machine.list_incidents() == []
