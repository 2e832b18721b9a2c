"""Notifications on macOS, through Hammerspoon, terminal-notifier or AppleScript, in that order."""

import shlex
import sys
import textwrap
from collections.abc import Awaitable, Callable, Sequence
from urllib.parse import quote

import trio

from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.notification_events import Button
from irrlicht_daemon.notifications.backends.common import NotifyError, get_level_colour, run_program
from irrlicht_daemon.system.programs import find
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.paths import Paths

MAX_DISPLAYED = 256
_SOUNDS = {"info": "Pop", "warning": "Funk", "critical": "Sosumi"}
_DURATIONS_S = {"info": 5, "warning": 10, "critical": 15}
_ALERT_COLUMNS = 70
"""Hammerspoon does not wrap an alert's lines."""

_ShowFunction = Callable[[Notice, NotificationSettings], Awaitable[None]]
_RemoveFunction = Callable[[str], Awaitable[None]]


class MacBackend:
    """The macOS back end. It passes the error of a program that it skips to `report_error`."""

    HINT = 'Put `require("hs.ipc")` in Hammerspoon\'s config, or install terminal-notifier.'

    def __init__(self, report_error: Callable[[str], None]) -> None:
        self._report_error = report_error
        self._remove_functions: dict[str, _RemoveFunction] = {}
        self._alert_deadlines: dict[str, float] = {}

    async def show(
        self, notification: Notice, settings: NotificationSettings, buttons: Sequence[Button] = ()
    ) -> None:
        """Display `notification`. `buttons` is ignored, since none of the programs supports any."""
        now = trio.current_time()
        self._alert_deadlines = {
            key: deadline for key, deadline in self._alert_deadlines.items() if deadline > now
        }
        if notification.is_update:
            # Only Hammerspoon can update the text silently. The others would show a new banner.
            if notification.key in self._alert_deadlines and await _is_hammerspoon_running():
                await _show_alert(
                    notification, settings, self._alert_deadlines[notification.key] - now
                )
            return
        await self.withdraw(notification.key)  # another program may display the previous one
        candidates: list[tuple[_ShowFunction, _RemoveFunction]] = []
        if settings.use_hammerspoon and await _is_hammerspoon_running():
            candidates.append((_show_alert, _remove_alert))
        if settings.fallback_to_terminal_notifier and find("terminal-notifier"):
            candidates.append((_show_banner, _remove_banner))
        for show, remove in candidates:
            try:
                await show(notification, settings)
            except NotifyError as error:
                self._report_error(str(error))
                continue
            put_bounded(self._remove_functions, notification.key, remove, MAX_DISPLAYED)
            if remove is _remove_alert:
                self._alert_deadlines[notification.key] = (
                    trio.current_time() + _DURATIONS_S[notification.level]
                )
            return
        await _show_with_applescript(notification, settings)

    async def check(self) -> None:
        """Do nothing: osascript always exists, and macOS does not report its permission."""

    async def withdraw(self, key: str) -> None:
        self._alert_deadlines.pop(key, None)
        remove = self._remove_functions.pop(key, None)
        if remove:
            try:
                await remove(key)
            except NotifyError as error:
                self._report_error(str(error))


def quote_lua_string(text: str) -> str:
    """Return `text` as a Lua literal, with every byte escaped except letters, digits and spaces."""
    characters = (
        chr(byte) if byte == ord(" ") or bytes([byte]).isalnum() else f"\\{byte:03}"
        for byte in text.encode()
    )
    return f'"{"".join(characters)}"'


async def _is_hammerspoon_running() -> bool:
    """Return whether Hammerspoon is running. If it is not, `hs` would prompt to start it."""
    if not find("hs"):
        return False
    try:
        await run_program("pgrep", "-x", "Hammerspoon")
    except NotifyError:
        return False
    return True


async def _show_alert(
    notification: Notice, settings: NotificationSettings, remaining_s: float = 0
) -> None:
    lines = f"{notification.title}\n{notification.body}".splitlines()
    text = quote_lua_string("\n".join(textwrap.fill(line, _ALERT_COLUMNS) for line in lines))
    border_colour = get_level_colour(notification, settings) or "#FFFFFF"
    stroke = f'strokeColor = {{hex = "{border_colour}"}}, strokeWidth = 8'
    style = f"{{{stroke}, textSize = 20, radius = 12}}"
    variable = _format_alert_variable(notification.key)
    duration_s = remaining_s or _DURATIONS_S[notification.level]
    script = ["IrrlichtAlerts = IrrlichtAlerts or {}"]
    if notification.is_update:
        script.append(f"hs.alert.closeSpecific({variable}, 0)")
    script.append(f"{variable} = hs.alert.show({text}, {style}, {duration_s:g})")
    if settings.sound and not notification.is_update:
        script.append(f'local sound = hs.sound.getByName("{_SOUNDS[notification.level]}")')
        script.append("if sound then sound:play() end")
    await run_program("hs", "-c", "; ".join(script))


async def _remove_alert(key: str) -> None:
    if await _is_hammerspoon_running():
        variable = _format_alert_variable(key)
        script = f"if IrrlichtAlerts then hs.alert.closeSpecific({variable}); {variable} = nil end"
        await run_program("hs", "-c", script)


def _format_alert_variable(key: str) -> str:
    return f'IrrlichtAlerts["{_format_group_id(key)}"]'


async def _show_banner(notification: Notice, settings: NotificationSettings) -> None:
    # terminal-notifier parses a value as an option or a property list unless it starts with a
    # backslash, which it strips.
    text = ["-title", f"\\{notification.title}", "-message", f"\\{notification.body}"]
    sound = ["-sound", _SOUNDS[notification.level]] if settings.sound else []
    click = (
        ["-execute", _build_jump_command(notification.session_id)]
        if notification.session_id
        else []
    )
    await run_program(
        "terminal-notifier", *text, "-group", _format_group_id(notification.key), *sound, *click
    )


def _build_jump_command(session_id: str) -> str:
    """Return the shell command that focuses the terminal of `session_id`.

    terminal-notifier accepts only a shell command, and runs it without the daemon's environment.
    """
    home = f"IRRLICHT_HOME={Paths.from_environment().state}"
    jump = [sys.executable, "-m", "irrlicht_cli", "jump", "--", session_id]
    return shlex.join(["/usr/bin/env", home, *jump])


async def _remove_banner(key: str) -> None:
    await run_program("terminal-notifier", "-remove", _format_group_id(key))


def _format_group_id(key: str) -> str:
    return f"irrlicht-{quote(key, errors='backslashreplace')}"


async def _show_with_applescript(notification: Notice, settings: NotificationSettings) -> None:
    command = "display notification (item 2 of argv) with title (item 1 of argv)"
    if settings.sound:
        command += f' sound name "{_SOUNDS[notification.level]}"'
    script = ["-e", "on run argv", "-e", command, "-e", "end run"]
    await run_program("osascript", *script, "--", notification.title, notification.body)
