"""Subscribe to the daemon, reconnect after its restarts, and yield each new view."""

import logging
import time
from collections.abc import Iterator
from pathlib import Path

from pydantic import ValidationError

from irrlicht_ipc import protocol
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.models.advisor import AdvisorStatus
from irrlicht_ipc.models.alerts import AlertEvent
from irrlicht_ipc.models.daemon import SettingsEvent
from irrlicht_ipc.models.gaps import DataGapList
from irrlicht_ipc.models.machine import HealthEvent
from irrlicht_ipc.models.sessions import SessionEvent
from irrlicht_tray.view import View, add_version_hint, build_offline_view, build_online_view

RECONNECT_DELAY_S = 0.5
# An RPC error or an invalid message will recur, so the retry delay is longer.
PROTOCOL_ERROR_DELAY_S = 10

log = logging.getLogger(__name__)


def watch_views(socket: Path) -> Iterator[View]:
    """Yield the view of the daemon at `socket` indefinitely, without consecutive duplicates."""
    previous_view = None
    for view in _iter_views_with_reconnect(socket):
        if view != previous_view:
            previous_view = view
            yield view


def _iter_views_with_reconnect(socket: Path) -> Iterator[View]:
    view = build_offline_view()
    while True:
        try:
            with Client(socket) as client:
                for view in _iter_views(client):
                    yield view
        except DaemonUnavailableError:
            delay_s = RECONNECT_DELAY_S
        except (protocol.RpcError, ValidationError) as error:
            log.warning("cannot subscribe to the daemon: %s", error)
            delay_s = PROTOCOL_ERROR_DELAY_S
        # A disabled icon must stay hidden while the daemon restarts.
        yield build_offline_view(view.icon_visible)
        time.sleep(delay_s)


def _iter_views(client: Client) -> Iterator[View]:
    """Yield a view for the snapshot, and another after each notification from `client`."""
    snapshot = client.subscribe()
    sessions = {session.session_id: session for session in snapshot.sessions}
    level = snapshot.health.level
    settings = snapshot.settings
    gaps = snapshot.gaps
    alerts = {alert.alert_id: alert for alert in snapshot.alerts}
    is_advisor_busy = bool(snapshot.advisor and snapshot.advisor.busy)
    notifications = client.notifications()
    while True:
        view = build_online_view(sessions, level, alerts.values(), is_advisor_busy, settings, gaps)
        yield add_version_hint(view, snapshot.version)
        notification = next(notifications)
        match notification.params:
            case SessionEvent(session=session) if notification.method == "session_deleted":
                sessions.pop(session.session_id, None)
            case SessionEvent(session=session):
                sessions[session.session_id] = session
            case HealthEvent(health=health):
                level = health.level
            case AlertEvent(alert=alert) if notification.method == "alert_resolved":
                alerts.pop(alert.alert_id, None)
            case AlertEvent(alert=alert):
                alerts[alert.alert_id] = alert
            case SettingsEvent() as event:
                settings = event.settings
            case DataGapList() as gap_list:
                gaps = gap_list.gaps
            case AdvisorStatus(busy=busy):
                is_advisor_busy = busy
