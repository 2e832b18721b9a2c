"""Detect the libraries and Wayland protocols that a Linux desktop provides."""

import os
import socket
import struct
from contextlib import suppress
from pathlib import Path

lazy import gi

from irrlicht_tray.errors import DesktopError

NO_DISPLAY_MESSAGE = "there is no display to show an icon on. In a terminal, use `irrlicht ls`."
INSTALL_COMMAND = "irrlicht extras add gtk"
_REGISTRY_OBJECT_ID = 2
_GET_REGISTRY_AND_SYNC = struct.pack("=6I", 1, 12 << 16 | 1, 2, 1, 12 << 16, 3)


def require_gtk() -> None:
    """Raise DesktopError unless a display, GTK and WebKitGTK are available.

    WebKitGTK is checked at startup, because a later error in the popover process is not visible.
    """
    if not (os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")):
        raise DesktopError(NO_DISPLAY_MESSAGE)
    for library, version in (("Gtk", "3.0"), ("WebKit2", "4.1")):
        if not has_library(library, version):
            raise DesktopError(f"PyGObject, GTK or WebKitGTK is missing. Run: {INSTALL_COMMAND}")


def has_library(name: str, version: str) -> bool:
    """Select `version` of the GObject library `name`, and return whether it is installed."""
    with suppress(ImportError, ValueError):
        gi.require_version(name, version)
        return True
    return False


def has_layer_shell_protocol() -> bool:
    """Return whether the Wayland compositor advertises the layer shell protocol.

    This queries the compositor directly, since GTK's back end must be set before GTK connects.
    """
    name = os.environ.get("WAYLAND_DISPLAY")
    if not name:
        return False
    with suppress(OSError, struct.error), socket.socket(socket.AF_UNIX) as compositor:
        compositor.settimeout(2)
        compositor.connect(str(Path(os.environ.get("XDG_RUNTIME_DIR", "/"), name)))
        compositor.sendall(_GET_REGISTRY_AND_SYNC)
        with compositor.makefile("rb") as events:
            while (header := struct.unpack("=2I", events.read(8)))[0] == _REGISTRY_OBJECT_ID:
                if b"zwlr_layer_shell_v1\0" in events.read((header[1] >> 16) - 8):
                    return True
    return False


def can_use_layer_shell() -> bool:
    """Return whether both the compositor and the installed libraries support layer shell."""
    return has_layer_shell_protocol() and has_library("GtkLayerShell", "0.1")
