"""Control the popover's visibility, and relay messages between its page and the daemon."""

import json
import math
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from irrlicht_tray.geometry import Rect
from irrlicht_tray.popover.daemon_connection import Connection
from irrlicht_tray.popover.process import Command, Request

# How long a hidden popover stays loaded. It uses about 250 MiB, and a cold start takes 1 to 2 s.
HIDDEN_TIMEOUT_S = 180
# On some desktops a click on the icon first removes the focus, which hides the popover, and then
# arrives as a toggle. A toggle within this interval is ignored.
TOGGLE_DEBOUNCE_S = 0.35
# `ErrorCode.FAILED`. Importing the protocol would load pydantic and delay the first click.
FAILED_ERROR_CODE = -32004
NEW_ISSUE_URL_PATTERN = re.compile(
    r"https://github\.com/[\w-]+/[\w.-]+/issues/new\?[!-~]+", re.ASCII
)
OPENER = "/usr/bin/open" if sys.platform == "darwin" else "xdg-open"
# An opener that finds no browser exits immediately. One that keeps running may be the browser.
OPENER_TIMEOUT_S = 1

Json = dict[str, Any]


class Window(Protocol):
    """The platform's popover window."""

    def set_position(self, icon: Rect, size: tuple[int, int]) -> None: ...

    def show(self) -> None: ...

    def hide(self) -> None: ...

    def send_to_page(self, message_json: str) -> None:
        """Send the JSON-RPC message `message_json` to the page."""


class Bridge:
    """The popover's state machine and message relay. It is not thread-safe."""

    def __init__(
        self,
        window: Window,
        tray_version: str,
        send_to_tray: Callable[[Request], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._window = window
        self._tray_version = tray_version
        self._send_to_tray = send_to_tray
        self._clock = clock
        self._daemon: Connection | None = None
        self._page_ready = False
        self._show_requested = False
        self._show_count = 0
        self._hidden_at = clock()
        self._dismissed_at = -math.inf
        self._next_seq = 1
        self._reorder_buffer: dict[int, Json] = {}

    @property
    def expired(self) -> bool:
        """Whether the popover has been hidden for so long that its process should exit."""
        return not self._is_visible and self._clock() - self._hidden_at >= HIDDEN_TIMEOUT_S

    @property
    def _is_visible(self) -> bool:
        # Before the page is ready, the window would open as a blank rectangle.
        return self._show_requested and self._page_ready

    def on_command(self, command: Command) -> None:
        """Toggle, open or resize the window, as the tray's `command` requests."""
        if command.verb == "toggle" and self._is_visible:
            self._hide()
        elif command.verb != "toggle" or self._clock() - self._dismissed_at > TOGGLE_DEBOUNCE_S:
            self._window.set_position(command.icon, command.size)
            if command.verb != "resize":
                self._show()

    def dismiss(self) -> None:
        """Hide the popover at the page's request or after a click outside it."""
        if self._is_visible:
            self._hide()
            self._dismissed_at = self._clock()

    def on_connection(self, daemon: Connection | None) -> None:
        """Record the new daemon connection, or None if disconnected, and notify the page."""
        if daemon is not self._daemon:
            self._daemon = daemon
            self._report_connection()

    def on_daemon_line(self, line: str) -> None:
        if self._page_ready:
            self._window.send_to_page(line)

    def on_page_message(self, seq: int, message: Json) -> None:
        """Handle the page's messages in the order of `seq`.

        pywebview calls back on a new thread per message, so they can arrive out of order.
        """
        self._reorder_buffer[seq] = message
        while self._next_seq in self._reorder_buffer:
            self._handle_page_message(self._reorder_buffer.pop(self._next_seq))
            self._next_seq += 1

    def _handle_page_message(self, message: Json) -> None:
        match message.get("method"):
            case "host.ready":
                self._page_ready = True
                self._report_connection()
                if self._show_requested:
                    self._show()
                else:
                    self._notify("host.hidden")
            case "host.hide":
                # Hiding removes the page's focus, so the page also sends `host.hide`. Under load
                # that request can arrive after the next click, so a stale one is ignored.
                if message["params"]["showing"] == self._show_count:
                    self.dismiss()
            case "host.quit":
                self._send_to_tray(Request.QUIT)
            case "host.restart_daemon":
                self._send_to_tray(Request.RESTART_DAEMON)
            case "host.open_report":
                error_message = open_report(message.get("params", {}).get("url"))
                self._send_response(message.get("id"), error_message)
            case _ if self._daemon:
                self._daemon.send(json.dumps(message))
            case _ if "id" in message:
                self._send_response(message["id"], "The daemon is not running.")

    def _send_response(self, call_id: object, error_message: str | None) -> None:
        outcome: Json = (
            {"error": {"code": FAILED_ERROR_CODE, "message": error_message}}
            if error_message
            else {"result": {}}
        )
        self._send({"id": call_id, **outcome})

    def _show(self) -> None:
        self._show_requested = True
        if self._page_ready:
            self._send_to_tray(Request.HIDE_TOOLTIP)
            self._window.show()
            self._show_count += 1
            self._notify("host.shown", showing=self._show_count)

    def _hide(self) -> None:
        self._show_requested = False
        self._hidden_at = self._clock()
        self._window.hide()
        self._send_to_tray(Request.RESTORE_TOOLTIP)
        self._notify("host.hidden")

    def _report_connection(self) -> None:
        if self._daemon:
            self._notify("host.online", tray_version=self._tray_version)
        else:
            self._notify("host.offline")

    def _notify(self, method: str, **params: str | int) -> None:
        self._send({"method": method, "params": params})

    def _send(self, message: Json) -> None:
        if self._page_ready:
            self._window.send_to_page(json.dumps({"jsonrpc": "2.0", **message}))


def open_report(url: object) -> str | None:
    """Open the new-issue `url` in the user's browser. Return an error message, or None.

    The popover itself never navigates.
    """
    if not isinstance(url, str) or not NEW_ISSUE_URL_PATTERN.fullmatch(url):
        return "That is not GitHub's page for a new issue."
    env = {name: value for name, value in os.environ.items() if name != "GDK_BACKEND"}
    try:
        opener = subprocess.Popen(
            [OPENER, url],
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
    except OSError as error:
        return f"{OPENER} does not start ({error.strerror}). Copy the draft instead."
    with suppress(subprocess.TimeoutExpired):
        if opener.wait(OPENER_TIMEOUT_S):
            return f"{OPENER} found no browser. Copy the draft instead."
    return None
