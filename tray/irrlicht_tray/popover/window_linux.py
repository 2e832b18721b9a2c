"""The popover's window on Linux. GTK may be called only on the main thread.

On Wayland and GNOME, focus loss does not indicate a click outside: the focus follows the pointer,
or is kept when the wallpaper is clicked. There the window is a transparent backdrop over the work
area, which contains the page and receives that click.
"""

import os
from collections.abc import Callable
from typing import Any

import webview
from webview.platforms.gtk import BrowserView

# isort: split
# The import above has chosen the versions of these libraries.
from gi.repository import Gdk, GdkX11, GLib, Gtk, WebKit2
lazy from gi.repository import GtkLayerShell

from irrlicht_tray.geometry import MARGIN, TOP_RIGHT, Rect, compute_popover_frame
from irrlicht_tray.popover.window import PageWindow

PANEL_RESERVE_PX = 64
"""The height reserved for panels, since Wayland does not report the work area."""
_BORDER_CSS = b"scrolledwindow { border: 1px solid alpha(gray, 0.6); }"


class NativeWindow(PageWindow):
    _native: Any

    def __init__(self, view: webview.Window, on_click_outside: Callable[[], None]) -> None:
        super().__init__(view)
        self._on_click_outside = on_click_outside
        self._layer_shell: Any = None
        self._has_backdrop = False
        self._navigated = False
        GLib.set_prgname("irrlicht-popover")
        view.events.before_show += self._configure_window

    def set_position(self, icon: Rect, size: tuple[int, int]) -> None:
        GLib.idle_add(self._set_position, icon, size)

    def show(self) -> None:
        GLib.idle_add(self._show)

    def hide(self) -> None:
        GLib.idle_add(self._native.hide)

    def _configure_window(self) -> None:
        self._native = self._view.native
        self._native.set_skip_taskbar_hint(True)
        self._native.set_skip_pager_hint(True)
        # pywebview shows a hidden window for a moment, which would flash and take the focus.
        self._native.set_no_show_all(True)
        self._native.get_child().show_all()
        browser = BrowserView.instances[self._view.uid]
        browser.webview.disconnect_by_func(browser.on_navigation)
        browser.webview.connect("decide-policy", self._allow_only_first_navigation)
        browser.webview.connect("web-process-terminated", lambda *_: self._native.destroy())
        if os.environ["GDK_BACKEND"] == "wayland":
            self._enable_layer_shell()
        is_gnome = "GNOME" in os.environ.get("XDG_CURRENT_DESKTOP", "")
        if (is_gnome or "WAYLAND_DISPLAY" in os.environ) and self._native.is_composited():
            self._enable_backdrop()

    def _enable_layer_shell(self) -> None:
        layer_shell = GtkLayerShell
        self._layer_shell = layer_shell
        layer_shell.init_for_window(self._native)
        layer_shell.set_namespace(self._native, "irrlicht")
        layer_shell.set_layer(self._native, layer_shell.Layer.OVERLAY)
        layer_shell.set_keyboard_mode(self._native, layer_shell.KeyboardMode.EXCLUSIVE)
        for edge in (
            layer_shell.Edge.TOP,
            layer_shell.Edge.BOTTOM,
            layer_shell.Edge.LEFT,
            layer_shell.Edge.RIGHT,
        ):
            layer_shell.set_anchor(self._native, edge, True)

    def _enable_backdrop(self) -> None:
        def on_button_press(window: Any, event: Any) -> None:
            if event.window == window.get_window():
                self._on_click_outside()

        self._has_backdrop = True
        self._native.set_visual(self._native.get_screen().get_rgba_visual())
        self._native.set_app_paintable(True)
        self._native.set_type_hint(Gdk.WindowTypeHint.UTILITY)
        self._native.add_events(Gdk.EventMask.BUTTON_PRESS_MASK)
        self._native.connect("button-press-event", on_button_press)
        border_provider = Gtk.CssProvider()
        border_provider.load_from_data(_BORDER_CSS)
        style = self._native.get_child().get_style_context()
        style.add_provider(border_provider, Gtk.STYLE_PROVIDER_PRIORITY_APPLICATION)

    def _allow_only_first_navigation(
        self, _webview: Any, decision: Any, decision_type: Any
    ) -> bool:
        if decision_type == WebKit2.PolicyDecisionType.RESPONSE or not self._navigated:
            self._navigated = True
            decision.use()
        else:
            decision.ignore()
        return True

    def _set_position(self, icon: Rect, size: tuple[int, int]) -> None:
        monitor = Gdk.Display.get_default().get_monitor_at_point(icon.x, icon.y)
        work_area = monitor.get_workarea()
        area = Rect(work_area.x, work_area.y, work_area.width, work_area.height)
        if self._layer_shell:
            size = size[0], min(size[1], area.height - PANEL_RESERVE_PX)
            if icon != TOP_RIGHT:  # otherwise the compositor selects the focused monitor
                self._layer_shell.set_monitor(self._native, monitor)
        frame = compute_popover_frame(icon, size, area)
        if self._has_backdrop:
            self._position_page(frame, area, is_at_top=icon.y < area.y + area.height / 2)
        if self._layer_shell:
            self._native.set_size_request(-1, -1)
        else:
            x, y, width, height = area if self._has_backdrop else frame
            self._native.set_size_request(width, height)
            self._native.resize(width, height)
            self._native.move(x, y)

    def _position_page(self, frame: Rect, area: Rect, is_at_top: bool) -> None:
        """Position the page at `frame` within the backdrop.

        Margins are measured from the nearer edges, since the backdrop may be smaller than `area`.
        """
        left = frame.x - area.x
        right = area.x + area.width - frame.x - frame.width
        page = self._native.get_child()
        page.set_size_request(frame.width, frame.height)
        page.set_properties(
            halign=Gtk.Align.START if left < right else Gtk.Align.END,
            valign=Gtk.Align.START if is_at_top else Gtk.Align.END,
            margin_start=left if left < right else 0,
            margin_end=0 if left < right else right,
            margin_top=MARGIN,
            margin_bottom=MARGIN,
        )

    def _show(self) -> None:
        self._native.show()
        surface = self._native.get_window()
        # Another process received the click. Without a current timestamp, the window manager treats
        # this as focus stealing, and a window that never gets the focus cannot hide on losing it.
        on_x11 = isinstance(surface, GdkX11.X11Window)
        self._native.present_with_time(
            GdkX11.x11_get_server_time(surface) if on_x11 else Gdk.CURRENT_TIME
        )
