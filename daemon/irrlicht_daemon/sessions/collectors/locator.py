"""Find the transcripts that are too old for the watcher but belong to a running agent."""

import heapq
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from irrlicht_daemon.agents import reading, session_events
from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.source import Address
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs, Root
from irrlicht_daemon.sessions.collectors.tailer import Tailer
from irrlicht_daemon.sessions.events import (
    SessionCreated,
)
from irrlicht_daemon.sessions.rules.inputs import AgentProcess
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.tracker import Tracker

LOCATE_DELAY_S = 0.3
"""Most sessions get their transcript from the watcher within this time."""
MAX_CANDIDATES = 200


async def run(tracker: Tracker, agent_dirs: AgentDirs, tailer: Tailer) -> None:
    """Pass the transcript of each session that has none yet to `tailer`."""
    registry = tracker.registry
    pending_ids = WorkQueue[str]()

    for restored in registry.records.values():
        if restored.path:  # restored, possibly from a directory that is no longer watched
            transcript = Transcript(
                AGENTS[restored.identity.agent], Path(restored.path), restored.identity
            )
            tailer.schedule_read(transcript.agent, transcript.address)
        else:
            pending_ids.add(restored.id)
    with tracker.app.bus.subscribe_temporarily(
        lambda event: pending_ids.add(event.session.session_id), SessionCreated
    ):
        while True:
            session_ids = await pending_ids.drain()
            await trio.sleep(LOCATE_DELAY_S)
            roots = [
                root
                for root in agent_dirs.get_roots(tracker.app.config)
                if not root.has_status_files
            ]
            for record in filter(None, map(registry.records.get, session_ids)):
                for address in await _find_transcripts(tracker, record, roots):
                    tailer.schedule_read(AGENTS[record.identity.agent], address)


async def _find_transcripts(tracker: Tracker, record: Record, roots: list[Root]) -> list[Address]:
    """Search `roots` by session id, or by working directory if `record` is a placeholder."""
    if record.path:
        return []
    registry = tracker.registry
    roots = [root for root in roots if root.agent.name == record.identity.agent]
    process = registry.processes.get(record.binding.process) if record.binding.process else None
    if not process or process.key in registry.owners:
        return await run_off_loop(_find_by_id, record.id, roots)
    if process.started_at > tracker.app.clock() - tracker.app.config.ttl_s:
        return []  # the watcher has read all that this process can have written
    process_count = sum(other.cwd == process.cwd for other in registry.processes.values())
    addresses = await run_off_loop(lambda: list(dict.fromkeys(_find_by_directory(process, roots))))
    return addresses[:process_count]


def _find_by_id(session_id: str, roots: list[Root]) -> list[Address]:
    addresses = []
    for root in roots:
        with suppress(OSError):
            addresses += root.agent.source.find(root.path, session_id)
    return addresses


def _find_by_directory(process: AgentProcess, roots: list[Root]) -> Iterator[Address]:
    """Yield the sessions in the cwd of `process` that changed since it started, newest first."""
    agent = AGENTS[process.agent]
    modified_files = (
        (stat.st_mtime, name)
        for root in roots
        for stat, name in agent.source.iterate_files(root.path)
        if stat.st_mtime >= process.started_at
    )
    for _, name in heapq.nlargest(MAX_CANDIDATES, modified_files):
        for transcript in reading.iterate_transcripts(agent, Path(name), process.started_at):
            if not transcript.identity.parent_id and _was_opened_in(transcript, process.cwd or ""):
                yield transcript.address


def _was_opened_in(transcript: Transcript, cwd: str) -> bool:
    with suppress(OSError), transcript.open() as reader:
        entries = reading.read_head(transcript, reader)
        return any(session_events.DirectoryChanged(cwd) in entry.events for entry in entries)
    return False
