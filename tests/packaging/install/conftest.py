import sys
from pathlib import Path

import pytest

from irrlicht_install import keeper, processes
from support.sandbox import BIN


@pytest.fixture
def irrlicht(sandbox):
    """A function that runs the command without a terminal, real agents or a service manager."""
    sandbox.env["PATH"] = str(sandbox.root / "bin")
    for agent in ("claude", "codex", "gemini"):
        sandbox.install_program(agent, "exit 1")

    def run(*arguments, succeeds=True, program=BIN / "irrlicht"):
        result = sandbox.run(program, *arguments, input="")
        assert "Traceback" not in result.stderr, result.stderr
        assert (result.returncode == 0) == succeeds, result.stdout + result.stderr
        return result

    yield run
    supervisor_locks = [keeper.get_lock_path(sandbox.paths, name) for name in ("daemon", "tray")]
    for lock in (*supervisor_locks, sandbox.paths.daemon_lock, sandbox.paths.tray_lock):
        process = processes.find_lock_holder(lock)
        if process:
            process.kill()


@pytest.fixture
def manager(sandbox):
    """A function that installs a fake service manager and returns a reader of its calls."""

    def install_manager(name):
        script = Path(__file__).with_name("fake_service_manager.py")
        sandbox.install_program(
            name, f'exec "{sys.executable}" -S "{script}" "{sandbox.root}" "$@"'
        )
        return lambda: (sandbox.root / "calls").read_text().splitlines()

    return install_manager
