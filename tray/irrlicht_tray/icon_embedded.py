"""The XEmbed tray icon. `linux_backend` selects pystray's back end before importing this."""

import signal
import warnings

import pystray
from gi.repository import GLib

from irrlicht_tray.drawing import draw_square
from irrlicht_tray.geometry import TOP_RIGHT, Rect
from irrlicht_tray.icon import Action, Actions
from irrlicht_tray.view import IconState, format_tooltip

# The panel scales the image down to its own size; this is enough for a HiDPI screen.
PX_PER_PT = 4

# GTK 3 deprecates its status icon, and offers nothing else that reports a left click.
warnings.filterwarnings("ignore", r"Gtk\.StatusIcon\.", DeprecationWarning)


class EmbeddedIcon(pystray.Icon):  # type: ignore[misc]
    """A left click toggles the popover, and a right click opens the menu."""

    description = "an XEmbed tray: a click opens the popover"

    def __init__(self, actions: Actions) -> None:
        toggle_item = pystray.MenuItem(
            "Toggle", lambda: actions.toggle(), default=True, visible=False
        )
        items = (
            pystray.MenuItem(label, _wrap_without_arguments(action))
            for label, action in actions.list_menu_items()
        )
        super().__init__("irrlicht", menu=pystray.Menu(toggle_item, *items))
        self._visible = True  # GTK's initial state; pystray assumes that it is hidden

    def call_soon(self, action: Action) -> None:
        GLib.idle_add(action)

    def set_tooltip(self, body: str) -> None:
        self.title = format_tooltip(body)

    def draw(self, icon_state: IconState) -> None:
        self.icon = draw_square(icon_state, PX_PER_PT)

    def get_bounds(self) -> Rect:
        has_geometry, _screen, area, _orientation = self._status_icon.get_geometry()
        return Rect(area.x, area.y, area.width, area.height) if has_geometry else TOP_RIGHT

    def _update_title(self) -> None:
        self._status_icon.set_tooltip_text(self.title)

    # pystray's versions of these two methods also set up notifications, and fail on a desktop
    # without a notification server.
    def _initialize(self) -> None:
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            GLib.unix_signal_add(GLib.PRIORITY_DEFAULT, signal_number, self.stop)
        self._mark_ready()

    def _finalize(self) -> None:
        self._remove_fs_icon()


def _wrap_without_arguments(action: Action) -> Action:
    """Wrap `action` in a lambda, since pystray derives the argument count from `__code__`."""
    return lambda: action()
