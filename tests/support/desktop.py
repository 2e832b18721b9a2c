"""A virtual X11 desktop with a private D-Bus, a window manager and a tray."""

import shutil
import subprocess
import sys

import pytest
from PIL import ImageGrab

from support.sandbox import wait_until

REQUIRED_PROGRAMS = ("Xvfb", "dbus-daemon", "openbox", "trayer", "xdotool")
SCREEN_SIZE = (1280, 800)
PANEL_HEIGHT = 32
# The panel is at the top right, and as wide as its one icon.
ICON_POSITION = (SCREEN_SIZE[0] - PANEL_HEIGHT // 2, PANEL_HEIGHT // 2)
BACKGROUND_POSITION = (100, 700)

needs_desktop = pytest.mark.skipif(
    sys.platform != "linux" or not all(map(shutil.which, REQUIRED_PROGRAMS)),
    reason=f"needs Linux with {', '.join(REQUIRED_PROGRAMS)}",
)


class VirtualScreen:
    """An X server and a session bus for the sandbox's processes. Both stop with the sandbox."""

    def __init__(self, sandbox):
        self.sandbox = sandbox
        screen = "{}x{}x24".format(*SCREEN_SIZE)
        display_number = self.spawn_and_read_line(
            "Xvfb", "-displayfd", "1", "-screen", "0", screen, "-noreset"
        )
        self.display = f":{display_number}"
        sandbox.env |= {"DISPLAY": self.display, "NO_AT_BRIDGE": "1", "TMPDIR": str(sandbox.root)}
        sandbox.env["DBUS_SESSION_BUS_ADDRESS"] = self.spawn_and_read_line(
            "dbus-daemon", "--session", "--print-address", f"--address=unix:dir={sandbox.root}"
        )

    def start_tray(self, **options):
        return self.sandbox.spawn([sys.executable, "-m", "irrlicht_tray"], **options)

    def run_xdotool(self, *arguments):
        return self.sandbox.run(
            "xdotool", *map(str, arguments), env=self.sandbox.env | {"DISPLAY": self.display}
        ).stdout.strip()

    def click(self, position, button=1):
        self.run_xdotool("mousemove", *position, "click", button)

    def press(self, *keys):
        self.run_xdotool("key", *keys)

    def window(self, title="Irrlicht"):
        """Return the id of the visible window named `title`, or an empty string."""
        return self.run_xdotool("search", "--onlyvisible", "--name", f"^{title}$")

    def has_focus(self, title="Irrlicht"):
        return self.run_xdotool("getactivewindow", "getwindowname") == title

    def frame(self, title="Irrlicht"):
        """Return the x, y, width and height of the window named `title`."""
        lines = self.run_xdotool("getwindowgeometry", "--shell", self.window(title)).splitlines()
        values = dict(line.split("=") for line in lines)
        return tuple(int(values[key]) for key in ("X", "Y", "WIDTH", "HEIGHT"))

    def screenshot(self, box=None):
        return ImageGrab.grab(box, xdisplay=self.display).convert("RGB")

    def has_icon_colour(self, colour):
        """Return whether the icon has a pixel of exactly `colour`, given as #rrggbb."""
        icon = self.screenshot((SCREEN_SIZE[0] - PANEL_HEIGHT, 0, SCREEN_SIZE[0], PANEL_HEIGHT))
        return tuple(bytes.fromhex(colour[1:])) in {rgb for _, rgb in icon.getcolors(2**16)}

    def spawn_and_read_line(self, *argv):
        """Spawn `argv` in the sandbox, and return its first line of output."""
        server = self.sandbox.spawn(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        return server.stdout.readline().decode().strip()


class Desktop(VirtualScreen):
    """A virtual screen with the Openbox window manager."""

    def __init__(self, sandbox):
        super().__init__(sandbox)
        sandbox.spawn(["openbox"], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_until(lambda: self.run_xdotool("get_num_desktops"))

    def start_panel(self):
        options = f"--edge top --align right --widthtype request --height {PANEL_HEIGHT}"
        self.sandbox.spawn(["trayer", *options.split()], stderr=subprocess.DEVNULL)
