"""Discover the directories in which agents store their transcripts and status files."""

import os
import stat
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from irrlicht_daemon.agents.base import Agent, Launch
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config import Config

RELIST_INTERVAL_S = 30
"""The glob is repeated at this interval, since a directory's mtime can miss a change."""


@dataclass(frozen=True)
class Root:
    """A directory to watch. If it is deleted and recreated, its new inode makes it a new root."""

    agent: Agent
    path: Path
    inode: int
    has_status_files: bool


class AgentDirs:
    """Tracks the agents' home directories: the default, configured and discovered ones."""

    def __init__(self) -> None:
        self._home = Path.home()
        self._glob_parents = {
            (self._home / agent.home_directory).parent for agent in AGENTS.values()
        }
        self._registered_homes: set[tuple[Agent, Path]] = set()
        self._relocated_directories: set[tuple[Agent, Path]] = set()
        self._directories: list[tuple[Agent, Path, bool]] = []
        self._roots: frozenset[Root] = frozenset()
        self.awaited_paths: frozenset[Path] = frozenset()
        """The first missing ancestor of each missing root, as of the last `get_roots`."""
        self._cache_key: object = None
        self._inodes: list[int | None] = []
        for agent in AGENTS.values():
            self.register_launch(agent, Launch(variables=os.environ))

    def register_launch(self, agent: Agent, launch: Launch) -> None:
        """Register the directories that `launch` of `agent` uses.

        A login service lacks the shell's environment variables, but a running agent has them.
        """
        with suppress(RuntimeError):  # `~name` with an unknown user
            homes = agent.get_env_homes(launch.variables)
            if launch.argv and not homes:  # on the first run, the default home does not exist yet
                homes = [self._home / agent.home_directory]
            self._registered_homes.update((agent, home) for home in homes if home.is_absolute())
        if agent.relocation is None:
            return
        with suppress(OSError, RuntimeError, ValueError):  # the setting is not a valid path
            too_large_to_watch = (self._home.resolve(), Path(launch.cwd or self._home))
            directories = agent.relocation.get_directories(launch)
            for directory in map(Path.resolve, filter(Path.is_absolute, directories)):
                if not any(path.is_relative_to(directory) for path in too_large_to_watch):
                    self._relocated_directories.add((agent, directory))

    def get_roots(self, config: Config) -> frozenset[Root]:
        """Return the existing roots to watch under `config`, and update `awaited_paths`.

        This is called every second, so it globs and resolves paths only after a change.
        """
        mtimes = [
            info.st_mtime_ns if info else None for info in map(_stat_directory, self._glob_parents)
        ]
        registered_count = len(self._registered_homes) + len(self._relocated_directories)
        cache_key = (mtimes, registered_count, config.agents, time.monotonic() // RELIST_INTERVAL_S)
        if cache_key != self._cache_key:
            self._cache_key = cache_key
            self._inodes = []
            self._directories = self._list_directories(config)
        paths = [path for _, path, _ in self._directories]
        inodes = [info.st_ino if info else None for info in map(_stat_directory, paths)]
        if inodes != self._inodes or not inodes or any(map(_stat_directory, self.awaited_paths)):
            self._inodes = inodes
            self._roots = frozenset(
                Root(agent, path.resolve(), inode, is_status)
                for (agent, path, is_status), inode in zip(self._directories, inodes, strict=True)
                if inode is not None
            )
            self.awaited_paths = frozenset(filter(None, map(_find_first_missing, paths)))
        return self._roots

    def _list_directories(self, config: Config) -> list[tuple[Agent, Path, bool]]:
        """Return `(agent, path, has_status_files)` for each possible root, existing or not."""
        directories = []
        for agent, home in self._iter_homes(config):
            directories.append((agent, home / agent.transcript_directory, False))
            if agent.status_files:
                directories.append((agent, home / agent.status_files.directory, True))
        directories += [
            (agent, directory, False) for agent, directory in self._relocated_directories
        ]
        return directories

    def get_homes(self, agent: Agent, config: Config) -> set[Path]:
        """Return the home directories of `agent` under `config`."""
        return {home for owner, home in self._iter_homes(config) if owner is agent}

    def list_transcript_roots(self, config: Config) -> list[Root]:
        """Return all roots that contain transcripts, including the archives."""
        watched_roots = [root for root in self.get_roots(config) if not root.has_status_files]
        return [*watched_roots, *self.get_archive_roots(config)]

    def get_archive_roots(self, config: Config) -> set[Root]:
        """Return the archive directories, whose usage is counted but which are not watched."""
        archive_roots = set()
        for agent, home in self._iter_homes(config):
            for name in agent.archive_directories:
                info = _stat_directory(home / name)
                if info:
                    path = (home / name).resolve()
                    archive_roots.add(Root(agent, path, info.st_ino, has_status_files=False))
        return archive_roots

    def _iter_homes(self, config: Config) -> Iterator[tuple[Agent, Path]]:
        yield from self._registered_homes
        for agent in AGENTS.values():
            yield from ((agent, home) for home in self._home.glob(f"{agent.home_directory}*"))
        for name, settings in config.agents.items():
            for directory in settings.folders:
                yield AGENTS[name], self._home / directory.removeprefix("~/")


def _find_first_missing(path: Path) -> Path | None:
    """Return the outermost component of `path` that does not exist.

    Return None if a file has that name: `~/.claude.json` matches the glob for homes, and is
    replaced frequently.
    """
    candidate = next(
        (ancestor for ancestor in (path, *path.parents) if _stat_directory(ancestor.parent)), path
    )
    return None if os.path.lexists(candidate) else candidate


def _stat_directory(path: Path) -> os.stat_result | None:
    try:
        info = path.stat()
    except OSError:
        return None
    return info if stat.S_ISDIR(info.st_mode) else None
