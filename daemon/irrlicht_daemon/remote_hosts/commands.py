"""Builds the commands that run Irrlicht on a host, and classifies their failures."""

import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from irrlicht_daemon.config.schema import HostSettings
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.system import programs
from irrlicht_ipc.program_status import LINK_EXIT_START_FAILED

EXIT_NOT_FOUND = (126, 127)
EXIT_USAGE_ERROR = 2
"""The exit status of release 0.1, which has no `irrlicht link`."""

_RELEASE_0_2_START_FAILURE = re.compile("the daemon (did not start|does not answer)")
"""The exact output of release 0.2, which has no exit status for this failure. Do not reword."""

MAX_JUMP_HOSTS = 8
CONFIG_TIMEOUT_S = 5

_ISOLATION_OPTIONS = (
    # As a control master, this connection would carry the user's sessions and end them when it
    # closes. As a client of the user's master, it would keep that `ssh` from exiting.
    "ControlMaster=no",
    "ControlPath=none",
    # A forwarded port can be bound only once.
    "ClearAllForwardings=yes",
    "RemoteCommand=none",
)
_LINK_OPTIONS = (
    *_ISOLATION_OPTIONS,
    "BatchMode=yes",
    "ConnectTimeout=10",
    "ServerAliveInterval=4",
    "ServerAliveCountMax=3",
    # A link is long-lived and unattended, so it forwards no credentials of this machine.
    "ForwardAgent=no",
    "ForwardX11=no",
    "GSSAPIDelegateCredentials=no",
    "Tunnel=no",
    "PermitLocalCommand=no",
    "AddKeysToAgent=no",
)
_LOCATE_SCRIPT = (
    'PATH="$PATH:$HOME/.local/bin:$HOME/.local/share/irrlicht/venv/bin:/usr/local/bin'
    ':/opt/homebrew/bin"; p=$(command -v irrlicht) ||'
    ' p=$("${SHELL:-sh}" -lc "command -v irrlicht" </dev/null | tail -n 1);'
    ' [ -x "$p" ] || exit 127; exec "$p" "$@"'
)
"""A script that locates and runs `irrlicht`, since ssh commands get no login shell's PATH.

It contains no single quote, so every shell passes it on unchanged.
"""


class LinkFailure(NamedTuple):
    """Why a link failed, and how the user can fix it."""

    message: str
    fix: str | None = None
    is_login_refused: bool = False


def describe_transport(host: HostSettings) -> str:
    """Return the ssh destination or the command line of `host`, for display."""
    return host.ssh or shlex.join(host.command)


async def build_link_command(
    host: HostSettings, *arguments: str, search: bool = False
) -> list[str]:
    """Return the command that runs `irrlicht` with `arguments` on `host`.

    With `search`, and always over ssh, the program is also searched for outside PATH.
    """
    locate_command = ["sh", "-c", _LOCATE_SCRIPT, "sh", *arguments]
    if host.ssh:
        options = await _build_ssh_options(_LINK_OPTIONS, ["--", host.ssh])
        return ["ssh", "-T", *options, "--", host.ssh, shlex.join(locate_command)]
    return [*host.command, *(locate_command if search else ["irrlicht", *arguments])]


async def build_terminal_command(host: HostSettings, *arguments: str) -> list[str]:
    """Return the command that runs `irrlicht` with `arguments` on `host`, with a TTY.

    docker, podman and kubectl allocate one when `-i` is replaced with `-it`.
    """
    locate_command = ["sh", "-c", _LOCATE_SCRIPT, "sh", *arguments]
    if host.ssh:
        options = await _build_ssh_options(_ISOLATION_OPTIONS, ["--", host.ssh])
        return ["ssh", "-t", *options, "--", host.ssh, shlex.join(locate_command)]
    return [*("-it" if word == "-i" else word for word in host.command), *locate_command]


async def _build_ssh_options(
    options: Sequence[str], target: Sequence[str], depth: int = 0
) -> list[str]:
    """Return the arguments that apply `options` to the ssh `target` and to its jump hosts.

    ssh passes no `-o` option on to a `ProxyJump` connection, so that becomes a `ProxyCommand`.
    """
    arguments = []
    for option in options:
        arguments += ["-o", option]
    jump_hosts = await _read_jump_hosts(target) if depth < MAX_JUMP_HOSTS else []
    if not jump_hosts:
        return arguments
    *earlier_hosts, last_host = jump_hosts
    jump_target = ["--", f"ssh://{last_host.removeprefix('ssh://')}"]
    resolved_target = ["-J", ",".join(earlier_hosts)] if earlier_hosts else []
    jump_options = await _build_ssh_options(options, resolved_target + jump_target, depth + 1)
    prefix = shlex.join(["ssh", *jump_options]).replace("%", "%%")
    suffix = shlex.join(jump_target).replace("%", "%%")
    return [*arguments, "-o", f"ProxyCommand={prefix} -W '[%h]:%p' {suffix}"]


async def _read_jump_hosts(target: Sequence[str]) -> list[str]:
    """Return the `ProxyJump` hosts that the user's ssh config sets for `target`."""
    try:
        output = await programs.check_output(["ssh", "-G", *target], CONFIG_TIMEOUT_S)
    except programs.ProgramError:  # the connection fails too, and its error is reported
        return []
    match = re.search(r"^proxyjump (\S+)$", output.decode(errors="replace"), re.MULTILINE)
    return match[1].split(",") if match else []


def classify_failure(host: HostSettings, exit_status: int | None, stderr: str) -> LinkFailure:
    """Classify a failed link to `host` by its `exit_status` and `stderr`.

    The suggested fix is built only from the config, so that a host cannot dictate a command.
    """
    last_line = next(filter(str.strip, reversed(stderr.splitlines())), "")
    detail = truncate_text(last_line, 200).rstrip(".")
    connect_command = shlex.join(["ssh", host.ssh]) if host.ssh else shlex.join(host.command)
    if exit_status in EXIT_NOT_FOUND:
        fix = "Clone Irrlicht there, and run `packaging/setup.sh`."
        return LinkFailure("Irrlicht is not installed there", fix)
    if exit_status == LINK_EXIT_START_FAILED or _RELEASE_0_2_START_FAILURE.search(stderr):
        fix = f"Run `{connect_command} irrlicht daemon start` to see why."
        return LinkFailure(f"its daemon does not start: {detail}", fix)
    if host.ssh and re.search("IDENTIFICATION HAS CHANGED", stderr):
        return LinkFailure(
            "its host key has changed", f"Run `{connect_command}`, and read its warning."
        )
    if host.ssh and "Host key verification failed" in stderr:
        return LinkFailure(
            "its host key is not known", f"Run `{connect_command}` once, and check the key."
        )
    if host.ssh and re.search(r"Permission denied \(|Too many authentication", stderr):
        fix = (
            f"Run `ssh-copy-id {shlex.quote(host.ssh)}`. A key with a passphrase needs `ssh-add`,"
            " and IdentityAgent in ~/.ssh/config if the daemon does not share your shell's agent."
        )
        return LinkFailure("it accepts none of your keys", fix, is_login_refused=True)
    return LinkFailure(
        detail or "the link has closed", f"Check that `{connect_command} true` works."
    )
