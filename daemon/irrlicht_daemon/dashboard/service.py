"""Starts and stops the dashboard according to `[web]`. Its libraries load only when enabled."""

import errno
from functools import cached_property, partial

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Web
from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.tasks import MAX_RESTART_DELAY_S, MIN_RESTART_DELAY_S
from irrlicht_daemon.dashboard import addresses
from irrlicht_daemon.dashboard.addresses import LOOPBACK, WILDCARD_ADDRESS
from irrlicht_daemon.dashboard.tokens import Tokens
from irrlicht_daemon.server.rpc import Caller
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Params
from irrlicht_ipc.models.web import WebLinks
from irrlicht_ipc.protocol import ErrorCode, RpcError
lazy from irrlicht_daemon.dashboard import mdns
lazy from irrlicht_daemon.dashboard.websocket import Server

_BIND_HINTS = {
    errno.EADDRINUSE: "Another program has that port. Pick one with `irrlicht web --port`.",
    errno.EACCES: "Pick a port above 1023 with `irrlicht web --port`.",
    errno.EADDRNOTAVAIL: "This machine does not have that address now. See web.address.",
}


def start(app: App) -> None:
    dashboard = Dashboard(app)
    app.tasks["web"] = partial(
        app.settings.run_with_section, lambda config: config.web, dashboard.run
    )
    app.rpc.serve(protocol.WEB_LINKS, dashboard.get_links)
    app.rpc.serve(protocol.WEB_RENEW, dashboard.renew_tokens)


class Dashboard:
    def __init__(self, app: App) -> None:
        self._app = app
        self._token_file = app.paths.state / "web-token.json"
        self._settings = app.config.web
        self._scope = trio.CancelScope()
        """Cancelling this scope restarts every listener."""
        self._bind_errors: dict[str, str | None] = {}
        """The bind error, or None, for each address that has been tried."""
        self._bind_waiters = trio.lowlevel.ParkingLot()

    async def run(self, settings: Web) -> None:
        """Run the listeners for `settings`.

        Each address is supervised separately, so the loopback listener survives a network failure.
        """
        while True:
            self._settings = settings
            self._bind_errors = {}
            self._bind_waiters.unpark_all()
            with trio.CancelScope() as self._scope:
                async with trio.open_nursery() as nursery:
                    for task_name, address in self._get_addresses_by_task().items():
                        listen = partial(self._listen, task_name, address)
                        nursery.start_soon(self._app.supervisor.run, task_name, listen)

    @cached_property
    def _tokens(self) -> Tokens:
        return Tokens(self._token_file, self._app.make_warning_reporter("web"))

    def _get_addresses_by_task(self) -> dict[str, str | None]:
        """Return each task's address, or None. A wildcard listener also serves loopback."""
        enabled, address = self._settings.enabled, self._settings.address
        return {
            "web": LOOPBACK if enabled and address != WILDCARD_ADDRESS else None,
            "web_network": address if enabled and address != LOOPBACK else None,
        }

    async def _listen(self, task_name: str, address: str | None) -> None:
        if address is None:
            self._app.supervisor.set_error(task_name, None)
            await trio.sleep_forever()
        port = self._settings.port
        backoff = Backoff(MIN_RESTART_DELAY_S, MAX_RESTART_DELAY_S)
        while True:
            try:
                server = Server(self._app.rpc, self._tokens)
                listeners = await trio.open_tcp_listeners(port, host=address)
                break
            except (ModuleNotFoundError, OSError) as error:
                self._record_bind_result(
                    task_name, address, self._format_start_error(error, address)
                )
            await backoff.sleep()
        self._record_bind_result(task_name, address, None)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.run, listeners)
            if address != LOOPBACK:
                await self._advertise(address, port)

    async def _advertise(self, address: str, port: int) -> None:
        try:
            await mdns.advertise(address, port)
        except Exception as error:  # the links work without it
            self._app.supervisor.report_warning(
                "web_network", f"cannot advertise with mDNS: {error!r}"
            )

    def _record_bind_result(self, task_name: str, address: str, error_message: str | None) -> None:
        self._bind_errors[address] = error_message
        self._app.supervisor.set_error(task_name, error_message)
        self._bind_waiters.unpark_all()

    def _format_start_error(self, error: ModuleNotFoundError | OSError, address: str) -> str:
        if isinstance(error, ModuleNotFoundError):
            return (
                f"the dashboard needs the `web` extra ({error.name} is missing). "
                "Run `irrlicht extras add web`."
            )
        if error.filename:
            return f"cannot store the token in {self._token_file}: {error.strerror}."
        cause = f"{error.strerror}. {_BIND_HINTS.get(error.errno or 0, '')}".strip()
        return f"cannot listen on {address}:{self._settings.port}: {cause}"

    async def get_links(self, _: Params, __: Caller) -> WebLinks:
        """Return the dashboard's URLs and bind errors, once every address has been tried."""
        if any(self._bind_errors.values()):
            self._scope.cancel()  # retry now, since the user may have fixed the cause
        while not self._has_tried_all_addresses():
            await self._bind_waiters.park()
        listening = {
            address for address, error_message in self._bind_errors.items() if not error_message
        }
        is_local = bool(listening & {LOOPBACK, WILDCARD_ADDRESS})
        return WebLinks(
            local=self._format_url(LOOPBACK, self._tokens.get_token("read")) if is_local else None,
            once=self._format_url(LOOPBACK, self._tokens.issue_ticket()) if is_local else None,
            network=[
                self._format_url(interface_address, self._tokens.get_token("figures"))
                for address in listening - {LOOPBACK}
                for interface_address in addresses.list_reachable_addresses(address)
            ],
            problems=list(dict.fromkeys(filter(None, self._bind_errors.values()))),
        )

    async def renew_tokens(self, params: Params, caller: Caller) -> WebLinks:
        """Replace the tokens, disconnect all clients, and return the new URLs."""
        try:
            self._tokens.renew()
        except OSError as error:
            error_message = f"cannot write {self._token_file}: {error.strerror}"
            raise RpcError(ErrorCode.FAILED, error_message) from error
        self._scope.cancel()  # disconnects the clients that used an old token
        return await self.get_links(params, caller)

    def _has_tried_all_addresses(self) -> bool:
        """Return whether every address of the current settings has been tried."""
        if self._scope.cancel_called or self._settings != self._app.config.web:
            return False
        return all(
            address in self._bind_errors
            for address in self._get_addresses_by_task().values()
            if address
        )

    def _format_url(self, address: str, token: str) -> str:
        return f"http://{address}:{self._settings.port}/#token={token}"
