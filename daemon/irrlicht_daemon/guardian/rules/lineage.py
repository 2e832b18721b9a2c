"""Identifies the agent that started an orphan, from the orphan's environment variables.

Every descendant inherits them, including a terminal that an agent opened for its user. A variable
therefore counts only if it has no other possible source, and only in the agent's terminal.
"""

import hashlib
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Annotated, NamedTuple

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.stored_model import StoredModel, stored_as

MARKER_VARIABLES = frozenset(
    agent.environment_marker.variable for agent in AGENTS.values() if agent.environment_marker
)
_TERMINAL_VARIABLES = frozenset(
    {"TMUX", "TMUX_PANE", "STY", "ZELLIJ_PANE_ID", "WEZTERM_PANE", "KITTY_WINDOW_ID", "WINDOWID"}
    | {"TERM_PROGRAM", "TERM_SESSION_ID", "ITERM_SESSION_ID", "ALACRITTY_WINDOW_ID", "SSH_TTY"}
    | {"GNOME_TERMINAL_SCREEN", "KONSOLE_DBUS_SESSION"}
)


class AgentRun(StoredModel):
    """The record of an agent process, which outlives its exit and a daemon restart."""

    key: ProcessKey
    agent: str
    cwd: str | None
    terminal_markers: Annotated[set[str], stored_as("terminal")]
    inherited_markers: Annotated[set[str], stored_as("inherited")]
    """The markers in the agent's environment, which its user's shell also has."""
    session_id: str = ""
    session_name: str = ""
    sessions: dict[str, bool] = {}
    """The ids of all sessions that it has run, each with whether the binding is proven."""
    ended_at: float | None = None
    descendants: Annotated[list[tuple[ProcessKey, str]], stored_as("members")] = []
    """The processes that it started, each with the evidence."""


class Orphan(NamedTuple):
    """A reparented process with at least one agent marker in its environment."""

    key: ProcessKey
    started_at: float
    cwd: str | None
    markers: dict[str, str]
    terminal_markers: set[str]


class Parentage(NamedTuple):
    runs: list[AgentRun]
    """The candidate parents, most likely first."""
    evidence: str


def hash_terminal_markers(env: Mapping[str, str]) -> set[str]:
    """Return the digests of the variables in `env` that identify a terminal."""
    return _hash_variables(env, _TERMINAL_VARIABLES)


def hash_agent_markers(env: Mapping[str, str]) -> set[str]:
    """Return the digests of the variables in `env` that an agent sets for its children."""
    return _hash_variables(env, MARKER_VARIABLES)


def find_parentage(
    orphan: Orphan, runs: Iterable[AgentRun], server_terminals: set[str]
) -> Parentage | None:
    """Return the `runs` that may have started `orphan`, or None if there is none.

    `server_terminals` are the terminal markers that agents' servers pass to their children. If one
    agent has run another, both markers are present, and the newer agent is the parent.
    """
    older = [
        run for run in runs if run.key.start_time <= orphan.key.start_time and run.agent in AGENTS
    ]
    older.sort(key=lambda run: run.key[::-1], reverse=True)
    matches = (
        _match_agent_runs(
            orphan, [run for run in older if run.agent == name], name, server_terminals
        )
        for name in {run.agent for run in older}
    )
    return max(filter(None, matches), key=lambda match: match.runs[0].key[::-1], default=None)


def _match_agent_runs(
    orphan: Orphan, runs: list[AgentRun], agent_name: str, server_terminals: set[str]
) -> Parentage | None:
    agent = AGENTS[agent_name]
    marker = agent.environment_marker
    if marker is None:
        return None
    variable = marker.variable
    value = orphan.markers.get(variable)
    if not value:
        return None
    digest = hash_agent_markers({variable: value})
    server_markers = server_terminals if agent.server else set()
    runs = [
        run
        for run in runs
        if not digest <= run.inherited_markers
        and orphan.terminal_markers <= run.terminal_markers | server_markers
    ]
    running = [run for run in runs if run.ended_at is None or orphan.started_at <= run.ended_at]
    evidence = "its environment names the session"

    if marker.identifies == "pid":
        runs = [run for run in runs if str(run.key.pid) == value][:1]
    elif marker.identifies == "session":
        bound = [run for run in runs if value in run.sessions]
        proven = [run for run in bound if run.sessions[value]]
        unbound = [run for run in running if bound and run not in bound]
        runs = proven[:1] or bound + unbound
    else:
        evidence = f"its environment names {agent.label} and the session's terminal"
        runs = [run for run in running if orphan.terminal_markers == run.terminal_markers]
        runs.sort(key=lambda run: not _is_in_run_directory(orphan, run))
        if runs and not orphan.terminal_markers:
            evidence = f"its environment names {agent.label}, and it runs in the session's folder"
            runs = runs if _is_in_run_directory(orphan, runs[0]) else []
    return Parentage(runs, evidence) if runs else None


def _is_in_run_directory(orphan: Orphan, run: AgentRun) -> bool:
    return bool(orphan.cwd and run.cwd and PurePosixPath(orphan.cwd).is_relative_to(run.cwd))


def _hash_variables(env: Mapping[str, str], names: frozenset[str]) -> set[str]:
    """Return a digest per variable. They are only compared, so no value needs to be stored."""
    pairs = (f"{name}={env[name]}".encode(errors="replace") for name in names if env.get(name))
    return {hashlib.blake2s(pair, digest_size=6).hexdigest() for pair in pairs}
