"""Enforces the access rules of the method table in `irrlicht_ipc.protocol`.

A call passes two checks, and handlers make none of their own:

1. `check_channel`, before its parameters are parsed: the connection is one of `Method.channels`.
2. `check_caller`, once the target machine is known: the caller is one of `Method.callers`, or of
   `Method.forwarded_callers` if the call is about a linked host.
"""

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from irrlicht_ipc import protocol
from irrlicht_ipc.protocol import Callers, Channel, ErrorCode, Method, RpcError

_CHANNEL_LIMITS = {
    Channel.SOCKET: "this method is not served on the Unix socket",
    Channel.OVERLOADED_SOCKET: "too many clients are connected",
    Channel.LOOPBACK_DASHBOARD: "a browser can only read and chat",
    Channel.NETWORK_DASHBOARD: "this address shows only states and figures",
}
_EQUIVALENT_COMMANDS = {
    protocol.ACTIONS_PROPOSE.name: "stop",
    protocol.ACTIONS_CONFIRM.name: "confirm",
    protocol.ACTIONS_CANCEL.name: "confirm",
    protocol.PROMPTS_ANSWER.name: "approve",
    protocol.ADVISOR_PERMIT.name: "ask",
    protocol.SESSIONS_JUMP.name: "jump",
    protocol.SESSIONS_REPLY.name: "reply",
    protocol.SESSIONS_DISMISS.name: "dismiss",
    protocol.SESSIONS_UNDISMISS.name: "dismiss --undo",
    protocol.SESSIONS_OPEN.name: "open",
    protocol.ALERTS_SNOOZE.name: "alerts",
    protocol.ALERTS_ACCEPT.name: "alerts",
    protocol.LEFTOVERS_KEEP.name: "leftovers",
    protocol.RECOVERY_RESUME.name: "resume",
    protocol.RECOVERY_FORGET.name: "resume",
    protocol.CONFIG_SET.name: "config set",
}


def check_channel(method: Method[Any, Any], channel: Channel) -> None:
    """Raise RpcError unless `method` is served on `channel`."""
    if channel in method.channels:
        return
    command = f"irrlicht {_EQUIVALENT_COMMANDS.get(method.name, '')}".strip()
    hint = f"On the machine itself, use the popover or `{command}`."
    raise RpcError(ErrorCode.REFUSED, f"{_CHANNEL_LIMITS[channel]}. {hint}")


async def check_caller(
    allowed: Callers,
    get_denial_reason: Callable[[], str | None],
    audit_denial: Callable[[str], Awaitable[object]],
    host_name: str | None = None,
) -> None:
    """Raise RpcError unless the caller is one of `allowed`.

    Args:
        allowed: The method's rule for the target machine.
        get_denial_reason: Returns why the caller is not a person, or None. It scans processes, so
            it is called only if the rule requires a person.
        audit_denial: Is awaited with that reason if the rule is `PERSON_AUDITED`.
        host_name: The linked host that the call is about, if any.
    """
    if allowed is Callers.ANYONE:
        return
    if allowed is Callers.NOBODY:
        message = f"that is on {host_name}; do it there" if host_name else "this method is disabled"
        raise RpcError(ErrorCode.REFUSED, message)
    reason = get_denial_reason()
    if reason is None:
        return
    if allowed is Callers.PERSON_AUDITED:
        with trio.CancelScope(shield=True):  # the denial is audited even if the client exits
            await audit_denial(reason)
    raise RpcError(ErrorCode.REFUSED, reason)
