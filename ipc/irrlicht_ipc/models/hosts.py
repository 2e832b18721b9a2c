"""Other machines, each with a daemon of its own, and the link by which one monitors another."""

from typing import Literal

from pydantic import Field

from irrlicht_ipc.models.actions import Action, Limit, Pause
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.incidents import IncidentSummary
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.prompts import Prompt
from irrlicht_ipc.models.sessions import Session

HOST_NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,31}"


class Host(Model):
    name: str
    via: str
    """The ssh destination, or the command."""
    state: Literal["connecting", "connected", "unreachable"] = "connecting"
    problem: str | None = None
    fix: str | None = None
    """What to do about `problem`."""
    version: str | None = None
    read_only: bool = False
    """Whether it runs the first release, whose sessions and alerts are shown but accept no call."""
    stale_since: float | None = None
    """When it last answered, while it is unreachable."""
    health: Health | None = None
    """Null unless it is connected."""


class HostList(Model):
    hosts: list[Host]


class HostEvent(Model):
    host: Host


class LinkParams(Params):
    machine: str = Field(pattern=r"^[\w.-]{1,64}$")
    """The name of the monitoring machine, for the audit log."""


class LinkState(Model):
    """A daemon's own state, without that of the hosts that it monitors in turn."""

    daemon_id: str
    """New at each start. It shows when two host names refer to the same daemon."""
    version: str
    health: Health
    sessions: list[Session]
    alerts: list[Alert]
    prompts: list[Prompt]
    paused: list[Pause]
    limits: list[Limit]
    actions: list[Action]
    incidents: list[IncidentSummary]
    gaps: list[DataGap] = []


class SelectedPane(Model):
    attach: list[str]
    """The command that shows the session's tmux pane in a terminal. Empty outside tmux."""
    is_viewed: bool
    """Whether some terminal shows the session already."""
    ssh_port: int | None
    """The port from which that terminal's ssh has connected."""
