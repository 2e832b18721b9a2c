"""Lists and raises windows on sway, Hyprland, KWin and X11. Wayland has no protocol for it."""

import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec import Struct, field

from irrlicht_daemon.system.terminals.location import JumpError, TerminalLocation, Window

_SOCKET_VARIABLES = ("SWAYSOCK", "HYPRLAND_INSTANCE_SIGNATURE")


@dataclass(frozen=True)
class WindowSystem:
    """A backend that lists and activates windows. Both functions may raise JumpError."""

    name: str
    list_windows: Callable[[TerminalLocation], Awaitable[list[Window]]]
    activate: Callable[[TerminalLocation, str], Awaitable[object]]


class _SwayNode(Struct):
    id: int
    pid: int = 0
    focused: bool = False
    nodes: list[_SwayNode] = []
    floating_nodes: list[_SwayNode] = []

    def walk(self) -> Iterator[_SwayNode]:
        yield self
        for child in (*self.nodes, *self.floating_nodes):
            yield from child.walk()


class _HyprlandClient(Struct):
    address: str
    pid: int
    recency: int = field(default=-1, name="focusHistoryID")


async def _run_client(location: TerminalLocation, *command: str) -> str:
    env = {name: location.env[name] for name in _SOCKET_VARIABLES if name in location.env}
    return await location.run_program(*command, env=env)


async def _list_sway_windows(location: TerminalLocation) -> list[Window]:
    tree = msgspec.json.decode(
        await _run_client(location, "swaymsg", "-rt", "get_tree"), type=_SwayNode
    )
    return [Window(str(node.id), node.pid, node.focused) for node in tree.walk() if node.pid]


async def _list_hyprland_windows(location: TerminalLocation) -> list[Window]:
    output = await _run_client(location, "hyprctl", "-j", "clients")
    clients = sorted(
        msgspec.json.decode(output, type=list[_HyprlandClient]), key=lambda client: client.recency
    )
    return [Window(client.address, client.pid, client.recency == 0) for client in clients]


async def _activate_hyprland_window(location: TerminalLocation, handle: str) -> None:
    """Focus the window `handle`. With a Lua config (0.55 or later), only the second form works."""
    window = f"address:{int(handle, 16):#x}"
    for dispatch_command in (f"focuswindow {window}", f'hl.dsp.focus({{ window = "{window}" }})'):
        with suppress(JumpError):
            if await _run_client(location, "hyprctl", "dispatch", dispatch_command) == "ok":
                return
    raise JumpError("Hyprland did not bring the window forward.")


def _build_helper_backend(name: str, module: str) -> WindowSystem:
    async def run_helper(location: TerminalLocation, *arguments: str) -> str:
        helper = "-P", "-m", f"irrlicht_daemon.system.terminals.{module}"
        return await location.run_program(sys.executable, *helper, *arguments, name=name)

    async def list_windows(location: TerminalLocation) -> list[Window]:
        return msgspec.json.decode(await run_helper(location), type=list[Window])

    return WindowSystem(name, list_windows, run_helper)


SWAY = WindowSystem(
    "sway",
    _list_sway_windows,
    lambda location, handle: _run_client(location, "swaymsg", f"[con_id={handle}] focus"),
)
HYPRLAND = WindowSystem("Hyprland", _list_hyprland_windows, _activate_hyprland_window)
KWIN = _build_helper_backend("KWin", "kwin")
X11 = _build_helper_backend("X11", "x11")


def detect_window_system(env: Mapping[str, str]) -> WindowSystem | None:
    """Return the backend for `env`. Under other compositors, X11 reaches the XWayland windows."""
    if env.get("WAYLAND_DISPLAY"):
        for variable, system in zip(_SOCKET_VARIABLES, (SWAY, HYPRLAND), strict=True):
            if env.get(variable):
                return system
        if "KDE" in env.get("XDG_CURRENT_DESKTOP", ""):
            return KWIN
    return X11 if env.get("DISPLAY") else None
