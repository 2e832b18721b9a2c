"""Controls kitty through its remote control. kitty's term for a pane is "window"."""

from collections.abc import Sequence

import msgspec

from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Screen,
    Terminal,
    TerminalLocation,
)


class _Node(msgspec.Struct):
    """An OS window, a tab or a pane, as `kitty @ ls` prints it."""

    id: int
    is_focused: bool
    title: str = ""
    tabs: list[_Node] = []
    windows: list[_Node] = []


async def _focus_pane(location: TerminalLocation) -> FocusResult:
    await _run_kitty(location, "focus-window", "--match", f"id:{_get_pane_id(location)}")
    return FocusResult("pane", "Went to its kitty window.")


async def _has_focus(location: TerminalLocation) -> bool:
    pane_id = _get_pane_id(location)
    os_windows = msgspec.json.decode(await _run_kitty(location, "ls"), type=list[_Node])
    # Each tab has a focused pane of its own.
    tabs = (
        tab
        for os_window in os_windows
        if os_window.is_focused
        for tab in os_window.tabs
        if tab.is_focused
    )
    return any(pane.is_focused and str(pane.id) == pane_id for tab in tabs for pane in tab.windows)


async def get_pane_name(location: TerminalLocation) -> str:
    return f"kitty {_get_pane_id(location)}"


async def send(location: TerminalLocation, text: str, is_paste: bool) -> None:
    """Send `text` to the pane, as a bracketed paste if `is_paste`."""
    data = f"\x1b[200~{text}\x1b[201~" if is_paste else text
    await _run_kitty(
        location, "send-text", "--match", f"id:{_get_pane_id(location)}", "--stdin", stdin=data
    )


async def capture_screens(
    locations: Sequence[TerminalLocation], is_styled: bool
) -> list[Screen | None]:
    """Capture the panes at `locations`, all of one instance. A closed pane yields None."""
    get_text = ("get-text", "--ansi") if is_styled else ("get-text",)
    os_windows = msgspec.json.decode(await _run_kitty(locations[0], "ls"), type=list[_Node])
    tabs = (tab for os_window in os_windows for tab in os_window.tabs)
    titles = {str(pane.id): pane.title for tab in tabs for pane in tab.windows}
    results: list[Screen | None] = []
    for location in locations:
        pane_id = _get_pane_id(location)
        if pane_id in titles:
            text = await _run_kitty(location, *get_text, "--match", f"id:{pane_id}")
            results.append(Screen(titles[pane_id], text))
        else:
            results.append(None)
    return results


def _get_pane_id(location: TerminalLocation) -> str:
    pane_id = location.env.get("KITTY_WINDOW_ID", "")
    if not pane_id.isdecimal():
        raise JumpError("kitty did not name the pane.")
    return pane_id


async def _run_kitty(location: TerminalLocation, *command: str, stdin: str = "") -> str:
    address = location.env.get("KITTY_LISTEN_ON", "")
    if not address.startswith("unix:"):
        raise JumpError("To reach the pane, set allow_remote_control and listen_on in kitty.conf.")
    return await location.run_program("kitty", "@", "--to", address, *command, stdin=stdin)


KITTY = Terminal(r"\.?kitty(-wrapped)?", _focus_pane, _has_focus)
