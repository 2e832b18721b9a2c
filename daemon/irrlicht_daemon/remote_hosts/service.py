"""Starts the links to other hosts, and serves the daemons that link to this one."""

from irrlicht_daemon.app import App
from irrlicht_daemon.remote_hosts.hosts import MERGED_PARTS, Hosts
from irrlicht_daemon.remote_hosts.jump import select_pane
from irrlicht_daemon.remote_hosts.routing import Router
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc import __version__, protocol
from irrlicht_ipc.models.hosts import HostList, LinkParams, LinkState


def start(app: App, sessions: Sessions, lookup: LookupMethods) -> Router:
    """Register the host task and methods on `app`, and return the router for its calls."""
    hosts = Hosts(app, sessions)
    app.rpc.relay = router = Router(app, sessions, hosts, lookup)

    def open_link(params: LinkParams, caller: Caller) -> LinkState:
        caller.linked_from = params.machine
        caller.subscribe()
        parts = {name: app.rpc.get_snapshot_field(name) for name in ("health", *MERGED_PARTS)}
        return LinkState(daemon_id=hosts.daemon_id, version=__version__, **parts)

    app.tasks["hosts"] = hosts.run
    app.rpc.serve(protocol.HOSTS_LIST, lambda *_: HostList(hosts=hosts.list_hosts()))
    app.rpc.serve(protocol.LINK_OPEN, open_link)
    app.rpc.serve(protocol.LINK_SELECT, lambda params, _: select_pane(sessions, params.session_id))
    app.rpc.add_to_snapshot(hosts=hosts.list_hosts)
    return router
