"""A `select` event loop for icon back ends that use no GUI toolkit."""

import os
import queue
import select
import signal
from collections.abc import Callable, Mapping

from irrlicht_tray.icon import Action


class MainLoop:
    def __init__(self) -> None:
        self._actions = queue.SimpleQueue[Action | None]()
        self._wakeup_read_fd, self._wakeup_write_fd = os.pipe()

    def call_soon(self, action: Action | None) -> None:
        """Schedule `action` from any thread. None stops the loop."""
        self._actions.put(action)
        os.write(self._wakeup_write_fd, b".")

    def run(self, readers: Mapping[int, Callable[[], None]] = {}) -> None:
        """Run until stopped. `readers` maps a file descriptor to its callback for readability."""
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(signal_number, lambda *_: self.call_soon(None))
        while True:
            for descriptor in select.select([self._wakeup_read_fd, *readers], [], [])[0]:
                if descriptor in readers:
                    readers[descriptor]()
                    continue
                os.read(self._wakeup_read_fd, 1)
                action = self._actions.get()
                if action is None:
                    return
                action()
