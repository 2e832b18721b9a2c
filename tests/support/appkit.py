"""Mocks of PyObjC's modules. They accept any call, so they test only the wiring."""

import platform
import queue
import sys
import threading
from collections import namedtuple
from types import SimpleNamespace
from unittest.mock import MagicMock

Point = namedtuple("Point", "x y")
Size = namedtuple("Size", "width height")
Frame = namedtuple("Frame", "origin size")
main_queue = queue.SimpleQueue()
off_main_thread_calls = []
"""The names of the calls made outside the main thread, which AppKit forbids."""


def make_frame(x, y, width, height):
    return Frame(Point(x, y), Size(width, height))


class MainThreadMock(MagicMock):
    """A mock that records calls made outside the main thread."""

    def __call__(self, *arguments, **options):
        name = self._extract_mock_name()
        if threading.current_thread() is not threading.main_thread() and "__" not in name:
            off_main_thread_calls.append(name)
        return super().__call__(*arguments, **options)


class NSObject:
    @classmethod
    def alloc(cls):
        return cls()

    def init(self):
        return self

    def __getattr__(self, name):
        if name.startswith("init"):
            return lambda *_: self
        setattr(self, name, MainThreadMock(name=name))
        return getattr(self, name)


def _run_loop():
    while call := main_queue.get():
        call()


def run_on_main_thread(function, *arguments):
    """Call `function` on the main thread from a test's thread, and return its result."""
    results = queue.SimpleQueue()
    main_queue.put(lambda: results.put(function(*arguments)))
    return results.get(timeout=20)


def install():
    """Make this process appear to run on macOS with a 1440x900 screen. Return the AppKit mock."""
    appkit, foundation, webkit, tools = (
        MainThreadMock(name=name) for name in ("AK", "F", "WK", "T")
    )
    appkit.NSObject = foundation.NSObject = NSObject
    appkit.NSWindow = appkit.NSPopUpButton = webkit.WKWebView = NSObject
    appkit.NSMakeRect = make_frame
    appkit.NSAlertFirstButtonReturn = 1000
    screen = SimpleNamespace(frame=lambda: make_frame(0, 0, 1440, 900))
    screen.visibleFrame = lambda: make_frame(0, 0, 1440, 875)
    appkit.NSScreen.screens = lambda: [screen]
    app = appkit.NSApplication.sharedApplication()
    app.run = _run_loop
    app.stop_ = lambda _: main_queue.put(None)
    app.isRunning = lambda: False
    item = appkit.NSStatusBar.systemStatusBar().statusItemWithLength_()
    item.button().window().frame.return_value = make_frame(1000, 876, 48, 24)
    tools.AppHelper.callAfter = lambda call, *arguments: main_queue.put(lambda: call(*arguments))
    objc = SimpleNamespace(namedSelector=lambda _: lambda method: method, nil=None, super=super)
    sys.modules |= {"AppKit": appkit, "Foundation": foundation, "WebKit": webkit, "objc": objc}
    sys.modules |= {"PyObjCTools": tools, "PyObjCTools.MachSignals": tools.MachSignals}
    sys.platform = "darwin"
    platform.system = lambda: "Darwin"
    return appkit
