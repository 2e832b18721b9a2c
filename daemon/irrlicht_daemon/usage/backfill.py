"""Counts the transcripts written while the daemon was not running, in a low-priority process."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

import trio

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import run_off_loop, wait_for_tick
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs, Root
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_ipc.line_buffer import LineBuffer
from irrlicht_ipc.models import usage

MAX_PROGRESS_LINE_BYTES = 2**20
STARTUP_DELAY_S = 1
"""Gives live sessions priority at startup."""
POLL_INTERVAL_S = 2
"""The polling interval for new directories, and for a replaced history database."""
POLLS_PER_ARCHIVE_SCAN = 5
"""Every this many polls also look for archive directories, which is slower."""
RESCAN_INTERVAL_S = 3600
"""The full rescan interval, for files that arrive with an old mtime, as from a backup."""


class Backfill:
    def __init__(self, app: App, agent_dirs: AgentDirs, on_done: Callable[[], None]) -> None:
        self._app = app
        self._agent_dirs = agent_dirs
        self._history = app.paths.history
        self._on_done = on_done
        self._done_bytes = self._total_bytes = 0
        self._completed_edition: int | None = None
        self._unreadable: list[str] = []

    @property
    def progress(self) -> usage.Backfill:
        return usage.Backfill(
            complete=self._is_complete() and not self._unreadable,
            done_bytes=self._done_bytes,
            total_bytes=self._total_bytes,
            unreadable=[os.fsencode(path).decode(errors="replace") for path in self._unreadable],
        )

    async def run(self) -> None:
        """Count all transcript roots, then repeat whenever the roots or the database change."""
        await trio.sleep(STARTUP_DELAY_S)
        while True:
            counted_roots = self._list_all_roots()
            edition = await run_off_loop(self._read_edition)
            unreadable = self._list_inaccessible_homes()
            if counted_roots:
                locations = [(root.agent, root.path) for root in counted_roots]
                unreadable += await count_in_worker(self._history, locations, self._set_progress)
            self._completed_edition = edition
            self._unreadable = unreadable
            inaccessible = [path for path in unreadable if _is_inaccessible(path)]
            self._on_done()
            for poll_index in range(RESCAN_INTERVAL_S // POLL_INTERVAL_S):
                await wait_for_tick(POLL_INTERVAL_S)
                roots = (
                    self._list_watched_roots()
                    if poll_index % POLLS_PER_ARCHIVE_SCAN
                    else self._list_all_roots()
                )
                if (
                    roots - counted_roots
                    or not self._is_complete()
                    or not all(map(_is_inaccessible, inaccessible))
                ):
                    break

    def _read_edition(self) -> int | None:
        with database.open_database(self._history, LEDGER_SCHEMA):
            return database.get_inode(self._history)

    def _is_complete(self) -> bool:
        edition = self._completed_edition
        return edition is not None and edition == database.get_inode(self._history)

    def _list_all_roots(self) -> set[Root]:
        return self._list_watched_roots() | self._agent_dirs.get_archive_roots(self._app.config)

    def _list_watched_roots(self) -> set[Root]:
        return {
            root
            for root in self._agent_dirs.get_roots(self._app.config)
            if not root.has_status_files
        }

    def _list_inaccessible_homes(self) -> list[str]:
        """Return the agent home directories that cannot be searched for transcript roots."""
        homes = (self._agent_dirs.get_homes(agent, self._app.config) for agent in AGENTS.values())
        directories = sorted(filter(os.path.isdir, map(str, chain.from_iterable(homes))))
        return [directory for directory in directories if not os.access(directory, os.X_OK)]

    def _set_progress(self, done_bytes: int, total_bytes: int) -> None:
        self._done_bytes = done_bytes
        self._total_bytes = total_bytes
        self._completed_edition = None


def _is_inaccessible(path: str) -> bool:
    try:
        is_directory = Path(path).is_dir()
    except OSError:
        return True
    mode = os.R_OK | os.X_OK if is_directory else os.R_OK
    return not os.access(path, mode) and os.path.lexists(path)


async def count_in_worker(
    history: Path,
    locations: Iterable[tuple[Agent, Path]],
    on_progress: Callable[[int, int], None] = lambda *_: None,
) -> list[str]:
    """Count the transcripts at `locations` into the database `history`, in a worker process.

    `on_progress` receives the done and total bytes. Return a sample of the unreadable paths. Raise
    HistoryError if the worker fails.
    """

    async def run_worker(task_status: trio.TaskStatus[trio.Process]) -> None:
        result = await trio.run_process(
            [sys.executable, "-P", "-m", "irrlicht_daemon.usage.worker", history],
            stdin=json.dumps([(agent.name, str(path)) for agent, path in locations]).encode(),
            stdout=subprocess.PIPE,
            capture_stderr=True,
            check=False,
            task_status=task_status,
        )
        if result.returncode:
            cause = result.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise database.HistoryError(
                cause or f"the counting worker exited with status {result.returncode}"
            )

    unreadable = []
    done_bytes = total_bytes = 0
    buffer = LineBuffer(MAX_PROGRESS_LINE_BYTES)
    async with trio.open_nursery() as nursery:
        worker = await nursery.start(run_worker)
        async with worker.stdout:
            async for chunk in worker.stdout:
                for line in buffer.feed(chunk):
                    if line.startswith(b'"'):
                        unreadable.append(json.loads(line))
                        continue
                    if line.startswith(b"+"):
                        done_bytes = min(total_bytes, done_bytes + int(line))
                    else:
                        total_bytes = int(line)
                    on_progress(done_bytes, total_bytes)
    on_progress(total_bytes, total_bytes)  # some files were not transcripts
    return unreadable
