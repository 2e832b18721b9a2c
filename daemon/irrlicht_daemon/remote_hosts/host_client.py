"""The client for one host: connects, detects a dead link by pinging, and reconnects."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

import trio

from irrlicht_daemon.config.schema import HostSettings
from irrlicht_daemon.core.tasks import wait_for_tick
from irrlicht_daemon.remote_hosts import commands, link
from irrlicht_daemon.remote_hosts.commands import LinkFailure
from irrlicht_daemon.remote_hosts.host_tagging import parse_and_tag, untag_params
from irrlicht_daemon.remote_hosts.link import Json, Link, LinkError
from irrlicht_daemon.remote_hosts.mirror import Mirror
from irrlicht_daemon.system import os_api
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.program_status import LINK_EXIT_DAEMON_STOPPED
from irrlicht_ipc.protocol import ErrorCode, Method, RpcError

PING_INTERVAL_S = 5
IDLE_TIMEOUT_S = 12
CONNECT_TIMEOUT_S = 45
"""Allows time for the host's daemon to start."""
RETRY_DELAYS_S = (1, 2, 4, 8, 15, 30)
LOGIN_RETRY_DELAY_S = 600
"""The retry delay after failed logins, for which a server may ban the address."""
STABLE_AFTER_S = 10
_UPGRADE_HINT = "Upgrade Irrlicht there, and run `irrlicht daemon restart`."


class HostClient:
    """Maintain the link to one host, and forward calls to it."""

    def __init__(
        self, settings: HostSettings, mirror: Mirror, find_duplicate: Callable[[object], str | None]
    ) -> None:
        """`find_duplicate` returns the name under which a daemon id is already linked, or None."""
        self.settings = settings
        self.mirror = mirror
        self.name = mirror.host.name
        self.scope = trio.CancelScope()
        self.daemon_id: object = None
        self._find_duplicate = find_duplicate
        self._link: Link | None = None
        self._last_received_at: float | None = None
        self._must_search = False
        self._was_stopped = False
        """Whether the user stopped the host's daemon. The link must then not restart it."""

    async def call[R: Model](self, method: Method[Any, R], params: Params) -> R:
        """Call `method` on the host, and return its result with host-tagged ids.

        Raise RpcError if the host is unreachable or read-only, or the call fails.
        """
        host = self.mirror.host
        if host.read_only and host.state == "connected":
            raise RpcError(
                ErrorCode.REFUSED, f"{self.name} runs the first release. {_UPGRADE_HINT}"
            )
        if not self._link:
            cause = f": {host.problem}" if host.problem else ""
            raise RpcError(ErrorCode.FAILED, f"{self.name} is unreachable{cause}")
        try:
            result = await self._link.call(method.name, untag_params(params, self.name))
            return parse_and_tag(method.result, result, self.name)
        except RpcError as error:
            raise RpcError(error.code, f"on {self.name}: {error}") from error
        except ValueError as error:
            raise RpcError(
                ErrorCode.FAILED, f"{self.name} sent an invalid response to {method.name}"
            ) from error

    async def run(self) -> None:
        """Keep the link open, reconnecting with backoff, until `scope` is cancelled."""
        failure_count = 0
        with self.scope:
            while True:
                started_at = trio.current_time()
                try:
                    failure = await self._run_connection()
                except* (LinkError, RpcError) as errors:
                    failure = LinkFailure(_format_first_error(errors))
                was_stable = self._link and trio.current_time() - started_at > STABLE_AFTER_S
                failure_count = 0 if was_stable else min(failure_count + 1, len(RETRY_DELAYS_S) - 1)
                self._link = self.daemon_id = None
                self.mirror.disconnect(failure, self._last_received_at)
                is_refused = failure.is_login_refused and failure_count > 2
                await trio.sleep(
                    LOGIN_RETRY_DELAY_S if is_refused else RETRY_DELAYS_S[failure_count]
                )

    async def _run_connection(self) -> LinkFailure:
        """Run one connection attempt until the link closes, and return the cause."""
        arguments = ["link", "--no-start"] if self._was_stopped else ["link"]
        closed_link = await self._run_link_command(arguments, read_only=False)
        if closed_link.process.returncode in commands.EXIT_NOT_FOUND and not self.settings.ssh:
            self._must_search = not self._must_search
            closed_link = await self._run_link_command(arguments, read_only=False)
        if (
            closed_link.process.returncode == commands.EXIT_USAGE_ERROR
            and "link" in closed_link.stderr_text
        ):
            await self._run_link_command(["daemon", "start"], read_only=True)
            closed_link = await self._run_link_command(
                ["rpc", protocol.SUBSCRIBE.name], read_only=True
            )
        self._was_stopped = closed_link.process.returncode == LINK_EXIT_DAEMON_STOPPED
        if self._was_stopped:
            return LinkFailure("its daemon was stopped", "Run `irrlicht daemon start` there.")
        return commands.classify_failure(
            self.settings, closed_link.process.returncode, closed_link.stderr_text
        )

    async def _run_link_command(self, arguments: Sequence[str], read_only: bool) -> Link:
        """Run `irrlicht` with `arguments` on the host, and return the link once it has closed.

        `read_only` is for release 0.1, which only prints its state and so has no idle timeout.
        """
        idle_timeout_s = math.inf if read_only else IDLE_TIMEOUT_S

        def handle_message(message: Json) -> None:
            self._last_received_at = time.time()
            if not self._link:
                self._apply_initial_state(
                    message if read_only else link.unwrap_result(message), read_only
                )
                self._link = connection
            elif "method" in message:
                self.mirror.apply_notification(message["method"], message.get("params"))
            elif message.get("id") == 0:
                self.mirror.apply_health(message.get("result"))
            timeout_scope.relative_deadline = idle_timeout_s

        async def send_pings() -> None:
            while not read_only:
                await wait_for_tick(PING_INTERVAL_S)
                if self._link:
                    connection.send(protocol.HEALTH_GET.name, {})

        command = await commands.build_link_command(
            self.settings, *arguments, search=self._must_search
        )
        async with link.open_link(command) as connection, trio.open_nursery() as nursery:
            if not read_only:
                connection.send(protocol.LINK_OPEN.name, {"machine": os_api.get_machine_name()})
            nursery.start_soon(send_pings)
            with trio.move_on_after(CONNECT_TIMEOUT_S) as timeout_scope:
                await connection.read_messages(handle_message)
            nursery.cancel_scope.cancel()
        if timeout_scope.cancelled_caught:
            raise LinkError("it does not answer")
        return connection

    def _apply_initial_state(self, state: object, read_only: bool) -> None:
        if not isinstance(state, dict):
            raise LinkError("what answers there is not Irrlicht")
        duplicate_name = self._find_duplicate(state.get("daemon_id"))
        if duplicate_name:
            raise LinkError(f"it leads to the same daemon as {duplicate_name}")
        try:
            self.mirror.connect(state, read_only)
        except ValueError as error:
            raise LinkError("what answers there is not Irrlicht") from error
        self.daemon_id = state.get("daemon_id")


def _format_first_error(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, RpcError) and error.code == ErrorCode.METHOD_NOT_FOUND:
        return "its daemon is from before an upgrade: run `irrlicht daemon restart` there"
    return str(error)
