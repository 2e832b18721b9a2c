"""OOM kill attribution, on a simulated machine with kernel counters and real journal lines."""

import json
import shutil

import pytest
import trio

from daemon.incidents.test_last_shutdown import start_turn
from irrlicht_daemon.agents import session_events
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.guardian.rules.inputs import Stopping
from irrlicht_daemon.sessions.rules.inputs import HookFired
from irrlicht_daemon.system import crash_records, oom_killers, os_api, shutdown
from irrlicht_daemon.system.controls import containment
from support.simulation import GB, MB

APP_SLICE = "/user.slice/user-1000.slice/user@1000.service/app.slice"
TERMINAL_SCOPE = f"{APP_SLICE}/term-box.scope"


class FakeLinux:
    """The files and the journal of a simulated machine."""

    def __init__(self, directory, monkeypatch, new_machine):
        self.root = directory / "cgroup"
        self.journal = []
        self.kills = 7
        self.events = {}
        self.notifications = {}
        self.cgroups = {}
        self._new_machine = new_machine
        monkeypatch.setattr(oom_killers, "VMSTAT", directory / "vmstat")
        monkeypatch.setattr(oom_killers, "CGROUPS", self.root)
        monkeypatch.setattr(os_api, "is_alive", lambda key: key in self.machine.processes)
        monkeypatch.setattr(crash_records, "list_exit_records", self._list_exit_records)
        self._write_counters()

    def create_machine(self, **options):
        machine = self.machine = self._new_machine(**options)
        list_original_samples = machine.sample_processes

        def list_samples():
            result = list_original_samples()
            result.samples[:] = (
                sample._replace(cgroup=self.cgroups.get(sample.key, f"{APP_SLICE}/other.scope"))
                for sample in result.samples
            )
            return result

        machine.sample_processes = list_samples
        machine.parts.app.bus.subscribe(self._on_notification_posted, NotificationPosted)
        machine.parts.app.bus.subscribe(
            lambda event: self.notifications.pop(event.key, None), NotificationWithdrawn
        )
        self.move_to_cgroup(f"{APP_SLICE}/other.scope")
        return machine

    def move_to_cgroup(self, cgroup, *processes, limit="max"):
        self.cgroups |= {process.key: cgroup for process in processes}
        for ancestor in oom_killers.list_cgroup_ancestry(cgroup)[:-1]:
            self.events.setdefault(ancestor, [0, 0])
        self._write_counters()
        (self.root / cgroup[1:] / "memory.max").write_text(f"{limit}\n")

    def increment_kill_count(self, cgroup=f"{APP_SLICE}/other.scope", *, at_limit=False):
        self.kills += 1
        for ancestor in oom_killers.list_cgroup_ancestry(cgroup)[:-1]:
            self.events[ancestor] = [
                self.events[ancestor][0] + at_limit,
                self.events[ancestor][1] + 1,
            ]
        self._write_counters()

    def stop_unit(self, cgroup):
        for process in list(self.machine.processes.values()):
            if self.cgroups.get(process.key) == cgroup:
                self.machine.kill(process)
        del self.events[cgroup]
        shutil.rmtree(self.root / cgroup[1:])

    def log(self, message):
        entry = {"MESSAGE": message, "__REALTIME_TIMESTAMP": str(int(self.machine.now * 1e6))}
        self.journal.append(json.dumps(entry).encode())

    def list_lost_ids(self):
        return [
            session.session_id for session in self.machine.recorder.lost_sessions.list_resumable()
        ]

    def _write_counters(self):
        oom_killers.VMSTAT.write_text(f"pgfault 12\noom_kill {self.kills}\n")
        for cgroup, (limit_hits, kills) in self.events.items():
            directory = self.root / cgroup[1:]
            directory.mkdir(parents=True, exist_ok=True)
            (directory / "memory.events").write_text(f"max 9\noom {limit_hits}\noom_kill {kills}\n")

    def _on_notification_posted(self, event):
        self.notifications[event.notice.key] = event.notice

    async def _list_exit_records(self, since, until):
        await trio.lowlevel.checkpoint()
        return [
            exit_record
            for line in self.journal
            for exit_record in crash_records._parse_journal_entry(line)
        ]


@pytest.fixture
def linux(tmp_path, monkeypatch, new_machine):
    return FakeLinux(tmp_path, monkeypatch, new_machine)


def find_shell(machine):
    return next(p for p in machine.processes.values() if p.pid == machine.agent.ppid)


def fire_exit_hook(machine):
    machine.apply(HookFired(Identity("claude-code", "s1"), machine.now, (), "exit"))


@pytest.mark.parametrize("has_journal", [False, True])
async def test_oom_kill_yields_one_incident_and_notification(linux, mock_clock, has_journal):
    async with linux.create_machine().run_recorder() as machine:
        leak = machine.spawn_leak(60)
        await machine.advance_async(58)
        assert linux.notifications
        linux.increment_kill_count()
        if has_journal:
            linux.log(f"Out of memory: Killed process {leak.pid} (python3) anon-rss:9900000kB")
        leak.size = 0  # it releases its memory before it exits
        await machine.advance_async(2)
        machine.kill(leak)
        await machine.advance_async(20)
        (incident,) = machine.list_incidents()
    (kill,) = incident.kills
    assert (kill.killer, kill.pid, kill.is_certain) == ("kernel", leak.pid, True)
    assert incident.conclusion.startswith("The kernel killed train in ")
    assert min(kill.memory_bytes, incident.culprit.memory_bytes) > 9 * GB
    assert incident.processes[0].pid == leak.pid
    assert len(incident.crash_records) == has_journal
    assert "The runaway alert ended: train was killed." in [
        entry.text for entry in incident.timeline
    ]
    assert " 0 MB" not in incident.model_dump_json()
    (notification,) = linux.notifications.values()
    assert notification.body.startswith(incident.conclusion)
    assert notification.is_silent


async def test_killed_agent_is_resumable(linux, mock_clock):
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine)
        machine.agent.size = lambda age: 160 * MB * age
        await machine.advance_async(58)
        linux.increment_kill_count()
        machine.kill(machine.agent)
        await machine.advance_async(40)
        (incident,) = machine.list_incidents()
        assert linux.list_lost_ids() == ["s1"]
        assert machine.parts.sessions.get("s1").incident_id == incident.incident_id
    assert incident.conclusion.startswith("The kernel killed Claude in ")
    assert [session.lost for session in incident.sessions] == [True]
    assert list(linux.notifications) == ["kill"]


@pytest.mark.parametrize("counted_in", [None, "/system.slice/db.service"])
async def test_manual_exit_is_no_oom_kill(linux, mock_clock, counted_in):
    async with linux.create_machine().run_recorder() as machine:
        large_process = machine.spawn("node big.js", machine.agent, 2 * GB)
        linux.move_to_cgroup("/system.slice/db.service")
        await machine.advance_async(12)
        if counted_in:
            linux.increment_kill_count(counted_in, at_limit=True)
        machine.kill(large_process)
        await machine.advance_async(20)
        assert [incident for incident in machine.list_incidents() if incident.kind == "crash"] == []
    assert "kill" not in linux.notifications


@pytest.mark.parametrize(("score", "is_named"), [(997, True), (0, False)])
async def test_high_oom_score_identifies_victim(linux, mock_clock, monkeypatch, score, is_named):
    monkeypatch.setattr(containment, "get_oom_score", lambda key: score)
    async with linux.create_machine().run_recorder() as machine:
        machine.spawn("postgres", machine.agent, 6 * GB)
        await machine.advance_async(12)
        leak = machine.spawn_leak(60)
        await machine.advance_async(15)
        linux.increment_kill_count()
        machine.kill(leak)
        await machine.advance_async(20)
        (kill,) = [kill for incident in machine.list_incidents() for kill in incident.kills]
    assert (kill.pid, kill.is_certain) == (leak.pid if is_named else None, True)


async def test_small_process_is_not_inferred_as_victim(linux, mock_clock):
    async with linux.create_machine().run_recorder() as machine:
        small = machine.spawn("git status", machine.agent, 5 * MB)
        await machine.advance_async(12)
        linux.increment_kill_count()
        machine.kill(small)
        await machine.advance_async(16)
        (incident,) = machine.list_incidents()
    assert incident.conclusion == "The kernel killed a process for lack of memory."


@pytest.mark.parametrize(
    ("unit", "expected_text"),
    [("term-box.scope", "on term-box.scope."), ("irrlicht-s1.scope", "that Irrlicht keeps")],
)
async def test_child_killed_at_limit_keeps_session(linux, mock_clock, unit, expected_text):
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine)
        machine.spawn("firefox", machine.terminal, GB)
        large_process = machine.spawn("hog", machine.agent, 240 * MB)
        linux.move_to_cgroup(f"{APP_SLICE}/{unit}", machine.agent, large_process, limit=300 * MB)
        await machine.advance_async(12)
        linux.increment_kill_count(f"{APP_SLICE}/{unit}", at_limit=True)
        machine.kill(large_process)
        await machine.advance_async(6)
        (incident,) = machine.list_incidents()
        assert linux.list_lost_ids() == []
    assert incident.conclusion.startswith("The kernel killed hog in ")
    assert f"at the memory limit of 300 MB {expected_text}" in incident.conclusion


@pytest.mark.parametrize("was_seen", [True, False])
async def test_session_stopped_with_unit_is_lost(linux, mock_clock, was_seen):
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine, session_events.TurnEnded("Done."))
        large_processes = [machine.spawn("hog", machine.agent, 240 * MB)] if was_seen else []
        linux.move_to_cgroup(
            TERMINAL_SCOPE, find_shell(machine), machine.agent, *large_processes, limit=300 * MB
        )
        await machine.advance_async(12)
        linux.increment_kill_count(TERMINAL_SCOPE, at_limit=True)
        fire_exit_hook(machine)
        linux.stop_unit(TERMINAL_SCOPE)
        await machine.advance_async(20)
        (incident,) = machine.list_incidents()
        assert linux.list_lost_ids() == ["s1"]
    assert incident.conclusion.startswith(
        f"The kernel killed {'hog' if large_processes else 'a process'} "
    )
    assert incident.conclusion.endswith("ended at the same time.")
    assert incident.kills[0].limit_bytes == 300 * MB
    assert "irrlicht resume" in linux.notifications["kill"].body


async def test_oomd_kill_is_read_from_journal(linux, mock_clock):
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine)
        linux.move_to_cgroup(
            TERMINAL_SCOPE,
            find_shell(machine),
            machine.agent,
            machine.spawn("hog", machine.agent, GB),
        )
        await machine.advance_async(12)
        linux.log("term-box.scope: systemd-oomd killed 4 process(es) in this unit.")
        linux.stop_unit(TERMINAL_SCOPE)
        await machine.advance_async(40)
        (incident,) = machine.list_incidents()
        assert linux.list_lost_ids() == ["s1"]
    assert [(kill.killer, kill.unit) for kill in incident.kills] == [
        ("systemd-oomd", "term-box.scope")
    ]
    assert "The largest was hog in" in incident.conclusion


@pytest.mark.parametrize(
    ("command", "duration_s", "expected_killers"),
    [("earlyoom -r 3600", 50, ["earlyoom"]), ("earlyoom -m 2", 50, []), ("earlyoom", 30, [])],
)
async def test_earlyoom_is_inferred_only_at_threshold(
    linux, mock_clock, command, duration_s, expected_killers
):
    async with linux.create_machine().run_recorder() as machine:
        machine.swap_pct = 95
        machine.spawn(command, machine.init, MB)
        leak = machine.spawn_leak(60)
        await machine.advance_async(duration_s)
        machine.kill(leak)
        await machine.advance_async(6)
        kills = [kill for incident in machine.list_incidents() for kill in incident.kills]
    assert [(kill.killer, kill.is_certain) for kill in kills] == [
        (killer, False) for killer in expected_killers
    ]


async def test_killed_daemon_continues_incident(linux, mock_clock):
    async with linux.create_machine().run_recorder(simulate_freeze=True) as first:
        leak = first.spawn_leak(60)
        await first.advance_async(58)
        (before,) = first.list_incidents()
    linux.increment_kill_count()
    machine = linux.create_machine()
    machine.spawn("firefox", machine.terminal, 100 * MB)
    machine.sleep(65)
    # One agent survives, or the restart would be classified as the end of all sessions.
    black_box = json.loads(machine.black_box_path.read_text())
    black_box["scene"]["alive"][0]["process"] = list(machine.agent.key)
    machine.black_box_path.write_text(json.dumps(black_box))
    async with machine.run_recorder():
        await machine.advance_async(6)
        (incident,) = machine.list_incidents()
    assert incident.incident_id == before.incident_id
    assert [kill.pid for kill in incident.kills] == [leak.pid]


async def test_two_leaks_are_reported_in_order(linux, mock_clock):
    async with linux.create_machine().run_recorder() as machine:
        first = machine.spawn_leak(200)
        second = machine.spawn("node build.js", machine.launch_agent(), lambda age: 40 * MB * age)
        await machine.advance_async(92)
        machine.apply(Stopping([first.key]))
        machine.kill(first)
        await machine.advance_async(5)
        machine.kill(second)
        await machine.advance_async(70)
        (incident,) = machine.list_incidents()
    causes, _, end = incident.conclusion.partition("It ended after")
    assert "train in" in causes
    assert "build.js in" in causes
    assert end.endswith("train was stopped, then build.js ended.")


async def test_alert_message_has_observation_time(linux, mock_clock):
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine)
        machine.spawn_leak(100)
        await machine.advance_async(85)
        machine.kill(machine.agent)
        ended_at = machine.now
        await machine.advance_async(4)
        (crash,) = (incident for incident in machine.list_incidents() if incident.kind == "crash")
    assert {entry.at for entry in crash.timeline if "left" in entry.text} == {ended_at}
    assert crash.timeline[0].at < ended_at - 30


@pytest.mark.parametrize(
    ("exiting", "is_stopping", "before_s", "expected_ids"),
    [
        ("terminal", False, 0, ["s1"]),
        ("terminal", False, 5, ["s1"]),
        ("terminal", False, 30, []),
        ("agent", True, 90, ["s1"]),
        ("agent", False, 2, []),
    ],
)
async def test_sessions_exiting_before_reboot_are_lost(
    linux, mock_clock, monkeypatch, boot_ids, exiting, is_stopping, before_s, expected_ids
):
    async def is_under_way():
        return is_stopping

    monkeypatch.setattr(shutdown, "is_shutting_down", is_under_way)
    async with linux.create_machine().run_recorder() as machine:
        start_turn(machine, session_events.TurnEnded("Done."))
        await machine.advance_async(10)
        fire_exit_hook(machine)
        if exiting == "terminal":
            machine.kill(find_shell(machine))
        machine.kill(machine.agent)
        await machine.advance_async(before_s)
    boot_ids[0] = "second"
    machine = linux.create_machine()
    machine.sleep(200)
    async with machine.run_recorder():
        assert (machine.list_incidents(), linux.list_lost_ids()) == ([], expected_ids)


def test_earlyoom_threshold_parsing():
    def get_thresholds(arguments):
        return oom_killers.parse_earlyoom_thresholds(
            ["earlyoom", *arguments.split()], 1000 * MB, 100 * MB
        )

    assert get_thresholds("-r 60 --avoid (^|/)sshd$") == (100 * MB, 10 * MB)
    assert get_thresholds("-m4,2 -s 100") == (40 * MB, 100 * MB)
    assert get_thresholds("-m 50 -M 1024") == (MB, 10 * MB)
    assert [get_thresholds(bad) for bad in ("--dryrun", "-m x", "-Z")] == [None] * 3
