"""Run the tray in the foreground.

With `--popover`, also open the popover, and run without an icon if the desktop has no tray host.
"""

import logging
import sys
from contextlib import ExitStack
from pathlib import Path

from irrlicht_ipc.paths import Paths, try_acquire_lock
from irrlicht_tray.errors import DesktopError, NoTrayError
from irrlicht_tray.icon import Actions, StatusIcon
from irrlicht_tray.icon_null import NullIcon
from irrlicht_tray.tray import Tray

if sys.platform == "darwin":
    from irrlicht_tray.icon_darwin import make_icon
else:
    from irrlicht_tray.linux_backend import make_icon


def main() -> None:
    logging.basicConfig(format="irrlicht tray: %(message)s")
    paths = Paths.from_environment()
    opens_popover = sys.argv[1:] == ["--popover"]
    locks = ExitStack()

    def acquire_lock(path: Path) -> None:
        try:
            lock = try_acquire_lock(path)
        except OSError as error:
            sys.exit(f"irrlicht tray: cannot use {paths.state}: {error.strerror}")
        if lock is None:
            sys.exit(f"irrlicht tray: a tray is already running for {paths.state}")
        locks.enter_context(lock)

    def make_optional_icon(actions: Actions) -> StatusIcon:
        try:
            return make_icon(actions, timeout_s=0)
        except NoTrayError:
            locks.close()  # release tray.lock, so that a tray can start once a panel exists
            acquire_lock(paths.state / "popover.lock")
            return NullIcon()

    with locks:
        acquire_lock(paths.tray_lock)
        try:
            Tray(paths, make_optional_icon if opens_popover else make_icon).run(opens_popover)
        except DesktopError as error:
            sys.exit(f"irrlicht tray: {error}")


if __name__ == "__main__":
    main()
