"""`irrlicht extras add gtk`, with fake package managers as the only programs on the PATH."""

import os
import shutil
import sys

import pytest
from click.testing import CliRunner

from irrlicht_cli.commands.extras import extras_command
from irrlicht_ipc import extras, gtk_packages

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the gtk extra is for Linux")


@pytest.fixture
def add_program(tmp_path, monkeypatch):
    for name in ("sh", "env", "grep"):
        (tmp_path / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    def write_script(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    write_script("sudo", 'exec "$@"')
    write_script("apt-get", f'echo "$@" >>{tmp_path}/apt.log')
    write_script("dpkg-query", 'echo "Status: install ok installed"')
    return write_script


@pytest.mark.parametrize(
    ("exit_status", "expected"), [(0, "PyGObject>=3.58"), (1, "PyGObject<3.51")]
)
def test_release_depends_on_girepository(add_program, exit_status, expected):
    add_program("pkg-config", f'[ "$2" = girepository-2.0 ] && exit {exit_status}')
    command = extras.build_install_command(["gtk"])
    assert [item for item in command if item.lower().startswith("pygobject")] == [expected]


@pytest.mark.parametrize(
    ("exit_status", "expected"), [(0, "libgirepository-2.0-dev"), (100, "libgirepository1.0-dev")]
)
def test_only_missing_packages_are_installed(add_program, tmp_path, exit_status, expected):
    add_program("apt-cache", f"exit {exit_status}")
    add_program(
        "dpkg-query",
        """case $2 in
        libgirepository*) exit 1 ;;
        gcc) echo "Status: deinstall ok config-files" ;;
        *) echo "Status: install ok installed" ;;
        esac""",
    )
    gtk_packages.install_missing_packages()
    assert (tmp_path / "apt.log").read_text().splitlines() == [
        "update -qq",
        f"install -qy --no-install-recommends gcc {expected}",
    ]


def test_no_install_when_nothing_is_missing(add_program, tmp_path):
    gtk_packages.install_missing_packages()
    assert not (tmp_path / "apt.log").exists()


def test_error_without_sudo_names_command(add_program, tmp_path):
    (tmp_path / "sudo").unlink()
    add_program("dpkg-query", "exit 1")
    result = CliRunner().invoke(extras_command, ["add", "gtk"])
    assert result.exit_code == 1
    assert "As root, run" in result.stderr
    assert "gir1.2-webkit2-4.1" in result.stderr
