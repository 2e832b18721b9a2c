"""What `irrlicht-hook` sends to the daemon, over the socket or in a spool file."""

from typing import Any, Literal

from pydantic import FiniteFloat

from irrlicht_ipc.models.base import Params


class HookRecord(Params):
    version: Literal[1] = 1
    agent: str
    at: FiniteFloat
    parent_pid: int | None = None
    env: dict[str, str] = {}
    """Only the variables in which agents give their pid."""
    payload: dict[str, Any]
    """The agent's own JSON, with long texts and lists truncated."""
