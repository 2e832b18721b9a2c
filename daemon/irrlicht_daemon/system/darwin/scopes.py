"""Memory scopes are unsupported: macOS cannot limit the memory of a running process."""

import sys
from collections.abc import Sequence

from irrlicht_daemon.core.process import ProcessKey

assert sys.platform == "darwin"


def is_in_scope(_agent: ProcessKey) -> bool:
    return False


def can_enter_scope(_agent: ProcessKey) -> bool:
    return False


def read_usage(_agent: ProcessKey) -> tuple[int, int]:
    return 0, 0


async def start(_agent: ProcessKey, _members: Sequence[ProcessKey], _cap_bytes: int) -> None:
    raise OSError("macOS has no scopes")


async def set_limit(_agent: ProcessKey, _cap_bytes: int | None) -> None:
    raise OSError("macOS has no scopes")
