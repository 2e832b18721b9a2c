"""AppKit helpers for the icon, the popover and the first launch: coordinates and a dialog."""

from collections.abc import Sequence
from typing import Any

import AppKit

from irrlicht_tray.geometry import Rect

TEXT_SIZE_PT = (560, 280)


def hide_from_dock() -> None:
    application = AppKit.NSApplication.sharedApplication()
    application.setActivationPolicy_(AppKit.NSApplicationActivationPolicyAccessory)


def from_appkit(frame: Any) -> Rect:
    """Convert the NSRect `frame` to a Rect, whose origin is at the top left."""
    (x, y), (width, height) = frame
    return _flip_y_axis(Rect(round(x), round(y), round(width), round(height)))


def to_appkit(rect: Rect) -> Any:
    """Convert `rect` to an NSRect, whose origin is at the bottom left."""
    return AppKit.NSMakeRect(*_flip_y_axis(rect))


def _flip_y_axis(rect: Rect) -> Rect:
    """Mirror `rect` vertically. AppKit's y axis points up from the bottom of screen 0."""
    screen_height = round(AppKit.NSScreen.screens()[0].frame().size.height)
    return rect._replace(y=screen_height - rect.y - rect.height)


def show_dialog(title: str, text: str, buttons: Sequence[str]) -> str | None:
    """Show a modal dialog and return the label of the pressed button, or None."""
    alert = build_dialog(title, text, buttons)
    AppKit.NSApplication.sharedApplication().activateIgnoringOtherApps_(True)
    labels_by_response = dict(enumerate(buttons, AppKit.NSAlertFirstButtonReturn))
    return labels_by_response.get(alert.runModal())


def build_dialog(title: str, text: str, buttons: Sequence[str]) -> Any:
    """Build an NSAlert with `title`, a scrollable `text` and one button per label in `buttons`."""
    hide_from_dock()
    scroll_view = AppKit.NSTextView.scrollableTextView()
    scroll_view.setFrameSize_(TEXT_SIZE_PT)
    text_view = scroll_view.documentView()
    text_view.setString_(text)
    text_view.setEditable_(False)
    text_view.setFont_(AppKit.NSFont.userFixedPitchFontOfSize_(0))
    alert = AppKit.NSAlert.alloc().init()
    alert.setMessageText_(title)
    alert.setAccessoryView_(scroll_view)
    for button in buttons:
        # The dialog steals the focus, so a Return typed for another window must not press a button.
        alert.addButtonWithTitle_(button).setKeyEquivalent_("")
    return alert
