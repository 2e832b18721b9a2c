"""Alerts, desktop notifications, and the processes that sessions leave running."""

from typing import Literal

from pydantic import Field

from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.base import Model, Params

AlertLevel = Literal["watching", "warning", "critical"]


class Alert(Model):
    alert_id: str
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""
    kind: str
    """runaway, tasks, disk, memory, swap, load, growth, process, unusual or hoard.

    More may be added.
    """
    level: AlertLevel
    """`watching` is listed, but sends no notification."""
    message: str
    session_id: str | None = None
    pid: int | None = None
    process_name: str | None = None
    rate_bytes_per_min: int | None = None
    seconds_left: int | None = None
    suggestion: ActionRequest | None = None
    """The request for `actions.propose` that stops only the offending processes."""
    pause: ActionRequest | None = None
    """The request that pauses the same processes, if pausing would halt the problem."""
    file: str | None = None
    """The file that fills a disk or shared memory."""
    can_be_normal: bool = False
    """Whether the alert can be passed to `alerts.accept`."""
    raised_at: float
    snoozed_until: float | None = None
    resolved_at: float | None = None
    outcome: str | None = None
    """How it ended, in a few words."""
    outcome_subject: str | None = None
    """The process name with which `outcome` begins. Null if it names no process."""


class AlertList(Model):
    alerts: list[Alert]
    """The most urgent first."""
    recent: list[Alert]
    """The last 30 that were resolved after being more than `watching`, the latest first."""


class AlertEvent(Model):
    alert: Alert


class SnoozeParams(Params):
    alert_id: str
    minutes: float = Field(default=30, ge=0, le=24 * 60)
    """0 ends the snooze. So does a rise to `critical`."""


class Notice(Model):
    """The content of a desktop notification."""

    key: str
    """A later notification with the same key replaces this one."""
    level: Literal["info", "warning", "critical"]
    title: str
    body: str
    brief: str | None = None
    """A summary without agent text or commands. Only a notification that has one is pushed."""
    session_id: str | None = None
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""
    lasts: bool = False
    """Whether it stays until withdrawn. Others expire once the user has been at the screen."""
    is_update: bool = False
    """Whether it only updates a visible notification, without sound. A closed one stays closed."""
    is_silent: bool = False
    """Whether it is shown without sound, because it concludes an alert that already had one."""
    actions: list[ActionRequest] = []
    """The actions that its buttons propose, the least destructive first."""


class NoticeEvent(Model):
    notice: Notice


class NoticeWithdrawn(Model):
    key: str
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""


class Leftover(Model):
    """A process that outlived its session. Its metrics include its descendants."""

    pid: int
    pid_birth: int
    name: str
    command: str
    session_id: str
    session_name: str
    evidence: str
    since: float
    memory_bytes: int
    processes: int
    ports: list[int]


class Hoard(Model):
    """Duplicate processes of one program under an agent or a server that is still running."""

    session_id: str
    """Empty if their parent does not belong to a single session."""
    holder: str = ""
    """A description of their parent process."""
    name: str
    count: int
    memory_bytes: int
    suggestion: ActionRequest


class IdleSession(Model):
    session_id: str
    since: float
    memory_bytes: int


class LeftoverList(Model):
    leftovers: list[Leftover] = []
    kept: list[Leftover] = []
    """Leftovers that the user has excluded from cleanups."""
    hoards: list[Hoard] = []
    idle_sessions: list[IdleSession] = []
    """The largest first."""


class KeepParams(Params):
    pid: int
    keep: bool = True
