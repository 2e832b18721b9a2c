"""The system packages and the PyGObject release that the Linux tray needs. Internal.

PyGObject has no wheel, so it is compiled against the system's libraries.
"""

import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import NamedTuple


class PackageManager(NamedTuple):
    install_command: str
    query_command: str
    """Exits 0 if the package that is appended is installed."""
    build_packages: str
    runtime_packages: str
    python_headers: str
    """The package with Python.h, as a template with the fields `major` and `minor`."""


PACKAGE_MANAGERS = {
    "apt-get": PackageManager(
        install_command="env DEBIAN_FRONTEND=noninteractive apt-get install -qy"
        " --no-install-recommends",
        # dpkg-query also exits 0 for a removed package whose configuration files remain.
        query_command="""sh -c 'dpkg-query --status "$0" | grep -q "^Status:.* installed$"'""",
        build_packages="gcc libc6-dev pkg-config libcairo2-dev",
        runtime_packages="gir1.2-gtk-3.0 gir1.2-webkit2-4.1 gir1.2-gtklayershell-0.1 xdg-utils",
        python_headers="python{major}.{minor}-dev",
    ),
    "dnf": PackageManager(
        install_command="dnf install -qy",
        query_command="rpm -q --whatprovides",
        build_packages="gcc pkgconf-pkg-config cairo-gobject-devel gobject-introspection-devel",
        runtime_packages="gtk3 webkit2gtk4.1 gtk-layer-shell xdg-utils",
        python_headers="python{major}.{minor}-devel",
    ),
    "pacman": PackageManager(
        install_command="pacman -S --needed --noconfirm",
        query_command="pacman -Qq",
        build_packages="gcc pkgconf cairo gobject-introspection",
        runtime_packages="gtk3 webkit2gtk-4.1 gtk-layer-shell xdg-utils",
        python_headers="python",
    ),
    "zypper": PackageManager(
        install_command="zypper --non-interactive install",
        query_command="rpm -q --whatprovides",
        build_packages="gcc pkg-config cairo-devel gobject-introspection-devel",
        runtime_packages="typelib-1_0-Gtk-3_0 typelib-1_0-WebKit2-4_1"
        " typelib-1_0-GtkLayerShell-0_1 xdg-utils",
        python_headers="python{major}{minor}-devel",
    ),
}


class SystemPackageError(Exception):
    """A package cannot be installed. The message is for the user, and has no final period."""


def select_pygobject_requirement() -> str:
    """Return the PyGObject requirement that builds against this system's GLib."""
    if _run_probe("pkg-config", "--exists", "girepository-2.0"):
        # Releases before 3.55.3 lack GLib.unix_signal_add on GLib 2.88 and later.
        return "PyGObject>=3.58"
    # Capped: later releases need girepository-2.0, from GLib 2.80. Debian 12 has GLib 2.74.
    return "PyGObject<3.51"


def install_missing_packages() -> None:
    """Run the package manager as root. Do nothing if the system has none of PACKAGE_MANAGERS."""
    manager_name = next(filter(shutil.which, PACKAGE_MANAGERS), None)
    if manager_name is None or not _list_missing_packages(manager_name):
        return
    if manager_name == "apt-get" and _can_run_as_root():
        # The choice of the girepository package depends on the updated index.
        _run_as_root(["apt-get", "update", "-qq"])
    install_command = PACKAGE_MANAGERS[manager_name].install_command.split()
    _run_as_root([*install_command, *_list_missing_packages(manager_name)])


def _list_missing_packages(manager_name: str) -> list[str]:
    manager = PACKAGE_MANAGERS[manager_name]
    packages = [*manager.build_packages.split(), *manager.runtime_packages.split()]
    if manager_name == "apt-get":
        has_version_2 = _run_probe("apt-cache", "show", "libgirepository-2.0-dev")
        packages.append("libgirepository-2.0-dev" if has_version_2 else "libgirepository1.0-dev")
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        version = sys.version_info
        packages.append(manager.python_headers.format(major=version.major, minor=version.minor))
    query_command = shlex.split(manager.query_command)
    return [package for package in packages if not _run_probe(*query_command, package)]


def _can_run_as_root() -> bool:
    return os.geteuid() == 0 or shutil.which("sudo") is not None


def _run_as_root(command: list[str]) -> None:
    if not _can_run_as_root():
        raise SystemPackageError(f"sudo is missing. As root, run `{shlex.join(command)}`")
    if os.geteuid() != 0:
        command = ["sudo", *command]
    print(f"Running: {shlex.join(command)}", file=sys.stderr, flush=True)
    exit_status = subprocess.call(command, stdout=sys.stderr)
    if exit_status:
        raise SystemPackageError(f"`{shlex.join(command)}` exited with status {exit_status}")


def _run_probe(*command: str) -> bool:
    """Return whether `command` exists and exits 0."""
    if not shutil.which(command[0]):
        return False
    return subprocess.call(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) == 0
