"""Build the shell command that resumes a session."""

import os
import re
import shlex
from collections.abc import Sequence
from functools import lru_cache
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.agents.base import Agent, Transcript, get_agent_home
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.sessions.rules.registry import Registry


class ResumeCommand(NamedTuple):
    """A shell command, and the directory that it changes to."""

    directory: str
    command: str


def build_record_resume_command(record: RecordView, registry: Registry) -> ResumeCommand | None:
    """Return the resume command for `record`, or None if it has no transcript or directory yet."""
    process = registry.processes.get(record.binding.process) if record.binding.process else None
    process_cwd = process.cwd if process else None
    known_cwds = [cwd for cwd in (record.launch_cwd, process_cwd, record.cwd) if cwd]
    if not record.path or not known_cwds:
        return None
    transcript = Transcript(AGENTS[record.identity.agent], Path(record.path), record.identity)
    return build_resume_command(transcript, known_cwds)


def build_resume_command(transcript: Transcript, known_cwds: list[str]) -> ResumeCommand:
    """Return the resume command for `transcript`.

    `known_cwds` are the session's known working directories, the earliest first.
    """
    agent = transcript.agent
    session_id = transcript.identity.session_id
    directory = _find_launch_directory(tuple(known_cwds), transcript.path.parent.name)
    command = agent.relocation.get_resume_command(transcript) if agent.relocation else None
    if command:
        return ResumeCommand(directory, format_command_in_directory(directory, command))
    env_prefix = _build_env_prefix(agent, get_agent_home(transcript))
    return ResumeCommand(
        directory,
        format_command_in_directory(directory, (*env_prefix, *agent.resume_command, session_id)),
    )


def format_command_in_directory(cwd: str, argv: Sequence[str]) -> str:
    """Return a shell command that changes to `cwd` and runs `argv`."""
    return f"cd {_quote(cwd)} && {join_shell_words(argv)}"


def join_shell_words(words: Sequence[str]) -> str:
    """Quote `words` for the shell, and join them with spaces."""
    return " ".join(map(_quote, words))


def _quote(word: str) -> str:
    """Quote `word`, escaping unprintable characters so that the printed command can be copied."""

    def escape_as_octal(text: str) -> str:
        octal = "".join(f"\\{byte:03o}" for byte in text.encode(errors="surrogateescape"))
        return f"\"$(printf '{octal}')\""

    if word.isprintable():
        return shlex.quote(word)
    # A newline is not escaped: `$(…)` would drop it.
    runs = groupby(word, lambda character: character.isprintable() or character == "\n")
    parts = []
    for is_literal, run in runs:
        text = "".join(run)
        parts.append(shlex.quote(text) if is_literal else escape_as_octal(text))
    return "".join(parts)


@lru_cache(maxsize=256)
def _find_launch_directory(known_cwds: tuple[str, ...], encoded_name: str) -> str:
    """Return the directory whose encoded name is `encoded_name`, or else the first of `known_cwds`.

    Some agents store a session under the name of its launch directory, and resume it only from
    there. The first directory that is reported, for example by a hook, may be a later one.
    """

    def encode_path(text: str) -> str:
        return re.sub("[^A-Za-z0-9]", "-", text).strip("-")

    directories = (str(directory) for cwd in known_cwds for directory in (cwd, *Path(cwd).parents))
    matches = (
        directory
        for directory in directories
        if encode_path(directory) == encode_path(encoded_name)
    )
    return next(matches, known_cwds[0])


def _build_env_prefix(agent: Agent, home: Path) -> tuple[str, ...]:
    """Return the `env` prefix that makes `agent` use `home`, if one is needed and possible."""
    default_home = Path.home() / agent.home_directory
    if os.path.realpath(default_home / agent.transcript_directory) == str(
        home / agent.transcript_directory
    ):
        # The user's shell probably has the same variables as the daemon.
        is_overridden = any(
            override.resolve() != home for override in agent.get_env_homes(os.environ)
        )
        return ("env", "-u", agent.home_variable) if is_overridden else ()
    value = str(home.parent if agent.home_variable_subdirectory else home)
    is_expressible = agent.get_env_homes({agent.home_variable: value}) == [home]
    return ("env", f"{agent.home_variable}={value}") if is_expressible else ()
