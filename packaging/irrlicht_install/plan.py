"""Compute the changes that an install or an uninstall would make. Nothing here writes a file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.hook_settings import APPROVE_OPTION, HookSettings, Version
from irrlicht_install import discovery, services, settings_entries
from irrlicht_install.backups import Backups
from irrlicht_install.changes import Change, plan_change, resolve_path
from irrlicht_install.errors import InstallError
from irrlicht_install.services.base import Service
from irrlicht_install.settings_file import SettingsFile
from irrlicht_ipc.paths import Paths

_SERVICE_ARGUMENTS = {"daemon": ("daemon", "run"), "tray": ("tray",)}


@dataclass(frozen=True)
class Step:
    """The planned changes to one settings file or one login service."""

    title: str
    summary: str
    changes: tuple[Change, ...]
    backup: tuple[Change, ...] = ()
    """The changes that write backups. They are applied before `changes`."""
    service: Service | None = None
    hint: str = ""

    @property
    def is_needed(self) -> bool:
        return any(change.before != change.after for change in self.changes)


def is_status_line_missing(paths: Paths) -> bool:
    """Return whether any agent supports the status line entry and does not have it."""
    return any(
        hook_settings.has_status_line
        and not settings_entries.has_status_line(SettingsFile.read(agent, path).parse())
        for agent, hook_settings, path in _list_settings_files(paths)
    )


def is_approval_missing(paths: Paths) -> bool:
    """Return whether any agent supports the approval hook and does not have it."""
    return any(
        hook_settings.approval
        and not settings_entries.has_approval(SettingsFile.read(agent, path).parse())
        for agent, hook_settings, path in _list_settings_files(paths)
    )


def add_hooks(
    paths: Paths, status_line: bool | None, approve: bool | None = None
) -> Iterator[Step]:
    """Yield a step that installs the hooks for each agent's settings file.

    `status_line` and `approve` enable or disable those entries. None keeps each file's setting.
    """
    receiver = settings_entries.HookProgram(
        discovery.find_executable("irrlicht-hook"), discovery.get_home_environment(paths)
    )
    backups = Backups(paths)
    get_version = cache(discovery.detect_version)
    for agent, hook_settings, path in _list_settings_files(paths):
        settings = SettingsFile.read(agent, path)
        version = get_version(agent)
        had_status_line = settings_entries.has_status_line(settings.parse())
        enable_status_line = hook_settings.has_status_line and (
            had_status_line if status_line is None else status_line
        )
        had_approval = settings_entries.has_approval(settings.parse())
        enable_approval = bool(
            hook_settings.approval and (had_approval if approve is None else approve)
        )
        hooks = settings_entries.build_hooks(
            agent, version, receiver, [APPROVE_OPTION] if enable_approval else []
        )
        original = SettingsFile(
            agent, path, settings.remove_managed_entries(backups.read_backup_or_empty(settings))
        )
        content = settings.set_managed_entries(
            hooks, receiver if enable_status_line else None, original
        )
        yield Step(
            f"{agent.name} {discovery.format_version(version) if version else '(version unknown)'}",
            _format_summary(
                hook_settings, version, len(dict(hooks)), enable_status_line, enable_approval
            ),
            (Change(path, settings.content, content),),
            tuple(backups.plan_backup(original)),
            hint=hook_settings.post_install_hint,
        )


def remove_hooks(paths: Paths, restore_backup: bool) -> tuple[list[Step], list[InstallError]]:
    """Return the steps that remove the hooks, and an error for each unreadable file.

    With `restore_backup`, a file is replaced by its backup instead of being edited.
    """
    backups = Backups(paths)
    steps = []
    errors = []
    for agent, _, path in _list_settings_files(paths, backups.list_modified_files()):
        try:
            steps.append(_plan_removal(SettingsFile.read(agent, path), backups, restore_backup))
        except InstallError as error:
            errors.append(error)
    return steps, errors


def add_services(paths: Paths) -> Iterator[Step]:
    """Yield a step that installs each login service."""
    program = str(discovery.find_executable("irrlicht"))
    environment = {"PATH": discovery.build_search_path()}
    environment |= discovery.get_home_environment(paths) | discovery.get_agent_environment()
    for name in services.SERVICE_NAMES:
        service = services.find_installed_service(paths, name) or services.select_service(
            paths, name
        )
        if service.files[0].exists() and not service.is_installed():
            raise InstallError(
                f"{service.files[0]} was not written by Irrlicht, or serves another IRRLICHT_HOME."
                " Move it away, or pass --no-service."
            )
        contents = service.render([program, *_SERVICE_ARGUMENTS[name]], environment)
        changes = tuple(map(plan_change, service.files, contents, strict=True))
        yield Step(name, f"start at login ({service.manager})", changes, service=service)


def remove_services(paths: Paths) -> Iterator[Step]:
    """Yield a step that removes each installed login service."""
    for name in services.SERVICE_NAMES:
        service = services.find_installed_service(paths, name)
        if service:
            changes = tuple(plan_change(file, None) for file in service.files)
            yield Step(name, "remove the login service", changes, service=service)


def _plan_removal(settings: SettingsFile, backups: Backups, restore_backup: bool) -> Step:
    name = settings.agent.name
    path = settings.path
    original = backups.read_backup(settings) if restore_backup else None
    if original:
        change = Change(path, settings.content, original.content)
        summary = "restore the backup, which drops later edits"
        return Step(name, summary, (change,), (backups.plan_replaced_backup(settings),))
    content = settings.remove_managed_entries(backups.read_backup_or_empty(settings))
    summary = "remove our entries" + (" (there is no backup)" if restore_backup else "")
    return Step(name, summary, (Change(path, settings.content, content),))


def _list_settings_files(
    paths: Paths, extra_files: Iterable[tuple[Agent, Path]] = ()
) -> Iterable[tuple[Agent, HookSettings, Path]]:
    """Return the discovered settings files and `extra_files`, deduplicated by real path."""
    discovered_files = [
        (agent, directory / agent.hooks.file_name)
        for agent, directory in discovery.find_agent_directories(paths)
        if agent.hooks
    ]
    files: dict[Path, tuple[Agent, HookSettings, Path]] = {}
    for agent, path in (*discovered_files, *extra_files):
        if agent.hooks:
            files.setdefault(resolve_path(path), (agent, agent.hooks, path))
    return files.values()


def _format_summary(
    hook_settings: HookSettings,
    version: Version | None,
    event_count: int,
    status_line: bool,
    enable_approval: bool,
) -> str:
    summary = f"hooks for {event_count} events"
    if version and not event_count:
        summary = (
            f"no hooks, which need version {discovery.format_version(hook_settings.oldest_version)}"
        )
    approval = hook_settings.approval if enable_approval else None
    if approval and version and version >= approval.since:
        summary += ", approving from Irrlicht"
    elif approval:
        summary += f", no approving, which needs version {discovery.format_version(approval.since)}"
    return summary + (", and the status line" if status_line else "")
