"""packaging/setup.sh with no network. The libraries come from the tests' own environment."""

import json
import shlex
import subprocess
import sys
import sysconfig
import zipfile
from importlib.metadata import version
from pathlib import Path

import pytest

SETUP_SCRIPT = Path(__file__).parents[2] / "packaging/setup.sh"

pytestmark = pytest.mark.timeout(300)


@pytest.fixture
def prefix(sandbox):
    """The installation directory. Its path has a space, which changes the shebang of scripts."""
    home = sandbox.root / "my home"
    home.mkdir()
    sandbox.env |= {
        "HOME": str(home),
        "PYTHONPATH": sysconfig.get_path("purelib"),
        "PIP_CONFIG_FILE": "/dev/null",
        "PIP_FIND_LINKS": str(sandbox.root),
        "PIP_NO_INDEX": "1",
        "PIP_NO_DEPS": "1",
        "PIP_NO_BUILD_ISOLATION": "0",  # pip inverts this variable: 0 disables the isolation
    }
    yield home / ".local/share/irrlicht"
    sandbox.run("irrlicht", "daemon", "stop")


def write_script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)


def create_previous_installation(prefix):
    """Create a Python 3.11 environment with the push extra, whose command logs its arguments."""
    (prefix / "venv/lib/python3.11/site-packages/apprise").mkdir(parents=True)
    (prefix / "venv/bin").mkdir()
    (prefix / "venv/bin/python").symlink_to("/removed/python3.11")
    write_script(prefix / "venv/bin/irrlicht", 'echo "$@" >>"$0.log"')


def create_push_wheel(directory):
    name = f"apprise-{version('apprise')}"
    with zipfile.ZipFile(directory / f"{name}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("apprise/__init__.py", "")
        metadata = f"Metadata-Version: 2.1\nName: apprise\nVersion: {version('apprise')}\n"
        wheel.writestr(f"{name}.dist-info/METADATA", metadata)
        wheel.writestr(f"{name}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{name}.dist-info/RECORD", "")


def run_setup(sandbox, *options):
    command = [SETUP_SCRIPT, *options]
    return subprocess.run(command, env=sandbox.env, capture_output=True, text=True, check=False)


def get_daemon_pid(sandbox):
    return json.loads(sandbox.run("irrlicht", "rpc", "daemon.status").stdout)["pid"]


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_upgrade_keeps_extras_and_restarts_daemon(sandbox, prefix):
    create_previous_installation(prefix)
    create_push_wheel(sandbox.root)
    assert sandbox.run("irrlicht", "daemon", "start").returncode == 0
    previous_pid = get_daemon_pid(sandbox)

    result = run_setup(sandbox)

    assert result.returncode == 0, result.stderr
    assert list_names(prefix) == ["venv"]
    (site_packages,) = prefix.glob("venv/lib/python*/site-packages")
    assert (site_packages / "apprise/__init__.py").exists()
    assert get_daemon_pid(sandbox) != previous_pid
    assert sandbox.run(Path(sandbox.env["HOME"], ".local/bin/irrlicht"), "ls").returncode == 0


def test_failed_download_leaves_previous_installation(sandbox, prefix):
    create_previous_installation(prefix)

    result = run_setup(sandbox)

    assert result.returncode != 0
    assert "could not fetch push" in result.stderr
    assert list_names(prefix) == ["venv"]
    assert list_names(prefix / "venv/bin") == ["irrlicht", "python"]


def test_failed_daemon_start_restores_previous_installation(sandbox, prefix):
    create_previous_installation(prefix)
    create_push_wheel(sandbox.root)
    (sandbox.root / "sitecustomize.py").write_text(
        "import os, sys\nif 'irrlicht_daemon' in sys.orig_argv: os._exit(1)"
    )
    sandbox.env["PYTHONPATH"] = f"{sandbox.root}:{sandbox.env['PYTHONPATH']}"

    result = run_setup(sandbox)

    assert result.returncode != 0
    assert list_names(prefix) == ["venv"]
    assert (prefix / "venv/bin/irrlicht.log").read_text() == "--restart\n"


def test_missing_python_is_fetched_with_uv(sandbox, prefix):
    minor_version = "{}.{}".format(*sys.version_info)
    for name in ("python3", f"python{minor_version}"):
        write_script(sandbox.root / "bin" / name, "exit 1")
    write_script(sandbox.root / "python3", f'exec {shlex.quote(sys.executable)} "$@"')
    write_script(
        sandbox.root / "bin/uv",
        f"""[ "$*" = "python install --no-bin {minor_version}" ] || exit 2
        bin=$UV_PYTHON_INSTALL_DIR/cpython-{minor_version}.0-linux-x86_64-gnu/bin
        mkdir -p "$bin" && cp {sandbox.root}/python3 "$bin" """,
    )

    result = run_setup(sandbox, "--no-start")

    assert result.returncode == 0, result.stderr
    assert list_names(prefix) == ["python", "venv"]
    assert sandbox.run(prefix / "venv/bin/irrlicht", "--version").returncode == 0


def test_foreign_command_is_not_replaced(sandbox, prefix):
    command = Path(sandbox.env["HOME"], ".local/bin/irrlicht")
    write_script(command, "exit 0")

    result = run_setup(sandbox)

    assert "belongs to another installation" in result.stderr
    assert not command.is_symlink()
    assert not prefix.exists()
