"""The tray controller, which connects the icon to the daemon and the popover."""

import logging
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import partial

from irrlicht_ipc.paths import Paths
from irrlicht_ipc.program_status import format_ready_marker
from irrlicht_tray import first_launch, subscription
from irrlicht_tray.icon import Actions, StatusIcon
from irrlicht_tray.icon_null import NullIcon
from irrlicht_tray.popover.process import Command, PopoverProcess, Request, Verb
from irrlicht_tray.view import View, build_offline_view

RESTART_COMMAND = [sys.executable, "-P", "-m", "irrlicht_cli", "daemon", "restart"]
RESTART_TIMEOUT_S = 60

log = logging.getLogger(__name__)


class Tray:
    """The controller. Only the main thread accesses its state; other threads use `call_soon`."""

    def __init__(self, paths: Paths, make_icon: Callable[[Actions], StatusIcon]) -> None:
        self._paths = paths
        self._view = build_offline_view()
        self._tooltip_hidden = False
        self._opens_popover = False
        self._restart_thread = threading.Thread()
        self._popover = PopoverProcess(self._on_request)
        self._icon = make_icon(
            Actions(
                toggle=partial(self._send_command, "toggle"),
                open=partial(self._send_command, "open"),
                restart_daemon=self._restart_daemon,
                quit=lambda: self._icon.stop(),
            )
        )

    def run(self, opens_popover: bool = False) -> None:
        """Run the main loop until quit. `opens_popover` opens the popover at the first view."""
        self._opens_popover = opens_popover
        first_launch.start_if_first_launch(self._paths)
        self._icon.draw(self._view.icon_state)
        subscriber = threading.Thread(target=self._watch_daemon, daemon=True)
        self._icon.run(setup=lambda _: subscriber.start())

    def _watch_daemon(self) -> None:
        threading.Thread(
            target=self._receive_toggles, args=[self._bind_toggle_socket()], daemon=True
        ).start()
        self._icon.call_soon(_report_ready)
        try:
            for view in subscription.watch_views(self._paths.socket):
                self._icon.call_soon(partial(self._apply_view, view))
        finally:
            # Without the subscription the icon would display stale state.
            self._icon.call_soon(self._icon.stop)

    def _bind_toggle_socket(self) -> socket.socket:
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        try:
            self._paths.tray_socket.unlink(missing_ok=True)
            listener.bind(str(self._paths.tray_socket))
        except OSError as error:
            log.warning("`irrlicht popover` will not reach this tray: %s", error)
        return listener

    def _receive_toggles(self, listener: socket.socket) -> None:
        while True:
            listener.recv(1)
            self._icon.call_soon(partial(self._send_command, "toggle"))

    def _apply_view(self, view: View) -> None:
        previous_view = self._view
        self._view = view
        if view.icon_state != previous_view.icon_state:
            self._icon.draw(view.icon_state)
        self._icon.visible = view.icon_visible
        self._update_tooltip()
        if self._opens_popover:
            self._opens_popover = False
            self._send_command("open")
        elif view.popover_size != previous_view.popover_size and self._popover.running:
            self._send_command("resize")

    def _send_command(self, verb: Verb) -> None:
        self._popover.send(Command(verb, self._icon.get_bounds(), self._view.popover_size))

    def _on_request(self, request: Request) -> None:
        self._icon.call_soon(partial(self._handle_request, request))

    def _handle_request(self, request: Request) -> None:
        match request:
            case Request.QUIT:
                self._icon.stop()
            case Request.RESTART_DAEMON:
                self._restart_daemon()
            case Request.ENDED if isinstance(self._icon, NullIcon) and not self._popover.running:
                self._icon.stop()
            case Request.HIDE_TOOLTIP | Request.RESTORE_TOOLTIP | Request.ENDED:
                self._tooltip_hidden = request is Request.HIDE_TOOLTIP
                self._update_tooltip()

    def _update_tooltip(self) -> None:
        """Set the tooltip, or clear it while it would cover the open popover."""
        self._icon.set_tooltip("" if self._tooltip_hidden else self._view.tooltip_body)

    def _restart_daemon(self) -> None:
        if not self._restart_thread.is_alive():
            self._restart_thread = threading.Thread(target=_run_restart, daemon=True)
            self._restart_thread.start()


def _report_ready() -> None:
    """Print the line that `irrlicht` waits for when it starts the tray."""
    print(format_ready_marker("tray"), file=sys.stderr, flush=True)


def _run_restart() -> None:
    try:
        subprocess.run(
            RESTART_COMMAND, stdin=subprocess.DEVNULL, timeout=RESTART_TIMEOUT_S, check=True
        )
    except (OSError, subprocess.SubprocessError) as error:
        log.error("could not restart the daemon: %s", error)
