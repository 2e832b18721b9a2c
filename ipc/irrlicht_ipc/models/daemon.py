"""The daemon's status and settings, and the snapshot with which a subscription starts."""

from typing import Any, Literal

from irrlicht_ipc.models.actions import Action, Limit, Pause
from irrlicht_ipc.models.advisor import AdvisorStatus
from irrlicht_ipc.models.alerts import Alert, LeftoverList
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.chat import ChatMessage
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.hosts import Host
from irrlicht_ipc.models.incidents import IncidentSummary
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.orchestrator import Orchestrator
from irrlicht_ipc.models.prompts import Prompt
from irrlicht_ipc.models.sessions import AgentInfo, Session
from irrlicht_ipc.models.usage import Quota

_GUARDED_SECTIONS = ("safety", "remedies", "restart", "web", "telemetry", "graphiti", "hosts")


def requires_confirmation(key: str) -> bool:
    """Return whether changing `key` can stop processes, run commands, open a port or send data."""
    return key.partition(".")[0] in _GUARDED_SECTIONS or key.startswith("notification.push_")


class SourceHealth(Model):
    name: str
    ok: bool
    problem: str | None
    restarts: int
    detail: str | None = None
    """For a task that is not always in use: what it is doing now, such as `connected`."""
    gaps: list[DataGap] = []
    """The data that is incomplete because this task keeps failing."""


class DaemonStatus(Model):
    version: str
    pid: int
    uptime_s: float
    cpu_s: float
    memory_bytes: int
    clients: int
    tasks: int = 0
    """The number of trio tasks. Each client and each watched process has some."""
    sources: list[SourceHealth]
    skipped_rows: dict[str, int]
    """By agent: transcript records that were malformed or of an unknown type."""
    last_hook_at: dict[str, float] = {}
    """By agent: when a hook last arrived since the daemon started."""
    config_error: str | None


class Settings(Model):
    config: dict[str, dict[str, Any]]
    """The active config, by section and key, defaults included."""
    error: str | None
    """Why the file's latest edit was rejected."""


class SettingParams(Params):
    key: str
    """As `section.key`. One that needs a confirmation requires the action `change_setting`."""
    value: Any
    """Null restores the default."""


class SettingsEvent(Model):
    settings: Settings


class Snapshot(Model):
    version: str
    sessions: list[Session]
    health: Health
    settings: Settings
    quotas: list[Quota]
    alerts: list[Alert]
    orchestrator: Orchestrator | None
    agents: list[AgentInfo] = []
    leftovers: LeftoverList | None = None
    """Null, like `advisor`, for a client that may see only states and metrics."""
    actions: list[Action] = []
    paused: list[Pause] = []
    limits: list[Limit] = []
    prompts: list[Prompt] = []
    incidents: list[IncidentSummary] = []
    chat: list[ChatMessage] = []
    advisor: AdvisorStatus | None = None
    hosts: list[Host] = []
    gaps: list[DataGap] = []


class OpenRpcDocument(Model):
    openrpc: str
    info: dict[str, Any]
    methods: list[dict[str, Any]]
    components: dict[str, Any]


class ExtraParams(Params):
    name: Literal["advisor", "mcp", "otlp", "push", "web"]


class Extra(Model):
    """Libraries that only some feature needs."""

    state: Literal["missing", "fetching", "installed"]
    size_mb: int
    progress: str | None
    """The installer's latest line, which is the cause after a failure."""
