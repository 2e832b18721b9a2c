"""Actions. Every one is proposed, previewed, confirmed, checked again, run and audited."""

from typing import Any, Literal

from pydantic import Field

from irrlicht_ipc.models.base import HostParams, Model, Params

ActionKind = Literal[
    "stop_process",
    "stop_children",
    "pause_process",
    "unpause_process",
    "stop_paused",
    "clean_leftovers",
    "close_session",
    "limit_session",
    "remedy",
    "change_setting",
]
ActionStatus = Literal["proposed", "running", "done", "failed", "cancelled", "expired", "dry_run"]
Proposer = Literal["user", "agent", "guardian", "advisor"]
Cause = Literal["asked", "crisis", "limit"]
LimitMethod = Literal["scope", "watch"]


class ActionRequest(HostParams):
    kind: ActionKind
    pid: int | None = None
    """The process; its parent if `name` is given; one leftover for `clean_leftovers`."""
    pid_birth: int | None = None
    """If given, the proposal is refused if the pid has been reused."""
    subtree: bool = True
    """For `stop_process` and `pause_process`: include its descendants."""
    name: str | None = None
    """The name of the children to stop or pause, the name of the remedy, or the config key."""
    value: Any = None
    """For `change_setting`: null restores the default. With children: the pids to spare.

    For `limit_session`: a size such as "4G", or "none".
    """
    session_id: str | None = None
    """For `close_session` and `limit_session`; one session's leftovers for `clean_leftovers`."""


class Target(Model):
    pid: int
    name: str
    command: str
    memory_bytes: int
    protected: bool


class Action(Model):
    action_id: str
    request: ActionRequest
    status: ActionStatus
    proposed_by: Proposer
    proposed_at: float
    expires_at: float
    preview: str
    """What will happen, in a sentence or two."""
    warnings: list[str]
    targets: list[Target]
    """The 20 largest of the processes that it would stop, pause or continue."""
    target_count: int
    frees_bytes: int
    undo: str | None
    """A shell command that restarts what was stopped, if one is known.

    A secret in it is shown only in the answer to `actions.confirm`.
    """
    outcome: str | None = None


class ActionParams(Params):
    action_id: str


class Remedy(Model):
    name: str
    description: str


class ActionList(Model):
    actions: list[Action]
    """The actions that await confirmation or are running."""
    remedies: list[Remedy]
    """The remedies that the config defines."""


class ActionEvent(Model):
    action: Action


class Pause(Model):
    """The processes that one action has paused. They keep their memory."""

    pid: int
    """The first of the paused processes."""
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""
    pid_birth: int
    name: str
    subject: str
    """A description of the processes, such as "12 cc1 under make in shop/main"."""
    session_id: str | None
    cause: Cause
    """A person asked for it, it was automatic, or its session went over its memory limit."""
    since: float
    processes: int
    memory_bytes: int
    unpause: ActionRequest
    """The request for `actions.propose` that continues the processes."""
    stop: ActionRequest


class PauseList(Model):
    paused: list[Pause] = []
    """The oldest first."""


class Limit(Model):
    """A memory limit for a session: its agent and all of the agent's descendants."""

    session_id: str
    limit_bytes: int
    method: LimitMethod
    """Irrlicht pauses what exceeds the limit. With `scope`, the kernel enforces it too."""
    description: str
    """A description of `method` for the user."""
    from_config: bool


class LimitList(Model):
    limits: list[Limit] = []


class AuditEntry(Model):
    version: Literal[1] = 1
    at: float
    event: str
    """proposed, refused, confirmed, automatic, or the action's final status."""
    action_id: str | None
    kind: str
    by: str
    message: str
    context: dict[str, Any]


class AuditParams(HostParams):
    limit: int = Field(default=100, ge=1, le=1000)


class AuditList(Model):
    entries: list[AuditEntry]
    """The latest, oldest first."""
