"""The popover's entry point. The tray starts it and passes the tray's version as the argument."""

import logging
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NoReturn

import webview

import irrlicht_ui
from irrlicht_ipc.paths import Paths
from irrlicht_tray.popover.bridge import Bridge
from irrlicht_tray.popover.daemon_connection import run_connection_loop
from irrlicht_tray.popover.process import MAX_LINE_BYTES, Command

if sys.platform == "darwin":
    from irrlicht_tray.popover.window_darwin import NativeWindow
else:
    from irrlicht_tray import linux_desktop

    linux_desktop.require_gtk()
    # Without layer shell, only XWayland lets a window set its position.
    os.environ["GDK_BACKEND"] = "wayland" if linux_desktop.can_use_layer_shell() else "x11,wayland"
    from irrlicht_tray.popover.window_linux import NativeWindow

# When the queue is full, reading stops, the daemon disconnects, and the page reloads a snapshot.
MAX_QUEUED_CALLS = 256
EXPIRY_CHECK_S = 10


def main() -> None:
    logging.basicConfig(format="irrlicht popover: %(message)s")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    view = webview.create_window(
        "Irrlicht",
        # Pass a URL, because pywebview would serve a plain path from a TCP port.
        irrlicht_ui.INDEX.as_uri(),
        hidden=True,
        frameless=True,
        resizable=False,
        on_top=True,
        easy_drag=False,
        text_select=True,
    )
    assert view
    webview.settings["OPEN_EXTERNAL_LINKS_IN_BROWSER"] = False
    window = NativeWindow(view, on_click_outside=lambda: call_queue.put(bridge.dismiss))
    bridge: Bridge = Bridge(
        window, tray_version=sys.argv[1], send_to_tray=lambda request: _write_stdout(request.value)
    )
    call_queue: queue.Queue[Callable[[], None]] = queue.Queue(MAX_QUEUED_CALLS)

    def wrap_queued[**P](handler: Callable[P, None]) -> Callable[P, None]:
        return lambda *args, **kwargs: call_queue.put(partial(handler, *args, **kwargs))

    def on_state(_change: str, key: str, value: dict[str, object]) -> None:
        match key, value:
            case "up", {"seq": int(seq), "message": dict(message)}:
                wrap_queued(bridge.on_page_message)(seq, message)

    def read_commands() -> None:
        while line := sys.stdin.buffer.readline(MAX_LINE_BYTES):
            wrap_queued(bridge.on_command)(Command.decode(line))

    def process_calls() -> None:
        view.events.before_show.wait()
        while not bridge.expired:
            with suppress(queue.Empty):
                call_queue.get(timeout=EXPIRY_CHECK_S)()

    def relay_daemon() -> None:
        socket = Paths.from_environment().socket
        run_connection_loop(
            socket, wrap_queued(bridge.on_connection), wrap_queued(bridge.on_daemon_line)
        )

    state = view.state
    state += on_state
    for job in (read_commands, process_calls, relay_daemon):
        threading.Thread(target=_run_and_exit, args=(job,)).start()
    _run_and_exit(webview.start)


def _write_stdout(line: bytes) -> None:
    os.write(sys.stdout.fileno(), line)


def _run_and_exit(job: Callable[[], None]) -> NoReturn:
    """Run `job`, then exit the process. Every job is essential, and there is no state to save."""
    try:
        job()
    except Exception:
        logging.exception("failed")
        os._exit(1)
    # An orderly exit would wait for pywebview's threads, which may be waiting for the page.
    os._exit(0)


if __name__ == "__main__":
    main()
