"""Deliver posted notifications to the desktop and to speech, in independent tasks."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.notification_events import (
    Button,
    NotificationPosted,
    NotificationWithdrawn,
)
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.notifications.backends import speech
from irrlicht_daemon.notifications.backends.common import Backend, NotifyError
from irrlicht_daemon.notifications.backends.macos import MacBackend
from irrlicht_daemon.notifications.session_rules import is_in_quiet_hours
from irrlicht_daemon.system import opener
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.protocol import ErrorCode, RpcError

# Not lazy: an import can fail in the memory crisis that the first notification reports.
if opener.NOTIFICATION_BACKEND != "macos":
    from irrlicht_daemon.notifications.backends.freedesktop import FreedesktopBackend

MAX_QUEUE_SIZE = 32
_LEVEL_PRIORITIES = {"info": 0, "warning": 2, "critical": 3}
_WITHDRAWAL_PRIORITY = 1
_UPDATE_PRIORITY = -1
MAX_TITLE_CHARS = 120
MAX_BODY_CHARS = 600
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
"""Control characters and lone surrogates. NUL and surrogates are invalid in argv and D-Bus."""

ButtonFactory = Callable[[Notice], Sequence[Button]]
"""A function that returns the buttons for the `actions` of a notification."""


class DeliveryQueue:
    """A bounded priority queue for a slow back end, with one entry per notification key.

    An entry is a notification to display, or None to withdraw it.
    """

    def __init__(self) -> None:
        self._entries: dict[str, NotificationPosted | None] = {}
        self._added = trio.Event()

    def put(self, key: str, posted: NotificationPosted | None) -> None:
        """Replace the entry for `key`. If the queue is full, drop the entry with the lowest
        priority.
        """
        if posted and posted.notice.is_update and key in self._entries:
            queued = self._entries[key]
            if not queued:
                return
            # The queued notification has not played its sound yet, so only its text is updated.
            merged = posted.notice.model_copy(update={"is_update": queued.notice.is_update})
            posted = replace(posted, notice=merged)
        self._entries[key] = posted
        if len(self._entries) > MAX_QUEUE_SIZE:
            del self._entries[min(self._entries, key=self._get_priority)]
        self._added.set()

    async def wait(self) -> None:
        """Wait until the queue is not empty."""
        while not self._entries:
            self._added = trio.Event()
            await self._added.wait()

    async def pop(self) -> tuple[str, NotificationPosted | None]:
        """Wait for an entry, then remove and return the one with the highest priority."""
        await trio.lowlevel.checkpoint()
        await self.wait()
        key = max(self._entries, key=self._get_priority)
        return key, self._entries.pop(key)

    def _get_priority(self, key: str) -> int:
        posted = self._entries[key]
        if not posted:
            return _WITHDRAWAL_PRIORITY
        return (
            _UPDATE_PRIORITY if posted.notice.is_update else _LEVEL_PRIORITIES[posted.notice.level]
        )


async def run(
    app: App,
    report_error: Callable[[str], None],
    on_click: Callable[[Notice], None],
    get_buttons: ButtonFactory = lambda _: (),
    has_display: Callable[[], bool] = lambda: True,
) -> None:
    """Deliver notifications until cancelled.

    Each distinct error goes to `report_error` once. Display errors are ignored while `has_display`
    returns False.
    """
    display_queue = DeliveryQueue()
    speech_queue = DeliveryQueue()
    pressed_buttons = WorkQueue[Button]()
    report_once = cache(report_error)

    def should_deliver(notification: Notice) -> bool:
        settings = app.config.notification
        return settings.enabled and (
            notification.level == "critical" or not is_in_quiet_hours(settings, app.clock())
        )

    def on_event(event: object) -> None:
        match event:
            case NotificationPosted(notification, buttons) if should_deliver(notification):
                posted = _sanitize_notification(notification, buttons, get_buttons(notification))
                display_queue.put(notification.key, posted)
                is_spoken = notification.level != "info" and not notification.is_silent
                speech_queue.put(notification.key, posted if is_spoken else None)
            case NotificationWithdrawn(key):
                display_queue.put(key, None)
                speech_queue.put(key, None)

    def on_press(key: str, button: Button) -> None:
        display_queue.put(key, None)  # some servers leave it open
        pressed_buttons.add(button)

    async def display_notifications() -> None:
        await display_queue.wait()
        backend = create_backend(nursery, report_once, on_click, on_press)
        while True:
            key, posted = await display_queue.pop()
            try:
                if posted is None:
                    await backend.withdraw(key)
                elif app.config.notification.enabled:
                    settings = app.config.notification
                    if posted.notice.is_silent:
                        settings = settings.model_copy(update={"sound": False})
                    await backend.show(posted.notice, settings, posted.buttons)
            except NotifyError as error:
                if has_display():
                    report_once(str(error))

    async def speak_notifications() -> None:
        while True:
            _, posted = await speech_queue.pop()
            settings = app.config.notification
            notification = posted.notice if posted else None
            if notification and not notification.is_update and settings.enabled and settings.speech:
                await speech.speak_text(
                    f"{notification.title}. {notification.body}", settings, report_once
                )

    async def handle_presses() -> None:
        while True:
            for button in await pressed_buttons.drain():
                try:
                    await button.press()
                except RpcError as error:
                    is_unconfirmed = error.code == ErrorCode.UNCONFIRMED
                    title = f"{'Unconfirmed' if is_unconfirmed else 'Not done'}: {button.label}"
                    app.post_notification(
                        Notice(key="button", level="warning", title=title, body=str(error))
                    )

    with app.bus.subscribe_temporarily(on_event, NotificationPosted, NotificationWithdrawn):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(display_notifications)
            nursery.start_soon(speak_notifications)
            nursery.start_soon(handle_presses)


def create_backend(
    nursery: trio.Nursery,
    report_error: Callable[[str], None],
    on_click: Callable[[Notice], None],
    on_press: Callable[[str, Button], None] = lambda *_: None,
) -> Backend:
    """Create the notification back end for this platform."""
    if opener.NOTIFICATION_BACKEND == "macos":
        return MacBackend(report_error)
    return FreedesktopBackend(nursery, on_click, on_press)


def _sanitize_notification(
    notification: Notice, posted_buttons: Sequence[Button], action_buttons: Sequence[Button]
) -> NotificationPosted:
    """Return the event for `notification`, with its text truncated and sanitized.

    `posted_buttons` are dropped if the text changed, since they would confirm something unseen.
    """
    title = _sanitize_text(notification.title, MAX_TITLE_CHARS)
    body = _sanitize_text(notification.body, MAX_BODY_CHARS)
    is_unchanged = (title, body) == (notification.title, notification.body)
    allowed_buttons = [*posted_buttons, *action_buttons] if is_unchanged else action_buttons
    buttons = tuple(
        Button(
            _sanitize_text(button.key, MAX_BODY_CHARS),
            _sanitize_text(button.label, MAX_TITLE_CHARS),
            button.press,
        )
        for button in allowed_buttons
    )
    return NotificationPosted(
        notification.model_copy(update={"title": title, "body": body}), buttons
    )


def _sanitize_text(text: str, limit_chars: int) -> str:
    truncated = text if len(text) <= limit_chars else f"{text[: limit_chars - 1]}…"
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", truncated)
