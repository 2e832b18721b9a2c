"""The stored incidents, one JSON file each."""

import logging
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.files import list_files
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.incidents.events import IncidentUpdated
from irrlicht_daemon.storage.state_file import StateFile, UnreadableFileError
from irrlicht_ipc import naming
from irrlicht_ipc.models.incidents import Incident, IncidentSummary
from irrlicht_ipc.paths import make_private_directory
from irrlicht_ipc.protocol import ErrorCode, RpcError

MAX_INCIDENTS = 200
MAX_AGE_S = 90 * 86400
MAX_UNSAVED = 50

_LEGACY_ALERT_KINDS = {
    "Memory was running out": "runaway",
    "Processes were multiplying": "tasks",
    "Memory was high": "memory",
    "Swap was high": "swap",
    "Memory kept growing": "growth",
    "Load was high": "load",
    "An application was larger than usual": "unusual",
    "A process was large": "process",
    "The disk was filling up": "disk",
}
"""The title prefixes that releases up to 0.2 stored. Never reword them."""

log = logging.getLogger(__name__)


def _backfill_alert_kind(incident: Incident) -> Incident:
    """Add `alert_kind` to an incident of release 0.2 or earlier, which has it only in its title."""
    if "alert_kind" in incident.model_fields_set:
        return incident
    title_prefix = incident.title.partition(":")[0]
    return incident.model_copy(update={"alert_kind": _LEGACY_ALERT_KINDS.get(title_prefix)})


def _summarize(incident: Incident) -> IncidentSummary:
    return IncidentSummary(**incident.model_dump(include=set(IncidentSummary.model_fields)))


def resolve_incident_id(prefix: str, titles: Mapping[str, str]) -> str | None:
    """Return the id in `titles` that is or begins with `prefix`. Raise RpcError if several do."""
    if prefix in titles:
        return prefix
    matches = [incident_id for incident_id in titles if incident_id.startswith(prefix)]
    if len(matches) > 1:
        labels = [f"{incident_id} ({titles[incident_id]})" for incident_id in matches]
        message = naming.format_candidates(f"incidents begin with {prefix!r}", labels)
        raise RpcError(ErrorCode.INVALID_PARAMS, message)
    return next(iter(matches), None)


class Archive:
    """Stores incidents in `directory`. Every method blocks and is thread-safe."""

    def __init__(
        self, directory: Path, report_warning: Callable[[str], None] = log.warning
    ) -> None:
        self.cached_summaries: list[IncidentSummary] = []
        """The last result of listing the summaries, for callers that must not block."""
        self.read_errors: dict[str, UnreadableFileError] = {}
        """The errors of the incidents that the last listing omitted, by id. Each retries them."""
        self._directory = directory
        self._report_warning = report_warning
        self._lock = threading.RLock()
        self._summary_cache: dict[Path, tuple[int, IncidentSummary]] = {}
        """Each file's modification time and summary, by path."""
        self._unsaved: dict[str, Incident] = {}
        """By id: the incidents that could not be written yet. They are served from memory."""

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def load(self) -> None:
        """List the stored incidents. Raises OSError if one of them is unreadable."""
        self.list_summaries()
        for error in self.read_errors.values():
            raise error.with_traceback(None)

    def list_summaries(self) -> list[IncidentSummary]:
        """Return the summaries of all incidents, newest first."""
        with self._lock:
            paths = list_files(self._directory, "*.json")
            previous_cache, self._summary_cache = self._summary_cache, {}
            read_errors = {}
            for path in paths:
                mtime_ns = path.lstat().st_mtime_ns
                if path in previous_cache and previous_cache[path][0] == mtime_ns:
                    self._summary_cache[path] = previous_cache[path]
                    continue
                try:
                    summary = self._read(path, IncidentSummary)
                    if summary:
                        self._summary_cache[path] = mtime_ns, summary
                except UnreadableFileError as error:
                    read_errors[path.stem] = error
            self.read_errors = read_errors
            by_id = {summary.incident_id: summary for _, summary in self._summary_cache.values()}
            by_id |= {key: _summarize(incident) for key, incident in self._unsaved.items()}
            self.cached_summaries = sorted(by_id.values(), key=lambda s: s.started_at, reverse=True)
            return self.cached_summaries

    def get(self, id_or_prefix: str) -> Incident:
        """Return the incident whose id is or begins with `id_or_prefix`.

        Raise RpcError unless exactly one matches. Its code is FAILED if the incident exists but is
        unreadable.
        """
        with self._lock:
            titles = {summary.incident_id: summary.title for summary in self.list_summaries()}
            titles = dict.fromkeys(self.read_errors, "unreadable") | titles
            incident_id = resolve_incident_id(id_or_prefix, titles)
            if incident_id in self._unsaved:
                return self._unsaved[incident_id]
            try:
                incident = (
                    self._read(self._get_path(incident_id), Incident) if incident_id else None
                )
                if incident:
                    return _backfill_alert_kind(incident)
            except UnreadableFileError as error:
                raise RpcError(ErrorCode.FAILED, str(error)) from error
        raise RpcError(ErrorCode.NOT_FOUND, f"no incident {id_or_prefix[:80]!r}")

    def put(self, incident: Incident) -> None:
        """Write `incident` and sync it. On OSError it stays in memory for `save_pending`."""
        with self._lock:
            put_bounded(self._unsaved, incident.incident_id, incident, MAX_UNSAVED)
            try:
                self._write(incident)
            finally:
                self.prune()

    def save_pending(self) -> None:
        """Write the incidents that `put` could not. Raises OSError."""
        with self._lock:
            for incident in list(self._unsaved.values()):
                self._write(incident)

    def _write(self, incident: Incident) -> None:
        make_private_directory(self._directory)
        path = self._get_path(incident.incident_id)
        StateFile(path, Incident, self._report_warning, durably=True).write(incident)
        del self._unsaved[incident.incident_id]

    def prune(self) -> None:
        """Delete the incidents and leftover files beyond MAX_INCIDENTS or MAX_AGE_S."""
        cutoff_at = time.time() - MAX_AGE_S
        with self._lock:
            for index, summary in enumerate(self.list_summaries()):
                if index >= MAX_INCIDENTS or (summary.ended_at or summary.started_at) < cutoff_at:
                    self._get_path(summary.incident_id).unlink(missing_ok=True)
                    self.cached_summaries = [
                        other for other in self.cached_summaries if other is not summary
                    ]
            for path in (
                *self._directory.glob("*.damaged-*"),
                *self._directory.glob(".irrlicht-*.tmp"),
            ):
                if path.lstat().st_mtime < cutoff_at:
                    path.unlink()

    def _get_path(self, incident_id: str) -> Path:
        return self._directory / f"{incident_id}.json"

    def _read[S: IncidentSummary](self, path: Path, model: type[S]) -> S | None:
        incident = StateFile(path, model, self._report_warning).read()
        # A file whose name differs from its id is a copy that the user made.
        return incident if incident and incident.incident_id == path.stem else None


async def store_incident(bus: Bus, archive: Archive, incident: Incident) -> None:
    """Add `incident` to `archive` and publish it, even if it cannot be written yet."""
    with suppress(OSError):  # the recorder retries the write, and reports the error
        await run_off_loop(archive.put, incident)
    bus.publish(IncidentUpdated(_summarize(incident)))
