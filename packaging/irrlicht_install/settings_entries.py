"""Add, identify and remove the managed entries, which Irrlicht writes to an agent's settings."""

import json
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.hook_settings import Version
from irrlicht_install.errors import InstallError
from irrlicht_install.jsontext import WHITESPACE, Document, KeyPath
from irrlicht_ipc.hook import APPROVE_OPTION

COMMAND_MARKER = " # added by irrlicht install"
"""The suffix of every managed command. An entry without it is the user's, whatever it runs."""

Hook = tuple[str, dict[str, object]]
"""An event name and one handler for that event."""

_STATUS_COMMAND: KeyPath = ("statusLine", "command")


@dataclass(frozen=True)
class HookProgram:
    """The path and the environment variables with which an agent's shell runs `irrlicht-hook`."""

    program: Path
    variables: Mapping[str, str]

    def format_command(self, *arguments: str) -> str:
        """Return the shell command that passes `arguments`, with the marker appended."""
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.variables.items()]
        return (
            " ".join([*assignments, shlex.join([str(self.program), *arguments])]) + COMMAND_MARKER
        )


def build_hooks(
    agent: Agent, version: Version | None, receiver: HookProgram, options: Collection[str] = ()
) -> list[Hook]:
    """Return the hooks to install for `version` of `agent` and the enabled `options`.

    An unknown `version` is treated as the oldest one that supports hooks.
    """
    if agent.hooks is None:
        return []
    version = version or agent.hooks.oldest_version
    hooks: list[Hook] = []
    for event in agent.hooks.events:
        if version < event.since or (event.option and event.option not in options):
            continue
        handler: dict[str, object] = (
            {"name": agent.hooks.hook_name} if agent.hooks.hook_name else {}
        )
        handler["type"] = "command"
        handler["command"] = receiver.format_command("--agent", agent.name, *event.arguments)
        handler["timeout"] = event.timeout_s * agent.hooks.timeout_units_per_s
        if agent.hooks.async_since and version >= agent.hooks.async_since and not event.blocks:
            handler["async"] = True
        hooks.append((event.name, handler))
    return hooks


def iter_managed_hooks(document: Document) -> Iterator[KeyPath]:
    """Yield the key path of each managed hook handler in `document`."""
    events = document.get(("hooks",))
    if not isinstance(events, dict):
        return
    for event in events:
        for group_index in _list_indexes(document, ("hooks", event)):
            handlers_path = ("hooks", event, group_index, "hooks")
            for index in _list_indexes(document, handlers_path):
                if _parse_managed_command(document.get((*handlers_path, index, "command"))):
                    yield (*handlers_path, index)


def has_status_line(document: Document) -> bool:
    return bool(_parse_managed_command(document.get(_STATUS_COMMAND)))


def has_approval(document: Document) -> bool:
    commands = (document.get((*key_path, "command")) for key_path in iter_managed_hooks(document))
    return any(_parse_managed_command(command)[3:] == [APPROVE_OPTION] for command in commands)


def list_managed_programs(document: Document) -> set[Path]:
    """Return the executables that the managed entries of `document` run."""
    key_paths = [
        _STATUS_COMMAND,
        *((*key_path, "command") for key_path in iter_managed_hooks(document)),
    ]
    commands = (_parse_managed_command(document.get(key_path)) for key_path in key_paths)
    return {Path(argv[0]) for argv in commands if argv}


def set_hooks(document: Document, desired_hooks: Sequence[Hook], original: Document) -> Document:
    """Return `document` with exactly `desired_hooks` as its managed hooks.

    `original` is the document before installation. Containers that it has are never removed.
    """
    for event, handler in desired_hooks:
        if (event, handler) not in _get_installed_hooks(document).values():
            document = _ensure_container(document, (), "hooks", {})
            document = _ensure_container(document, ("hooks",), event, [])
            document = document.append(("hooks", event), {"hooks": [handler]})
    unmatched_hooks = list(desired_hooks)
    stale_key_paths = []
    for key_path, hook in _get_installed_hooks(document).items():
        if hook in unmatched_hooks:
            unmatched_hooks.remove(hook)
        else:
            stale_key_paths.append(key_path)
    for key_path in reversed(stale_key_paths):  # in reverse, so that the other key paths stay valid
        is_only_handler = len(document.get(key_path[:-1])) == 1
        document = _remove_and_prune(
            document, key_path[:-2] if is_only_handler else key_path, original
        )
    return document


def add_status_line(document: Document, receiver: HookProgram) -> Document:
    """Return `document` with a managed status line, which wraps the user's command if any."""
    if "statusLine" not in document.get(()):
        entry = {"type": "command", "command": receiver.format_command("--status-line")}
        return document.append((), entry, "statusLine")
    command = document.get(_STATUS_COMMAND)
    if not isinstance(command, str) or not command:
        line_number = document.get_line_number(("statusLine",))
        raise InstallError(f"line {line_number}: statusLine has no command to pass through")
    user_command = _parse_managed_command(command)[2:] if has_status_line(document) else [command]
    wrapped = receiver.format_command("--status-line", *user_command)
    if wrapped == command:
        return document
    return document.replace(_STATUS_COMMAND, json.dumps(wrapped, ensure_ascii=False))


def remove_status_line(document: Document, original: Document) -> Document:
    """Return `document` without the managed status line, restoring the user's command if any."""
    match _parse_managed_command(document.get(_STATUS_COMMAND)):
        case []:
            return document
        case [_, _, user_command, *_] if user_command == original.get(_STATUS_COMMAND):
            return document.replace(_STATUS_COMMAND, original.get_source(_STATUS_COMMAND))
        case [_, _, user_command, *_]:
            return document.replace(_STATUS_COMMAND, json.dumps(user_command, ensure_ascii=False))
    return _remove_and_prune(document, ("statusLine",), original)


def _parse_managed_command(command: object) -> list[str]:
    """Return the program and arguments of a managed `command`, or an empty list for any other."""
    if isinstance(command, str) and command.endswith(COMMAND_MARKER):
        with suppress(ValueError):
            argv = shlex.split(command.removesuffix(COMMAND_MARKER))
            return argv[1:] if command.startswith("IRRLICHT_HOME=") else argv
    return []


def _get_installed_hooks(document: Document) -> dict[KeyPath, Hook]:
    return {
        key_path: (str(key_path[1]), document.get(key_path))
        for key_path in iter_managed_hooks(document)
    }


def _list_indexes(document: Document, key_path: KeyPath) -> range:
    items = document.get(key_path)
    return range(len(items) if isinstance(items, list) else 0)


def _ensure_container(document: Document, parent: KeyPath, key: str, empty: object) -> Document:
    if key not in document.get(parent):
        return document.append(parent, empty, key)
    if not isinstance(document.get((*parent, key)), type(empty)):
        kind = "a list" if empty == [] else "an object"
        raise InstallError(f"line {document.get_line_number((*parent, key))}: {key} must be {kind}")
    return document


def _remove_and_prune(document: Document, key_path: KeyPath, original: Document) -> Document:
    """Remove the member at `key_path`, then each empty ancestor that `original` does not have."""
    document = document.remove(key_path)
    parent = key_path[:-1]
    if document.get(parent):
        return document
    source = document.get_source(parent)
    comments = source[1:-1].strip(WHITESPACE)
    if original.get(parent) == document.get(parent):
        original_source = original.get_source(parent)
        is_unedited = original_source[1:-1].strip(WHITESPACE) == comments
        return document.replace(parent, original_source) if is_unedited else document
    if comments:
        return document
    return _remove_and_prune(document, parent, original) if parent else document.replace((), "{}")
