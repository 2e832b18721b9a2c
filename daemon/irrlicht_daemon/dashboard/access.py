"""The channel and the filters for each kind of dashboard token.

Which methods a channel serves is in the method table, `irrlicht_ipc.protocol`.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from irrlicht_daemon.dashboard.remote_fields import NETWORK_FILTERS
from irrlicht_daemon.server.rpc import View, identity_view
from irrlicht_ipc.models.base import Model
from irrlicht_ipc.models.web import Access
from irrlicht_ipc.protocol import NOTIFICATIONS, Channel


@dataclass(frozen=True)
class AccessPolicy:
    channel: Channel
    filter_result: View
    notifications: Mapping[str, View]
    """The filter for each notification that is sent."""


def _filter_for_network(result: Model) -> Model:
    """Return the part of `result` that another device may see. A type with no filter raises."""
    return NETWORK_FILTERS[type(result)](result)


ACCESS_POLICIES: dict[Access, AccessPolicy] = {
    "read": AccessPolicy(
        channel=Channel.LOOPBACK_DASHBOARD,
        filter_result=identity_view,
        notifications=dict.fromkeys(
            NOTIFICATIONS, identity_view
        ),  # changes to what it may read anyway
    ),
    "figures": AccessPolicy(
        channel=Channel.NETWORK_DASHBOARD,
        filter_result=_filter_for_network,
        notifications={
            n: NETWORK_FILTERS[model]
            for n, model in NOTIFICATIONS.items()
            if model in NETWORK_FILTERS
        },
    ),
}
