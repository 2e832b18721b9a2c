"""Locate a town, detect whether its daemon is running, and map directories to its workers."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec

from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.integrations.gastown.gt import QueryResults
from irrlicht_daemon.system import os_api
from irrlicht_ipc.models.orchestrator import Codebase, Worker, Worktree, WorkUnit

ROOT_VARIABLES = ("GT_TOWN_ROOT", "GT_ROOT")
START_TIME_TOLERANCE_S = 2
"""The tolerance for a process's start time, which is imprecise."""
ROLES = ("mayor", "deacon", "boot", "dog", "witness", "refinery", "polecat", "crew")
"""The worker roles, in display order."""
_PARENT_DIRECTORIES = {
    "boot": "deacon/dogs",
    "dog": "deacon/dogs",
    "polecat": "polecats",
    "crew": "crew",
}


class WorkerKey(NamedTuple):
    """The identity of a worker. `rig` is None for a town-wide worker."""

    rig: str | None
    role: str
    name: str

    @property
    def directory(self) -> PurePath:
        """The worker's directory, relative to the town's root."""
        return PurePath(self.rig or "", _PARENT_DIRECTORIES.get(self.role, ""), self.name)


@dataclass(frozen=True)
class StateFiles:
    """A snapshot of a town's state files. A change suggests that the output of `gt` changed too."""

    running: bool
    state: bytes
    rigs: bytes


class _DaemonState(msgspec.Struct):
    running: bool
    pid: int


def find_root(configured_root: str | None, session_directories: Iterable[str]) -> Path | None:
    """Return the root of the town, or None.

    If `configured_root` is set, only it is considered. Otherwise the environment variables and ~/gt
    take precedence over `session_directories`.
    """
    if configured_root:
        root = Path.home() / configured_root.removeprefix("~/")
        return Path(os.path.realpath(root)) if _has_mayor(root) else None
    candidates = (
        *map(os.environ.get, ROOT_VARIABLES),
        str(Path.home() / "gt"),
        *session_directories,
    )
    return next(filter(None, map(_find_enclosing_town, filter(None, candidates))), None)


def _find_enclosing_town(path: str) -> Path | None:
    """Return the root of the outermost town that contains `path`, or None.

    A rig may have the marker file too. The marker must belong to this user, since `gt` runs there.
    """
    if "\0" in path or not path.startswith("/"):
        return None
    directory = Path(os.path.realpath(path))
    for candidate in reversed((directory, *directory.parents)):
        with suppress(OSError):
            if (candidate / "mayor/town.json").stat().st_uid == os.getuid():
                return candidate
    return None


def _has_mayor(root: Path) -> bool:
    return os.path.isdir(root / "mayor")  # noqa: PTH112 (pathlib raises where access is denied)


def read_state_files(root: Path) -> StateFiles | None:
    """Read the state files of the town at `root`. Return None if the town no longer exists."""
    if not _has_mayor(root):
        return None
    state_path = root / "daemon/state.json"
    state = read_small_file(state_path)
    running = False
    with suppress(OSError, ValueError, RecursionError):
        daemon_state = msgspec.json.decode(state, type=_DaemonState)
        # After a crash the file still has `running`, and the pid may have been reused.
        is_valid_pid = 0 < daemon_state.pid < 2**31
        process = (
            os_api.read_stat(daemon_state.pid) if daemon_state.running and is_valid_pid else None
        )
        if process:
            running = (
                os_api.get_start_time(process.key)
                <= state_path.stat().st_mtime + START_TIME_TOLERANCE_S
            )
    return StateFiles(running, state, read_small_file(root / "mayor/rigs.json"))


def find_worker(root: PurePath, directory: str) -> WorkerKey | None:
    """Return the worker whose directory contains `directory`, or None."""
    path = PurePath(os.path.normpath(directory))
    if not path.is_relative_to(root):
        return None
    match path.relative_to(root).parts:
        case ("deacon", "dogs", name, *_):
            return _make_dog_key(name)
        case ("mayor" | "deacon" as role, *_):
            return WorkerKey(None, role, role)
        case (rig, "mayor" | "witness" | "refinery" as role, *_):
            return WorkerKey(rig, role, role)
        case (rig, "polecats", name, *_):
            return WorkerKey(rig, "polecat", name)
        case (rig, "crew", name, *_):
            return WorkerKey(rig, "crew", name)
    return None


def _make_dog_key(name: str) -> WorkerKey:
    return WorkerKey(None, "boot" if name == "boot" else "dog", name)


def build_workers(
    results: QueryResults, keys_by_session: Mapping[str, WorkerKey]
) -> dict[WorkerKey, Worker]:
    """Return the workers that `gt` reports, and those in `keys_by_session`.

    Including the latter makes a session's role independent of `gt`.
    """
    reported = {key: (state, work) for key, state, work in _iter_reported_workers(results)}
    sessions = defaultdict[WorkerKey, list[str]](list)
    for session_id, key in keys_by_session.items():
        sessions[key].append(session_id)
    workers_by_key = {}
    for key in sorted({*reported, *sessions}, key=_get_sort_key):
        state, work = reported.get(key, ("", ""))
        workers_by_key[key] = Worker(
            name=key.name,
            role=key.role,
            state=state or None,
            work_unit=work or None,
            session_ids=sorted(sessions[key]),
        )
    return workers_by_key


def build_codebases(
    root: PurePath, results: QueryResults, workers_by_key: Mapping[WorkerKey, Worker]
) -> list[Codebase]:
    """Return the rigs sorted by name. The order of `gt`, with active rigs first, is unstable."""
    statuses = {rig.name: rig.status for rig in results.rigs}
    worktrees = defaultdict[str, list[Worktree]](list)
    for key, worker in workers_by_key.items():
        if key.rig:
            worktrees[key.rig].append(Worktree(path=str(root / key.directory), workers=[worker]))
    return [
        Codebase(name=name, status=statuses.get(name) or None, worktrees=rig_worktrees)
        for name, rig_worktrees in worktrees.items()
    ]


def list_work_units(workers_by_key: Mapping[WorkerKey, Worker]) -> list[WorkUnit]:
    """Return the work unit of each worker that has one."""
    return [
        WorkUnit(id=worker.work_unit, codebase=key.rig, worker=worker.name)
        for key, worker in workers_by_key.items()
        if worker.work_unit
    ]


def _get_sort_key(key: WorkerKey) -> tuple[str, int, str]:
    return key.rig or "", ROLES.index(key.role), key.name


def _iter_reported_workers(results: QueryResults) -> Iterator[tuple[WorkerKey, str, str]]:
    """Yield each worker's key, state and work unit. A value that `gt` omits is an empty string."""
    for role in ("mayor", "deacon"):
        yield WorkerKey(None, role, role), "", ""
    for dog in results.dogs:
        yield _make_dog_key(dog.name), dog.state, dog.work
    if results.boot:
        yield _make_dog_key("boot"), "running" if results.boot.running else "stopped", ""
    for rig in results.rigs:
        yield WorkerKey(rig.name, "witness", "witness"), rig.witness, ""
        yield WorkerKey(rig.name, "refinery", "refinery"), rig.refinery, ""
    for polecat in results.polecats:
        yield WorkerKey(polecat.rig, "polecat", polecat.name), polecat.state, polecat.issue
