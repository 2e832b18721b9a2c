"""Build the wheel from the checkout, and install it offline in a separate environment."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from irrlicht_ipc import __version__
from support.sandbox import wait_until

CHECKOUT = Path(__file__).parents[2]


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {
        file.relative_to(directory): file.read_bytes()
        for file in files
        if "__pycache__" not in file.parts
    }


def test_installed_wheel_runs_with_ui_assets(sandbox):
    def run_python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=CHECKOUT, timeout=120, check=True)

    target = sandbox.root / "venv"
    run_python("-m", "hatchling", "build", "--target", "wheel", "--directory", sandbox.root)
    venv.create(target, symlinks=True)
    (wheel,) = sandbox.root.glob("*.whl")
    run_python("-m", "pip", "--python", target, "install", "--no-index", "--no-deps", wheel)
    (site,) = target.glob("lib/python*/site-packages")
    # This adds the dependencies but not the checkout, since nested .pth files are not processed.
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    assets = read_tree(site / "irrlicht_ui")
    assert Path("index.html") in assets
    assert assets == read_tree(CHECKOUT / "ui/irrlicht_ui")
    assert (site / "irrlicht_ipc/py.typed").exists()

    def run(program, *arguments):
        result = sandbox.run(target / "bin" / program, *arguments, cwd=sandbox.home)
        assert result.returncode == 0, result.stderr
        return result.stdout

    packages = "irrlicht_cli, irrlicht_daemon, irrlicht_ipc, irrlicht_tray, irrlicht_ui"
    origins = run("python", "-c", f"import {packages}\nfor p in {packages}: print(p.__file__)")
    assert {Path(origin).parents[1] for origin in origins.splitlines()} == {site}
    assert run("irrlicht", "--version") == f"irrlicht {__version__}\n"

    sandbox.spawn([target / "bin/irrlicht", "daemon", "run"], cwd=sandbox.home)
    wait_until(sandbox.probe_daemon)
    assert "No sessions" in run("irrlicht", "ls")
