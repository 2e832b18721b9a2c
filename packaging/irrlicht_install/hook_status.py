"""Read the status of each agent's hooks for `irrlicht doctor`, without modifying anything."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.hook_settings import InstalledHook, Version
from irrlicht_install import discovery, settings_entries
from irrlicht_install.errors import InstallError
from irrlicht_install.jsontext import Document
from irrlicht_install.settings_file import SettingsFile
from irrlicht_ipc.paths import Paths

HookState = Literal[
    "installed", "untrusted", "absent", "command_missing", "unreadable", "unsupported"
]


@dataclass(frozen=True)
class HookStatus:
    """The hook status of one agent directory."""

    name: str
    directory: Path
    version: str | None
    hooks: HookState
    """For `unsupported`, the agent has no hooks. For `unreadable`, the error names the line."""
    events: tuple[str, ...] = ()
    error_message: str | None = None


def list_hook_statuses() -> list[HookStatus]:
    """Return the hook status of every agent directory.

    This runs `--version` for each agent that has a directory, which can take a few seconds.
    """
    directories = discovery.find_agent_directories(Paths.from_environment())
    get_version = cache(discovery.detect_version)
    return [
        _read_hook_status(agent, directory, get_version(agent)) for agent, directory in directories
    ]


def _read_hook_status(agent: Agent, directory: Path, version: Version | None) -> HookStatus:
    identity = (agent.name, directory, discovery.format_version(version) if version else None)
    if agent.hooks is None:
        return HookStatus(*identity, "unsupported")
    settings_path = directory / agent.hooks.file_name
    try:
        document = SettingsFile.read(agent, settings_path).parse()
    except InstallError as error:
        return HookStatus(*identity, "unreadable", error_message=str(error))
    events = tuple(
        dict.fromkeys(
            str(key_path[1]) for key_path in settings_entries.iter_managed_hooks(document)
        )
    )
    for program in settings_entries.list_managed_programs(document):
        if not shutil.which(program):
            error_message = f"{program} does not exist, or cannot be run"
            return HookStatus(*identity, "command_missing", events, error_message)
    installed_hooks = _iter_installed_hooks(settings_path, document)
    untrusted_events = [hook.event for hook in installed_hooks if not agent.hooks.will_run(hook)]
    if untrusted_events:
        return HookStatus(*identity, "untrusted", events, ", ".join(untrusted_events))
    return HookStatus(*identity, "installed" if events else "absent", events)


def _iter_installed_hooks(settings_path: Path, document: Document) -> Iterator[InstalledHook]:
    for key_path in settings_entries.iter_managed_hooks(document):
        match key_path, document.get(key_path):
            case (_, str(event), int(group), _, int(index)), dict(handler):
                matcher = document.get((*key_path[:3], "matcher"))
                yield InstalledHook(settings_path, event, group, index, matcher, handler)
