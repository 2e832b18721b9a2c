"""JSON-RPC 2.0 over any transport. Each incoming message produces at most one response."""

import inspect
import json
import logging
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import pydantic_core
import trio
from pydantic import ValidationError

from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.process import PeerCredentials
from irrlicht_daemon.server import access
from irrlicht_ipc import __version__
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.daemon import Snapshot
from irrlicht_ipc.protocol import (
    NOTIFICATIONS,
    Callers,
    Channel,
    ErrorCode,
    Method,
    Notification,
    RpcError,
)

MAX_BATCH = 100

log = logging.getLogger(__name__)

Id = str | float | None
View = Callable[[Any], Model]
"""The part of a result or notification that a caller may see."""


def identity_view(message: Model) -> Model:
    """Return `message` unchanged. This is the `View` of a caller that may see everything."""
    return message


@dataclass
class Caller:
    """The client that makes a call, with its access rights."""

    process: PeerCredentials | None
    """Known only on the Unix socket."""
    subscribe: Callable[[], None]
    get_denial_reason: Callable[[], str | None]
    """Returns why this caller does not count as a person, or None if it does."""
    channel: Channel
    view: View = identity_view
    """Filters each result for this caller."""
    disconnected: trio.Event = field(default_factory=trio.Event)
    """Set at the end of the caller's input, for example when it exits."""
    linked_from: str | None = None
    """The machine name of a linked daemon. It receives only local state, which prevents loops."""

    @property
    def name(self) -> str:
        """The caller's description in the audit log."""
        return f"pid {self.peer.pid}" + (f" for {self.linked_from}" if self.linked_from else "")

    @property
    def peer(self) -> PeerCredentials:
        if self.process is None:
            raise RpcError(ErrorCode.REFUSED, "this method requires the Unix socket")
        return self.process

    def is_person(self) -> bool:
        """Return whether to attribute this call to the user. Access is checked elsewhere."""
        return self.get_denial_reason() is None


type DenialAuditor[P: Params] = Callable[[P, Caller, str], Awaitable[object]]
"""Writes a denied call and the reason to the audit log. Raises RpcError if its target is gone."""
type Handler[P: Params, R: Model] = Callable[[P, Caller], R | Awaitable[R]]
Transport = Callable[[Notification], None]


class Relay(Protocol):
    """Sits between the clients and the features, and merges remote and local state."""

    async def call(
        self,
        method: Method[Any, Any],
        params: Params,
        caller: Caller,
        call_local: Callable[[], Awaitable[Model]],
    ) -> Model: ...

    def merge_notification(self, local_notification: Notification) -> Notification | None: ...


class Dispatcher:
    """The registry of methods, notifications and snapshot fields, shared by all transports."""

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self.relay: Relay | None = None
        self._transports: list[Transport] = []
        self._link_transports: list[Transport] = []
        self._snapshot_getters: dict[str, Callable[[], object]] = {}
        self._savers: dict[str, list[Callable[[], Awaitable[None]]]] = {}
        self._handlers: dict[str, tuple[Method[Any, Any], Handler[Any, Any]]] = {}
        self._denial_auditors: dict[str, DenialAuditor[Any]] = {}

    def serve[P: Params, R: Model](
        self,
        method: Method[P, R],
        handler: Handler[P, R],
        *,
        audit_denial: DenialAuditor[P] | None = None,
    ) -> None:
        """Register `handler`. A `PERSON_AUDITED` method, and no other, takes `audit_denial`."""
        if (method.callers is Callers.PERSON_AUDITED) != (audit_denial is not None):
            raise ValueError(f"{method.name}: pass audit_denial exactly if it is PERSON_AUDITED")
        self._handlers[method.name] = method, handler
        if audit_denial:
            self._denial_auditors[method.name] = audit_denial

    def save_before_reply(
        self, save: Callable[[], Awaitable[None]], *methods: Method[Any, Any]
    ) -> None:
        """Await `save` after each successful call of `methods`, so its effect survives SIGKILL.

        `save` must report a write error instead of raising it: the call has already taken effect.
        """
        for method in methods:
            self._savers.setdefault(method.name, []).append(save)

    def forward(self, **event_types: type) -> None:
        """Send each event of `event_types` to subscribers as the notification its keyword names."""
        for name, event_type in event_types.items():
            self._bus.subscribe(partial(self._forward_event, name), event_type)

    def add_to_snapshot(self, **getters: Callable[[], object]) -> None:
        """Register `getters`, each of which returns the snapshot field that its keyword names.

        They are synchronous, so that no change can occur while a snapshot is built.
        """
        self._snapshot_getters |= getters

    def get_snapshot_field(self, name: str) -> Any:
        """Return the local value of the snapshot field `name`."""
        return self._snapshot_getters[name]()

    def subscribe(self, caller: Caller) -> Snapshot:
        """Subscribe `caller` to notifications, and return a snapshot of the current state."""
        caller.subscribe()
        fields = {name: getter() for name, getter in self._snapshot_getters.items()}
        return Snapshot.model_validate({"version": __version__, **fields})

    @contextmanager
    def attach_transport(self, transport: Transport, *, to_links: bool = False) -> Iterator[None]:
        """Pass notifications to `transport` during the block: those for linked daemons if
        `to_links`, else those for clients.
        """
        transports = self._link_transports if to_links else self._transports
        transports.append(transport)
        try:
            yield
        finally:
            transports.remove(transport)

    def broadcast(self, notification: Notification) -> None:
        """Send `notification` to the clients, but not to linked daemons."""
        for transport in tuple(self._transports):
            transport(notification)

    def _forward_event(self, name: str, event: object) -> None:
        """Send `event` as the notification `name`.

        Its fields are the parameters, unless one of them is the whole parameter model.
        """
        model, fields = NOTIFICATIONS[name], vars(event)
        params = next((value for value in fields.values() if type(value) is model), None) or model(
            **fields
        )
        local_notification = Notification(name, params)
        for transport in self._link_transports:
            transport(local_notification)
        merged = (
            self.relay.merge_notification(local_notification) if self.relay else local_notification
        )
        if merged:
            self.broadcast(merged)

    def list_methods(self) -> list[Method[Any, Any]]:
        return [method for method, _ in self._handlers.values()]

    async def handle_message(self, message: bytes, caller: Caller) -> bytes | None:
        """Handle the request or batch in `message`, and return the encoded response, if any.

        This yields only where a handler does, so a snapshot is sent before any change to it.
        """
        try:
            request = pydantic_core.from_json(message, allow_inf_nan=False, cache_strings=False)
        except ValueError as error:
            return encode_error(None, ErrorCode.PARSE_ERROR, f"not JSON: {error}")
        if not isinstance(request, list):
            return await self._handle_request(request, caller)
        if not 0 < len(request) <= MAX_BATCH:
            return encode_error(
                None, ErrorCode.INVALID_REQUEST, f"a batch must have 1 to {MAX_BATCH} calls"
            )
        replies = []
        for batch_item in request:
            reply = await self._handle_request(batch_item, caller)
            if reply:
                replies.append(reply)
        return b"[%s]" % b",".join(replies) if replies else None

    async def call_local[P: Params, R: Model](
        self, method: Method[P, R], params: P, caller: Caller
    ) -> R:
        """Check the access of `caller`, and return the local result of `method`."""

        async def audit_denial(reason: str) -> None:
            await self._denial_auditors[method.name](params, caller, reason)

        await access.check_caller(method.callers, caller.get_denial_reason, audit_denial)
        return_value = self._handlers[method.name][1](params, caller)
        answer: R = await return_value if inspect.isawaitable(return_value) else return_value
        for save in self._savers.get(method.name, ()):
            await save()
        return answer

    async def _handle_request(self, request: object, caller: Caller) -> bytes | None:
        fields = request if isinstance(request, dict) else {}
        call_id = fields.get("id")
        name = fields.get("method")
        params = fields.get("params", {})
        if type(call_id) not in (str, int, float, type(None)) or call_id in (math.inf, -math.inf):
            return encode_error(
                None, ErrorCode.INVALID_REQUEST, '"id" must be a string, a finite number or null'
            )
        if fields.get("jsonrpc") != "2.0" or not isinstance(name, str):
            hint = 'a request must be an object with "jsonrpc": "2.0" and a "method" string'
            return encode_error(call_id, ErrorCode.INVALID_REQUEST, hint)
        try:
            result = await self._call(name, params, caller)
            reply = b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (
                json.dumps(call_id).encode(),
                result,
            )
        except RpcError as error:
            reply = encode_error(call_id, error.code, str(error), error.data)
        except Exception:
            log.exception("%s failed", name)
            reply = encode_error(call_id, ErrorCode.INTERNAL_ERROR, "internal error; see the log")
        return reply if "id" in fields else None

    async def _call(self, name: str, params: object, caller: Caller) -> bytes:
        if name not in self._handlers:
            raise RpcError(ErrorCode.METHOD_NOT_FOUND, f"no method {name[:80]!r}; see rpc.discover")
        method, _ = self._handlers[name]
        access.check_channel(method, caller.channel)
        if not isinstance(params, dict) and params not in (None, []):
            raise RpcError(
                ErrorCode.INVALID_PARAMS, '"params" must be an object with named parameters'
            )
        try:
            parsed_params = method.params.model_validate(params or {})
        except ValidationError as error:
            messages = (
                f"{'.'.join(map(str, details['loc']))}: {details['msg']}"
                for details in error.errors()[:5]
            )
            raise RpcError(ErrorCode.INVALID_PARAMS, "; ".join(messages)) from error
        call_local = partial(self.call_local, method, parsed_params, caller)
        try:
            result = await (
                self.relay.call(method, parsed_params, caller, call_local)
                if self.relay
                else call_local()
            )
        except RpcError as error:
            if caller.view is identity_view:
                raise
            # The message may reveal what the view omits, such as the branches that match a name.
            raise RpcError(
                error.code, "the call failed; repeat it on the daemon's machine for details"
            ) from None
        return caller.view(result).model_dump_json().encode()


def encode_error(
    call_id: Id, code: int, message: str, data: dict[str, object] | None = None
) -> bytes:
    """Return an encoded JSON-RPC error response."""
    error: dict[str, object] = {"code": code, "message": message}
    if data is not None:
        error["data"] = data
    reply = {"jsonrpc": "2.0", "id": call_id, "error": error}
    return json.dumps(reply).encode()


def encode_notification(notification: Notification) -> bytes:
    """Return `notification` as an encoded JSON-RPC message."""
    method = notification.method.encode()
    params = notification.params.model_dump_json().encode()
    return b'{"jsonrpc":"2.0","method":"%s","params":%s}' % (method, params)
