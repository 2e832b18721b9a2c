"""A helper program for X11, so that the daemon neither loads Xlib nor hangs with an X server.

Without an argument, it prints the windows as JSON. With a window id, it activates that window
through EWMH, which also restores a minimized window.
"""

import json
import sys
import time
from contextlib import suppress
from typing import Any

from Xlib import X, error
from Xlib.display import Display
from Xlib.protocol.event import ClientMessage

_SOURCE_PAGER = 2
"""The EWMH source indication of a user action, which bypasses focus stealing prevention."""
_ALL_WORKSPACES = 0xFFFFFFFF
_TIMEOUT_S = 1.5


def main() -> None:
    try:
        display = Display()
    except error.DisplayError, error.ConnectionClosedError, OSError:
        sys.exit("the X server does not answer")
    if sys.argv[1:]:
        try:
            _activate(display, int(sys.argv[1]))
        except error.BadWindow:
            sys.exit("the window has closed")
    else:
        json.dump(_list_windows(display), sys.stdout)


def _list_windows(display: Any) -> list[dict[str, object]]:
    """Return the windows in stacking order, topmost first."""
    root = display.screen().root
    windows = []
    active = _read_property(display, root, "_NET_ACTIVE_WINDOW")
    for window_id in reversed(_read_property(display, root, "_NET_CLIENT_LIST_STACKING")):
        with suppress(error.BadWindow):  # it has just closed
            window = display.create_resource_object("window", window_id)
            for pid in _read_property(display, window, "_NET_WM_PID"):
                windows.append(
                    {"handle": str(window_id), "pid": pid, "active": window_id in active}
                )
    return windows


def _activate(display: Any, window_id: int) -> None:
    root = display.screen().root
    window = display.create_resource_object("window", window_id)
    for workspace in _read_property(display, window, "_NET_WM_DESKTOP"):
        if workspace != _ALL_WORKSPACES:  # not every window manager switches by itself
            _send_request(display, root.id, "_NET_CURRENT_DESKTOP", workspace)
    _send_request(display, window_id, "_NET_ACTIVE_WINDOW", _SOURCE_PAGER)
    deadline = time.monotonic() + _TIMEOUT_S
    while window_id not in _read_property(display, root, "_NET_ACTIVE_WINDOW"):
        if time.monotonic() > deadline:
            sys.exit("the window manager did not bring the window forward")
        time.sleep(0.01)


def _send_request(display: Any, window_id: int, name: str, value: int) -> None:
    data = 32, [value, X.CurrentTime, 0, 0, 0]
    message = ClientMessage(window=window_id, client_type=display.get_atom(name), data=data)
    mask = X.SubstructureRedirectMask | X.SubstructureNotifyMask
    display.screen().root.send_event(message, event_mask=mask)


def _read_property(display: Any, window: Any, name: str) -> list[int]:
    reply = window.get_full_property(display.get_atom(name), X.AnyPropertyType)
    return list(reply.value) if reply and reply.format == 32 else []


if __name__ == "__main__":
    main()
