"""Desktop sessions, each nested in a virtual X server that provides input and screenshots."""

import json
import os
import re
import time
from pathlib import Path

from PIL.ImageChops import logical_and

from irrlicht_tray.drawing import GLYPH_COLOURS
from irrlicht_tray.view import Glyph
from support.desktop import SCREEN_SIZE, VirtualScreen
from support.sandbox import wait_until

STARTUP_TIMEOUT_S = 45
WAITING_COLOUR = bytes.fromhex(GLYPH_COLOURS[Glyph.WAITING][1:])
PAGE_COLOUR, WAITING_CARD_COLOUR = (242, 242, 244), (255, 248, 236)
PERMISSIVE_BUS_CONFIG = """<busconfig><listen>unix:dir={root}</listen><policy context="default">
<allow user="*"/><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


class DesktopSession(VirtualScreen):
    terminal = ("foot",)

    def __init__(self, sandbox):
        runtime = sandbox.root / "run"
        runtime.mkdir(mode=0o700)
        sandbox.env |= {"XDG_RUNTIME_DIR": str(runtime), "LIBGL_ALWAYS_SOFTWARE": "1"}
        super().__init__(sandbox)
        self.runtime, self.log = runtime, sandbox.root / "desktop.log"
        config = sandbox.root / "bus.xml"
        config.write_text(PERMISSIVE_BUS_CONFIG.format(root=sandbox.root))
        sandbox.env["DBUS_SYSTEM_BUS_ADDRESS"] = self.spawn_and_read_line(
            "dbus-daemon", f"--config-file={config}", "--print-address"
        )

    def launch(self, *argv, **env):
        with self.log.open("a") as log:
            return self.sandbox.spawn(argv, env=self.sandbox.env | env, stdout=log, stderr=log)

    def wait_for_bus_name(self, name):
        command = "dbus-send --session --print-reply --dest=org.freedesktop.DBus /"
        argv = *command.split(), "org.freedesktop.DBus.NameHasOwner", f"string:{name}"
        try:
            wait_until(lambda: "true" in self.sandbox.run(*argv).stdout, STARTUP_TIMEOUT_S, 0.3)
        finally:
            print(self.log.read_text()[-1500:])

    def build_colour_mask(self, colour, region=None, tolerance=1):
        """Return a mask of the pixels in `region` within `tolerance` of `colour`."""
        red, green, blue = (
            band.point(
                lambda value, component=component: 255 * (abs(value - component) <= tolerance)
            ).convert("1")
            for band, component in zip(self.screenshot(region).split(), colour, strict=True)
        )
        return logical_and(logical_and(red, green), blue).convert("L")

    def count_pixels(self, colour, region=None):
        return self.build_colour_mask(colour, region).histogram()[-1]

    def find_icon(self):
        """Return the centre of the waiting glyph in a top or bottom bar, or None."""
        for top in (0, SCREEN_SIZE[1] - 44):
            glyph = self.build_colour_mask(
                WAITING_COLOUR, (SCREEN_SIZE[0] // 2, top, SCREEN_SIZE[0], top + 30), tolerance=20
            )
            if glyph.histogram()[-1] > 8 and (box := glyph.getbbox()):
                return (SCREEN_SIZE[0] + box[0] + box[2]) // 2, top + (box[1] + box[3]) // 2
        return None

    def find_popover(self):
        """Return the bounding box of the popover's background, to within 8 pixels, or None."""
        blocks = (
            self.build_colour_mask(PAGE_COLOUR, tolerance=0)
            .reduce(8)
            .point(lambda coverage: 255 * (coverage == 255))
        )
        return [8 * edge for edge in blocks.getbbox()] if blocks.histogram()[-1] > 800 else None

    def shows_waiting_card(self):
        return self.count_pixels(WAITING_CARD_COLOUR) > 10_000

    def move_pointer(self, start, end, steps=8):
        for step in range(1, steps + 1):
            self.run_xdotool(
                "mousemove", *(a + (b - a) * step // steps for a, b in zip(start, end, strict=True))
            )
            time.sleep(0.03)

    def save_screenshot(self, name):
        self.screenshot().save(
            Path(os.environ["SCREENSHOT_DIRECTORY"], f"{type(self).__name__}-{name}.png")
        )


class Swaybar(DesktopSession):
    bar = "bar {\n position top\n height 28\n tray_output *\n}"

    def __init__(self, sandbox):
        super().__init__(sandbox)
        config = sandbox.root / "sway"
        config.write_text(f"""
            output * resolution {SCREEN_SIZE[0]}x{SCREEN_SIZE[1]}
            xwayland disable
            {self.bar}
        """)
        sandbox.env["XDG_CURRENT_DESKTOP"] = "sway"
        self.launch("sway", "-c", config, WLR_BACKENDS="x11", WLR_RENDERER="pixman")
        [control] = wait_until(lambda: list(self.runtime.glob("sway-ipc.*")))
        [display] = wait_until(lambda: list(self.runtime.glob("wayland-?")))
        del sandbox.env["DISPLAY"]
        sandbox.env |= {"SWAYSOCK": str(control), "WAYLAND_DISPLAY": display.name}
        self.start_bar()

    def start_bar(self):
        self.wait_for_bus_name("org.kde.StatusNotifierWatcher")

    def get_focused_pid(self):
        tree = self.sandbox.run("swaymsg", "-rt", "get_tree").stdout
        nodes = []
        json.loads(tree, object_hook=lambda node: nodes.append(node) or node)
        return next(node.get("pid") for node in nodes if node.get("focused"))


class Waybar(Swaybar):
    bar = ""

    def start_bar(self):
        config = self.sandbox.root / "waybar"
        config.write_text(
            json.dumps({"height": 30, "modules-right": ["tray"], "tray": {"icon-size": 22}})
        )
        self.waybar = self.launch("waybar", "-c", config)
        super().start_bar()


class StockGnome(DesktopSession):
    extensions = ()

    def __init__(self, sandbox):
        super().__init__(sandbox)
        sandbox.env |= {"XDG_CURRENT_DESKTOP": "GNOME", "GSETTINGS_BACKEND": "keyfile"}
        settings = sandbox.home / ".config/glib-2.0/settings/keyfile"
        settings.parent.mkdir(parents=True)
        settings.write_text(
            f"[org/gnome/shell]\nenabled-extensions={list(self.extensions)}\n"
            "welcome-dialog-last-shown-version='99'\n"
            "[org/gnome/desktop/interface]\nenable-animations=false\n"
        )
        size = "{}x{}".format(*SCREEN_SIZE)
        self.launch("gnome-shell", "--nested", "--wayland", MUTTER_DEBUG_DUMMY_MODE_SPECS=size)
        read_log = self.log.read_text
        wait_until(lambda: "GNOME Shell started" in read_log(), STARTUP_TIMEOUT_S, 0.3)
        [authority] = self.runtime.glob(".mutter-Xwaylandauth.*")
        sandbox.env |= {
            "DISPLAY": re.search(r"public X11 display (:\d+)", read_log())[1],
            "XAUTHORITY": str(authority),
            "WAYLAND_DISPLAY": re.search(r"display name '(.*)'", read_log())[1],
        }
        self.launch("gjs", "/usr/share/gnome-shell/org.gnome.Shell.Notifications")
        self.run_xdotool(
            "mousemove", 5, 400, "search", "--onlyvisible", "--name", "", "windowfocus", "%@"
        )
        self.press("Escape")  # it starts in the overview


class Gnome(StockGnome):
    extensions = ("ubuntu-appindicators@ubuntu.com",)


class Plasma(DesktopSession):
    def __init__(self, sandbox):
        super().__init__(sandbox)
        sandbox.env |= {
            "XDG_CURRENT_DESKTOP": "KDE",
            "QT_QUICK_BACKEND": "software",
            "KDE_FULL_SESSION": "true",
            "KDE_SESSION_VERSION": "5",
        }
        self.launch("kwin_x11", KWIN_COMPOSE="N")
        self.wait_for_bus_name("org.kde.KWin")
        for program in ("kded5", "plasmashell", "xembedsniproxy"):
            self.launch(program)
        self.wait_for_bus_name("org.kde.StatusNotifierWatcher")
