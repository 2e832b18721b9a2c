import pytest

from irrlicht_daemon.system import programs
from irrlicht_daemon.system.terminals import window


@pytest.fixture(autouse=True)
def _isolated_environment(sandbox, monkeypatch):
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    monkeypatch.setenv("HOME", str(sandbox.home))
    monkeypatch.setattr(programs, "HOMEBREW_DIRECTORIES", ())
    monkeypatch.setattr(window, "ON_MACOS", False)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "DBUS_SESSION_BUS_ADDRESS", "TMUX"):
        monkeypatch.delenv(name, raising=False)
