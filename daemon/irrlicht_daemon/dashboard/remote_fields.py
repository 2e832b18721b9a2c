"""Filters for clients on other devices. Fields are allowlisted, so a new field stays private."""

from irrlicht_daemon.agents.registry import get_agent_label
from irrlicht_daemon.core.gaps import GAP_DEFINITIONS
from irrlicht_daemon.server.rpc import View
from irrlicht_ipc.models.alerts import Alert, AlertEvent, AlertList
from irrlicht_ipc.models.base import Model
from irrlicht_ipc.models.daemon import Settings, Snapshot
from irrlicht_ipc.models.gaps import DataGap, DataGapList
from irrlicht_ipc.models.machine import Health, HealthEvent
from irrlicht_ipc.models.sessions import AgentList, Session, SessionEvent, SessionList
from irrlicht_ipc.models.usage import Quota, QuotaList

_SESSION_FIELDS = """
    session_id adapter state reason confidence evidence state_since idle crashed model project
    need seen dismissed pid_shared parent_session_id first_seen active_at updated_at
    host stale_since
"""
_METRICS_FIELDS = """
    msgs_per_min elapsed_s tokens_in context_capacity context_used_pct compaction_near usage
    cost_usd total_cost_usd priced_usd total_priced_usd
    memory_bytes memory_growth_bytes_per_min cpu_pct
"""
_HEALTH_FIELDS = "level memory swap load pressure growth_bytes_per_hour sampled_at"
_DISK_FIELDS = "level free_bytes total_bytes"
_ALERT_FIELDS = """
    alert_id kind level session_id rate_bytes_per_min seconds_left raised_at snoozed_until
    resolved_at host
"""
_QUOTA_FIELDS = "adapter window used_pct resets_at reported_at"
_ALERT_MESSAGES = {
    "runaway": "A process is taking memory fast.",
    "tasks": "Processes are multiplying.",
    "hoard": "Copies of a program pile up.",
    "disk": "A disk is filling up.",
    "memory": "Memory is running low.",
    "swap": "Much swap is in use.",
    "load": "The load is high.",
    "growth": "Memory use keeps growing.",
    "process": "A watched process holds much memory.",
    "unusual": "Something is unusual for this machine.",
}
"""Generic replacements, because an alert's own message names programs and directories."""


def _filter_snapshot(snapshot: Snapshot) -> Snapshot:
    return Snapshot(
        version=snapshot.version,
        sessions=[_filter_session(session) for session in snapshot.sessions],
        health=_filter_health(snapshot.health),
        settings=Settings(config={}, error=None),
        quotas=_filter_quotas(snapshot.quotas),
        alerts=[_filter_alert(alert) for alert in snapshot.alerts],
        orchestrator=None,
        agents=snapshot.agents,
        gaps=[_filter_gap(gap) for gap in snapshot.gaps],
    )


def _filter_session(session: Session) -> Session:
    return _copy_fields(
        session, _SESSION_FIELDS, metrics=_copy_fields(session.metrics, _METRICS_FIELDS)
    )


def _filter_health(health: Health) -> Health:
    return _copy_fields(
        health,
        _HEALTH_FIELDS,
        disk=health.disk and _copy_fields(health.disk, _DISK_FIELDS, path=""),
    )


def _filter_alert(alert: Alert) -> Alert:
    return _copy_fields(
        alert, _ALERT_FIELDS, message=_ALERT_MESSAGES.get(alert.kind, "The machine needs a look.")
    )


def _filter_gap(gap: DataGap) -> DataGap:
    """Replace the message with this daemon's own, since another host's may hold any text."""
    definition = GAP_DEFINITIONS.get(gap.kind)
    message = definition.message if definition else "Some data is missing."
    return _copy_fields(gap, "kind host", message=f"{gap.host}: {message}" if gap.host else message)


def _filter_quotas(quotas: list[Quota]) -> list[Quota]:
    """Filter `quotas`, and replace each profile, which is a path, with an account number."""

    def format_account_label(quota: Quota) -> str:
        profiles = sorted(
            {other.profile or "" for other in quotas if other.adapter == quota.adapter}
        )
        number = profiles.index(quota.profile or "") + 1
        return f"{get_agent_label(quota.adapter)} {number}"

    return [
        _copy_fields(quota, _QUOTA_FIELDS, profile=format_account_label(quota)) for quota in quotas
    ]


def _copy_fields[M: Model](model: M, field_names: str, **overrides: object) -> M:
    """Return a copy of `model` with only the space-separated `field_names` and `overrides`."""
    return type(model)(**{name: getattr(model, name) for name in field_names.split()}, **overrides)


NETWORK_FILTERS: dict[type[Model], View] = {
    Snapshot: _filter_snapshot,
    AgentList: lambda model: model,
    Session: _filter_session,
    SessionList: lambda model: SessionList(sessions=[*map(_filter_session, model.sessions)]),
    SessionEvent: lambda model: SessionEvent(session=_filter_session(model.session)),
    Health: _filter_health,
    HealthEvent: lambda model: HealthEvent(health=_filter_health(model.health)),
    AlertList: lambda model: AlertList(
        alerts=[*map(_filter_alert, model.alerts)], recent=[*map(_filter_alert, model.recent)]
    ),
    AlertEvent: lambda model: AlertEvent(alert=_filter_alert(model.alert)),
    DataGapList: lambda model: DataGapList(gaps=[*map(_filter_gap, model.gaps)]),
    QuotaList: lambda model: QuotaList(quotas=_filter_quotas(model.quotas)),
}
"""The filter for each model. A notification of any other model is not sent to another device."""
