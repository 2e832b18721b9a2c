"""Automatic action in a crisis. It is off by default, pauses first, and uses normal proposals."""

from collections.abc import Callable
from contextlib import suppress

from irrlicht_daemon.actions.buttons import ActionButtons
from irrlicht_daemon.actions.pauses import PauseManager
from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.process import INIT_PID, ProcessKey
from irrlicht_daemon.guardian.events import HealthUpdated
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.automatic_policy import (
    MIN_ACTION_INTERVAL_S,
    MIN_USER_IDLE_S,
    are_unprotected,
    find_stoppable_offender,
    find_stoppable_writer,
    get_used_bytes,
    is_crisis,
    is_pause_insufficient,
    is_within_rate_limit,
)
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.system import user_presence
from irrlicht_daemon.system.opener import Desktop
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.protocol import RpcError

Veto = Callable[[ProcessKey], str | None]
"""Returns a reason to ask the user about an offender, or None. It can only block an action."""


class CrisisResponder:
    """Pauses the offender in a crisis, and stops it if the pause is insufficient."""

    def __init__(
        self,
        app: App,
        guardian: Guardian,
        proposals: ProposalManager,
        pauses: PauseManager,
        buttons: ActionButtons,
        veto: Veto,
    ) -> None:
        self._app = app
        self._guardian = guardian
        self._proposals = proposals
        self._pauses = pauses
        self._buttons = buttons
        self._veto = veto
        self._lowest_bytes: dict[float, int] = {}
        """The minimum used memory since each automatic pause, by the time of that pause."""
        self._escalated_at = 0.0

    async def run(self) -> None:
        """Check for a crisis after each health update, and respond to it."""
        app = self._app
        # A stop that follows a pause is the second step of the same action.
        action_times = [
            entry.at
            for entry in await app.audit.read_latest()
            if entry.event == "automatic" and entry.kind != "stop_paused"
        ]
        proposed_at = 0.0
        vetoed_key: ProcessKey | None = None
        with app.bus.subscribe_wakeups(HealthUpdated) as wakeups:
            while True:
                await wakeups.drain()
                if not self._is_active():
                    self._lowest_bytes.clear()
                    continue
                with suppress(RpcError):  # The reason is in the audit log.
                    await self._escalate()
                now = app.clock()
                if vetoed_key and not self._veto(vetoed_key):  # A diagnosis has lifted the veto.
                    vetoed_key = None
                elif now - proposed_at < MIN_ACTION_INTERVAL_S:
                    continue
                candidate = self._find_offender()
                if not candidate:
                    continue
                offender, stop = candidate
                proposed_at = now
                vetoed_key = offender.key if self._veto(offender.key) else None
                with suppress(RpcError):
                    if await self._pause(offender, stop, action_times):
                        action_times = [at for at in action_times if at > now - 3600]
                        action_times.append(now)

    def _is_active(self) -> bool:
        safety = self._app.config.safety
        is_on = safety.dry_run or not safety.require_confirmation
        return is_on and is_crisis(self._guardian.health, safety)

    def _find_offender(self) -> tuple[Process, ActionRequest] | None:
        """Return a process that may be stopped automatically, with the request that stops it."""
        tree = self._guardian.process_tree
        config = self._app.config
        offender = find_stoppable_offender(tree, self._guardian.health, config)
        stop = offender.build_suggestion(tree, config) if offender else None
        if offender and stop:
            return offender.process, stop
        return find_stoppable_writer(self._guardian.get_findings().values(), tree, config)

    async def _pause(
        self, offender: Process, stop: ActionRequest, action_times: list[float]
    ) -> bool:
        app = self._app
        denial_reason = self._veto(offender.key)
        if not is_within_rate_limit(action_times, app.config.safety, app.clock()):
            denial_reason = "the limit on automatic actions is reached"
        request = stop.model_copy(update={"kind": "pause_process"})
        return await self._propose_and_confirm(request, offender, denial_reason)

    async def _escalate(self) -> None:
        """Stop the processes of an automatic pause that was insufficient."""
        health = self._guardian.health
        now = self._app.clock()
        used_bytes = get_used_bytes(health)
        crisis_pauses = [entry for entry in self._pauses.entries if entry.cause == "crisis"]
        self._lowest_bytes = {
            entry.since: min(used_bytes, self._lowest_bytes.get(entry.since, used_bytes))
            for entry in crisis_pauses
        }
        if now - self._escalated_at < MIN_ACTION_INTERVAL_S:
            return
        for entry in crisis_pauses:
            members = self._pauses.list_members(entry)
            pause = self._pauses.describe(entry)
            is_insufficient = is_pause_insufficient(
                health, self._lowest_bytes[entry.since], now - entry.since
            )
            if pause and is_insufficient and are_unprotected(members, self._app.config):
                self._escalated_at = now
                await self._propose_and_confirm(pause.stop, members[0], None)
                return

    async def _propose_and_confirm(
        self, request: ActionRequest, process: Process, denial_reason: str | None
    ) -> bool:
        """Propose `request`, and return whether it was confirmed automatically.

        If there is a `denial_reason`, or one is found here, the user is asked instead.
        """
        app = self._app
        proposals = self._proposals
        process_tree = self._guardian.process_tree
        denial_reason = denial_reason or await _detect_user_presence(
            process, process_tree, app.clock()
        )
        action = await proposals.propose(request, "guardian")
        if not are_unprotected(proposals.get_targets(action.action_id), app.config):
            denial_reason = "it now includes a protected process"
        if not self._is_active():
            await proposals.discard(action.action_id, "cancelled", "The crisis has passed.")
        elif denial_reason:
            await proposals.audit_denial(
                action.action_id, "guardian", f"not automatic, since {denial_reason}"
            )
            self._buttons.request_confirmation(
                action, f"Irrlicht asks because {denial_reason}. See `irrlicht confirm`."
            )
        elif app.config.safety.dry_run:
            await proposals.discard(
                action.action_id, "dry_run", "Dry run: this would have been done."
            )
        else:
            await proposals.confirm(action.action_id, "guardian", "crisis")
            return True
        return False


async def _detect_user_presence(
    process: Process, process_tree: ProcessTree, now: float
) -> str | None:
    """Return why the user may be interacting with `process`, or None."""
    relatives = [*process.iter_ancestors(), *process_tree.list_subtree(process)]
    pids = [relative.key.pid for relative in relatives if relative.key.pid != INIT_PID]
    if now - user_presence.get_last_input_time(pids) < MIN_USER_IDLE_S:
        return "its terminal was used in the last 5 minutes"
    foreground_pid = await user_presence.get_focused_pid(Desktop.from_pid(process.key.pid))
    if foreground_pid == 0:
        return None
    if foreground_pid is not None:
        ownership = {
            user_presence.is_window_owner(foreground_pid, relative.key.pid, name)
            for relative in relatives
            for name in (relative.program, relative.name)
        }
        if True in ownership:
            return "its window is in front"
        if None not in ownership:
            return None
    return "it cannot tell which window is in front"
