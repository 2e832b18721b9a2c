"""The interface and the helpers that the notification back ends share."""

from collections.abc import Sequence
from typing import Protocol

from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.core.notification_events import Button
from irrlicht_daemon.system import programs
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc.models.alerts import Notice

TIMEOUT_S = 5


class NotifyError(Exception):
    """A delivery failure. The message omits the notification, so that repeats deduplicate."""


class Backend(Protocol):
    """A way to display notifications on the desktop."""

    HINT: str
    """The remedy to suggest if no notification appears."""

    async def show(
        self, notification: Notice, settings: NotificationSettings, buttons: Sequence[Button] = ()
    ) -> None: ...

    async def check(self) -> None:
        """Raise NotifyError if a notification could not be displayed."""

    async def withdraw(self, key: str) -> None: ...


def get_level_colour(notification: Notice, settings: NotificationSettings) -> str | None:
    """Return the configured colour for the level of `notification`, or None for `info`."""
    colours = {"warning": settings.warning_color, "critical": settings.critical_color}
    return colours.get(notification.level)


async def run_program(
    program: str, *arguments: str, stdin: str = "", timeout_s: float | None = None
) -> None:
    """Run `program` with `arguments`. Raise NotifyError if it fails or times out."""
    command = [programs.find(program) or program, *arguments]
    try:
        result = await programs.run(
            command, timeout_s or TIMEOUT_S, stdin=stdin.encode(), tail_bytes=0
        )
    except ProgramError as error:
        raise NotifyError(str(error)) from error
    if result.status:
        raise NotifyError(f"{program} failed with status {result.status}")
