"""The icon on macOS. AppKit may be called only on the main thread."""

import io

import AppKit
import Foundation
import pystray
from PyObjCTools import AppHelper

from irrlicht_tray.appkit import from_appkit, hide_from_dock
from irrlicht_tray.drawing import draw_row
from irrlicht_tray.geometry import Rect
from irrlicht_tray.icon import Action, Actions, StatusIcon
from irrlicht_tray.view import IconState, format_tooltip

PX_PER_PT = 2


def make_icon(actions: Actions, timeout_s: float = 0) -> StatusIcon:
    """Create the menu bar item. `timeout_s` is unused, since macOS always has a menu bar."""
    hide_from_dock()
    return _Icon(actions)


class _Icon(pystray.Icon):  # type: ignore[misc]
    description = "a menu-bar item"

    def __init__(self, actions: Actions) -> None:
        # A menu with a visible item would consume the click, so Quit is in the popover.
        toggle_item = pystray.MenuItem(
            "Toggle", lambda: actions.toggle(), default=True, visible=False
        )
        super().__init__("irrlicht", menu=pystray.Menu(toggle_item))
        self._status_item.setAutosaveName_("Irrlicht")
        self._status_item.setVisible_(True)

    def call_soon(self, action: Action) -> None:
        AppHelper.callAfter(action)

    def set_tooltip(self, body: str) -> None:
        self.title = format_tooltip(body)

    def draw(self, icon_state: IconState) -> None:
        self.icon = draw_row(icon_state, PX_PER_PT)

    def get_bounds(self) -> Rect:
        return from_appkit(self._status_item.button().window().frame())

    def _show(self) -> None:
        super()._show()
        self._status_item.setLength_(AppKit.NSVariableStatusItemLength)

    def _hide(self) -> None:
        """Hide the item by setting its length to 0.

        pystray's method leaves a gap in the bar, and `setVisible_` would erase the saved position.
        """
        super()._hide()
        self._status_item.setLength_(0)

    def _assert_image(self) -> None:
        """Set the image. pystray's method would scale it to a square at 1 pixel per point."""
        png = io.BytesIO()
        self.icon.save(png, "png")
        data = Foundation.NSData.dataWithBytes_length_(png.getvalue(), png.tell())
        image = AppKit.NSImage.alloc().initWithData_(data)
        image.setSize_(tuple(pixels / PX_PER_PT for pixels in self.icon.size))
        self._status_item.button().setImage_(image)
