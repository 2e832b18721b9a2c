"""The login services of the daemon and the tray."""

import shutil

from irrlicht_install.services import systemd
from irrlicht_install.services.autostart import Autostart
from irrlicht_install.services.base import Service
from irrlicht_install.services.launchd import Launchd
from irrlicht_ipc.paths import Paths

SERVICE_NAMES = ("daemon", "tray")


def select_service(paths: Paths, name: str) -> Service:
    """Return the service `name` for the service manager that suits this machine."""
    if shutil.which("launchctl"):
        return Launchd(paths, name)
    # The tray needs the graphical session, which only some desktops export to systemd.
    if name == "daemon" and systemd.is_running():
        return systemd.Systemd(paths, name)
    return Autostart(paths, name)


def find_installed_service(paths: Paths, name: str) -> Service | None:
    """Return the installed service `name` for this state directory, or None. Reads only files."""
    service_classes = (Launchd, systemd.Systemd, Autostart)
    return next(
        filter(
            Service.is_installed, (service_class(paths, name) for service_class in service_classes)
        ),
        None,
    )
