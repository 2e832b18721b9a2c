"""The persistent queue of episodes, and the task that delivers them.

The queue stores only names, and the content comes from the incident archive. This keeps the file
small, and lets the next start find an incident that was archived just before a kill.
"""

import logging
import math
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Graphiti
from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.core.text import format_count
from irrlicht_daemon.incidents.archive import Archive
from irrlicht_daemon.incidents.events import IncidentUpdated
from irrlicht_daemon.integrations.graphiti import client
from irrlicht_daemon.integrations.graphiti.client import DeliveryError, RejectedError
from irrlicht_daemon.integrations.graphiti.episodes import Episode, build_episodes
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.protocol import ErrorCode, RpcError

MAX_QUEUE_SIZE = 1000
MAX_REJECTIONS = 5
INITIAL_RETRY_DELAY_S = 5
MAX_RETRY_DELAY_S = 15 * 60

log = logging.getLogger(__name__)


class _Entry(StoredModel):
    incident_id: str
    episode_name: Annotated[str, stored_as("name")]
    rejection_count: Annotated[int, stored_as("rejections")] = 0


class _Queue(StoredModel):
    enabled_at: Annotated[float, stored_as("since")]
    """When the integration was enabled. Incidents that ended earlier are not sent."""
    pending: Annotated[list[_Entry], stored_as("waiting")] = []
    enqueued_names: Annotated[dict[str, list[str]], stored_as("taken")] = {}
    """The names of all episodes ever queued, by incident id, while the incident is archived."""


class Outbox:
    """The queue of unsent episodes. All methods do blocking I/O."""

    def __init__(self, path: Path, archive: Archive, now: float) -> None:
        self._file = StateFile(path, _Queue, self._on_corrupt_file, durably=True)
        self._archive = archive
        self._queue = _Queue(enabled_at=now)
        self.drop_message: str | None = None
        """A description of the most recent dropped episodes."""

    def __len__(self) -> int:
        return len(self._queue.pending)

    def open(self) -> None:
        """Load the queue and add new episodes.

        Raise OSError if the file is not writable, since deliveries could then not be recorded.
        """
        self._queue = self._file.read() or self._queue
        self._save()
        self.enqueue_new()

    def enqueue_new(self, incident_ids: Collection[str] | None = None) -> None:
        """Enqueue the new episodes of `incident_ids`, or of all incidents for None.

        Episodes are immutable, so an incident is enqueued only after it has ended.
        """
        queue = self._queue
        summaries = self._archive.list_summaries()
        previous_length = len(self)
        for summary in reversed(summaries):
            incident_id = summary.incident_id
            has_ended = summary.ended_at is not None and summary.ended_at >= queue.enabled_at
            if has_ended and (incident_ids is None or incident_id in incident_ids):
                enqueued_names = queue.enqueued_names.setdefault(incident_id, [])
                for name in self._load_episodes(incident_id):
                    if name not in enqueued_names:
                        enqueued_names.append(name)
                        queue.pending.append(_Entry(incident_id=incident_id, episode_name=name))
        if len(self) == previous_length:
            return
        excess_count = len(self) - MAX_QUEUE_SIZE
        if excess_count > 0:
            del queue.pending[:excess_count]
            self.drop_message = (
                f"the queue was full, and lost its oldest {format_count(excess_count, 'episode')}"
            )
        stored_ids = {*(summary.incident_id for summary in summaries), *self._archive.read_errors}
        for incident_id in queue.enqueued_names.keys() - stored_ids:
            del queue.enqueued_names[incident_id]
        self._save()

    def peek(self) -> Episode | None:
        """Return the first episode, dropping any whose incident is no longer archived."""
        while pending := self._queue.pending:
            episode = self._load_episodes(pending[0].incident_id).get(pending[0].episode_name)
            if episode:
                return episode
            self.drop_message = (
                f"{pending[0].episode_name} left the archive before it could be sent"
            )
            self.remove_first()
        return None

    def remove_first(self) -> None:
        del self._queue.pending[0]
        self._save()

    def requeue_first(self) -> None:
        """Move the rejected first episode to the end, or drop it after MAX_REJECTIONS."""
        entry = self._queue.pending.pop(0)
        entry.rejection_count += 1
        if entry.rejection_count < MAX_REJECTIONS:
            self._queue.pending.append(entry)
        else:
            self.drop_message = (
                f"{entry.episode_name} was rejected {MAX_REJECTIONS} times and was dropped"
            )
        self._save()

    def _load_episodes(self, incident_id: str) -> dict[str, Episode]:
        try:
            episodes = build_episodes(self._archive.get(incident_id))
            return {episode.name: episode for episode in episodes}
        except RpcError as error:
            if error.code == ErrorCode.FAILED:  # unreadable for now; the task restarts and retries
                raise
            return {}

    def _save(self) -> None:
        self._file.write(self._queue)

    def _on_corrupt_file(self, error_message: str) -> None:
        self.drop_message = f"{error_message}, and its queued episodes will not be sent"


async def deliver_episodes(app: App, settings: Graphiti, outbox: Outbox) -> None:
    """Send the episodes in `outbox` until cancelled, with exponential backoff after failures."""
    ended_ids = WorkQueue[str]()

    def on_incident_updated(event: IncidentUpdated) -> None:
        if event.incident.ended_at is not None:
            ended_ids.add(event.incident.incident_id)

    with app.bus.subscribe_temporarily(on_incident_updated, IncidentUpdated):
        await run_off_loop(outbox.open)
        failure: str | None = None
        backoff = Backoff(INITIAL_RETRY_DELAY_S, MAX_RETRY_DELAY_S)
        retry_at = -math.inf
        while True:
            errors = []
            if failure and len(outbox):
                errors.append(f"{format_count(len(outbox), 'episode')} not sent: {failure}")
            if outbox.drop_message:
                errors.append(outbox.drop_message)
            app.supervisor.set_error("graphiti", "; ".join(errors) or None)
            changed_ids: list[str] = []
            with trio.move_on_at(retry_at if len(outbox) else math.inf):
                changed_ids = await ended_ids.drain()
            if changed_ids:
                await run_off_loop(outbox.enqueue_new, changed_ids)
                continue
            failure = await _send_first(settings, outbox)
            if failure:
                retry_at = trio.current_time() + backoff.delay_s
                backoff.increase()
            else:
                backoff.reset()


async def _send_first(settings: Graphiti, outbox: Outbox) -> str | None:
    """Send the first episode of `outbox`. Return an error message, or None on success."""
    episode = await run_off_loop(outbox.peek)
    if not episode:
        return None
    try:
        await client.send_episode(settings, episode)
    except DeliveryError as error:
        if isinstance(error, RejectedError):
            await run_off_loop(outbox.requeue_first)
        return str(error)
    with trio.CancelScope(shield=True):
        await run_off_loop(outbox.remove_first)
    if outbox.drop_message:
        log.warning("graphiti: %s", outbox.drop_message)
        outbox.drop_message = None
    return None
