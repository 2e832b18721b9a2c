"""Extract the quotas that an agent's transcript and status line report."""

from collections.abc import Iterator
from pathlib import PurePath

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Entry, HookFired, QuotaReported
from irrlicht_daemon.sessions.rules.inputs import TranscriptRead
from irrlicht_daemon.sessions.rules.registry import Registry
from irrlicht_ipc.models.usage import Quota


def extract_quotas(evidence: object, registry: Registry) -> Iterator[Quota]:
    """Yield the quotas in `evidence`, if it is a transcript read or a hook of a known session."""
    match evidence:
        case TranscriptRead(identity=identity, entries=entries):
            path: str | None = evidence.path
        case HookFired(identity=identity) if identity.session_id in registry.records:
            record = registry.records[identity.session_id]
            # A status line repeats the values that came with the session's last reply.
            reported_at = min(evidence.at, record.evidence.replied_at or record.turn_at)
            entries = (Entry(reported_at, evidence.facts),)
            path = record.path
        case _:
            return
    for entry in entries:
        for event in entry.events:
            if isinstance(event, QuotaReported) and entry.at and path:
                yield Quota(
                    adapter=identity.agent,
                    profile=_get_profile_name(identity.agent, path),
                    window=event.window,
                    used_pct=event.used_pct,
                    resets_at=event.resets_at,
                    reported_at=entry.at,
                )


def _get_profile_name(agent: str, transcript_path: str) -> str | None:
    """Return the name of the agent's home directory that contains `transcript_path`."""
    directory_name = AGENTS[agent].transcript_directory
    return next(
        (
            ancestor.parent.name
            for ancestor in PurePath(transcript_path).parents
            if ancestor.name == directory_name
        ),
        None,
    )
