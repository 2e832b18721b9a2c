"""The base class and helpers for all service managers."""

import hashlib
import os
import subprocess
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from irrlicht_install.errors import InstallError
from irrlicht_ipc.paths import Paths

MANAGER_TIMEOUT_S = 30


@dataclass(frozen=True)
class Service(ABC):
    """The login service `name` of the state directory in `paths`."""

    manager: ClassVar[str]
    paths: Paths
    name: str

    @property
    @abstractmethod
    def files(self) -> tuple[Path, ...]:
        """The service definition, followed by any auxiliary files."""

    @abstractmethod
    def render(self, command: list[str], environment: dict[str, str]) -> tuple[bytes, ...]:
        """Return the content of each of `files`, for running `command` in `environment`."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Stop the service until the next `start` or login."""

    def enable(self) -> None:  # noqa: B027 (for most managers the file is enough)
        """Register the service after its files are written."""

    def disable(self) -> None:  # noqa: B027
        """Unregister the service before its files are removed."""

    def reload_manager(self) -> None:
        """Update the service manager after the files are removed."""
        return

    @property
    def troubleshooting_hint(self) -> str:
        """A troubleshooting hint for a start that failed without output."""
        return f"Its service is {self.files[0]}. `irrlicht install` regenerates it."

    @property
    def marker(self) -> str:
        """The comment that identifies generated files.

        It includes a hash of the state directory, so a demo or a test never controls the user's
        service.
        """
        digest = hashlib.sha256(bytes(self.paths.state)).hexdigest()[:12]
        return f"Written by irrlicht install, for state folder {digest}"

    def is_installed(self) -> bool:
        try:
            return self.marker.encode() in self.files[0].read_bytes()
        except OSError:
            return False


def get_config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def run_manager(*command: str) -> None:
    """Run the service manager's `command`. Raise InstallError if it fails or times out."""
    command_line = " ".join(command)
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=MANAGER_TIMEOUT_S,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise InstallError(f"`{command_line}` failed: {error}") from error
    if result.returncode:
        raise InstallError(f"`{command_line}` failed: {result.stderr.strip() or result.returncode}")


def try_run_manager(*command: str) -> bool:
    """Run the service manager's `command`, and return whether it succeeded."""
    try:
        run_manager(*command)
    except InstallError:
        return False
    return True
