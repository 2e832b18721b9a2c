"""A helper program that prints the seconds since the last input, or `inf` if the screen is locked.

It prints nothing if the desktop does not report an idle time.
"""

import math
import os
from contextlib import suppress
from typing import Any

import psutil
from jeepney import DBusAddress, DBusErrorResponse, MessageFlag, Properties, new_method_call
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg
from Xlib import error
from Xlib.display import Display

_LOCKERS = ("swaylock", "hyprlock", "gtklock", "waylock", "i3lock", "slock", "xsecurelock")
_SESSION = DBusAddress(
    "/org/freedesktop/login1/session/auto",
    "org.freedesktop.login1",
    "org.freedesktop.login1.Session",
)


def _send_message(message: Any, bus: str = "SESSION") -> Any:
    message.header.flags |= MessageFlag.no_auto_start
    with suppress(OSError, KeyError, DBusErrorResponse), open_dbus_connection(bus) as connection:
        return unwrap_msg(connection.send_and_get_reply(message, timeout=0.5))[0]
    return None


def _call_method(name: str, method: str, path_suffix: str = "") -> Any:
    address = DBusAddress(f"/{name.replace('.', '/')}{path_suffix}", name, name)
    return _send_message(new_method_call(address, method))


def _is_locked() -> bool:
    processes = (process.info for process in psutil.process_iter(["name", "uids"]))
    return (
        _send_message(Properties(_SESSION).get("LockedHint"), "SYSTEM") == ("b", True)
        or any(
            _call_method(f"org.{vendor}.ScreenSaver", "GetActive")
            for vendor in ("gnome", "freedesktop")
        )
        or any(
            process["name"] in _LOCKERS and process["uids"].real == os.getuid()
            for process in processes
        )
    )


def _get_idle_ms() -> float | None:
    milliseconds: float | None = _call_method(
        "org.gnome.Mutter.IdleMonitor", "GetIdletime", "/Core"
    )
    if milliseconds is None and not os.environ.get(
        "WAYLAND_DISPLAY"
    ):  # XWayland sees only its own input
        with suppress(error.DisplayError, OSError):
            display = Display()
            if display.has_extension("MIT-SCREEN-SAVER"):
                milliseconds = display.screen().root.screensaver_query_info().idle
    return milliseconds


if __name__ == "__main__":
    idle_ms = math.inf if _is_locked() else _get_idle_ms()
    if idle_ms is not None:
        print(idle_ms / 1000)
