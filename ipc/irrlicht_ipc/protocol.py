"""Every method and notification of the socket, with its types and access rules.

The daemon serves this table, and enforces the rules in `server/access.py`.
"""

from dataclasses import KW_ONLY, dataclass
from enum import Enum, IntEnum, auto
from typing import Any

from irrlicht_ipc.models import (
    actions,
    advisor,
    alerts,
    chat,
    daemon,
    gaps,
    hooks,
    hosts,
    incidents,
    learning,
    machine,
    orchestrator,
    prompts,
    search,
    sessions,
    usage,
    web,
)
from irrlicht_ipc.models.base import Done, HostParams, Model, Params


class ErrorCode(IntEnum):
    PARSE_ERROR = -32700
    INVALID_REQUEST = -32600
    METHOD_NOT_FOUND = -32601
    INVALID_PARAMS = -32602
    INTERNAL_ERROR = -32603
    NOT_FOUND = -32001
    REFUSED = -32002
    LIMIT_REACHED = -32003
    FAILED = -32004
    UNCONFIRMED = -32005


class RpcError(Exception):
    """A JSON-RPC error response. Branch on `code`; the message is for the user."""

    def __init__(self, code: int, message: str, data: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.data = data


class Channel(Enum):
    """How a caller is connected to the daemon."""

    SOCKET = auto()
    """The Unix socket. Another daemon's link arrives here too."""
    OVERLOADED_SOCKET = auto()
    """The Unix socket, beyond its limit of clients."""
    LOOPBACK_DASHBOARD = auto()
    """The WebSocket, from this machine."""
    NETWORK_DASHBOARD = auto()
    """The WebSocket, from another device."""


class Callers(Enum):
    """Who may call a method, among the callers on its channels."""

    NOBODY = auto()
    PERSON = auto()
    """Anyone except an agent's processes and those that Irrlicht runs."""
    PERSON_AUDITED = auto()
    """As `PERSON`, and each denial is written to the audit log."""
    ANYONE = auto()


_SOCKET_ONLY = frozenset({Channel.SOCKET})
_SOCKET_AND_LOOPBACK = _SOCKET_ONLY | {Channel.LOOPBACK_DASHBOARD}
_SOCKET_AND_DASHBOARDS = _SOCKET_AND_LOOPBACK | {Channel.NETWORK_DASHBOARD}


@dataclass(frozen=True)
class Method[P: Params, R: Model]:
    """A method's types and access rules. By default, only a person on the Unix socket may call."""

    name: str
    params: type[P]
    result: type[R]
    summary: str
    _: KW_ONLY
    callers: Callers = Callers.PERSON
    """Who may call it about this machine."""
    forwarded_callers: Callers | None = None
    """Who may call it about a linked host. None if it is never forwarded.

    The host treats the link as a person, so an agent's call has to be denied before forwarding.
    """
    channels: frozenset[Channel] = _SOCKET_ONLY
    """Only the Unix socket identifies its caller, so no action belongs on a dashboard."""


DAEMON_STATUS = Method(
    "daemon.status",
    Params,
    daemon.DaemonStatus,
    "The daemon's version, resource use and task health.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
GAPS_LIST = Method(
    "gaps.list",
    Params,
    gaps.DataGapList,
    "The data that is incomplete now.",
    callers=Callers.ANYONE,
)
DISCOVER = Method(
    "rpc.discover",
    Params,
    daemon.OpenRpcDocument,
    "This interface, as OpenRPC.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
CONFIG_GET = Method(
    "config.get",
    Params,
    daemon.Settings,
    "The active config.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
CONFIG_SET = Method(
    "config.set",
    daemon.SettingParams,
    daemon.Settings,
    "Change one key in the config file, and apply it.",
    callers=Callers.PERSON,
)
EXTRAS_GET = Method(
    "extras.get",
    daemon.ExtraParams,
    daemon.Extra,
    "Whether an extra is installed.",
    callers=Callers.ANYONE,
)
EXTRAS_ADD = Method(
    "extras.add",
    daemon.ExtraParams,
    daemon.Extra,
    "Start to install an extra.",
    callers=Callers.PERSON,
)
SUBSCRIBE = Method(
    "events.subscribe",
    Params,
    daemon.Snapshot,
    "Return the current state, and subscribe to notifications.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)

AGENTS_LIST = Method(
    "agents.list",
    Params,
    sessions.AgentList,
    "The supported agents.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)
SESSIONS_LIST = Method(
    "sessions.list",
    Params,
    sessions.SessionList,
    "All sessions.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)
SESSIONS_GET = Method(
    "sessions.get",
    sessions.SessionParams,
    sessions.Session,
    "One session.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)
SESSIONS_TAIL = Method(
    "sessions.tail",
    sessions.TailParams,
    sessions.Tail,
    "The last entries of a conversation.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
# Not forwarded, since it would open a path that the host has named.
SESSIONS_OPEN = Method(
    "sessions.open",
    sessions.OpenParams,
    Done,
    "Open a session's transcript, or its directory in a terminal or the editor.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.NOBODY,
)

SESSIONS_JUMP = Method(
    "sessions.jump",
    sessions.JumpParams,
    sessions.Jumped,
    "Bring a session's terminal forward.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON,
)
SESSIONS_SEEN = Method(
    "sessions.seen",
    sessions.ShownParams,
    Done,
    "Mark a session as seen.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON,
)
SESSIONS_DISMISS = Method(
    "sessions.dismiss",
    sessions.ShownParams,
    Done,
    "Remove a session from the queue until it changes.",
    callers=Callers.PERSON,
    forwarded_callers=Callers.PERSON,
)
SESSIONS_UNDISMISS = Method(
    "sessions.undismiss",
    sessions.ShownParams,
    Done,
    "Put a dismissed session back in the queue.",
    callers=Callers.PERSON,
    forwarded_callers=Callers.PERSON,
)
SESSIONS_REPLY = Method(
    "sessions.reply",
    sessions.ReplyParams,
    sessions.Replied,
    "Send a session its next message.",
    callers=Callers.PERSON_AUDITED,
    forwarded_callers=Callers.PERSON_AUDITED,
)
SESSIONS_CHANGES = Method(
    "sessions.changes",
    sessions.SessionParams,
    sessions.Changes,
    "The files that a session has changed.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
SESSIONS_SEARCH = Method(
    "sessions.search",
    search.SearchParams,
    search.SearchStep,
    "Search the conversations of all sessions.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
SESSIONS_EXPLAIN = Method(
    "sessions.explain",
    sessions.SessionParams,
    sessions.Explanation,
    "The evidence and rules behind a session's state.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
SESSIONS_TIMELINE = Method(
    "sessions.timeline",
    sessions.TimelineParams,
    sessions.Timeline,
    "Past states, by session.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
PROMPTS_LIST = Method(
    "prompts.list",
    Params,
    prompts.PromptList,
    "Prompts that can be answered.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
PROMPTS_ANSWER = Method(
    "prompts.answer",
    prompts.PromptAnswer,
    Done,
    "Answer a prompt. Each accepts one answer.",
    callers=Callers.PERSON_AUDITED,
    forwarded_callers=Callers.PERSON_AUDITED,
)
PROMPTS_ASK = Method(
    "prompts.ask",
    prompts.PromptRequest,
    prompts.PromptOutcome,
    "Used by `irrlicht-hook`.",
    callers=Callers.ANYONE,
)

NOTIFICATIONS_CHECK = Method(
    "notifications.check",
    Params,
    Done,
    "Check whether notifications can be shown, for `daemon.status`.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
NOTIFICATIONS_PUSH = Method(
    "notifications.push",
    Params,
    Done,
    "Send a test notification to each of the `push_urls`.",
    callers=Callers.PERSON,
)

HOSTS_LIST = Method(
    "hosts.list",
    Params,
    hosts.HostList,
    "The other machines, and their links.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
LINK_OPEN = Method(
    "link.open",
    hosts.LinkParams,
    hosts.LinkState,
    "Used by another daemon.",
    callers=Callers.ANYONE,
)
LINK_SELECT = Method(
    "link.select",
    sessions.SessionParams,
    hosts.SelectedPane,
    "Used by another daemon's jump.",
    callers=Callers.ANYONE,
)

HOOKS_DELIVER = Method(
    "hooks.deliver",
    hooks.HookRecord,
    Done,
    "Used by `irrlicht-hook`.",
    callers=Callers.ANYONE,
    channels=frozenset({Channel.SOCKET, Channel.OVERLOADED_SOCKET}),
)

ORCHESTRATOR_GET = Method(
    "orchestrator.get",
    Params,
    orchestrator.OrchestratorEvent,
    "Gas Town's state, if there is one.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)

USAGE_REPORT = Method(
    "usage.report",
    usage.UsageParams,
    usage.UsageReport,
    "Tokens and cost from the history.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
USAGE_LIST_REQUESTS = Method(
    "usage.list_requests",
    usage.RequestListParams,
    usage.RequestList,
    "Sessions' requests, by key.",
    callers=Callers.ANYONE,
)
USAGE_SUM_REQUESTS = Method(
    "usage.sum_requests",
    usage.RequestSumParams,
    usage.UsageRows,
    "Tokens and cost of requests.",
    callers=Callers.ANYONE,
)
PRICES_GET = Method(
    "prices.get",
    Params,
    usage.Prices,
    "The models that were used and have no price.",
    callers=Callers.ANYONE,
)
PRICES_RELOAD = Method(
    "prices.reload",
    Params,
    usage.Prices,
    "Read the stored price table again.",
    callers=Callers.ANYONE,
)
QUOTA_LIST = Method(
    "quota.list",
    Params,
    usage.QuotaList,
    "The quotas that providers reported.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)

HEALTH_GET = Method(
    "health.get",
    HostParams,
    machine.Health,
    "Memory, swap, load and disk.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)
HEALTH_HISTORY = Method(
    "health.history",
    machine.HistoryParams,
    machine.History,
    "Past samples of memory, swap and load.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
GPU_LIST = Method(
    "gpu.list",
    HostParams,
    machine.GpuList,
    "Each GPU's use and memory, read now.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
PROCESSES_LIST = Method(
    "processes.list",
    machine.ProcessParams,
    machine.ProcessList,
    "The processes that use the most memory or CPU.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)

ALERTS_LIST = Method(
    "alerts.list",
    Params,
    alerts.AlertList,
    "Active and recent alerts.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_DASHBOARDS,
)
ALERTS_SNOOZE = Method(
    "alerts.snooze",
    alerts.SnoozeParams,
    Done,
    "Silence an alert for a while.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON,
)
ALERTS_ACCEPT = Method(
    "alerts.accept",
    learning.AcceptParams,
    Done,
    "Mark a warning as normal, and silence similar ones.",
    callers=Callers.PERSON,
    forwarded_callers=Callers.PERSON,
)
LEARNING_GET = Method(
    "learning.get",
    Params,
    learning.Learned,
    "Baselines, preferences, patterns.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
LEARNING_FORGET = Method(
    "learning.forget",
    learning.ForgetParams,
    learning.Learned,
    "Reset what was learned.",
    callers=Callers.PERSON,
)
LEFTOVERS_LIST = Method(
    "leftovers.list",
    Params,
    alerts.LeftoverList,
    "Leftover processes, duplicate processes and idle sessions.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
LEFTOVERS_KEEP = Method(
    "leftovers.keep",
    alerts.KeepParams,
    Done,
    "Exclude a leftover from cleanups.",
    callers=Callers.ANYONE,
)

ACTIONS_PROPOSE = Method(
    "actions.propose",
    actions.ActionRequest,
    actions.Action,
    "Propose and preview an action, without running it.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON_AUDITED,
)
ACTIONS_CONFIRM = Method(
    "actions.confirm",
    actions.ActionParams,
    actions.Action,
    "Run a proposed action, at most once.",
    callers=Callers.PERSON_AUDITED,
    forwarded_callers=Callers.PERSON_AUDITED,
)
ACTIONS_CANCEL = Method(
    "actions.cancel",
    actions.ActionParams,
    actions.Action,
    "Cancel a proposal.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON_AUDITED,
)
ACTIONS_LIST = Method(
    "actions.list",
    Params,
    actions.ActionList,
    "Open proposals, and remedies.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
PAUSED_LIST = Method(
    "paused.list",
    Params,
    actions.PauseList,
    "The processes that Irrlicht has paused.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
LIMITS_LIST = Method(
    "limits.list",
    Params,
    actions.LimitList,
    "The sessions' memory limits.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
AUDIT_LIST = Method(
    "audit.list",
    actions.AuditParams,
    actions.AuditList,
    "The last entries of the audit log.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)

INCIDENTS_LIST = Method(
    "incidents.list",
    Params,
    incidents.IncidentList,
    "The stored incidents.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
INCIDENTS_GET = Method(
    "incidents.get",
    incidents.IncidentParams,
    incidents.Incident,
    "One incident, with all its details.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
INCIDENTS_MARKDOWN = Method(
    "incidents.markdown",
    incidents.IncidentParams,
    incidents.PostMortem,
    "An incident's post-mortem, as Markdown.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
INCIDENTS_SEEN = Method(
    "incidents.seen",
    incidents.IncidentParams,
    Done,
    "Mark an incident as seen.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.PERSON,
)
# Not forwarded, since a client would open an address that the host has named.
INCIDENTS_DRAFT = Method(
    "incidents.draft",
    incidents.IncidentParams,
    incidents.ReportDraft,
    "Draft a bug report, without sending it.",
    callers=Callers.ANYONE,
    forwarded_callers=Callers.NOBODY,
    channels=_SOCKET_AND_LOOPBACK,
)
RECOVERY_LIST = Method(
    "recovery.list",
    Params,
    incidents.LostList,
    "Sessions lost in a crash or a shutdown.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
RECOVERY_RESUME = Method(
    "recovery.resume",
    incidents.ResumeParams,
    incidents.ReopenedList,
    "Reopen lost sessions.",
    callers=Callers.PERSON_AUDITED,
)
RECOVERY_FORGET = Method(
    "recovery.forget",
    incidents.ForgetLostParams,
    incidents.LostList,
    "Remove sessions from the list of lost ones.",
    callers=Callers.PERSON,
)

CHAT_SEND = Method(
    "chat.send",
    chat.ChatParams,
    chat.ChatStarted,
    "Ask a question.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
CHAT_HISTORY = Method(
    "chat.history",
    Params,
    chat.ChatHistory,
    "The conversation so far.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
CHAT_STOP = Method(
    "chat.stop",
    Params,
    Done,
    "Stop the answer that is being written.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
CHAT_CLEAR = Method(
    "chat.clear",
    Params,
    Done,
    "Start a new conversation.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)

ADVISOR_STATUS = Method(
    "advisor.status",
    Params,
    advisor.AdvisorStatus,
    "Budget and diagnoses.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
ADVISOR_DISCLOSURE = Method(
    "advisor.disclosure",
    Params,
    advisor.Disclosure,
    "What the advisor would send, and to whom.",
    callers=Callers.ANYONE,
    channels=_SOCKET_AND_LOOPBACK,
)
ADVISOR_DIAGNOSE = Method(
    "advisor.diagnose",
    advisor.DiagnoseParams,
    chat.ChatStarted,
    "Run a tier 2 diagnosis, which is answered in the chat.",
    callers=Callers.PERSON,
    channels=_SOCKET_AND_LOOPBACK,
)
ADVISOR_PERMIT = Method(
    "advisor.permit", advisor.ToolAnswer, Done, "Allow or deny a tool.", callers=Callers.PERSON
)

WEB_LINKS = Method(
    "web.links",
    Params,
    web.WebLinks,
    "The dashboard's URLs, with their tokens.",
    callers=Callers.PERSON,
)
WEB_RENEW = Method(
    "web.renew", Params, web.WebLinks, "Replace the dashboard's tokens.", callers=Callers.PERSON
)

METHODS: dict[str, Method[Any, Any]] = {
    method.name: method for method in tuple(globals().values()) if isinstance(method, Method)
}
"""All methods above, by name."""

NOTIFICATIONS: dict[str, type[Model]] = {
    "session_created": sessions.SessionEvent,
    "session_updated": sessions.SessionEvent,
    "session_deleted": sessions.SessionEvent,
    "health_updated": machine.HealthEvent,
    "alert_raised": alerts.AlertEvent,  # also when its level rises
    "alert_updated": alerts.AlertEvent,
    "alert_resolved": alerts.AlertEvent,
    "learning_updated": learning.Learned,
    "leftovers_updated": alerts.LeftoverList,
    "action_updated": actions.ActionEvent,
    "paused_updated": actions.PauseList,
    "limits_updated": actions.LimitList,
    "incident_updated": incidents.IncidentEvent,
    "notice_posted": alerts.NoticeEvent,
    "notice_withdrawn": alerts.NoticeWithdrawn,
    "prompts_updated": prompts.PromptList,
    "orchestrator_state": orchestrator.OrchestratorEvent,
    "quota_updated": usage.QuotaList,
    "settings_updated": daemon.SettingsEvent,
    "chat_updated": chat.ChatEvent,
    "chat_cleared": Done,
    "advisor_updated": advisor.AdvisorStatus,
    "host_updated": hosts.HostEvent,
    "host_removed": hosts.HostEvent,
    "gaps_updated": gaps.DataGapList,
}
LINK_NOTIFICATIONS = frozenset(
    name
    for name in NOTIFICATIONS
    if name.partition("_")[0]
    in ("session", "alert", "action", "paused", "limits", "incident", "notice", "prompts", "gaps")
)
"""The notifications that a client receives after `link.open`."""


@dataclass(frozen=True)
class Notification:
    """`params` has the type that NOTIFICATIONS gives for `method`."""

    method: str
    params: Model
