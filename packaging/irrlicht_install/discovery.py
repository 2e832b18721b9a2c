"""Locate the agents' directories and versions, and Irrlicht's executables."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from contextlib import suppress
from pathlib import Path

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.hook_settings import Version
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_install.errors import InstallError
from irrlicht_ipc.hook import INTERNAL_AGENT_VARIABLE
from irrlicht_ipc.paths import Paths

VERSION_TIMEOUT_S = 20
_COMMON_PROGRAM_DIRECTORIES = ("~/.local/bin", "/opt/homebrew/bin", "/usr/local/bin")


def find_agent_directories(paths: Paths) -> list[tuple[Agent, Path]]:
    """Return each agent with each of its existing directories.

    The candidates are the default directory, additional profiles, the agent's environment variable
    and Irrlicht's config.
    """
    by_real_path: dict[tuple[str, Path], tuple[Agent, Path]] = {}
    home = Path.home()
    for _, agent in sorted(AGENTS.items()):
        prefix_matches = sorted(home.glob(f"{agent.home_directory}*"))
        profiles = (
            path
            for path in prefix_matches
            if os.path.isdir(path / agent.transcript_directory)  # noqa: PTH112
        )
        candidates = [home / agent.home_directory, *profiles]
        value = os.environ.get(agent.home_variable)
        if value:
            candidates.append(_expand_user(value).absolute() / agent.home_variable_subdirectory)
        candidates += [
            home / _expand_user(directory)
            for directory in _read_configured_directories(paths, agent)
        ]
        for directory in filter(os.path.isdir, candidates):
            by_real_path.setdefault((agent.name, directory.resolve()), (agent, directory))
    return list(by_real_path.values())


def detect_version(agent: Agent) -> Version | None:
    """Run `--version` for `agent`, and return its version or None if that fails."""
    program = shutil.which(agent.program, path=build_search_path())
    if program is None:
        return None
    # Some agents write to their directory even for --version, so use a temporary one.
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as temp_directory,
        suppress(OSError, subprocess.SubprocessError),
    ):
        result = subprocess.run(
            [program, "--version"],
            env={
                **os.environ,
                "PATH": build_search_path(),
                agent.home_variable: temp_directory,
                INTERNAL_AGENT_VARIABLE: "1",
            },
            cwd=temp_directory,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=VERSION_TIMEOUT_S,
            check=True,
        )
        match = re.search(rb"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", result.stdout)
        if match:
            return tuple(map(int, match.groups()))
    return None


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def build_search_path() -> str:
    """Return PATH plus the common directories that a desktop-launched process lacks."""
    path_entries = os.environ.get("PATH", os.defpath).split(os.pathsep)
    common_directories = filter(Path.is_dir, map(_expand_user, _COMMON_PROGRAM_DIRECTORIES))
    absolute = filter(os.path.isabs, [*path_entries, *map(str, common_directories)])
    return os.pathsep.join(dict.fromkeys(absolute))


def find_executable(name: str) -> Path:
    """Return the path of Irrlicht's executable `name`.

    A symlink on PATH is preferred, since it remains valid after an upgrade.
    """
    candidates = (Path(sys.argv[0]).resolve().with_name(name), Path(sys.executable).with_name(name))
    script = next(filter(Path.is_file, candidates), None)
    if script is None:
        raise InstallError(f"{name} is missing from {candidates[-1].parent}. Reinstall Irrlicht.")
    for directory in build_search_path().split(os.pathsep):
        with suppress(OSError):
            link = Path(directory, name)
            if link.is_symlink() and link.samefile(script):
                return link
    return script


def get_home_environment(paths: Paths) -> dict[str, str]:
    """Return the environment that makes hooks and services use the state directory of `paths`."""
    return {"IRRLICHT_HOME": str(paths.state)} if os.environ.get("IRRLICHT_HOME") else {}


def get_agent_environment() -> dict[str, str]:
    """Return the agents' home variables that are set, with absolute paths as values."""
    variables = {
        agent.home_variable: os.environ.get(agent.home_variable) for agent in AGENTS.values()
    }
    return {name: str(_expand_user(value).absolute()) for name, value in variables.items() if value}


def _read_configured_directories(paths: Paths, agent: Agent) -> list[str]:
    # The daemon reports an invalid config. It must not block an uninstall.
    with suppress(OSError, ValueError, KeyError, TypeError):
        config = tomllib.loads(paths.config.read_text("utf-8-sig"))
        configured = config["agents"][agent.name]["folders"]
        if isinstance(configured, list):
            return [directory for directory in configured if isinstance(directory, str)]
    return []


def _expand_user(path: str) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 (pathlib raises on an unknown user)
