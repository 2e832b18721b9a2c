"""The dashboard's WebSocket server: one JSON-RPC message per frame, authenticated by token.

A script sends the token itself. The page cannot verify which process listens on the port, so it
uses mutual challenge-response authentication, in which the daemon sends its proof first.
"""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import Any

import trio
from websockets.exceptions import ConnectionClosed
from websockets.frames import CloseCode
from websockets.trio.server import ServerConnection, serve
from websockets.typing import Subprotocol

from irrlicht_daemon.dashboard import addresses
from irrlicht_daemon.dashboard.access import ACCESS_POLICIES
from irrlicht_daemon.dashboard.pages import HttpHandler
from irrlicht_daemon.dashboard.tokens import Tokens, generate_secret, is_same_secret, sign
from irrlicht_daemon.server import rpc
from irrlicht_daemon.server.connection import Connection
from irrlicht_ipc import __version__
from irrlicht_ipc.models.web import Access, WebChallenge, WebWelcome
from irrlicht_ipc.protocol import Notification

MAX_CLIENTS = 128
MAX_SOCKETS = 256
"""Includes HTTP requests and unauthenticated connections."""
MAX_MESSAGE_BYTES = 2**17
SUBPROTOCOL = Subprotocol("irrlicht")
PROOF_TIMEOUT_S = 10
CLOSE_CODE_INVALID_TOKEN = 4401
"""A close code, because a page cannot read the status of a handshake that failed."""


class _LimitedConnection(ServerConnection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        if len(self.server.handler_nursery.child_tasks) > MAX_SOCKETS:
            self.nursery.cancel_scope.cancel()


class Server:
    """The HTTP and WebSocket server for one address."""

    def __init__(self, dispatcher: rpc.Dispatcher, tokens: Tokens) -> None:
        self._dispatcher = dispatcher
        self._tokens = tokens
        self._reload_key = generate_secret()
        """Valid only for this listener, since the port's next owner can read the page's storage."""
        self._clients: dict[Access, set[Connection]] = {access: set() for access in ACCESS_POLICIES}

    async def run(self, listeners: list[trio.SocketListener]) -> None:
        pages = HttpHandler()
        with self._dispatcher.attach_transport(self._broadcast):
            await serve(
                self._handle_connection,
                listeners=listeners,
                create_connection=_LimitedConnection,
                process_request=lambda socket, request: pages.handle_request(
                    request, _is_local(socket)
                ),
                select_subprotocol=_select_subprotocol,
                server_header=None,
                compression=None,  # would cost CPU and memory per subscriber
                max_size=MAX_MESSAGE_BYTES,
                max_queue=4,
                close_timeout=2,
            )

    def _broadcast(self, notification: Notification) -> None:
        for access, clients in self._clients.items():
            filter_params = ACCESS_POLICIES[access].notifications.get(notification.method)
            subscribers = [client for client in clients if client.subscribed]
            if filter_params and subscribers:
                message = rpc.encode_notification(
                    Notification(notification.method, filter_params(notification.params))
                )
                for subscriber in subscribers:
                    subscriber.notify(message)

    async def _handle_connection(self, socket: ServerConnection) -> None:
        try:
            access: Access = "read" if _is_local(socket) else "figures"
            welcome = await self._authenticate(socket, access)
            if not welcome:
                await socket.aclose(
                    CLOSE_CODE_INVALID_TOKEN, "wrong or missing token; run `irrlicht web`"
                )
            elif sum(map(len, self._clients.values())) >= MAX_CLIENTS:
                reason = f"{MAX_CLIENTS} clients are connected already"
                await socket.aclose(CloseCode.TRY_AGAIN_LATER, reason)
            else:
                await self._serve_client(socket, welcome)
        except* ConnectionClosed, OSError:
            pass  # the client disconnected
        finally:
            # Skip the closing handshake, which blocks on a client that does not read.
            socket.nursery.cancel_scope.cancel()

    async def _authenticate(self, socket: ServerConnection, access: Access) -> WebWelcome | None:
        """Return the welcome message if the client proves `access`, else None."""
        valid_secrets = self._tokens.list_valid_secrets(access)
        token = self._tokens.get_token(access)
        reload_key = None
        nonce = _get_subprotocol_value(socket, "nonce.")
        if nonce:
            # Bind the key to this address, so that a process that takes over the port cannot relay
            # the page to the daemon's next port.
            token = sign(token, f"key {socket.local_address}")
            reload_key = sign(self._reload_key, access)
            secret = await _exchange_proofs(socket, nonce, [token, reload_key, *valid_secrets])
        else:
            client_token = _get_subprotocol_value(socket, "token.")
            secret = next(
                (
                    candidate
                    for candidate in valid_secrets
                    if is_same_secret(client_token, candidate)
                ),
                None,
            )
        if not secret or secret not in (
            token,
            reload_key,
            *self._tokens.list_valid_secrets(access),
        ):
            return None  # includes a ticket that another client has consumed meanwhile
        self._tokens.consume_ticket(secret)
        return WebWelcome(access=access, version=__version__, token=token, reload_key=reload_key)

    async def _serve_client(self, socket: ServerConnection, welcome: WebWelcome) -> None:
        async def send(messages: list[bytes]) -> None:
            for message in messages:
                await socket.send(message, text=True)

        access = welcome.access
        policy = ACCESS_POLICIES[access]
        # Only a person can obtain a token.
        client = Connection(
            self._dispatcher, None, send, lambda: None, policy.channel, policy.filter_result
        )
        client.enqueue(rpc.encode_notification(Notification("web.welcome", welcome)))
        self._clients[access].add(client)
        try:
            async with aclosing(_receive_messages(socket)) as messages:
                await client.run(messages)
        finally:
            self._clients[access].remove(client)


def _is_local(socket: ServerConnection) -> bool:
    try:
        endpoints = socket.local_address, socket.remote_address
    except OSError:  # the peer has already disconnected
        return False
    return all(addresses.is_loopback(address) for address, _ in endpoints)


def _select_subprotocol(
    _: ServerConnection, subprotocols: Sequence[Subprotocol]
) -> Subprotocol | None:
    return SUBPROTOCOL if SUBPROTOCOL in subprotocols else None


async def _exchange_proofs(
    socket: ServerConnection, client_nonce: str, secrets: list[str]
) -> str | None:
    """Run the challenge-response. Return the one of `secrets` that the page proves, or None."""
    server_nonce = generate_secret()
    proofs = [sign(secret, f"daemon {client_nonce} {server_nonce}") for secret in secrets]
    challenge = Notification("web.challenge", WebChallenge(nonce=server_nonce, proofs=proofs))
    with trio.move_on_after(PROOF_TIMEOUT_S):
        await socket.send(rpc.encode_notification(challenge), text=True)
        proof = (await socket.recv(decode=False)).decode(errors="replace")
        for secret in secrets:
            if is_same_secret(proof, sign(secret, f"page {client_nonce} {server_nonce}")):
                return secret
    return None


def _get_subprotocol_value(socket: ServerConnection, prefix: str) -> str:
    """Return the rest of the requested subprotocol that starts with `prefix`, or ""."""
    assert socket.request
    subprotocols = ",".join(socket.request.headers.get_all("Sec-WebSocket-Protocol"))
    return subprotocols.partition(prefix)[2].partition(",")[0].strip()


async def _receive_messages(socket: ServerConnection) -> AsyncGenerator[bytes]:
    while True:
        yield await socket.recv(decode=False)
