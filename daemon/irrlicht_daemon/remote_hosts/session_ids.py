"""Resolves a session's name or id prefix among the listed and past sessions of all hosts."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import trio

from irrlicht_daemon.remote_hosts.host_client import HostClient
from irrlicht_daemon.sessions import past_sessions
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.sessions.queries import match_sessions, require_unique
from irrlicht_ipc import naming, protocol
from irrlicht_ipc.models.sessions import Session, TailParams
from irrlicht_ipc.protocol import ErrorCode, RpcError

HOST_TIMEOUT_S = 2


class _RemoteSession(NamedTuple):
    """A session of which a host has returned only the id."""

    session_id: str
    project: str
    branch: None = None
    adapter: str = "not listed"


async def resolve_session_id(
    name: str,
    listed_sessions: Sequence[Session],
    lookup: LookupMethods,
    clients: Collection[HostClient],
    *,
    accepts_past: bool,
) -> str | None:
    """Return the full id that `name` refers to. Raise RpcError if it is ambiguous.

    A past session always makes an id prefix ambiguous, but it is returned only if `accepts_past`.
    A full id, or the name of a project or branch, is resolved in `listed_sessions` alone.
    """
    matches = match_sessions(name, listed_sessions)
    require_unique(name, matches)
    if matches and (matches[0].session_id == name or not naming.is_id_prefix(name, matches[0])):
        return matches[0].session_id
    if not matches and not accepts_past:
        return None

    candidates: list[naming.AgentSession] = [*matches, *await lookup.find_past_sessions(name)]
    candidates += await _find_on_hosts(name, clients)
    by_untagged_id: dict[str, naming.AgentSession] = {}
    for candidate in candidates:  # a copy of a transcript on another host is the same session
        by_untagged_id.setdefault(candidate.session_id.partition("@")[0], candidate)
    if name in by_untagged_id:
        return by_untagged_id[name].session_id
    require_unique(name, list(by_untagged_id.values()))
    if candidates and (matches or len(name) >= past_sessions.MIN_PREFIX_CHARS):
        return candidates[0].session_id
    return None


async def _find_on_hosts(name: str, clients: Collection[HostClient]) -> list[_RemoteSession]:
    """Ask each host to resolve `name`. A host that is unreachable contributes nothing."""
    prefix, _, host_name = name.partition("@")
    sessions: list[_RemoteSession] = []
    ambiguities: list[str] = []

    async def query_host(client: HostClient) -> None:
        try:
            params = TailParams(session_id=prefix, limit=1)
            tail = await client.call(protocol.SESSIONS_TAIL, params)
        except RpcError as error:
            if error.code == ErrorCode.INVALID_PARAMS:
                ambiguities.append(f"on {client.name}, {error}")
            return
        if tail.session_id and tail.session_id.startswith(prefix):
            sessions.append(_RemoteSession(tail.session_id, project=f"on {client.name}"))

    with trio.move_on_after(HOST_TIMEOUT_S):
        async with trio.open_nursery() as nursery:
            for client in clients:
                if prefix and host_name in ("", client.name):
                    nursery.start_soon(query_host, client)
    if ambiguities:
        raise RpcError(ErrorCode.INVALID_PARAMS, "; ".join(sorted(ambiguities)))
    return sessions
