"""Fetches the daemon's snapshot without the typed client, which is slow to import."""

import json
import socket
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from irrlicht_ipc import directories


def fetch_snapshot(timeout_s: float, *, as_objects: bool = False) -> Any:
    """Return the snapshot, or an empty dict unless a compatible daemon responds in `timeout_s`.

    With `as_objects`, each JSON object is a SimpleNamespace instead of a dict.
    """
    with suppress(OSError, ValueError), socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(timeout_s)
        daemon.connect(directories.get_socket_path())
        daemon.sendall(b'{"jsonrpc":"2.0","id":1,"method":"events.subscribe"}\n')
        with daemon.makefile("rb") as lines:
            object_hook = _make_namespace if as_objects else None
            response = json.loads(lines.readline(), object_hook=object_hook)
        response_fields = vars(response) if as_objects else response
        result = response_fields.get("result", {})
        # Release 0.1 has no `hosts`, and lacks other fields that the callers read.
        is_compatible = hasattr(result, "hosts") if as_objects else "hosts" in result
        if is_compatible:
            return result
    return {}


def _make_namespace(fields: dict[str, Any]) -> SimpleNamespace:
    return SimpleNamespace(**fields)
