"""The tray's checks for `irrlicht doctor`. Each briefly displays the real icon or popover."""

import os
import queue
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress

from irrlicht_ipc import checks
from irrlicht_ipc.checks import CheckResult
from irrlicht_tray.errors import DesktopError, NoTrayError
from irrlicht_tray.geometry import TOP_RIGHT
from irrlicht_tray.icon import Actions, StatusIcon
from irrlicht_tray.popover.process import Command, PopoverProcess, Request
from irrlicht_tray.view import Glyph, IconState, StatusColour, build_offline_view
lazy from irrlicht_tray.appkit import build_dialog

if sys.platform == "darwin":
    from irrlicht_tray.icon_darwin import make_icon
else:
    from irrlicht_tray import linux_desktop
    from irrlicht_tray.linux_backend import make_icon

DISPLAY_DURATION_S = 0.5
PAGE_TIMEOUT_S = 30
NO_DISPLAY = CheckResult("skip", "there is no display")
SAMPLE_ICON = IconState(StatusColour.GREEN, (Glyph.WAITING, Glyph.WORKING, Glyph.FINISHED))


def check_icon() -> Iterator[CheckResult]:
    """Display an icon and yield the results of inspecting it."""
    if not _has_display():
        yield NO_DISPLAY
        return
    clicked = threading.Event()
    try:
        icon = make_icon(Actions(*[clicked.set] * 4))
    except NoTrayError as error:
        yield CheckResult("warn", "no icon can be shown", str(error))
        return
    except DesktopError as error:
        yield CheckResult("fail", "no icon can be shown", str(error))
        return
    results: list[CheckResult] = []

    def show() -> None:
        icon.visible = True
        icon.set_tooltip("a test")
        threading.Timer(DISPLAY_DURATION_S, icon.call_soon, [inspect]).start()

    def inspect() -> None:
        results.extend(checks.run_check(lambda: _inspect_icon(icon, clicked)))
        icon.visible = False
        icon.stop()

    icon.draw(SAMPLE_ICON)
    icon.run(setup=lambda _: icon.call_soon(show))
    yield from results


def check_webview() -> Iterator[CheckResult]:
    """Open and close the popover, and yield the result."""
    if not _has_display():
        yield NO_DISPLAY
        return
    requests: queue.SimpleQueue[Request] = queue.SimpleQueue()
    popover = PopoverProcess(requests.put)
    toggle = Command("toggle", TOP_RIGHT, build_offline_view().popover_size)
    started_at = time.monotonic()
    popover.send(toggle)
    with suppress(queue.Empty):
        # The popover sends this request once its page has loaded and sent `host.ready`.
        if requests.get(timeout=PAGE_TIMEOUT_S) is Request.HIDE_TOOLTIP:
            elapsed_s = time.monotonic() - started_at
            time.sleep(DISPLAY_DURATION_S)
            if popover.running:
                popover.send(toggle)
                time.sleep(DISPLAY_DURATION_S)
            if popover.running:
                yield CheckResult("ok", f"the popover opened in {elapsed_s:.1f} s")
                return
    if sys.platform == "darwin":
        remedy = checks.REPORT_BUG
    else:
        remedy = f"Run `{linux_desktop.INSTALL_COMMAND}`."
    yield CheckResult("fail", "the popover does not open", remedy)


def _has_display() -> bool:
    return sys.platform == "darwin" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def _inspect_icon(icon: StatusIcon, clicked: threading.Event) -> Iterator[CheckResult]:
    bounds = icon.get_bounds()
    if sys.platform == "darwin":
        build_dialog("A test", "It is never shown.", ["OK"]).layout()
        icon._status_item.button().performClick_(None)  # type: ignore[attr-defined]
        if bounds.width <= bounds.height:
            remedy = "Allow Python under System Settings > Menu Bar, or make room in the bar."
            yield CheckResult("fail", f"the menu bar item is too narrow: {bounds}", remedy)
        elif not clicked.is_set():
            yield CheckResult("fail", "the icon receives no click events", checks.REPORT_BUG)
        else:
            yield CheckResult("ok", f"a menu-bar item at {bounds}")
    else:
        yield CheckResult("ok", icon.description)
        if linux_desktop.has_layer_shell_protocol() and not linux_desktop.can_use_layer_shell():
            summary = "without gtk-layer-shell the popover is an ordinary window"
            yield CheckResult("warn", summary, f"Run `{linux_desktop.INSTALL_COMMAND}`.")


if __name__ == "__main__":
    checks.run_requested_check(globals())
