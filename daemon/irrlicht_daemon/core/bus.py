"""The event bus, on which features publish their changes. An event is a dataclass.

Publishing is synchronous, so on trio's single thread it needs neither a lock nor a queue, and every
listener has run when `publish` returns. A listener with slow work only adds it to a `WorkQueue`,
which its task drains.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from irrlicht_daemon.core.tasks import WorkQueue

log = logging.getLogger(__name__)


class Bus:
    """Dispatches each event to the listeners of its type."""

    def __init__(self) -> None:
        self._listeners: list[tuple[Callable[[Any], None], tuple[type, ...]]] = []
        self._listeners_by_type: dict[type, list[Callable[[Any], None]]] = {}

    def publish(self, event: object) -> None:
        """Call each listener of `event`. An exception in a listener is logged, not propagated."""
        event_type = type(event)
        if event_type not in self._listeners_by_type:
            self._listeners_by_type[event_type] = [
                listener
                for listener, event_types in self._listeners
                if issubclass(event_type, event_types)
            ]
        for listener in self._listeners_by_type[event_type]:
            try:
                listener(event)
            except Exception:  # must not affect the other listeners or the publisher
                log.exception("a listener of %s failed", event_type.__name__)

    def subscribe[E](self, listener: Callable[[E], None], *event_types: type[E]) -> None:
        """Subscribe `listener` permanently to `event_types` and their subclasses."""
        self._listeners.append((listener, event_types))
        self._listeners_by_type.clear()

    @contextmanager
    def subscribe_temporarily[E](
        self, listener: Callable[[E], None], *event_types: type[E]
    ) -> Iterator[None]:
        """Subscribe `listener` to `event_types` for the duration of the block."""
        self.subscribe(listener, *event_types)
        try:
            yield
        finally:
            self._listeners.remove((listener, event_types))
            self._listeners_by_type.clear()

    @contextmanager
    def subscribe_wakeups(self, *event_types: type) -> Iterator[WorkQueue[None]]:
        """Yield a queue that wakes its consumer at each event of `event_types`."""
        wakeups = WorkQueue[None]()
        with self.subscribe_temporarily(lambda _: wakeups.add(None), *event_types):
            yield wakeups
