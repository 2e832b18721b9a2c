"""The pane that a process runs in: its name, its screen content and its input."""

import re
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass

import msgspec
import trio

from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.terminals import kitty, tmux, wezterm
from irrlicht_daemon.system.terminals.location import (
    INPUT_IDLE_S,
    JumpError,
    Screen,
    TerminalLocation,
    iter_ancestors,
    locate_lines,
)

TIMEOUT_S = 2


@dataclass(frozen=True)
class _Backend:
    name: str
    process_names: str
    address_variable: str
    """The environment variable without which the terminal cannot be queried."""
    read: Callable[[Sequence[TerminalLocation], bool], Awaitable[list[Screen | None]]]
    """Captures several panes of one terminal instance."""
    send: Callable[[TerminalLocation, str, bool], Awaitable[None]]
    name_of: Callable[[TerminalLocation], Awaitable[str]]
    is_in_use: Callable[[TerminalLocation], Awaitable[bool | None]]
    """Whether it was just typed in, or has the keyboard focus where typing is not reported."""
    press_if_unchanged: (
        Callable[[TerminalLocation, str, Screen, Sequence[str]], Awaitable[bool]] | None
    ) = None
    """Only where the check and the key can be one command."""


_BACKENDS = (
    _Backend(
        "tmux",
        tmux.PROCESS_NAMES,
        "TMUX",
        tmux.capture_screens,
        tmux.send,
        tmux.get_pane_name,
        tmux.has_recent_input,
        tmux.press_if_unchanged,
    ),
    _Backend(
        "kitty",
        kitty.KITTY.process_names,
        "KITTY_LISTEN_ON",
        kitty.capture_screens,
        kitty.send,
        kitty.get_pane_name,
        kitty.KITTY.is_focused,
    ),
    _Backend(
        "WezTerm",
        wezterm.WEZTERM.process_names,
        "WEZTERM_UNIX_SOCKET",
        wezterm.capture_screens,
        wezterm.send,
        wezterm.get_pane_name,
        wezterm.WEZTERM.is_focused,
    ),
)


@dataclass(frozen=True, eq=False)
class Pane:
    """A pane of tmux, kitty or WezTerm. Its methods may raise JumpError."""

    backend: _Backend
    location: TerminalLocation

    async def get_name(self) -> str:
        """Return the pane's display name."""
        return await self.backend.name_of(self.location)

    async def paste(self, text: str) -> None:
        await self.backend.send(self.location, text, True)

    async def press(self, keys: str) -> None:
        await self.backend.send(self.location, keys, False)

    async def has_recent_input(self) -> bool:
        """Return whether the user may be typing in the pane."""
        if await self.backend.is_in_use(self.location):
            return True
        if self.backend.press_if_unchanged:
            return False
        return time.time() - user_presence.get_last_input_time(self.location.pids) < INPUT_IDLE_S

    async def press_if_unchanged(self, key: str, screen: Screen, lines: Sequence[str]) -> bool:
        """Press `key` if `lines` are still where `screen` had them, and return whether they are."""
        if self.backend.press_if_unchanged:
            return await self.backend.press_if_unchanged(self.location, key, screen, lines)
        current_screen = (await capture_panes([self]))[self]
        if not isinstance(current_screen, Screen):
            return False
        line_numbers = locate_lines(current_screen, lines)
        if not all(line_numbers.values()) or line_numbers != locate_lines(screen, lines):
            return False
        await self.press(key)
        return True


def find_pane(pid: int) -> Pane | None:
    """Return the pane of `pid`, or None in any other terminal, even one nested in a pane."""
    for ancestor, descendant_pids in iter_ancestors(pid):
        for backend in _BACKENDS:
            if re.fullmatch(backend.process_names, ancestor.name):
                location = TerminalLocation.from_descendants(ancestor, descendant_pids)
                is_same_tty = location.tty is not None and location.tty == os_api.get_terminal(pid)
                return (
                    Pane(backend, location)
                    if is_same_tty and backend.address_variable in location.env
                    else None
                )
    return None


async def capture_panes(
    panes: Iterable[Pane], *, is_styled: bool = False
) -> dict[Pane, Screen | str | None]:
    """Capture `panes`.

    Each maps to its screen, to None if it has closed, or to an error message.
    """
    panes_by_instance = defaultdict(list)
    for pane in panes:
        panes_by_instance[pane.location.owner.key].append(pane)
    results: dict[Pane, Screen | str | None] = {}

    async def capture_group(group: list[Pane]) -> None:
        backend = group[0].backend
        error_message = f"{backend.name} did not answer within {TIMEOUT_S} s."
        with trio.move_on_after(TIMEOUT_S):
            try:
                screens = await backend.read([pane.location for pane in group], is_styled)
                return results.update(zip(group, screens, strict=True))
            except JumpError as error:
                error_message = str(error)
            except msgspec.DecodeError:
                error_message = f"{backend.name} returned output in an unknown format."
        return results.update(dict.fromkeys(group, error_message))

    async with trio.open_nursery() as nursery:
        for group in panes_by_instance.values():
            nursery.start_soon(capture_group, group)
    return results
