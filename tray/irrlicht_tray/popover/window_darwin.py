"""The popover's window on macOS. AppKit may be called only on the main thread."""

from collections.abc import Callable
from typing import Any

import AppKit
import webview
from PyObjCTools import AppHelper
from webview.platforms.cocoa import BrowserView

from irrlicht_tray.appkit import from_appkit, hide_from_dock, to_appkit
from irrlicht_tray.geometry import Rect, compute_popover_frame
from irrlicht_tray.popover.window import PageWindow

# WKNavigationActionPolicy
CANCEL = 0
ALLOW = 1


class OnePageDelegate(BrowserView.BrowserDelegate):
    """A delegate that allows only the first navigation, which loads the page."""

    navigated = False

    def webView_decidePolicyForNavigationAction_decisionHandler_(  # noqa: N802
        self, _webview: Any, _action: Any, decision_handler: Callable[[int], None]
    ) -> None:
        decision_handler(CANCEL if self.navigated else ALLOW)
        self.navigated = True

    def webView_decidePolicyForNavigationResponse_decisionHandler_(  # noqa: N802
        self, _webview: Any, _response: Any, decision_handler: Callable[[int], None]
    ) -> None:
        """Allow the response. pywebview's method reads HTTP headers, which a file lacks."""
        decision_handler(ALLOW)

    def webViewWebContentProcessDidTerminate_(self, _webview: Any) -> None:  # noqa: N802
        AppKit.NSApplication.sharedApplication().terminate_(None)


class NativeWindow(PageWindow):
    _native: Any

    def __init__(self, view: webview.Window, on_click_outside: Callable[[], None]) -> None:
        super().__init__(view)
        self._on_click_outside = on_click_outside
        self._click_monitor: Any = None
        # Importing pywebview's Cocoa back end has enabled the Dock icon.
        hide_from_dock()
        BrowserView.BrowserDelegate = OnePageDelegate  # type: ignore[misc]
        view.events.before_show += self._configure_window

    def set_position(self, icon: Rect, size: tuple[int, int]) -> None:
        AppHelper.callAfter(self._set_position, icon, size)

    def show(self) -> None:
        AppHelper.callAfter(self._show)

    def hide(self) -> None:
        AppHelper.callAfter(self._hide)

    def _configure_window(self) -> None:
        self._native = self._view.native
        self._native.setMovable_(False)
        self._native.setAnimationBehavior_(AppKit.NSWindowAnimationBehaviorUtilityWindow)
        self._native.setCollectionBehavior_(
            AppKit.NSWindowCollectionBehaviorMoveToActiveSpace
            | AppKit.NSWindowCollectionBehaviorFullScreenAuxiliary
        )

    def _set_position(self, icon: Rect, size: tuple[int, int]) -> None:
        screens = AppKit.NSScreen.screens()
        icon_frame = to_appkit(icon)
        icon_screens = (
            screen for screen in screens if AppKit.NSIntersectsRect(screen.frame(), icon_frame)
        )
        work_area = from_appkit(next(icon_screens, screens[0]).visibleFrame())
        self._native.setFrame_display_(
            to_appkit(compute_popover_frame(icon, size, work_area)), True
        )

    def _show(self) -> None:
        BrowserView.app.unhide_(None)
        self._native.makeKeyAndOrderFront_(None)
        self._native.orderFrontRegardless()
        # Since macOS 14 this is only a request, and a window without the focus cannot lose it.
        BrowserView.app.activateIgnoringOtherApps_(True)
        if self._click_monitor is None:
            click_mask = AppKit.NSEventMaskLeftMouseDown | AppKit.NSEventMaskRightMouseDown
            self._click_monitor = AppKit.NSEvent.addGlobalMonitorForEventsMatchingMask_handler_(
                click_mask, lambda _: self._on_click_outside()
            )

    def _hide(self) -> None:
        if self._click_monitor is not None:
            AppKit.NSEvent.removeMonitor_(self._click_monitor)
            self._click_monitor = None
        self._native.orderOut_(None)
        # Return the keyboard focus to the previously active application.
        BrowserView.app.hide_(None)
