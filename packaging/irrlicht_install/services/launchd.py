"""A login service implemented as a launchd LaunchAgent."""

import os
import plistlib
from pathlib import Path
from xml.parsers.expat import ExpatError

from irrlicht_install import processes
from irrlicht_install.errors import InstallError
from irrlicht_install.services.base import MANAGER_TIMEOUT_S, Service, run_manager, try_run_manager


class Launchd(Service):
    manager = "launchd"

    @property
    def files(self) -> tuple[Path, ...]:
        return (Path.home() / f"Library/LaunchAgents/{self._label}.plist",)

    def render(self, command: list[str], environment: dict[str, str]) -> tuple[bytes, ...]:
        job = {
            "Label": self._label,
            "ProgramArguments": command,
            "EnvironmentVariables": environment,
            "RunAtLoad": True,
            "KeepAlive": {"SuccessfulExit": False},  # after a crash, but not after Quit
            "AbandonProcessGroup": True,  # an editor opened by the job outlives it
            "ProcessType": "Interactive",  # other types are throttled under load
            "StandardErrorPath": str(self.paths.logs / f"{self.name}.stderr"),
        }
        marked = f"<!-- {self.marker} -->\n<plist ".encode()
        return (plistlib.dumps(job).replace(b"<plist ", marked, 1),)

    def start(self) -> None:
        targets = self._list_loaded_targets()
        if targets:
            run_manager("launchctl", "kickstart", targets[0])
        elif try_run_manager("launchctl", "print", self._gui_domain):
            run_manager("launchctl", "bootstrap", self._gui_domain, str(self.files[0]))
        elif self.name == "daemon":
            self._write_background_plist()
            run_manager("launchctl", "bootstrap", self._user_domain, str(self._background_plist))
        else:
            raise InstallError(f"cannot start the {self.name}: this user has no desktop login")

    def stop(self) -> None:
        for target in self._list_loaded_targets():
            _unload(target)
        self._background_plist.unlink(missing_ok=True)

    def _write_background_plist(self) -> None:
        """Copy the job for the user domain, which refuses the default session type, Aqua.

        The copy is outside LaunchAgents. Otherwise a desktop login would load both jobs, and the
        one without access to the desktop could take the daemon's lock.
        """
        try:
            job = plistlib.loads(self.files[0].read_bytes())
            job["LimitLoadToSessionType"] = "Background"
            self._background_plist.write_bytes(plistlib.dumps(job))
            self._background_plist.chmod(0o600)  # launchd refuses a group-writable file
        except (OSError, ValueError, ExpatError) as error:
            message = f"cannot copy {self.files[0]} to {self._background_plist}: {error}"
            raise InstallError(message) from error

    def _list_loaded_targets(self) -> list[str]:
        targets = (f"{domain}/{self._label}" for domain in (self._gui_domain, self._user_domain))
        return [target for target in targets if _is_loaded(target)]

    @property
    def _label(self) -> str:
        return f"irrlicht.{self.name}"

    @property
    def _background_plist(self) -> Path:
        return self.paths.state / f"{self._label}.plist"

    @property
    def _gui_domain(self) -> str:
        """The domain that exists only while the user is logged in at the desktop."""
        return f"gui/{os.getuid()}"

    @property
    def _user_domain(self) -> str:
        """The domain that exists after any login, including one over ssh."""
        return f"user/{os.getuid()}"


def _is_loaded(target: str) -> bool:
    return try_run_manager("launchctl", "print", target)


def _unload(target: str) -> None:
    # launchd treats a signal as a crash. `bootout` may return, or fail, before the job has exited.
    try_run_manager("launchctl", "bootout", target)
    if not processes.wait_until(lambda: not _is_loaded(target), MANAGER_TIMEOUT_S):
        run_manager("launchctl", "bootout", target)
