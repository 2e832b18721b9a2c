"""Recording and reading of the timeline."""

import stat
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing

from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config import Config
from irrlicht_daemon.sessions.timeline import tables
from irrlicht_daemon.sessions.timeline.recorder import TimelineRecorder
from irrlicht_daemon.storage import database
from irrlicht_daemon.system import machine
from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_prompt, make_tool_use
from support.components import Components
from support.hooks import fire_hook

START = 1_800_000_000
BASH = {"tool_name": "Bash", "tool_input": {"command": "make"}}


class TimelineHarness:
    """The session tracker, with trio's mock clock plus `suspended_s` as its wall clock."""

    def __init__(self, path, clock):
        self.path = path
        self.clock = clock
        self.suspended_s = 0
        self.warnings = []
        self.parts = Components(
            Config(),
            machine.sample_machine(),
            lambda: START + self.suspended_s + clock.current_time(),
        )

    @asynccontextmanager
    async def run_recorder(self):
        self.recorder = TimelineRecorder(self.parts.tracker, self.path, self.warnings.append)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.recorder.run)
            await trio.testing.wait_all_tasks_blocked()
            yield
            nursery.cancel_scope.cancel()

    def send_hook(self, name, advance_s, session_id="s1", **fields):
        payload = {"session_id": session_id, "cwd": "/code/api", "hook_event_name": name, **fields}
        for event in parse_hook(AGENTS["claude-code"], payload, self.parts.clock()):
            self.parts.apply(event)
        self.clock.jump(advance_s)

    async def read_tracks(self, since=0):
        return (await self.recorder.read(since)).tracks


@pytest.fixture
def harness(tmp_path, mock_clock):
    return TimelineHarness(tmp_path / "timeline.db", mock_clock)


def list_spans(track):
    return [(span.state, span.start - START, span.end - START) for span in track.spans]


async def test_spans_and_totals_start_at_since(harness, mock_clock):
    async with harness.run_recorder():
        harness.send_hook("UserPromptSubmit", 10, prompt="'); DROP TABLE spans; --")
        harness.send_hook("PreToolUse", 10, tool_use_id="call", **BASH)
        harness.send_hook("PermissionRequest", 30, **BASH)
        harness.send_hook("PostToolUse", 5, tool_use_id="call", **BASH)
        harness.send_hook("Stop", 7)
        harness.send_hook("SessionEnd", 100, reason="other")
        [full_track], [clipped_track] = (
            await harness.read_tracks(),
            await harness.read_tracks(START + 40),
        )
    assert list_spans(full_track) == [
        ("working", 0, 20),
        ("waiting", 20, 50),
        ("working", 50, 55),
        ("finished", 55, 62),
    ]
    assert (full_track.project, full_track.title) == ("api", "'); DROP TABLE spans; --")
    assert (
        full_track.working_s,
        full_track.waiting_s,
        clipped_track.working_s,
        clipped_track.waiting_s,
    ) == (25, 30, 5, 10)
    assert stat.S_IMODE(harness.path.stat().st_mode) == 0o600


async def test_suspend_and_downtime_are_excluded(harness, mock_clock):
    async with harness.run_recorder():
        harness.send_hook("PermissionRequest", 10, **BASH)
        harness.parts.apply(machine.sample_machine())
        harness.suspended_s += 500
        harness.parts.apply(machine.sample_machine())
        mock_clock.jump(20)
    mock_clock.jump(70)
    async with harness.run_recorder():
        mock_clock.jump(5)
        [track] = await harness.read_tracks()
    assert list_spans(track) == [("waiting", 0, 10), ("waiting", 510, 530), ("waiting", 600, 605)]


async def test_open_interval_is_saved_periodically(harness, mock_clock):
    async with harness.run_recorder():
        harness.send_hook("UserPromptSubmit", 0)
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(60)
        while not await trio.to_thread.run_sync(
            lambda: tables.read_timeline(harness.path, 0).tracks
        ):
            assert harness.warnings == []
        assert tables.read_timeline(harness.path, 0).tracks[0].working_s == 60


async def test_response_limits_and_retention(harness, mock_clock, monkeypatch):
    monkeypatch.setattr(tables, "MAX_TRACKS", 2)
    monkeypatch.setattr(tables, "MAX_SPANS", 1)
    async with harness.run_recorder():
        for name, seconds in (("a", 9), ("b", 3), ("c", 2)):
            harness.send_hook("UserPromptSubmit", seconds, name)
            harness.send_hook("SessionEnd", 1, name, reason="other")
        summaries = [
            (track.session_id, track.working_s, len(track.spans))
            for track in await harness.read_tracks()
        ]
        assert summaries == [("c", 2, 0), ("b", 3, 1)]
        harness.suspended_s += tables.RETENTION_S
        await harness.read_tracks()
    assert tables.read_timeline(harness.path, 0).tracks == []


async def test_corrupt_database_is_quarantined(harness, mock_clock):
    harness.path.write_bytes(b"not a database" * 100)
    async with harness.run_recorder():
        harness.send_hook("UserPromptSubmit", 10)
        harness.send_hook("SessionEnd", 1, reason="other")
        await harness.read_tracks()
        assert (await harness.read_tracks())[0].working_s == 10
    [quarantined] = harness.path.parent.glob("timeline.db.damaged-*")
    assert harness.warnings == [f"{harness.path} was damaged; it is kept as {quarantined.name}"]


async def test_newer_database_is_refused(harness, mock_clock):
    with database.open_database(harness.path, tables.SCHEMA) as connection:
        connection.execute("PRAGMA user_version = 2")
    async with harness.run_recorder():
        with pytest.raises(RpcError, match="newer Irrlicht"):
            await harness.read_tracks()


def test_daemon_serves_timeline_and_explanation(daemon):
    session = ClaudeSession(daemon).write(make_prompt(), make_tool_use())
    session.expect(reason="tool", pid=session.process.pid)
    assert "may look like work" in daemon.call("sessions.explain", session_id=session.id)["summary"]
    assert daemon.call("daemon.status")["last_hook_at"] == {}

    fire_hook(daemon, "PermissionRequest", session.id, **BASH)
    session.expect(state="waiting")
    explanation = daemon.call("sessions.explain", session_id=session.id[:8])
    assert explanation["summary"] == "It is waiting for permission, going by its hooks."
    assert [(clue["source"], clue["says"]) for clue in explanation["clues"][1:]] == [
        ("status_file", "There is none."),
        ("hook", "It is waiting for permission: Bash: make"),
        ("transcript", "It is running a tool: Bash: pytest"),
    ]
    assert (explanation["rules"][0]["stage"], explanation["rules"][0]["name"]) == (
        "turn",
        "use_newer_hook",
    )
    assert list(daemon.call("daemon.status")["last_hook_at"]) == ["claude-code"]
    [track] = daemon.call("sessions.timeline", since=0)["tracks"]
    assert [span["state"] for span in track["spans"]] == ["working", "waiting"]
