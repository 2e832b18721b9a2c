"""Formats the name of a session, and finds the sessions that a name matches. Internal."""

from collections.abc import Callable, Sequence
from typing import Protocol

MAX_LISTED_CANDIDATES = 12


class NamedSession(Protocol):
    @property
    def session_id(self) -> str: ...
    @property
    def project(self) -> str | None: ...
    @property
    def branch(self) -> str | None: ...


class AgentSession(NamedSession, Protocol):
    @property
    def adapter(self) -> str: ...


def find_matching_sessions[N: AgentSession](name: str, sessions: Sequence[N]) -> list[N]:
    """Return the `sessions` that `name` matches by id prefix, project, branch or agent.

    A name such as `db` can match one session's project and another's id. Both are returned, since
    neither is a safe guess. Agent names are tried last, so a project named `codex` takes
    precedence.
    """

    def filter_sessions(matches: Callable[[N, str], bool]) -> list[N]:
        return [
            session
            for session in sessions
            if matches(session, name)
            or matches(session, name.removesuffix(_get_host_suffix(session)))
        ]

    return filter_sessions(_matches_id_or_name) or filter_sessions(_matches_agent)


def is_id_prefix(name: str, session: NamedSession) -> bool:
    """Return whether `name`, apart from the session's `@HOST`, is a prefix of its id."""
    prefix = name.removesuffix(_get_host_suffix(session))
    return bool(prefix) and session.session_id.startswith(prefix)


def _matches_id_or_name(session: NamedSession, name: str) -> bool:
    return bool(name) and (
        session.session_id.startswith(name) or _matches_project_or_branch(session, name)
    )


def _matches_agent(session: AgentSession, name: str) -> bool:
    """Return whether `name` is the session's agent: `claude`, `claude-code` or `api/claude`."""
    location, _, agent = name.casefold().rpartition("/")
    has_agent = agent in (session.adapter, session.adapter.partition("-")[0])
    return has_agent and (not location or _matches_project_or_branch(session, location))


def _get_host_suffix(session: NamedSession) -> str:
    host = getattr(session, "host", None)
    return f"@{host}" if host else ""


def format_ambiguity_error(name: str, sessions: Sequence[AgentSession]) -> str:
    """Return the error message for a `name` that matches all of `sessions`."""
    short_ids = {session.session_id[:8] for session in sessions}
    id_length = 8 if len(short_ids) == len(sessions) else None
    labels = [
        f"{session.session_id[:id_length]} ({format_session_name(session)}, {session.adapter})"
        for session in sessions
    ]
    return format_candidates(f"sessions fit {name!r}", labels)


def format_candidates(predicate: str, labels: Sequence[str]) -> str:
    """Return the error message for an ambiguous name, with at most MAX_LISTED of `labels`."""
    if len(labels) > MAX_LISTED_CANDIDATES:
        return (
            f"over {MAX_LISTED_CANDIDATES} {predicate}:"
            f" {', '.join(labels[:MAX_LISTED_CANDIDATES])}, …"
        )
    return f"{len(labels)} {predicate}: {', '.join(labels)}"


def _matches_project_or_branch(session: NamedSession, name: str) -> bool:
    """Return whether `name` is the session's project, branch or `project/branch`.

    A project that is qualified as `work/shop` also matches `shop`.
    """
    project, branch = session.project or "", session.branch or ""
    projects = project, project.rpartition("/")[2]
    names = *projects, branch, *(f"{project_name}/{branch}" for project_name in projects if branch)
    return name.casefold() in map(str.casefold, names)


def format_project_branch(project: str | None, branch: str | None) -> str:
    """Return `project/branch`, or whichever of the two is known."""
    return "/".join(filter(None, (project, branch)))


def format_session_name(session: NamedSession) -> str:
    """Return `project/branch`, or else the start of the id, with `@HOST` for a remote session."""
    name = format_project_branch(session.project, session.branch) or session.session_id[:8]
    return name + _get_host_suffix(session)
