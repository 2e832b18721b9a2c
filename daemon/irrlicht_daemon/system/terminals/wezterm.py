"""Controls WezTerm through `wezterm cli`, which selects a pane but cannot raise its window."""

import re
import socket
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals import window
from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Screen,
    Terminal,
    TerminalLocation,
)
from irrlicht_daemon.system.user_presence import WEZTERM_SERVER_PATTERN

_GUI_NAME = "wezterm-gui"


class _Client(msgspec.Struct):
    hostname: str = ""
    pid: int = 0
    focused_pane_id: int | None = None


class _Pane(msgspec.Struct):
    pane_id: int
    title: str


async def _focus_pane(pane_location: TerminalLocation) -> FocusResult:
    await _run_wezterm(pane_location, "activate-pane", "--pane-id", _get_pane_id(pane_location))
    try:
        is_exact_window = await window.raise_window(await _find_window_location(pane_location))
    except JumpError as error:
        return FocusResult("nothing", f"Its WezTerm pane is selected. {error}")
    if is_exact_window:
        return FocusResult("pane", "Went to its WezTerm pane.")
    return FocusResult("window", "Its WezTerm pane is selected, but may be in another window.")


async def _has_focus(pane_location: TerminalLocation) -> bool | None:
    pane_id = _get_pane_id(pane_location)
    all_clients = await _list_clients(pane_location)
    clients = [client for client in all_clients if str(client.focused_pane_id) == pane_id]
    if not _is_under_mux_server(pane_location):
        return bool(clients) and await window.has_focus(pane_location)
    focus_states = set()
    for client in clients:
        location = _locate_client(pane_location, client)
        focus_states.add(await window.has_focus(location) if location else None)
    if True in focus_states:
        return True
    return None if None in focus_states else False


def _is_under_mux_server(pane_location: TerminalLocation) -> bool:
    """The mux server has no window: its panes are displayed by the GUIs that connect to it."""
    return bool(re.fullmatch(WEZTERM_SERVER_PATTERN, pane_location.owner.name))


async def _list_clients(pane_location: TerminalLocation) -> list[_Client]:
    output = await _run_wezterm(pane_location, "list-clients", "--format", "json")
    try:
        return msgspec.json.decode(output, type=list[_Client])
    except msgspec.DecodeError as error:
        raise JumpError("WezTerm did not list its clients.") from error


def _locate_client(pane_location: TerminalLocation, client: _Client) -> TerminalLocation | None:
    """Return `pane_location` with the client's GUI as its owner, or None unless that is local."""
    process = os_api.read_stat(client.pid) if client.hostname == socket.gethostname() else None
    if not process or process.name != _GUI_NAME:
        return None
    process_context = os_api.read_context(client.pid)
    return replace(pane_location, owner=process, env=process_context.env if process_context else {})


async def _find_window_location(pane_location: TerminalLocation) -> TerminalLocation:
    """Return the location whose terminal process owns the pane's window."""
    if _is_under_mux_server(pane_location):
        for client in await _list_clients(pane_location):
            location = _locate_client(pane_location, client)
            if location:
                return location
    return pane_location


async def get_pane_name(pane_location: TerminalLocation) -> str:
    return f"WezTerm {_get_pane_id(pane_location)}"


async def send(pane_location: TerminalLocation, text: str, is_paste: bool) -> None:
    """Send `text` to the pane, as a bracketed paste if `is_paste`."""
    paste_options = () if is_paste else ("--no-paste",)
    await _run_wezterm(
        pane_location,
        "send-text",
        "--pane-id",
        _get_pane_id(pane_location),
        *paste_options,
        stdin=text,
    )


async def capture_screens(
    locations: Sequence[TerminalLocation], is_styled: bool
) -> list[Screen | None]:
    """Capture the panes at `locations`, all of one instance. A closed pane yields None."""
    get_text = ("get-text", "--escapes") if is_styled else ("get-text",)
    panes = msgspec.json.decode(
        await _run_wezterm(locations[0], "list", "--format", "json"), type=list[_Pane]
    )
    titles = {str(pane.pane_id): pane.title for pane in panes}
    results: list[Screen | None] = []
    for pane_location in locations:
        pane_id = _get_pane_id(pane_location)
        if pane_id in titles:
            text = await _run_wezterm(pane_location, *get_text, "--pane-id", pane_id)
            results.append(Screen(titles[pane_id], text))
        else:
            results.append(None)
    return results


def _get_pane_id(pane_location: TerminalLocation) -> str:
    pane_id = pane_location.env.get("WEZTERM_PANE", "")
    if not pane_id.isdecimal() or "WEZTERM_UNIX_SOCKET" not in pane_location.env:
        raise JumpError("WezTerm did not name the pane.")
    return pane_id


async def _run_wezterm(pane_location: TerminalLocation, *command: str, stdin: str = "") -> str:
    instance_env = {"WEZTERM_UNIX_SOCKET": pane_location.env["WEZTERM_UNIX_SOCKET"]}
    return await pane_location.run_program(
        "wezterm", "cli", "--no-auto-start", *command, env=instance_env, stdin=stdin
    )


WEZTERM = Terminal(f"{_GUI_NAME}|{WEZTERM_SERVER_PATTERN}", _focus_pane, _has_focus)
