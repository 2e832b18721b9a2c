"""Detects that the machine is shutting down."""

from contextlib import suppress
from pathlib import Path

from irrlicht_daemon.system import programs

HAS_SYSTEMD = Path("/run/systemd/system").is_dir()
TIMEOUT_S = 2


async def is_shutting_down() -> bool:
    """Return whether systemd is stopping the system. Return False without systemd."""
    with suppress(programs.ProgramError):
        if HAS_SYSTEMD:
            result = await programs.run(["systemctl", "is-system-running"], TIMEOUT_S)
            return result.output.strip() == b"stopping"
    return False
