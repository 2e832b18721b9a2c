"""A short-lived process for large backlogs, which would block the daemon and grow its memory.

Usage: `worker DATABASE`, with a JSON list of `[agent, file or directory]` on standard input. It
prints the unreadable paths as JSON, then the bytes to count, and `+BYTES` after each commit.
"""

import gc
import json
import os
import sqlite3
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.base import Transcript
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.source import Cursor
from irrlicht_daemon.core.files import FileWalker
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage import counting
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA

NICENESS = 10
MAX_UNREADABLE = 5
MAX_PROCESSES = 4
BYTES_PER_PROCESS = 2**28


class _Job(NamedTuple):
    modified_at: float
    agent: str
    path: str
    backlog_bytes: int
    group: str = ""


def _find_jobs(
    history: sqlite3.Connection, locations: Iterable[tuple[str, str]], walk: FileWalker
) -> Iterator[_Job]:
    """Yield a job for each file under `locations` that has uncounted bytes."""
    get_cursors = cache(lambda agent: counting.load_cursors(history, AGENTS[agent]))
    for agent, name in locations:
        source = AGENTS[agent].source
        location = Path(name)
        if os.path.isfile(location):  # noqa: PTH113 (pathlib raises PermissionError)
            transcripts = reading.iterate_transcripts(AGENTS[agent], location)
            backlog_bytes = sum(
                counting.get_backlog_bytes(history, transcript) for transcript in transcripts
            )
            if backlog_bytes:
                yield _Job(0, agent, name, backlog_bytes)
        for stat, path in source.iterate_files(location, walk, include_compressed=True):
            cursor = get_cursors(agent).get(os.fsencode(path), Cursor())
            backlog_bytes = source.estimate_backlog(stat.st_size, cursor)
            if not backlog_bytes:
                continue
            if os.access(path, os.R_OK):
                group = path.removeprefix(f"{name}/").partition("/")[0]
                yield _Job(stat.st_mtime, agent, path, backlog_bytes, group)
            elif os.path.lexists(path):
                walk.unreadable_paths.append(path)


def _iterate_transcripts(jobs: Iterable[_Job]) -> Iterator[Transcript]:
    for job in jobs:
        yield from reading.iterate_transcripts(AGENTS[job.agent], Path(job.path))


def _partition_jobs(jobs: list[_Job]) -> list[list[_Job]]:
    """Split `jobs` into one list per process.

    A project's files stay together, since parents must be counted before their subagents.
    """
    total_bytes = sum(job.backlog_bytes for job in jobs)
    process_count = min(MAX_PROCESSES, os.cpu_count() or 1, 1 + total_bytes // BYTES_PER_PROCESS)
    groups = defaultdict[tuple[str, str], list[_Job]](list)
    for job in jobs:
        groups[job.agent, job.group].append(job)
    partitions: list[list[_Job]] = [[] for _ in range(process_count)]
    for group in sorted(groups.values(), key=_sum_backlog_bytes, reverse=True):
        min(partitions, key=_sum_backlog_bytes).extend(group)
    return [sorted(partition) for partition in partitions if partition]


def _sum_backlog_bytes(jobs: list[_Job]) -> int:
    return sum(job.backlog_bytes for job in jobs)


def _run_jobs(path: Path, jobs: list[_Job]) -> None:
    with database.open_database(path, LEDGER_SCHEMA) as history:
        history.execute("PRAGMA cache_size = -20000")
        history.execute("PRAGMA wal_autocheckpoint = 10000")  # one commit exceeds the default
        for counted_bytes in counting.count_transcripts(history, _iterate_transcripts(jobs)):
            os.write(1, b"+%d\n" % counted_bytes)  # raises, and so exits, if the daemon is gone


def main() -> None:
    os.nice(NICENESS)
    gc.set_threshold(100_000)  # counting allocates millions of objects, but few cycles
    path = Path(sys.argv[1])
    walk = FileWalker()
    with database.open_database(path, LEDGER_SCHEMA) as history:
        jobs = list(_find_jobs(history, json.load(sys.stdin), walk))
    for name in sorted(walk.unreadable_paths)[:MAX_UNREADABLE]:
        print(json.dumps(name))
    print(_sum_backlog_bytes(jobs), flush=True)
    parent_jobs, *child_partitions = _partition_jobs(jobs) or [[]]
    for partition in child_partitions:
        if not os.fork():
            _run_jobs(path, partition)
            return
    _run_jobs(path, parent_jobs)
    if any(os.wait()[1] for _ in child_partitions):
        sys.exit(1)


if __name__ == "__main__":
    try:
        main()
    except (database.HistoryError, sqlite3.Error) as error:
        sys.exit(str(error))
