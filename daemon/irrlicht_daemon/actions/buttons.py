"""Offers actions as the buttons of a desktop notification.

A click confirms only what the notification has stated. The button label is sufficient for a pause,
which loses no work. Any other action first shows its preview in a separate notification.
"""

from functools import partial

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import BUTTON_ACTOR, Button, NotificationPosted
from irrlicht_daemon.core.text import format_count, truncate_text
from irrlicht_daemon.guardian.rules.process_tree import ProcessTree
from irrlicht_ipc.models.actions import Action, ActionRequest
from irrlicht_ipc.models.alerts import Notice

MAX_NAME_CHARS = 24
IMMEDIATE_VERBS = {"pause_process": "Pause", "unpause_process": "Continue"}
"""The button verbs of the action kinds that need no preview."""


class ActionButtons:
    def __init__(self, app: App, process_tree: ProcessTree, proposals: ProposalManager) -> None:
        self._app = app
        self._process_tree = process_tree
        self._proposals = proposals

    def build_buttons(self, notification: Notice) -> list[Button]:
        """Return a button for each action request of `notification`."""
        return [
            Button(
                f"{request.kind} {request.pid} {request.pid_birth} {request.name}",
                self._format_label(request),
                partial(self._on_click, request),
            )
            for request in notification.actions
        ]

    def request_confirmation(self, action: Action, reason: str = "") -> None:
        """Post a notification with the full preview of `action`, and Confirm and Cancel buttons."""
        verb = _get_verb(action.request)
        count_text = (
            f"That is {format_count(action.target_count, 'process')}."
            if len(action.targets) > 1
            else ""
        )
        notification = Notice(
            key=f"action:{action.action_id}",
            level="critical",  # Persists, and ignores quiet hours.
            title=f"{verb} it?",
            body=" ".join(filter(None, (action.preview, count_text, *action.warnings, reason))),
        )
        confirm = partial(self._proposals.confirm, action.action_id, BUTTON_ACTOR)
        cancel = partial(self._proposals.discard, action.action_id, "cancelled", "Cancelled.")
        buttons = Button("confirm", verb, confirm), Button("cancel", "Cancel", cancel)
        self._app.bus.publish(NotificationPosted(notification, buttons))

    def _format_label(self, request: ActionRequest) -> str:
        if request.name:
            name = f"all {request.name}"
        else:
            process = self._process_tree.processes.get(request.pid or 0)
            name = process.name if process else "it"
        ellipsis = "" if request.kind in IMMEDIATE_VERBS else "…"
        return f"{_get_verb(request)} {truncate_text(name, MAX_NAME_CHARS)}{ellipsis}"

    async def _on_click(self, request: ActionRequest) -> None:
        # Unlike `irrlicht stop PID`, a click names no process, so it cannot stop an agent or shell.
        action = await self._proposals.propose(request, "guardian")
        if request.kind in IMMEDIATE_VERBS and not action.warnings:
            await self._proposals.confirm(action.action_id, BUTTON_ACTOR)
        else:
            self.request_confirmation(action)


def _get_verb(request: ActionRequest) -> str:
    return IMMEDIATE_VERBS.get(request.kind, "Stop")
