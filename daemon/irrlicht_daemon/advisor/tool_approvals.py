"""The AI's tool requests that await a person's approval."""

import json
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import NotificationWithdrawn
from irrlicht_ipc.models.advisor import ToolRequest
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.protocol import ErrorCode, RpcError

APPROVAL_TIMEOUT_S = 120
MAX_PENDING_REQUESTS = 10
MAX_ARGUMENTS_CHARS = 20_000
"""Longer arguments are denied without a prompt, because they could not be shown in full."""


@dataclass
class _PendingRequest:
    request: ToolRequest
    allowed: bool = False
    answered: trio.Event = field(default_factory=trio.Event)


class ToolApprovals:
    def __init__(self, app: App, on_change: Callable[[], None]) -> None:
        self._app = app
        self._on_change = on_change
        self._pending: dict[str, _PendingRequest] = {}

    def list_pending_requests(self) -> list[ToolRequest]:
        return [pending.request for pending in self._pending.values()]

    async def request_approval(self, tool: str, arguments: Mapping[str, object]) -> bool:
        """Return whether the user allows `tool` with `arguments`. A timeout counts as a denial."""
        arguments_json = json.dumps(dict(arguments), indent=2, ensure_ascii=False)
        if len(self._pending) >= MAX_PENDING_REQUESTS or len(arguments_json) > MAX_ARGUMENTS_CHARS:
            return False
        request_id = secrets.token_hex(6)
        expires_at = self._app.clock() + APPROVAL_TIMEOUT_S
        request = ToolRequest(
            request_id=request_id, tool=tool, arguments=arguments_json, expires_at=expires_at
        )
        pending = self._pending[request_id] = _PendingRequest(request)
        key = f"advisor:tool:{request_id}"
        body = f"It wants to use {tool}. Answer in the chat."
        self._app.post_notification(
            Notice(key=key, level="info", title="The advisor needs you", body=body)
        )
        self._on_change()
        try:
            with trio.move_on_after(APPROVAL_TIMEOUT_S):
                await pending.answered.wait()
            return pending.allowed
        finally:
            self._pending.pop(request_id, None)
            self._app.bus.publish(NotificationWithdrawn(key))
            self._on_change()

    def resolve_request(self, request_id: str, allow: bool) -> None:
        """Allow or deny the request `request_id`. Raise RpcError if it is not pending."""
        pending = self._pending.pop(request_id, None)
        if not pending:
            message = f"no open tool request {request_id[:80]!r}: it was answered, or it expired"
            raise RpcError(ErrorCode.NOT_FOUND, message)
        pending.allowed = allow
        pending.answered.set()
