"""Select the icon back end for the tray host of a Linux desktop."""

import os
import subprocess
import sys
import time
import warnings
from contextlib import suppress

lazy from gi.repository import GLib, Gtk

from irrlicht_tray import linux_desktop
from irrlicht_tray.errors import DesktopError, NoTrayError
from irrlicht_tray.icon import Actions, StatusIcon
lazy from irrlicht_tray import session_bus
lazy from irrlicht_tray.icon_embedded import EmbeddedIcon
lazy from irrlicht_tray.icon_notifier import NotifierIcon

TRAY_HOST_TIMEOUT_S = 5
"""How long to wait for a tray host. At login the panel may start after the tray."""

NO_TRAY_HOST_MESSAGE = """\
this desktop has no tray to put an icon in. `irrlicht popover` works without one.
  GNOME: sudo apt install gnome-shell-extension-appindicator, then enable the extension
  Sway or Hyprland: turn on the bar's tray module
  A plain X11 window manager: sudo apt install trayer, then start it
In a terminal, use `irrlicht ls`."""

_XEMBED_PROBE_SCRIPT = """
from Xlib.display import Display
display = Display()
selection = display.intern_atom(f"_NET_SYSTEM_TRAY_S{display.get_default_screen()}")
raise SystemExit(2 * (not display.get_selection_owner(selection)))
"""


def make_icon(actions: Actions, timeout_s: float = TRAY_HOST_TIMEOUT_S) -> StatusIcon:
    """Create an icon, waiting up to `timeout_s` for a tray host. Raise NoTrayError if none starts.

    StatusNotifier is preferred to XEmbed, except on GNOME Shell, whose StatusNotifier host opens
    the menu on a single click.
    """
    linux_desktop.require_gtk()
    deadline = time.monotonic() + timeout_s
    while True:
        watcher_owner, gnome_shell_owner = session_bus.get_name_owners(
            session_bus.WATCHER_BUS_NAME, "org.gnome.Shell"
        )
        timed_out = time.monotonic() >= deadline
        if (not watcher_owner or watcher_owner == gnome_shell_owner) and _has_xembed_host():
            return _make_embedded_icon(actions)
        if watcher_owner and (watcher_owner != gnome_shell_owner or timed_out):
            os.environ["PYSTRAY_BACKEND"] = "dummy"  # pystray selects its back end at import time
            return NotifierIcon(actions, needs_double_click=watcher_owner == gnome_shell_owner)
        if timed_out:
            raise NoTrayError(NO_TRAY_HOST_MESSAGE)
        time.sleep(0.25)


def _make_embedded_icon(actions: Actions) -> StatusIcon:
    GLib.set_prgname("irrlicht-tray")
    # GTK would load the OpenGL driver (tens of megabytes) only to choose a visual. Both variables
    # are restored immediately, because the popover and the daemon inherit the environment.
    overrides = {"GDK_GL": "disable", "GDK_BACKEND": "x11"}
    for name, value in overrides.items():
        os.putenv(name, value)
    is_display_open = Gtk.init_check()[0]
    for name in overrides:
        if name in os.environ:
            os.putenv(name, os.environ[name])
        else:
            os.unsetenv(name)
    if not is_display_open:
        raise DesktopError(linux_desktop.NO_DISPLAY_MESSAGE)
    os.environ["PYSTRAY_BACKEND"] = "gtk"
    # pystray's GTK back end emits this on its first import, unless the installer compiled it.
    warnings.filterwarnings("ignore", "'return' in a 'finally' block", SyntaxWarning)
    return EmbeddedIcon(actions)


def _has_xembed_host() -> bool:
    """Return whether an XEmbed tray host is running.

    The probe runs in a child process, since importing Xlib would permanently cost 3 MiB.
    """
    if not os.environ.get("DISPLAY"):
        return False
    command = [sys.executable, "-P", "-c", _XEMBED_PROBE_SCRIPT]
    exit_status = None
    with suppress(subprocess.TimeoutExpired):
        exit_status = subprocess.call(
            command, timeout=TRAY_HOST_TIMEOUT_S, stderr=subprocess.DEVNULL
        )
    if exit_status == 1 and not os.environ.get("WAYLAND_DISPLAY"):
        raise DesktopError(linux_desktop.NO_DISPLAY_MESSAGE)
    return exit_status == 0
