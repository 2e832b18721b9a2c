"""Irrlicht's directories as plain strings, since pathlib is too slow to import in the hook.

They depend on `HOME` and `IRRLICHT_HOME` alone, never on the XDG variables, so that a hook, a shell
and a login service always agree.
"""

import os
import sys

SOCKET_NAME = "daemon.sock"
SPOOL_NAME = "spool"
LOGS_NAME = "logs"


def _resolve_directory(default: str) -> str:
    """Return the absolute path of `IRRLICHT_HOME` if it is set, and of `default` otherwise."""
    return os.path.abspath(os.path.expanduser(os.environ.get("IRRLICHT_HOME") or default))


def get_state_directory() -> str:
    is_macos = sys.platform == "darwin"
    return _resolve_directory(
        "~/Library/Application Support/Irrlicht" if is_macos else "~/.local/state/irrlicht"
    )


def get_config_directory() -> str:
    return _resolve_directory("~/.config/irrlicht")


def get_socket_path() -> str:
    return os.path.join(get_state_directory(), SOCKET_NAME)
