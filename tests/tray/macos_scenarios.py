"""Run the tray and the popover on the macOS back ends of pystray and pywebview, with mock AppKit.

Usage: python macos_scenarios.py tray|popover|dialog
"""

import json
import os
import runpy
import sys
import threading
import traceback
import urllib.request  # noqa: F401 (under a darwin platform it would import a macOS-only module)
from types import SimpleNamespace

from support import appkit
from support.appkit import make_frame, run_on_main_thread
from support.sandbox import wait_until

AppKit = appkit.install()

from irrlicht_ipc.client import Client  # noqa: E402
from irrlicht_tray.geometry import Rect  # noqa: E402
from irrlicht_tray.popover.process import Command, PopoverProcess  # noqa: E402

ICON = Rect(1000, 0, 48, 24)


def run_with_scenario(module, scenario):
    """Run `module` on the main thread and `scenario` on another, then exit."""

    def run():
        try:
            scenario()
            assert not appkit.off_main_thread_calls, appkit.off_main_thread_calls
        except BaseException:
            traceback.print_exc()
        else:
            print("passed", flush=True)
        os._exit(0)

    threading.Thread(target=run).start()
    runpy.run_module(module, run_name="__main__")


def run_tray_scenario():
    item = AppKit.NSStatusBar.systemStatusBar().statusItemWithLength_()
    commands = []
    button = item.button()
    PopoverProcess.send = lambda _, command: commands.append(command)

    def scenario():
        wait_until(lambda: "no active sessions" in str(button.setToolTip_.call_args))
        assert (
            AppKit.NSImage.alloc.return_value.initWithData_.return_value.setSize_.call_args.args
            == ((22, 22),)
        )
        item.setAutosaveName_.assert_called_once()
        item.setMenu_.assert_called_with(None)  # a menu would consume the click
        run_on_main_thread(button.setTarget_.call_args.args[0].activate_button, None)
        assert commands == [Command("toggle", ICON, (400, 640))]
        with Client() as client:
            client.raw_call("config.set", {"key": "ui.show_menu_bar_icon", "value": False})
        wait_until(lambda: item.setLength_.call_args.args == (0,))
        assert all(call.args == (True,) for call in item.setVisible_.call_args_list)

    run_with_scenario("irrlicht_tray", scenario)


def run_popover_scenario():
    read_end, write_end = os.pipe()
    os.dup2(read_end, 0)
    sys.argv[1:] = ["0.1.0"]

    def scenario():
        cocoa = wait_until(
            lambda: getattr(sys.modules.get("webview.platforms.cocoa"), "BrowserView", None)
        )
        view = wait_until(lambda: cocoa.instances.get("master"))
        wait_until(view.shown.is_set)
        window = view.window
        delegate = view._browserDelegate
        scripts = []
        policies = []
        view.webview.evaluateJavaScript_completionHandler_ = lambda script, on_complete: (
            scripts.append(script),
            on_complete(None, None),
        )
        file_response = SimpleNamespace(canShowMIMEType=lambda: True, response=object)
        for _ in range(2):
            delegate.webView_decidePolicyForNavigationAction_decisionHandler_(
                None, None, policies.append
            )
        delegate.webView_decidePolicyForNavigationResponse_decisionHandler_(
            None, file_response, policies.append
        )
        assert policies == [1, 0, 1]
        run_on_main_thread(delegate.webView_didFinishNavigation_, view.webview, None)

        os.write(write_end, Command("toggle", ICON, (400, 640)).encode())
        state_update = {"key": "up", "value": {"seq": 1, "message": {"method": "host.ready"}}}
        body = json.dumps({"funcName": "pywebviewStateUpdate", "params": state_update, "id": "1"})
        receive = view.js_bridge.userContentController_didReceiveScriptMessage_
        run_on_main_thread(receive, None, SimpleNamespace(body=lambda: body))
        monitor = AppKit.NSEvent.addGlobalMonitorForEventsMatchingMask_handler_
        wait_until(lambda: monitor.called and "host.online" in str(scripts))
        window.setFrame_display_.assert_called_with(make_frame(824, 229, 400, 640), True)
        cocoa.app.setActivationPolicy_.assert_called_with(
            AppKit.NSApplicationActivationPolicyAccessory
        )

        run_on_main_thread(monitor.call_args.args[1], "a click in another application")
        wait_until(lambda: window.orderOut_.called and AppKit.NSEvent.removeMonitor_.called)

    run_with_scenario("irrlicht_tray.popover", scenario)


def run_dialog_scenario():
    from irrlicht_tray.appkit import show_dialog

    AppKit.NSAlert.alloc().init().runModal.return_value = 1001
    assert show_dialog("Install?", "The plan", ["Install", "No"]) == "No"
    print("passed")


globals()[f"run_{sys.argv[1]}_scenario"]()
