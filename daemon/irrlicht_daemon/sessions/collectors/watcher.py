"""Watch all agents' directories recursively, and poll the files that the watch cannot cover."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import trio
import trio.lowlevel

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.base import Agent, is_safe_id
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.core.files import FileWalker, read_small_file
from irrlicht_daemon.core.tasks import run_off_loop, wait_for_tick
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs, Root
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.collectors.tailer import Tailer
from irrlicht_daemon.sessions.rules.inputs import StatusReported, StatusWithdrawn
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.file_watch import CannotWatchError, Change, watch_directories

ROOTS_POLL_INTERVAL_S = 1

_Links = dict[tuple[Root, str], str]
"""The target of each symlink under a root."""


class Watcher:
    """Passes changed transcripts to the tailer, and changed status files to the tracker."""

    def __init__(
        self,
        tracker: Tracker,
        agent_dirs: AgentDirs,
        scanner: ProcessScanner,
        tailer: Tailer,
    ) -> None:
        self._tracker = tracker
        self._agent_dirs = agent_dirs
        self._scanner = scanner
        self._tailer = tailer
        self._is_polling = False
        self._links = _Links()
        self._polled_revisions: dict[str, tuple[int, int]] = {}

    def poll_stores(self) -> frozenset[Root]:
        """Poll the shared stores and unwatchable open files. Return the roots to watch instead."""
        roots = self._agent_dirs.get_roots(self._tracker.app.config)
        stores = {root for root in roots if root.agent.source.is_shared}
        files = [
            (root, *file) for root in stores for file in root.agent.source.iterate_files(root.path)
        ]
        if not os_api.WATCH_SEES_OPEN_FILES:
            files += self._iter_open_files(roots)
        previous_revisions = self._polled_revisions
        self._polled_revisions = {}
        for root, stat, name in files:
            self._polled_revisions[name] = stat.st_size, stat.st_mtime_ns
            if self._polled_revisions[name] != previous_revisions.get(name):
                self._dispatch(root, name)
        return roots - stores

    def _iter_open_files(
        self, roots: frozenset[Root]
    ) -> Iterator[tuple[Root, os.stat_result, str]]:
        for agent, path in self._scanner.iter_open_files():
            for root in roots:
                if root.agent is agent and path.startswith(f"{root.path}/"):
                    with suppress(OSError):
                        yield root, Path(path).stat(), path

    async def run(self) -> None:
        """Watch the roots, and fall back to polling if the watch cannot be created."""
        while True:
            roots = self.poll_stores()
            try:
                await self._watch(roots, self._agent_dirs.awaited_paths)
            except* FileNotFoundError:
                pass  # a root has just been deleted
            except* CannotWatchError as errors:
                if self._is_polling:
                    raise
                self._is_polling = True
                message = f"{errors.exceptions[0]}; polling every second instead"
                self._tracker.app.supervisor.report_warning("watcher", message)

    async def _watch(self, roots: frozenset[Root], awaited: frozenset[Path]) -> None:
        """Watch until the roots change, or a symlink points outside the watched directories."""
        self._links = {
            (root, link): target
            for (root, link), target in self._links.items()
            if root in roots and _is_readable_link(link, target)
        }
        locations = [(str(root.path), root, str(root.path)) for root in roots]
        locations += [(target, root, link) for (root, link), target in self._links.items()]

        def on_changes(changes: Iterable[Change]) -> None:
            directories = []
            for change, changed_path in changes:
                if change == "modified" and self._tailer.try_defer(changed_path):
                    continue
                if change == "added" and Path(changed_path) in awaited:
                    watch_scope.cancel()
                for target, root, logical_path in locations:
                    if change == "deleted" and changed_path == target:
                        watch_scope.cancel()  # a recreated directory may get the same inode
                    elif changed_path == target or changed_path.startswith(f"{target}/"):
                        name = logical_path + changed_path.removeprefix(target)
                        is_file = self._dispatch(root, name)
                        if change == "added" and os.path.islink(name):  # noqa: PTH114
                            directories.append((root, root.path))
                        elif change == "added" and not is_file:
                            directories.append((root, Path(name)))
            if directories:  # files created together with their directory may not be reported
                nursery.start_soon(self._rescan, directories, roots, watch_scope)

        async with trio.open_nursery() as nursery:
            watch_scope = nursery.cancel_scope
            watched_paths = {Path(target) for target, _, _ in locations}
            await nursery.start(
                watch_directories, watched_paths, awaited, on_changes, self._is_polling
            )
            # Scan only after the watch has started, so that no change is missed in between.
            nursery.start_soon(
                self._rescan, [(root, root.path) for root in roots], roots, watch_scope
            )
            while (self.poll_stores(), self._agent_dirs.awaited_paths) == (roots, awaited):
                await wait_for_tick(ROOTS_POLL_INTERVAL_S)
            watch_scope.cancel()

    async def _rescan(
        self,
        directories: list[tuple[Root, Path]],
        roots: frozenset[Root],
        watch_scope: trio.CancelScope,
    ) -> None:
        files, links = await run_off_loop(_list_active_files, directories, self._get_active_since())
        for root, name in files:
            self._dispatch(root, name)
        # Not every platform's watch follows symlinks, and none follows one that is created later.
        for (root, link), target in links.items():
            is_outside = not any(
                Path(target).is_relative_to(watched_root.path) for watched_root in roots
            )
            if is_outside and self._links.get((root, link)) != target:
                self._links[root, link] = target
                watch_scope.cancel()

    def _get_active_since(self) -> float:
        return self._tracker.app.clock() - self._tracker.app.config.ttl_s

    def _dispatch(self, root: Root, name: str) -> bool:
        """Handle a change to the file `name`. Return False if `root` ignores its suffix."""
        if not name.endswith(_get_suffixes(root)):
            return False
        if root.has_status_files:
            _read_status_file(self._tracker, self._scanner, root.agent, Path(name))
        else:
            for address in reading.list_addresses(root.agent, Path(name), self._get_active_since()):
                self._tailer.schedule_read(root.agent, address)
        return True


def _get_suffixes(root: Root) -> tuple[str, ...]:
    return (".json",) if root.has_status_files else root.agent.source.suffixes


def _is_readable_link(link: str, target: str) -> bool:
    return os.path.realpath(link) == target and os.access(target, os.R_OK)


def _list_active_files(
    directories: Iterable[tuple[Root, Path]], since: float
) -> tuple[list[tuple[Root, str]], _Links]:
    """Return the files to read under `directories`, and the symlinks among them.

    The best evidence comes first: status files, then the transcripts modified after `since`, newest
    first.
    """
    files: list[tuple[float, Root, str]] = []
    links = _Links()
    for root, directory in dict.fromkeys(directories):
        walk = FileWalker()
        files += [
            (math.inf if root.has_status_files else stat.st_mtime, root, name)
            for stat, name in walk.iter_files(directory, _get_suffixes(root))
            if root.has_status_files or stat.st_mtime > since
        ]
        links |= {
            (root, link): target
            for link, target in walk.links.items()
            if _is_readable_link(link, target)
        }
    files.sort(key=lambda file: -file[0])
    return [(root, name) for _, root, name in files], links


def _read_status_file(tracker: Tracker, scanner: ProcessScanner, agent: Agent, path: Path) -> None:
    try:
        written_at = path.stat().st_mtime
    except OSError:
        for key in [key for key in tracker.registry.processes if str(key.pid) == path.stem]:
            tracker.apply(StatusWithdrawn(key))
        return
    # A file that is being rewritten is empty for a moment; another change follows.
    file = agent.status_files.parse(read_small_file(path)) if agent.status_files else None
    if not file or not is_safe_id(file.session_id):
        return
    start_ticks = file.start_ticks if os_api.START_TIME_IS_IN_TICKS else None
    process = scanner.register_declared_process(agent, file.pid, written_at, start_ticks)
    if process:
        identity = Identity(agent.name, file.session_id)
        tracker.apply(
            StatusReported(
                identity, process.key, file.cwd, file.status, written_at, file.is_parked, file.title
            )
        )
