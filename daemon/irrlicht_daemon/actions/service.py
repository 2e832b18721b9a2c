"""Starts the action tasks, and serves the RPC methods for proposals, pauses and limits."""

from collections.abc import Awaitable, Callable

from irrlicht_daemon.actions.limit_watcher import LimitWatcher
from irrlicht_daemon.actions.limits import LimitManager, LimitsUpdated
from irrlicht_daemon.actions.oom_scores import OomScoreManager
from irrlicht_daemon.actions.pauses import PauseManager, PausesUpdated
from irrlicht_daemon.actions.proposals import ActionBackends, ActionUpdated, ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.inputs import Dismissed
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc import protocol
from irrlicht_ipc.models import actions
from irrlicht_ipc.models.base import Params


def start(
    app: App,
    sessions: Sessions,
    guardian: Guardian,
    full_scan: Callable[[], Awaitable[None]],
    scan: Callable[[], object],
    boot_id: str | None,
) -> tuple[ProposalManager, PauseManager]:
    """Start the feature. Return the managers of proposals and pauses."""
    pauses = PauseManager(app, guardian.process_tree, boot_id)
    limits = LimitManager(app, sessions, guardian, boot_id)
    backends = ActionBackends(full_scan, scan, pauses, limits)
    proposals = ProposalManager(app, sessions, guardian, backends)

    async def propose(request: actions.ActionRequest, caller: Caller) -> actions.Action:
        return await proposals.propose(request, "user" if caller.is_person() else "agent")

    async def confirm(params: actions.ActionParams, caller: Caller) -> actions.Action:
        return await proposals.confirm(params.action_id, caller.name)

    async def audit_denial(params: actions.ActionParams, caller: Caller, reason: str) -> None:
        await proposals.audit_denial(params.action_id, caller.name, reason)

    async def cancel(params: actions.ActionParams, caller: Caller) -> actions.Action:
        action = await proposals.discard(params.action_id, "cancelled", "Cancelled.")
        if action.proposed_by != "user" and caller.is_person():
            target_pids = {action.request.pid, *(target.pid for target in action.targets)} - {None}
            for alert in guardian.list_alerts().alerts:
                if alert.pid in target_pids:
                    app.bus.publish(Dismissed(alert.alert_id, "refused"))
        return action

    def list_actions(_: Params, __: Caller) -> actions.ActionList:
        configured = app.config.remedies.items()
        remedies = [
            actions.Remedy(name=name, description=remedy.description) for name, remedy in configured
        ]
        return actions.ActionList(actions=proposals.list_open_actions(), remedies=remedies)

    async def list_audit_entries(params: actions.AuditParams, _: Caller) -> actions.AuditList:
        entries = await app.audit.read_latest()
        return actions.AuditList(entries=entries[-params.limit :])

    app.rpc.serve(protocol.ACTIONS_PROPOSE, propose)
    app.rpc.serve(protocol.ACTIONS_CONFIRM, confirm, audit_denial=audit_denial)
    app.rpc.serve(protocol.ACTIONS_CANCEL, cancel)
    app.rpc.serve(protocol.ACTIONS_LIST, list_actions)
    app.rpc.serve(protocol.AUDIT_LIST, list_audit_entries)
    app.rpc.serve(protocol.PAUSED_LIST, lambda *_: pauses.list_pauses())
    app.rpc.serve(protocol.LIMITS_LIST, lambda *_: limits.list_limits())
    app.rpc.forward(
        action_updated=ActionUpdated, paused_updated=PausesUpdated, limits_updated=LimitsUpdated
    )
    app.rpc.add_to_snapshot(
        actions=proposals.list_open_actions,
        paused=lambda: pauses.list_pauses().paused,
        limits=lambda: limits.list_limits().limits,
    )
    app.tasks |= {
        "actions": proposals.run,
        "paused": pauses.run,
        "limits": limits.run,
        "limit_watch": LimitWatcher(app, guardian.process_tree, proposals, backends).run,
        "oom_scores": OomScoreManager(app, guardian, limits, scan, boot_id).run,
    }
    return proposals, pauses
