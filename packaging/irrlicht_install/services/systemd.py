"""A login service implemented as a systemd user unit."""

import os
from pathlib import Path

from irrlicht_install.services import autostart
from irrlicht_install.services.base import Service, get_config_home, run_manager, try_run_manager

_UNIT = """\
# {mark}
[Unit]
Description=Irrlicht {name}
# A meltdown can kill it many times in a row.
StartLimitIntervalSec=300
StartLimitBurst=30

[Service]
ExecStart={command}
Environment={environment}
Restart=on-failure
RestartSec=1
TimeoutStopSec=5
# Where 0 is refused it keeps the manager's own 100, in place of the default of 200.
OOMScoreAdjust=0
OOMPolicy=continue
ManagedOOMPreference=avoid
# What it opened outlives it, even if that could get no scope of its own.
KillMode=process

[Install]
WantedBy=default.target
"""


def is_running() -> bool:
    """Return whether the systemd user manager is reachable."""
    return try_run_manager("systemctl", "--user", "show-environment")


class Systemd(Service):
    manager = "systemd"

    @property
    def files(self) -> tuple[Path, ...]:
        return (
            get_config_home() / "systemd/user" / self._unit,
            get_config_home() / f"autostart/irrlicht-{self.name}-display.desktop",
        )

    def render(self, command: list[str], environment: dict[str, str]) -> tuple[bytes, ...]:
        # Use `env`, since systemd rejects a program path with a quote or a backslash.
        arguments = [_quote(argument).replace("$", "$$") for argument in ["/usr/bin/env", *command]]
        unit = _UNIT.format(
            mark=self.marker,
            name=self.name,
            command=" ".join(arguments),
            environment=" ".join(_quote(f"{name}={value}") for name, value in environment.items()),
        )
        # The unit starts before the desktop, and without a display it could open no editor.
        script = (
            "systemctl --user import-environment DISPLAY WAYLAND_DISPLAY XAUTHORITY;"
            f" systemctl --user try-restart {self._unit}"
        )
        title = f"Display for the Irrlicht {self.name}"
        return os.fsencode(unit), autostart.render_desktop_entry(
            self.marker, title, ["/bin/sh", "-c", script]
        )

    @property
    def troubleshooting_hint(self) -> str:
        return f"`journalctl --user -u {self._unit}` says why."

    def enable(self) -> None:
        run_manager("systemctl", "--user", "enable", self._unit)  # which reloads the units too

    def disable(self) -> None:
        # Remove the link directly if systemd is unreachable, as after `su`.
        if not try_run_manager("systemctl", "--user", "disable", self._unit):
            (self.files[0].parent / "default.target.wants" / self._unit).unlink(missing_ok=True)

    def reload_manager(self) -> None:
        try_run_manager("systemctl", "--user", "daemon-reload")

    def start(self) -> None:
        try_run_manager("systemctl", "--user", "reset-failed", self._unit)  # clears the start limit
        run_manager("systemctl", "--user", "start", self._unit)

    def stop(self) -> None:
        if is_running():
            run_manager("systemctl", "--user", "stop", self._unit)

    @property
    def _unit(self) -> str:
        return f"irrlicht-{self.name}.service"


def _quote(argument: str) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%"})
    return f'"{argument.translate(escapes)}"'
