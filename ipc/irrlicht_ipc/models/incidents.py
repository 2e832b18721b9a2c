"""Incidents, their post-mortems, and the recovery of lost sessions."""

from typing import Literal

from pydantic import Field

from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.advisor import Diagnosis
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.machine import HistoryPoint, Process

Killer = Literal["kernel", "limit", "systemd-oomd", "earlyoom", "jetsam"]


class IncidentSummary(Model):
    incident_id: str
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""
    kind: Literal["alert", "crash", "shutdown"]
    """An episode of alerts, a crash or a kill with the alerts before it, or an unclean shutdown."""
    level: Literal["warning", "critical"]
    title: str
    application: str | None
    """The application that caused the incident, or that crashed."""
    started_at: float
    ended_at: float | None
    """Null while the incident is ongoing."""
    seen: bool
    """False for a shutdown that the user has not looked at yet."""


class IncidentTimelineEntry(Model):
    at: float
    text: str


class Resumable(Model):
    """A session as it was when last seen alive."""

    session_id: str
    adapter: str
    project: str | None
    branch: str | None
    title: str | None
    state: str
    cwd: str | None
    """Where its agent must be started."""
    command: str | None
    """The shell command that resumes it. Null if there is none, as before a first prompt."""
    last_seen_at: float
    lost: bool = False
    """In an incident: whether the incident ended the session."""


class CrashRecord(Model):
    """The operating system's record of a process's termination."""

    source: str
    text: str


class Kill(Model):
    """An out-of-memory kill of a process."""

    at: float
    killer: Killer
    """`limit` is the kernel at a cgroup's limit, and `kernel` the kernel on a full machine."""
    is_certain: bool = True
    """False if the victim or the killer is only the likeliest."""
    pid: int | None = None
    name: str | None = None
    """The victim's name and session, or null if unknown. For a whole unit, its largest process."""
    memory_bytes: int | None = None
    unit: str | None = None
    """The cgroup whose limit was reached, or that systemd-oomd killed."""
    limit_bytes: int | None = None


class Incident(IncidentSummary):
    version: Literal[1] = 1
    conclusion: str
    """What happened, or that there is too little data to say."""
    evidence: list[str]
    culprit: Process | None
    memory_total_bytes: int
    points: list[HistoryPoint]
    timeline: list[IncidentTimelineEntry]
    processes: list[Process]
    """The largest processes at the peak of the incident."""
    sessions: list[Resumable]
    diagnoses: list[Diagnosis]
    actions: list[AuditEntry]
    crash_records: list[CrashRecord]
    kills: list[Kill] = []
    alert_kind: str | None = None
    """The `kind` of its most severe alert. Null if there was none, or if it is unknown."""


class IncidentList(Model):
    incidents: list[IncidentSummary]
    """The latest first."""


class IncidentParams(Params):
    incident_id: str
    """An incident's id, or a prefix that only one has."""


class IncidentEvent(Model):
    incident: IncidentSummary


class PostMortem(Model):
    markdown: str


class ReportDraft(Model):
    """A bug report for an application's developers. Private paths and secrets are removed."""

    incident_id: str
    grounds: str
    """The known or repeated pattern that the incident matches."""
    title: str
    body: str
    repository: str | None
    """On GitHub, as `owner/name`, if it is known."""
    url: str | None
    """GitHub's page for a new issue, filled in. Opening it sends the draft there."""


class LostList(Model):
    sessions: list[Resumable]
    """Lost in a crash or a shutdown, and not running again."""


class ResumeParams(Params):
    session_ids: list[str] = Field(min_length=1, max_length=100)
    where: Literal["tmux", "terminal"] | None = None
    """The default is tmux, if it is installed."""
    wait_s: float = Field(default=8, gt=0, le=600)
    """The total time to wait for the agents of all sessions to start."""


class ForgetLostParams(Params):
    session_ids: list[str] = Field(min_length=1, max_length=100)


class Reopened(Model):
    session_id: str
    ok: bool
    """Whether its agent has started."""
    message: str


class ReopenedList(Model):
    sessions: list[Reopened]
