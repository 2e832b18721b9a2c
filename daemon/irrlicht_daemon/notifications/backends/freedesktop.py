"""Notifications on Linux: org.freedesktop.Notifications, on the session bus."""

import html
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import trio
from jeepney import DBusAddress, HeaderFields, MatchRule, Message, MessageType, new_method_call
from jeepney.bus_messages import message_bus
from jeepney.io.trio import DBusConnection, open_dbus_connection

from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.notification_events import Button
from irrlicht_daemon.notifications.backends import common
from irrlicht_daemon.notifications.backends.common import NotifyError
from irrlicht_ipc.models.alerts import Notice

MAX_DISPLAYED = 256
_BUS_NAME = "org.freedesktop.Notifications"
_OBJECT_PATH = "/org/freedesktop/Notifications"
_SIGNAL_MATCH_RULE = MatchRule(type="signal", interface=_BUS_NAME, path=_OBJECT_PATH)
_URGENCIES = {"info": 1, "warning": 1, "critical": 2}
"""The urgency hint by level. GNOME shows no banner for urgency 0."""
_THEME_NAMES = {
    "info": "dialog-information",
    "warning": "dialog-warning",
    "critical": "dialog-error",
}
"""The name for each level in both the icon theme and the sound theme."""
_SERVER_DECIDES_EXPIRY = -1
_DISCONNECT_ERRORS = (trio.EndOfChannel, trio.BrokenResourceError, trio.ClosedResourceError)


class _NoBusError(NotifyError):
    pass


@dataclass(frozen=True)
class _DisplayedNotification:
    """A notification that the server currently displays."""

    server: str
    """The server's unique bus name. A restarted server reuses notification ids."""
    notification_id: int
    notification: Notice
    buttons: Sequence[Button]


class _Bus:
    """A connection with at most one pending call.

    It replaces jeepney 0.9's router, which raises KeyError if it stops during a call.
    """

    def __init__(self, connection: DBusConnection) -> None:
        self._connection = connection
        self._serial = 0
        self._reply_sender, self._reply_receiver = trio.open_memory_channel[Message](1)

    async def call(self, message: Message) -> Message:
        self._serial = next(self._connection.outgoing_serial)
        with suppress(trio.WouldBlock):
            self._reply_receiver.receive_nowait()  # discard a reply that arrived after its timeout
        await self._connection.send(message, serial=self._serial)
        return await self._reply_receiver.receive()

    async def receive_messages(self, on_signal: Callable[[Message], None]) -> None:
        with self._reply_sender, suppress(*_DISCONNECT_ERRORS):
            async with self._connection:
                async for message in self._connection:
                    if message.header.fields.get(HeaderFields.reply_serial) == self._serial:
                        with suppress(trio.WouldBlock):
                            self._reply_sender.send_nowait(message)
                    elif _SIGNAL_MATCH_RULE.matches(message):
                        on_signal(message)


class FreedesktopBackend:
    """The D-Bus back end. It connects on first use, and stays connected to receive clicks."""

    HINT = "Start a notification server, such as dunst, in your desktop session."

    def __init__(
        self,
        nursery: trio.Nursery,
        on_click: Callable[[Notice], None],
        on_press: Callable[[str, Button], None],
    ) -> None:
        self._nursery = nursery
        self._on_click = on_click
        self._on_press = on_press
        self._bus: _Bus | None = None
        self._displayed: dict[str, _DisplayedNotification] = {}

    async def show(
        self, notification: Notice, settings: NotificationSettings, buttons: Sequence[Button] = ()
    ) -> None:
        if notification.is_update and notification.key not in self._displayed:
            return
        try:
            await self._notify(notification, settings, buttons)
        except _NoBusError:
            await self._reconnect()
            await self._notify(notification, settings, buttons)

    async def check(self) -> None:
        try:
            await self._call(_build_method_call(_BUS_NAME, "GetCapabilities"))
        except _NoBusError:
            await self._reconnect()
            await self._call(_build_method_call(_BUS_NAME, "GetCapabilities"))

    async def _reconnect(self) -> None:
        self._displayed.clear()  # a new bus reuses the unique names
        self._bus = _Bus(await _connect())
        self._nursery.start_soon(self._bus.receive_messages, self._on_signal)

    async def withdraw(self, key: str) -> None:
        displayed = self._displayed.pop(key, None)
        if displayed:
            await self._close(displayed.server, displayed.notification_id)

    async def _close(self, server: str, notification_id: int) -> None:
        with suppress(NotifyError):  # it may have expired, or its server may have exited
            await self._call(
                _build_method_call(server, "CloseNotification", "u", (notification_id,))
            )

    async def _notify(
        self, notification: Notice, settings: NotificationSettings, buttons: Sequence[Button]
    ) -> None:
        reply = await self._call(_build_method_call(_BUS_NAME, "GetCapabilities"))
        server = reply.header.fields[HeaderFields.sender]
        capabilities = reply.body[0]
        previous = self._displayed.get(notification.key)
        replaces_id = previous.notification_id if previous and previous.server == server else 0
        if notification.is_update and not replaces_id:
            return
        actions = ["default", "Show session"] if notification.session_id else []
        actions += (text for button in buttons for text in (button.key, button.label))
        arguments = (
            "Irrlicht",
            replaces_id,
            _THEME_NAMES[notification.level],
            notification.title,
            html.escape(notification.body, quote=False)
            if "body-markup" in capabilities
            else notification.body,
            actions if "actions" in capabilities else [],
            _build_hints(notification, settings),
            _SERVER_DECIDES_EXPIRY,
        )
        reply = await self._call(_build_method_call(server, "Notify", "susssasa{sv}i", arguments))
        was_displayed = self._displayed.pop(notification.key, None) is not None
        if notification.is_update and not was_displayed:  # closed during the call
            await self._close(server, reply.body[0])
            return
        displayed = _DisplayedNotification(server, reply.body[0], notification, buttons)
        put_bounded(self._displayed, notification.key, displayed, MAX_DISPLAYED)

    async def _call(self, message: Message) -> Message:
        if self._bus is None:
            raise _NoBusError("the session bus is not connected")
        with _translate_bus_errors("the notification server"):
            reply = await self._bus.call(message)
        if reply.header.message_type is MessageType.error:
            error_name = reply.header.fields[HeaderFields.error_name]
            raise NotifyError(f"no notification server accepted the call: {error_name}")
        return reply

    def _on_signal(self, signal: Message) -> None:
        fields = signal.header.fields
        for key, displayed in list(self._displayed.items()):
            if (fields[HeaderFields.sender], *signal.body[:1]) != (
                displayed.server,
                displayed.notification_id,
            ):
                continue
            match fields[HeaderFields.member], signal.body[1:]:
                case "ActionInvoked", ("default",) if displayed.notification.session_id:
                    self._on_click(displayed.notification)
                case "ActionInvoked", (action_key,):
                    for button in displayed.buttons:
                        if button.key == action_key:
                            self._on_press(key, button)
                case "NotificationClosed", _:
                    del self._displayed[key]


async def _connect() -> DBusConnection:
    """Connect to the session bus, falling back to the socket in XDG_RUNTIME_DIR.

    A service's environment may have no bus address, or that of an earlier login.
    """
    addresses = [os.environ.get("DBUS_SESSION_BUS_ADDRESS")]
    runtime_directory = os.environ.get("XDG_RUNTIME_DIR")
    if runtime_directory:
        addresses.append(f"unix:path={quote(runtime_directory)}/bus")
    for address in filter(None, addresses):
        # jeepney raises RuntimeError or ValueError for an invalid address or failed authentication.
        with suppress(OSError, RuntimeError, ValueError, ExceptionGroup, NotifyError):
            with _translate_bus_errors("the session bus"):
                connection = await open_dbus_connection(address)
                await connection.send(message_bus.AddMatch(_SIGNAL_MATCH_RULE))
            return connection
    raise NotifyError("no session bus answers at DBUS_SESSION_BUS_ADDRESS or XDG_RUNTIME_DIR/bus")


@contextmanager
def _translate_bus_errors(peer: str) -> Iterator[None]:
    """Apply the call timeout, and convert a timeout or a disconnect to NotifyError."""
    try:
        with trio.fail_after(common.TIMEOUT_S):
            yield
    except trio.TooSlowError as error:
        raise NotifyError(f"{peer} does not answer") from error
    except _DISCONNECT_ERRORS as error:
        raise _NoBusError("the session bus has closed") from error


def _build_method_call(
    server: str, name: str, signature: str | None = None, body: Any = ()
) -> Message:
    return new_method_call(DBusAddress(_OBJECT_PATH, server, _BUS_NAME), name, signature, body)


def _build_hints(
    notification: Notice, settings: NotificationSettings
) -> dict[str, tuple[str, object]]:
    hints: dict[str, tuple[str, object]] = {"urgency": ("y", _URGENCIES[notification.level])}
    colour = common.get_level_colour(notification, settings)
    if colour:
        hints["frcolor"] = ("s", colour)
    if settings.sound and not notification.is_update:
        hints["sound-name"] = ("s", _THEME_NAMES[notification.level])
    else:
        hints["suppress-sound"] = ("b", True)
    return hints
