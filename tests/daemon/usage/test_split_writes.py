"""The session view is independent of how writes are split and when the daemon restarts."""

import os
import tempfile
from itertools import pairwise
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st
from trio.testing import MockClock, wait_all_tasks_blocked

from daemon.usage.ledger_harness import BUILDER_TYPES
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.source import Address
from irrlicht_daemon.config import Config
from irrlicht_daemon.sessions.collectors.tailer import Tailer
from irrlicht_daemon.sessions.rules.inputs import TotalsCounted
from irrlicht_daemon.sessions.rules.restore import Restored
from irrlicht_daemon.storage import database
from irrlicht_daemon.system import machine
from irrlicht_daemon.usage import counting
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.totals import compute_session_totals
from irrlicht_ipc.models.sessions import Session
from support.claude import encode_records
from support.components import Components

TURNS = st.lists(
    st.tuples(st.integers(1, 5000), st.sampled_from(["answer", "tool"])), min_size=1, max_size=4
)


class NoProcesses:
    def scan(self):
        pass

    def find_lock_holder(self, transcript):
        return None


async def run_daemon_once(builder, path, writes, stored):
    """Simulate one daemon run, which reads the existing file and then observes `writes`."""
    # Any earlier, a file with only a header would count as working, because it has just grown.
    now = builder.at + 10
    parts = Components(Config(), machine.sample_machine(), lambda: now)
    unread = []
    parts.apply(Restored([Session.model_validate_json(text) for text in stored], {}))
    tailer = Tailer(parts.tracker, NoProcesses(), unread.append)
    with database.open_database(path.with_name("history.db"), LEDGER_SCHEMA) as ledger:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(tailer.run)
            for data in (b"", *writes):
                with path.open("ab") as file:
                    file.write(data)
                os.utime(path, (builder.at, builder.at))
                tailer.schedule_read(AGENTS[builder.agent], Address(path))
                await wait_all_tasks_blocked()
                if unread:
                    sum(counting.count_transcripts(ledger, [unread.pop()]))
                    parts.apply(
                        TotalsCounted(
                            builder.id, compute_session_totals(ledger, builder.id, ModelCatalog({}))
                        )
                    )
            nursery.cancel_scope.cancel()
    return [session.model_dump_json() for session in parts.sessions.list_sessions()]


def compute_session_view(builder, daemon_runs):
    stored = []
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, f"{builder.id}.jsonl")
        for writes in daemon_runs:
            stored = trio.run(run_daemon_once, builder, path, writes, stored, clock=MockClock())
    (view,) = map(Session.model_validate_json, stored)
    # These fields depend on when and where the daemon saw the session, not on the transcript.
    excluded_fields = {
        "transcript_path": True,
        "first_seen": True,
        "metrics": {"elapsed_s", "msgs_per_min"},
    }
    if builder.agent == "gemini-cli":
        excluded_fields["state_since"] = (
            True  # its reply looks final until a later version adds the tool call
        )
    return view.model_dump(exclude=excluded_fields)


@pytest.mark.parametrize("builder_type", BUILDER_TYPES)
@settings(max_examples=25)
@given(turns=TURNS, data=st.data())
def test_view_independent_of_writes_and_restarts(builder_type, turns, data):
    builder = builder_type()
    for turn in turns:
        builder.add_turn(*turn)
    content = encode_records(builder.records)
    newlines = [offset for offset, byte in enumerate(content) if byte == ord("\n")]
    near_newline = st.sampled_from([offset + step for offset in newlines for step in (-1, 0, 1)])
    offsets = st.integers(0, len(content)) | near_newline
    restart_by_offset = data.draw(
        st.dictionaries(offsets, st.booleans(), min_size=1, max_size=8), label="restarts at"
    )
    daemon_runs = [[]]
    for start, end in pairwise([0, *sorted(restart_by_offset), len(content)]):
        daemon_runs[-1].append(content[start:end])
        if restart_by_offset.pop(end, False):
            daemon_runs.append([])

    view = compute_session_view(builder, daemon_runs)

    assert view == compute_session_view(builder, [[content]])
    assert tuple(view["metrics"]["usage"].values()) == builder.tokens
    assert view["state"] == ("working" if turns[-1][1] == "tool" else "finished")
