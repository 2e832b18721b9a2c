"""Transient systemd user scopes, in which the kernel limits a session's memory.

Each scope is named after its agent process. Failures raise OSError.
"""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

import trio
from jeepney import DBusAddress, HeaderFields, MessageType, new_method_call
from jeepney.io.trio import open_dbus_connection

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.system.linux import kernel

assert sys.platform == "linux"

TIMEOUT_S = 5
POLL_S = 0.05
_CGROUPS = Path("/sys/fs/cgroup")
_INFINITY = 2**64 - 1
_OOM_PROPERTIES = [("OOMPolicy", ("s", "continue")), ("ManagedOOMPreference", ("s", "avoid"))]
"""Without them, systemd stops the scope at its first OOM kill. Versions that lack them do not."""
_NO_SUCH_UNIT = "org.freedesktop.systemd1.NoSuchUnit"
_UNKNOWN_PROPERTY = "org.freedesktop.DBus.Error.PropertyReadOnly"


class _RefusedError(OSError):
    def __init__(self, name: str, text: str) -> None:
        super().__init__(f"systemd refused: {text}")
        self.name = name


def is_in_scope(agent: ProcessKey) -> bool:
    """Return whether `agent` is in its own scope."""
    return kernel.read_cgroup(agent.pid).endswith(f"/{_get_unit_name(agent)}")


def can_enter_scope(agent: ProcessKey) -> bool:
    """Return whether `agent` can enter a scope without leaving a container or a memory limit."""
    if is_in_scope(agent):
        return True
    user_slice = _CGROUPS / f"user.slice/user-{os.getuid()}.slice"
    manager = user_slice / f"user@{os.getuid()}.service"
    cgroup = _CGROUPS / kernel.read_cgroup(agent.pid).lstrip("/")
    source_cgroups = (
        path
        for path in (cgroup, *cgroup.parents)
        if path.is_relative_to(user_slice) and path not in (user_slice, manager)
    )
    return (
        cgroup.is_relative_to(user_slice)
        and not re.search(r"/(docker|libpod|crio)-", str(cgroup))
        and _get_bus_path().is_socket()
        and "memory" in _read_text(manager / "cgroup.controllers").split()
        and not any(map(_has_memory_limit, source_cgroups))
    )


def _has_memory_limit(cgroup: Path) -> bool:
    return any(_read_text(cgroup / name).isdecimal() for name in ("memory.max", "memory.high"))


def read_usage(agent: ProcessKey) -> tuple[int, int]:
    """Return the unreclaimable bytes of the scope of `agent`, and its limit (0 if none)."""
    group = _CGROUPS / kernel.read_cgroup(agent.pid).lstrip("/")
    usage_fields = re.findall(
        r"^(?:anon|shmem) (\d+)", _read_text(group / "memory.stat"), re.MULTILINE
    )
    limit_text = _read_text(group / "memory.max")
    return sum(map(int, usage_fields)), int(limit_text) if limit_text.isdecimal() else 0


async def start(agent: ProcessKey, members: Sequence[ProcessKey], limit_bytes: int) -> None:
    """Create a scope limited to `limit_bytes`, and move `agent` and `members` into it."""

    async def start_unit(extra_properties: Sequence[tuple[str, object]]) -> None:
        live_pids = [key.pid for key in {agent, *members} if _is_alive(key)]
        properties = [
            ("Description", ("s", "An agent's session, limited by Irrlicht")),
            ("PIDs", ("au", live_pids)),
            ("CollectMode", ("s", "inactive-or-failed")),
            *_build_limit_properties(limit_bytes),
            *extra_properties,
        ]
        await _call_systemd(
            "StartTransientUnit", "ssa(sv)a(sa(sv))", _get_unit_name(agent), "fail", properties, []
        )

    try:
        await start_unit(_OOM_PROPERTIES)
    except _RefusedError as error:  # an unknown property, or a member has just exited
        await start_unit([] if error.name == _UNKNOWN_PROPERTY else _OOM_PROPERTIES)
    with trio.move_on_after(TIMEOUT_S):
        while not is_in_scope(agent):  # noqa: ASYNC110
            await trio.sleep(POLL_S)
        return
    raise OSError("systemd did not move the session into its scope")


async def set_limit(agent: ProcessKey, limit_bytes: int | None) -> None:
    """Set the memory limit of the scope of `agent` to `limit_bytes`, or remove it with None."""
    try:
        await _call_systemd(
            "SetUnitProperties",
            "sba(sv)",
            _get_unit_name(agent),
            True,
            _build_limit_properties(limit_bytes),
        )
    except _RefusedError as error:
        if error.name != _NO_SUCH_UNIT:  # a scope is removed when its last process exits
            raise


def _build_limit_properties(limit_bytes: int | None) -> list[tuple[str, object]]:
    """Return the unit properties. Swap is disabled, or a leak would fill it and avoid the limit."""
    memory, swap = (_INFINITY, _INFINITY) if limit_bytes is None else (limit_bytes, 0)
    return [("MemoryMax", ("t", memory)), ("MemorySwapMax", ("t", swap))]


async def _call_systemd(method: str, signature: str, *arguments: object) -> None:
    name = "org.freedesktop.systemd1"
    manager = DBusAddress("/org/freedesktop/systemd1", name, f"{name}.Manager")
    try:
        with trio.fail_after(TIMEOUT_S):
            async with await open_dbus_connection(
                f"unix:path={quote(str(_get_bus_path()))}"
            ) as connection:
                serial = next(connection.outgoing_serial)
                call = new_method_call(manager, method, signature, arguments)
                await connection.send(call, serial=serial)
                reply = await connection.receive()
                while reply.header.fields.get(HeaderFields.reply_serial) != serial:
                    reply = await connection.receive()
    except (
        trio.TooSlowError,
        trio.EndOfChannel,
        trio.BrokenResourceError,
        ValueError,  # jeepney's, for failed authentication
        ExceptionGroup,
    ) as error:
        raise OSError("systemd does not answer on the session bus") from error
    if reply.header.message_type is MessageType.error:
        cause = reply.header.fields[HeaderFields.error_name]
        raise _RefusedError(cause, reply.body[0] if reply.body else cause)


def _get_unit_name(agent: ProcessKey) -> str:
    return f"irrlicht-session-{agent.pid}-{agent.start_time}.scope"


def _get_bus_path() -> Path:
    return Path(os.environ.get("XDG_RUNTIME_DIR") or "/nonexistent", "bus")


def _is_alive(key: ProcessKey) -> bool:
    process = kernel.read_stat(key.pid)
    return process is not None and process.key == key


def _read_text(path: Path) -> str:
    with suppress(OSError):
        return path.read_text().strip()
    return ""
