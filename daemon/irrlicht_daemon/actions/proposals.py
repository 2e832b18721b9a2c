"""The lifecycle of a proposal, from preview to outcome. Every action goes through it."""

import secrets
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import trio

from irrlicht_daemon.actions import effects, plans
from irrlicht_daemon.actions.limits import LimitManager
from irrlicht_daemon.actions.pauses import PauseManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import NotificationWithdrawn
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules import stop_safety
from irrlicht_daemon.guardian.rules.consumers import format_command_line
from irrlicht_daemon.guardian.rules.inputs import Stopping
from irrlicht_daemon.guardian.rules.process_tree import Process, is_protected
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc.models.actions import (
    Action,
    ActionRequest,
    ActionStatus,
    Cause,
    Proposer,
    Target,
)
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.redaction import redact

PROPOSAL_TTL_S = 300
MAX_OPEN = 50
"""The limit per kind of proposer, so that one kind cannot block another."""
MAX_TARGETS_SHOWN = 20
CONFIRM_TIMEOUT_S = 7
"""`confirm` returns after this long, with the status `running` if the action is unfinished."""
_CAUSE_PREFIXES: dict[Cause, str] = {
    "asked": "",
    "crisis": "Memory is nearly gone. ",
    "limit": "Its session is over its memory limit. ",
}
_BRIEFS = {
    "crisis": "Memory was nearly gone, and Irrlicht has stepped in",
    "limit": "A session went over its memory limit, and Irrlicht has stepped in",
}


@dataclass(frozen=True)
class ActionUpdated:
    action: Action


class ActionBackends(NamedTuple):
    """The components that execute actions."""

    full_scan: Callable[[], Awaitable[None]]
    """Measures every process, which is slow under memory pressure."""
    scan: Callable[[], object]
    """Updates only the structure of the process tree."""
    pauses: PauseManager
    limits: LimitManager


@dataclass(eq=False)
class _Proposal:
    action: Action
    plan: plans.Plan
    previewed_keys: frozenset[ProcessKey]
    """The targets and all their descendants at the time of the preview, including excluded ones."""
    cause: Cause = "asked"
    finished: trio.Event = field(default_factory=trio.Event)


class ProposalManager:
    """Opens, confirms, executes and audits proposals."""

    def __init__(
        self, app: App, sessions: Sessions, guardian: Guardian, backends: ActionBackends
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._process_tree = guardian.process_tree
        self._backends = backends
        self._open: dict[str, _Proposal] = {}
        self._confirmed: WorkQueue[_Proposal] = WorkQueue()
        self._agent_lock = trio.Lock()

    def list_open_actions(self) -> list[Action]:
        return [proposal.action for proposal in self._open.values()]

    def get_targets(self, action_id: str) -> Sequence[Process]:
        """Return the targets of the open proposal `action_id`."""
        return self._get_pending(action_id).plan.targets

    async def run(self) -> None:
        """Execute confirmed proposals, and expire old ones.

        They run in this task, so that a client's disconnect cannot interrupt one.
        """
        async with trio.open_nursery() as nursery:
            while True:
                with trio.move_on_after(PROPOSAL_TTL_S / 10):
                    for proposal in await self._confirmed.drain():
                        nursery.start_soon(self._execute, proposal)
                await self._expire()

    async def propose(self, request: ActionRequest, proposer: Proposer) -> Action:
        """Plan `request` and open a proposal for it. Raise RpcError if it is refused."""
        if proposer != "agent":
            return await self._propose(request, proposer)
        # Process scans and audit writes are served in order. Only one of the agents' may queue
        # there, or a flood of proposals would delay the user and the guardian.
        async with self._agent_lock:
            return await self._propose(request, proposer)

    async def _propose(self, request: ActionRequest, proposer: Proposer) -> Action:
        if proposer == "guardian":  # Its metrics are current, and a full scan would delay it.
            self._backends.scan()
        else:
            await self._backends.full_scan()
        now = self._app.clock()
        redacted_request = request.model_copy(update={"value": plans.redact_value(request)})
        try:
            if (
                sum(action.proposed_by == proposer for action in self.list_open_actions())
                >= MAX_OPEN
            ):
                message = (
                    f"too many open proposals by the {proposer} (limit {MAX_OPEN}); cancel some"
                )
                raise RpcError(ErrorCode.LIMIT_REACHED, message)
            plan = self._build_plan(request, proposer)
        except RpcError as error:
            # The name of a refused request may be arbitrary text.
            name = request.name and redact(request.name)
            redacted_request = redacted_request.model_copy(update={"name": name})
            await self._audit("refused", proposer, redact(str(error)), redacted_request)
            raise
        largest = sorted(plan.targets, key=lambda process: -process.memory_bytes)
        action = Action(
            action_id=secrets.token_hex(6),
            request=redacted_request,
            status="proposed",
            proposed_by=proposer,
            proposed_at=now,
            expires_at=now + PROPOSAL_TTL_S,
            preview=plan.preview,
            warnings=plans.list_warnings(self._app.config, plan),
            targets=list(map(self._build_target, largest[:MAX_TARGETS_SHOWN])),
            target_count=len(plan.targets),
            frees_bytes=plan.frees_bytes,
            undo=plan.undo.redacted if plan.undo else None,
        )
        previewed_keys = frozenset(
            process.key for process in self._process_tree.list_subtree(*plan.targets)
        )
        self._open[action.action_id] = _Proposal(action, plan, previewed_keys)
        await self._audit("proposed", proposer, plan.preview, action)
        self._app.bus.publish(ActionUpdated(action))
        return action

    async def confirm(self, action_id: str, actor: str, cause: Cause = "asked") -> Action:
        """Execute the proposal `action_id`, and return its state.

        Only an automatic action requires a writable audit log: the user must be able to stop a
        process that has filled the disk.
        """
        await self._expire()
        proposal = self._get_pending(action_id)
        proposal.cause = cause
        is_automatic = cause == "crisis"
        self._set_status(proposal, "running")
        with trio.CancelScope(shield=True):
            event = "automatic" if is_automatic else "confirmed"
            action = proposal.action
            if not await self._audit(event, actor, action.preview, action) and is_automatic:
                await self._finish(proposal, "failed", "Not done: the audit log cannot be written.")
            else:
                self._confirmed.add(proposal)
        with trio.move_on_after(CONFIRM_TIMEOUT_S):
            await proposal.finished.wait()
        undo = proposal.plan.undo
        return proposal.action.model_copy(update={"undo": undo.unredacted if undo else None})

    async def discard(self, action_id: str, status: ActionStatus, outcome: str) -> Action:
        """Close the proposal `action_id` with `status` and `outcome`, without executing it."""
        proposal = self._get_pending(action_id)
        await self._finish(proposal, status, outcome)
        return proposal.action

    async def audit_denial(self, action_id: str, actor: str, reason: str) -> None:
        """Audit a denied confirmation. The proposal stays open for someone who may confirm it."""
        await self._audit("refused", actor, reason, self._get_pending(action_id).action)

    async def _audit(
        self, event: str, actor: str, message: str, subject: Action | ActionRequest
    ) -> bool:
        """Write an audit entry about `subject`, and return whether the write succeeded."""
        request = subject.request if isinstance(subject, Action) else subject
        context = {"request": request.model_dump(exclude_none=True)}
        if isinstance(subject, Action):
            context |= subject.model_dump(
                include={"targets", "undo"} if event == "proposed" else {"undo"}
            )
        action_id = subject.action_id if isinstance(subject, Action) else None
        return await self.write_audit_entry(request.kind, event, actor, message, context, action_id)

    async def write_audit_entry(
        self,
        kind: str,
        event: str,
        actor: str,
        message: str,
        context: dict[str, Any],
        action_id: str | None = None,
    ) -> bool:
        """Append an audit entry with the machine's metrics, and return whether that succeeded.

        It also serves operations that have no proposal.
        """
        health = self._guardian.health
        machine = {
            "memory_pct": health.memory.used_pct,
            "swap_pct": health.swap.used_pct,
            "load": health.load.avg_1m,
            "alerts": [alert.message for alert in self._guardian.list_alerts().alerts],
        }
        return await self._app.audit.append(
            kind, event, actor, message, context | machine, action_id
        )

    async def _execute(self, proposal: _Proposal) -> None:
        plan = proposal.plan
        succeeded, outcome = False, "It failed unexpectedly; see the log."
        try:
            if plan.perform:
                succeeded, outcome = await plan.perform()
            else:
                self._backends.scan()
                self._revalidate(proposal)
                succeeded, outcome = await self._signal_targets(proposal)
        except RpcError as error:
            outcome = f"Not done: {error}."
        finally:
            with trio.CancelScope(shield=True):
                await self._finish(proposal, "done" if succeeded else "failed", outcome)

    async def _signal_targets(self, proposal: _Proposal) -> tuple[bool, str]:
        find_targets = partial(self._resolve_targets, proposal)
        pauses = self._backends.pauses
        subject = proposal.plan.pause_subject
        if subject:
            return await pauses.pause(find_targets, subject, proposal.cause)
        result = await effects.stop_processes(find_targets, self._app.config.safety.grace_seconds)
        await pauses.reconcile()
        return result

    def _build_plan(self, request: ActionRequest, proposer: Proposer) -> plans.Plan:
        app = self._app
        backends = self._backends
        context = plans.PlanContext(
            self._process_tree,
            self._sessions,
            app.settings,
            app.clock(),
            backends.pauses,
            backends.limits,
        )
        return plans.build_plan(context, request, proposer)

    def _revalidate(self, proposal: _Proposal) -> None:
        """Raise RpcError if the preview of `proposal` is no longer valid."""
        plan = proposal.plan
        action = proposal.action
        # The session may be working again, or may now be bound to another process.
        is_close = action.request.kind == "close_session"
        if is_close and self._build_plan(action.request, action.proposed_by).roots != plan.roots:
            raise RpcError(ErrorCode.REFUSED, "the session has moved to another process")
        roots = [root for root in plan.roots if self._process_tree.get(root.key)]
        targets, denials = plan.compute_stop_scope(self._process_tree, roots)
        if denials and not targets:
            raise plans.build_refusal(denials)

    def _resolve_targets(self, proposal: _Proposal) -> list[ProcessKey]:
        """Return the previewed targets that are still alive, and their unprotected new children."""
        self._backends.scan()
        process_tree = self._process_tree
        plan = proposal.plan
        targets = dict.fromkeys(
            process for process in plan.targets if process_tree.get(process.key)
        )
        if proposal.action.request.kind == "clean_leftovers":
            for process in process_tree.list_subtree(
                *(process for process in targets if process.kept)
            ):
                targets.pop(process, None)
        if plan.includes_new_children:
            for process in process_tree.processes.values():
                is_new = process.parent in targets and process.key not in proposal.previewed_keys
                if is_new and not is_protected(process, self._app.config):
                    targets[process] = None
        # The children of a root that has exited are checked as separate subtrees.
        roots = [process for process in targets if process.parent not in targets]
        allowed = {
            *plan.compute_stop_scope(
                process_tree, (root for root in roots if root in plan.roots)
            ).targets,
            *stop_safety.compute_stop_scope(
                process_tree, (root for root in roots if root not in plan.roots)
            ).targets,
        }
        keys = [process.key for process in targets if process in allowed]
        if not plan.pause_subject:
            self._app.bus.publish(Stopping(keys))
        return keys

    async def _expire(self) -> None:
        for proposal in list(self._open.values()):
            action = proposal.action
            if action.status == "proposed" and self._app.clock() > action.expires_at:
                await self._finish(proposal, "expired", "Nobody confirmed it in time.")

    async def _finish(self, proposal: _Proposal, status: ActionStatus, outcome: str) -> None:
        action = self._set_status(proposal, status, outcome)
        del self._open[action.action_id]
        await self._audit(status, action.proposed_by, outcome, action)
        proposal.finished.set()
        key = f"action:{action.action_id}"
        if status in ("done", "failed", "dry_run"):
            notification = Notice(
                key=key,
                level="info" if status == "done" and proposal.cause == "asked" else "warning",
                title=outcome,
                body=f"{_CAUSE_PREFIXES[proposal.cause]}{action.preview}",
                brief=_BRIEFS.get(proposal.cause) if status == "done" else None,
                actions=self._list_follow_up_actions(proposal.plan) if status == "done" else [],
            )
            self._app.post_notification(notification)
        elif action.proposed_by == "guardian":  # It may have posted a confirmation request.
            self._app.bus.publish(NotificationWithdrawn(key))

    def _list_follow_up_actions(self, plan: plans.Plan) -> list[ActionRequest]:
        """Return the unpause and stop requests for the processes that `plan` has paused."""
        pids = {process.key.pid for process in plan.targets} if plan.pause_subject else set()
        requests = []
        for pause in self._backends.pauses.list_pauses().paused:
            if pause.pid in pids:
                requests += [pause.unpause, pause.stop]
        return requests

    def _set_status(
        self, proposal: _Proposal, status: ActionStatus, outcome: str | None = None
    ) -> Action:
        proposal.action = proposal.action.model_copy(update={"status": status, "outcome": outcome})
        self._app.bus.publish(ActionUpdated(proposal.action))
        return proposal.action

    def _get_pending(self, action_id: str) -> _Proposal:
        """Return the proposal `action_id` if it awaits confirmation, else raise RpcError."""
        proposal = self._open.get(action_id)
        if not proposal or proposal.action.status != "proposed":
            message = (
                f"no open proposal {action_id[:80]!r}: it was confirmed or cancelled, or it expired"
            )
            raise RpcError(ErrorCode.NOT_FOUND, message)
        return proposal

    def _build_target(self, process: Process) -> Target:
        return Target(
            pid=process.key.pid,
            name=process.name,
            command=format_command_line(process),
            memory_bytes=process.memory_bytes,
            protected=is_protected(process, self._app.config),
        )
