"""Access to the D-Bus session bus through jeepney, which avoids loading GTK in the tray."""

import os
from contextlib import suppress

from jeepney import MessageType
from jeepney.bus_messages import message_bus
from jeepney.io.blocking import DBusConnection, open_dbus_connection

WATCHER_BUS_NAME = "org.kde.StatusNotifierWatcher"
TIMEOUT_S = 5


def connect() -> DBusConnection:
    default_address = f"unix:path={os.environ.get('XDG_RUNTIME_DIR', '/nonexistent')}/bus"
    return open_dbus_connection(os.environ.get("DBUS_SESSION_BUS_ADDRESS") or default_address)


def get_name_owners(*names: str) -> list[str | None]:
    """Return the unique name that owns each of `names`, or None where there is no owner."""
    with suppress(OSError, RuntimeError, ValueError), connect() as bus:
        replies = (
            bus.send_and_get_reply(message_bus.GetNameOwner(name), timeout=TIMEOUT_S)
            for name in names
        )
        return [
            None if reply.header.message_type is MessageType.error else reply.body[0]
            for reply in replies
        ]
    return [None] * len(names)
