"""A real sshd on loopback, whose logins use the home directory of another sandbox."""

import os
import shutil
import socket
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from support.sandbox import BIN, temporary_sandbox, wait_until

SSHD = shutil.which("sshd", path="/usr/sbin")
needs_sshd = pytest.mark.skipif(not SSHD, reason="needs OpenSSH's server")


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def is_port_open(port):
    with socket.socket() as probe:
        return not probe.connect_ex(("127.0.0.1", port))


class Sshd:
    """Make `ssh box` in `local` log in to `remote`, where Irrlicht is outside PATH."""

    def __init__(self, local, remote):
        self.remote = remote
        self.port = find_free_port()
        self.key_directory = key_directory = remote.root
        for name in ("host_key", "user_key"):
            remote.run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key_directory / name)
        shutil.copy(key_directory / "user_key.pub", key_directory / "authorized_keys")
        (key_directory / "known_hosts").write_text(
            f"box {(key_directory / 'host_key.pub').read_text()}"
        )
        (key_directory / "sshd_config").write_text(f"""
            ListenAddress 127.0.0.1:{self.port}
            HostKey {key_directory}/host_key
            AuthorizedKeysFile {key_directory}/authorized_keys
            SetEnv HOME={remote.home} IRRLICHT_HOME={remote.paths.state} LANG=C.UTF-8
            PidFile none
            StrictModes no
            PermitUserRC no
            PasswordAuthentication no
            MaxStartups 100
        """)
        (key_directory / "ssh_config").write_text(f"""
            HostName 127.0.0.1
            Port {self.port}
            HostKeyAlias box
            IdentityFile {key_directory}/user_key
            IdentitiesOnly yes
            UserKnownHostsFile {key_directory}/known_hosts
        """)
        # ssh locates its config through the passwd entry, and ignores HOME.
        local.install_program(
            "ssh", f'exec {shutil.which("ssh")} -F {key_directory}/ssh_config "$@"'
        )
        (remote.home / ".local/bin").mkdir(parents=True)
        (remote.home / ".local/bin/irrlicht").symlink_to(BIN / "irrlicht")
        if os.getuid() == 0 and Path("/run").is_dir():
            Path("/run/sshd").mkdir(exist_ok=True)
        self.process = remote.spawn(
            [SSHD, "-D", "-f", key_directory / "sshd_config", "-E", key_directory / "sshd.log"]
        )
        wait_until(lambda: is_port_open(self.port))

    def list_logins(self):
        """Return the sshd child process of each open connection."""
        return psutil.Process(self.process.pid).children()


@contextmanager
def start_ssh_host(local):
    """Yield an `Sshd` for a new sandbox that `local` reaches as `box`."""
    with temporary_sandbox() as remote:
        sshd = Sshd(local, remote)
        try:
            yield sshd
        finally:
            for process in psutil.Process(sshd.process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            remote.end(sshd.process)
            if not remote.daemon_process:  # the link started the daemon
                remote.run("irrlicht", "daemon", "stop")


def get_hosts(sandbox):
    return {host["name"]: host for host in sandbox.call("hosts.list")["hosts"]}


def wait_for_link(sandbox, name="box", state="connected"):
    """Wait until the host `name` is in `state`, and return its `hosts.list` entry."""

    def find_host_in_state():
        host = get_hosts(sandbox).get(name, {})
        return host if host.get("state") == state else None

    return wait_until(find_host_in_state)
