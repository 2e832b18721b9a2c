"""Drive the session reducer with records, hooks and status files, on a simulated clock."""

import json
from collections import Counter
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.sessions.quota_reports import extract_quotas
from irrlicht_daemon.sessions.rules import inputs
from irrlicht_daemon.sessions.rules.reducer import SessionReducer
from irrlicht_daemon.sessions.rules.restore import Restored
from irrlicht_daemon.usage.quotas import LatestQuotas
from support import claude
from support.events import get_notification_name

START = 1_800_000_000.0
TTL_S = 900
WINDOWS = {claude.MODEL: 200_000}


def flatten(records):
    """Return `records` with each nested list expanded."""
    flattened = []
    for item in records:
        flattened += item if isinstance(item, list) else [item]
    return flattened


class Scenario:
    """A session reducer and the quotas, with `now` as their clock."""

    def __init__(self):
        self.now = START
        self.reducer = SessionReducer(TTL_S, WINDOWS.get)
        self.quotas = LatestQuotas()
        self.published_changes = []
        self._next_pid = 100

    def apply(self, event):
        self._record_changes(self.reducer.apply_input(event, self.now))
        list(self.quotas.apply_reports(extract_quotas(event, self.reducer.registry), self.now))

    def wait(self, seconds):
        """Advance the clock by `seconds`. As in the daemon, the reducer runs only at deadlines."""
        end_time = self.now + seconds
        while (deadline := self.reducer.get_next_deadline()) <= end_time:
            self.now = deadline
            self._record_changes(self.reducer.advance_time(deadline))
        self.now = end_time
        list(self.quotas.apply_reports((), end_time))

    def launch(self, agent="claude-code", cwd="/code/api", *arguments, pid=None):
        """Report a new process of `agent` one second later, and return its key."""
        self.wait(1)
        self._next_pid += 1
        key = ProcessKey(pid or self._next_pid, int(self.now))
        intent = AGENTS[agent].parse_intent((agent, *arguments))
        process = inputs.AgentProcess(key, agent, cwd, arguments, self.now, intent)
        self.apply(inputs.ProcessFound(process))
        return key

    def exit_process(self, process, is_clean=False):
        self.wait(1)
        self.apply(inputs.ProcessExited(process, is_clean))

    def restart(self):
        """Restart as the daemon does: apply the running processes, then the stored sessions."""
        registry = self.reducer.registry
        stored = self.reducer.list_sessions(self.now)
        self.wait(1)
        self.reducer = SessionReducer(TTL_S, WINDOWS.get)
        for process in registry.processes.values():
            self.apply(inputs.ProcessFound(process))
        self.apply(Restored(stored, registry.retired))

    def create_session(self, agent="claude-code", session_id="s1", cwd="/code/api", parent=None):
        """Return a simulated session without a process."""
        return SimulatedSession(self, Identity(agent, session_id, parent), cwd)

    def start_session(self, agent="claude-code", session_id="s1", cwd="/code/api"):
        """Launch a process, and return a simulated session that runs in it."""
        session = self.create_session(agent, session_id, cwd)
        session.process = self.launch(agent, cwd)
        return session

    def get_session_ids(self):
        return {session.session_id for session in self.reducer.list_sessions(self.now)}

    def _record_changes(self, changes):
        self.published_changes += [
            (get_notification_name(change), change.session) for change in changes
        ]


class SimulatedSession:
    """One session of a `Scenario`. Its methods can be chained.

    Each action occurs `after_s` seconds after the previous one.
    """

    def __init__(self, scenario, identity, cwd):
        self.scenario = scenario
        self.identity = identity
        self.cwd = cwd
        self.id = identity.session_id
        self.agent = AGENTS[identity.agent]
        self.path = Path(
            f"/home/.{self.agent.name}/{self.agent.transcript_directory}/{self.id}.jsonl"
        )
        self.process = None
        self._paths_read = set()

    def write(self, *records, after_s=2, holder=None):
        """Append `records` to the transcript, with the current time as their timestamp."""
        self.scenario.wait(after_s)
        return self.write_verbatim(*map(self._add_timestamps, flatten(records)), holder=holder)

    def write_verbatim(self, *records, holder=None):
        """Append `records` unchanged. `holder` is the process that has the transcript open."""
        now = self.scenario.now
        path = str(self.path)
        entries = tuple(
            reading.parse_records(
                self.agent, claude.encode_records(records).splitlines(), Counter()
            )
        )
        is_initial = path not in self._paths_read
        self._paths_read.add(path)
        self.scenario.apply(
            inputs.TranscriptRead(self.identity, path, entries, now, is_initial, holder)
        )
        return self

    def send_hook(self, name, after_s=2, late_s=0, **fields):
        """Deliver the hook `name`, with a timestamp `late_s` seconds in the past."""
        self.scenario.wait(after_s)
        payload = {"session_id": self.id, "cwd": self.cwd, "hook_event_name": name, **fields}
        for event in parse_hook(self.agent, payload, self.scenario.now - late_s):
            process = None if event.identity.parent_id else self.process
            self.scenario.apply(replace(event, process=process))
        return self

    def report(self, status, waiting_for=None, after_s=2, **fields):
        """Report a Claude Code status file with `status` and `fields`."""
        self.scenario.wait(after_s)
        now = self.scenario.now
        content = {"pid": self.process.pid, "sessionId": self.id, "statusUpdatedAt": now * 1000}
        content |= {"status": status, "waitingFor": waiting_for, **fields}
        file = self.agent.status_files.parse(json.dumps(content).encode())
        event = inputs.StatusReported(self.identity, self.process, self.cwd, file.status, now)
        self.scenario.apply(replace(event, is_parked=file.is_parked, title=file.title))
        return self

    def expect(self, state=None, reason=None, **fields):
        """Assert that the view or its metrics have `state`, `reason` and `fields`."""
        view = self.scenario.reducer.get_session(self.id, self.scenario.now).model_dump()
        expected = {"state": state or view["state"], "reason": reason or view["reason"], **fields}
        assert {key: (view["metrics"] | view)[key] for key in expected} == expected
        return self

    def list_published_states(self):
        """Return the published states in order, without consecutive duplicates."""
        published_states = [
            session.state
            for _, session in self.scenario.published_changes
            if session.session_id == self.id
        ]
        return [state for state, _ in groupby(published_states)]

    def _add_timestamps(self, record):
        now = claude.format_timestamp(self.scenario.now)
        timestamps = {key: now for key in ("timestamp", "startTime") if key in record}
        if "toolCalls" in record:
            timestamps["toolCalls"] = [call | {"timestamp": now} for call in record["toolCalls"]]
        defaults = {"cwd": self.cwd} if self.agent.name == "claude-code" else {}
        return defaults | record | timestamps
