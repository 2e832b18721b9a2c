"""Controls iTerm2 and Terminal through AppleScript. The tty is passed to fixed scripts."""

from irrlicht_daemon.system.terminals import window
from irrlicht_daemon.system.terminals.location import (
    FocusResult,
    JumpError,
    Terminal,
    TerminalLocation,
)
from irrlicht_daemon.system.user_presence import ITERM_NAME, ITERM_SERVER_PATTERN

_ITERM_FOCUS = """
on run {targetTty}
    tell application id "com.googlecode.iterm2"
        repeat with aWindow in windows
            repeat with aTab in tabs of aWindow
                repeat with aPane in sessions of aTab
                    if tty of aPane is targetTty then
                        tell aPane to select
                        tell aTab to select
                        tell aWindow to select
                        activate
                        return true
                    end if
                end repeat
            end repeat
        end repeat
    end tell
    return false
end run
"""
_ITERM_HAS_FOCUS = """
on run {targetTty}
    tell application id "com.googlecode.iterm2"
        return frontmost and (tty of current session of current window) is targetTty
    end tell
end run
"""
_TERMINAL_FOCUS = """
on run {targetTty}
    tell application id "com.apple.Terminal"
        repeat with aWindow in windows
            repeat with aTab in tabs of aWindow
                if tty of aTab is targetTty then
                    set selected of aTab to true
                    set miniaturized of aWindow to false
                    set frontmost of aWindow to true
                    activate
                    return true
                end if
            end repeat
        end repeat
    end tell
    return false
end run
"""
_TERMINAL_HAS_FOCUS = """
on run {targetTty}
    tell application id "com.apple.Terminal"
        return frontmost and (tty of selected tab of front window) is targetTty
    end tell
end run
"""


def _build_terminal(
    label: str, process_names: str, focus_script: str, check_script: str
) -> Terminal:
    has_consent = False
    """macOS prompts for consent at the first script, so that must be a jump by the user."""

    async def is_in_front(location: TerminalLocation) -> bool | None:
        if has_consent:
            return await _run_script(check_script, location)
        return False if await window.has_focus(location) is False else None

    async def focus_tab(location: TerminalLocation) -> FocusResult:
        nonlocal has_consent
        is_found = await _run_script(focus_script, location)
        has_consent = True
        if not is_found:
            raise JumpError(f"{label} has no tab with {location.tty}.")
        return FocusResult("pane", f"Went to its {label} tab.")

    return Terminal(process_names, focus_tab, is_in_front)


async def _run_script(script: str, location: TerminalLocation) -> bool:
    if not location.tty:
        raise JumpError("It has no terminal.")
    return await location.run_program("osascript", "-e", script, "--", location.tty) == "true"


ITERM = _build_terminal(
    "iTerm2", f"{ITERM_NAME}|{ITERM_SERVER_PATTERN}", _ITERM_FOCUS, _ITERM_HAS_FOCUS
)
TERMINAL = _build_terminal("Terminal", "Terminal", _TERMINAL_FOCUS, _TERMINAL_HAS_FOCUS)
