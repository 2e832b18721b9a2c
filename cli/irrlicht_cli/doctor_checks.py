"""The checks of `irrlicht doctor`. Those that need daemon or tray code run in a subprocess."""

import json
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import IO

from pydantic import ValidationError

from irrlicht_cli import programs
from irrlicht_cli.text import to_single_line
from irrlicht_install import services
from irrlicht_install.hook_status import HookStatus, list_hook_statuses
from irrlicht_ipc import __version__
from irrlicht_ipc.checks import REPORT_BUG, Check, CheckResult
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.formatting import format_duration, format_size
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import GAPS_LIST, HOSTS_LIST, RpcError

SOCKET_TIMEOUT_S = 3
RESTART_HINT = "Run `irrlicht daemon restart`."
INSTALL_HINT = "Run `irrlicht install`."
SELFTEST_TIMEOUT_S = 60
MAX_OUTPUT_BYTES = 2**16
STDERR_TAIL_CHARS = 1500


def check_daemon() -> Iterator[CheckResult]:
    """Check that the daemon runs, has the installed version, and has no failing task."""
    paths = Paths.from_environment()
    daemon = programs.make_daemon_program(paths)
    if daemon.find_process() is None:
        yield CheckResult(
            "fail", "not running", "Run `irrlicht daemon start`.", daemon.read_stderr_tail()
        )
        return
    try:
        with Client(paths.socket, SOCKET_TIMEOUT_S) as client:
            status = client.status()
    except (DaemonUnavailableError, RpcError, ValidationError) as error:
        yield CheckResult("fail", "running, but gives no usable answer", RESTART_HINT, str(error))
        return
    if status.version == __version__:
        yield CheckResult(
            "ok",
            f"running for {format_duration(status.uptime_s)}, {format_size(status.memory_bytes)}",
        )
    else:
        yield CheckResult(
            "fail", f"version {status.version} runs, {__version__} is installed", RESTART_HINT
        )
    for source in status.sources:
        if source.gaps:
            impact = " ".join(gap.message for gap in source.gaps)
            fix = "Correct the cause, or report a bug with the output of `irrlicht doctor --json`."
            summary = f"its {source.name} task keeps failing. {impact}"
            yield CheckResult("fail", summary, fix, source.problem)
        elif not source.ok:
            retry_command = "push" if source.name == "push" else "daemon restart"
            fix = f"Fix the cause, then run `irrlicht {retry_command}`."
            yield CheckResult("warn", f"its {source.name} has a problem", fix, source.problem)
        elif source.problem:
            fix = "It still runs. If the cause remains, fix it and run `irrlicht daemon restart`."
            yield CheckResult("warn", f"its {source.name} has had a problem", fix, source.problem)
        elif source.detail:
            yield CheckResult("ok", f"{source.name}: {source.detail}")
    for agent, count in status.skipped_rows.items():
        if count:
            summary = f"it skipped {count} damaged or unknown rows of {agent}"
            yield CheckResult(
                "warn", summary, f"Upgrade Irrlicht. If states stay wrong: {REPORT_BUG}"
            )


def check_socket() -> Iterator[CheckResult]:
    """Check that the socket exists and that only this user can access it."""
    paths = Paths.from_environment()
    if programs.make_daemon_program(paths).find_process() is None:
        yield CheckResult("skip", "there is no daemon to listen")
    elif not paths.socket.is_socket():
        yield CheckResult(
            "fail", "it has been deleted or replaced", RESTART_HINT, str(paths.socket)
        )
    elif paths.socket.stat().st_uid != os.getuid():
        fix = "Run Irrlicht without sudo, or set IRRLICHT_HOME to a directory that you own."
        yield CheckResult("fail", "it belongs to another user", fix, str(paths.socket))
    elif paths.socket.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        yield CheckResult("fail", "other users have access to it", RESTART_HINT, str(paths.socket))
    else:
        yield CheckResult("ok", "private to you")


def check_hosts() -> Iterator[CheckResult]:
    """Check that each linked host is reachable and has complete data."""
    hosts = []
    gaps = []
    with suppress(DaemonUnavailableError, RpcError), Client(timeout_s=SOCKET_TIMEOUT_S) as client:
        hosts = client.call(HOSTS_LIST).hosts
        gaps = client.call(GAPS_LIST).gaps
    remote_messages = [to_single_line(gap.message) for gap in gaps if gap.host]
    if remote_messages:
        fix = "Run `irrlicht doctor` on that host."
        yield CheckResult("fail", "a host's data is incomplete", fix, "\n".join(remote_messages))
    for host in hosts:
        if host.problem:
            details = f"{host.name}: {host.problem}. {host.fix or ''}"
            yield CheckResult("warn", "a host is unreachable", "Run `irrlicht hosts`.", details)
    connected_count = sum(host.state == "connected" for host in hosts)
    if connected_count:
        yield CheckResult("ok", f"{connected_count} of {len(hosts)} connected")
    elif not any(host.problem for host in hosts):
        yield CheckResult("skip", "none is linked")


def check_hooks() -> Iterator[CheckResult]:
    """Check that the hooks of each agent are installed and enabled."""
    agents = list_hook_statuses()
    yield from map(_check_agent_hooks, agents)
    if not agents:
        yield CheckResult("skip", "no agent has a config directory yet")


def check_services() -> Iterator[CheckResult]:
    """Check that the daemon and the tray start at login."""
    for name in services.SERVICE_NAMES:
        service = services.find_installed_service(Paths.from_environment(), name)
        if service:
            yield CheckResult("ok", f"the {name} starts at login, through {service.manager}")
        else:
            yield CheckResult("warn", f"the {name} does not start at login", INSTALL_HINT)


def _check_agent_hooks(agent: HookStatus) -> CheckResult:
    agent_label = f"{agent.name} {agent.version or '(version unknown)'}"
    match agent.hooks:
        case "installed":
            return CheckResult("ok", f"{agent_label}: {len(agent.events)} events")
        case "untrusted":
            fix = f"Start {agent.name}, and trust and enable them in its dialog or under `/hooks`."
            summary = f"{agent_label}: it does not run hooks that are untrusted or turned off"
            return CheckResult("warn", summary, fix, agent.error_message)
        case "unsupported":
            return CheckResult("skip", f"{agent_label}: it has no hooks")
        case "absent":
            summary = f"{agent_label}: none, so a permission prompt may go unseen"
            return CheckResult("warn", summary, INSTALL_HINT, str(agent.directory))
        case "command_missing":
            return CheckResult(
                "fail",
                f"{agent_label}: our hook's command is gone",
                INSTALL_HINT,
                agent.error_message,
            )
        case "unreadable":
            fix = "Correct the file, then run `irrlicht install`."
            return CheckResult(
                "fail", f"{agent_label}: its settings cannot be read", fix, agent.error_message
            )


def make_selftest_check(program: str, name: str) -> Check:
    """Return a check that runs `check_<name>` of `irrlicht_<program>.selftest` in a subprocess."""
    return partial(
        _run_selftest, programs.build_python_command(f"irrlicht_{program}.selftest", name)
    )


def _run_selftest(command: list[str]) -> Iterator[CheckResult]:
    # Output goes to files, because a web view's helper processes would keep pipes open.
    with tempfile.TemporaryFile() as stdout_file, tempfile.TemporaryFile() as stderr_file:
        try:
            status = subprocess.run(
                command,
                stdin=subprocess.DEVNULL,
                stdout=stdout_file,
                stderr=stderr_file,
                timeout=SELFTEST_TIMEOUT_S,
            ).returncode
            failure = f"the check ended with status {status}" if status else None
        except subprocess.TimeoutExpired:
            failure = f"the check did not end within {SELFTEST_TIMEOUT_S} s"
        lines = _read_output(stdout_file).splitlines()
        stderr = _read_output(stderr_file)
    yield from (CheckResult(**json.loads(line)) for line in lines if line.startswith('{"status"'))
    # GTK and AppKit print an exception in a callback, and keep running.
    if failure or "Traceback (most recent call last)" in stderr:
        summary = failure or "a callback raised an exception"
        yield CheckResult("fail", summary, REPORT_BUG, stderr[-STDERR_TAIL_CHARS:].strip())


def _read_output(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read(MAX_OUTPUT_BYTES).decode(errors="replace")


CHECKS: dict[str, Check] = {
    "daemon": check_daemon,
    "socket": check_socket,
    "config": make_selftest_check("daemon", "config"),
    "state": make_selftest_check("daemon", "state"),
    "system": make_selftest_check("daemon", "system"),
    "gpu": make_selftest_check("daemon", "gpu"),
    "watches": make_selftest_check("daemon", "watches"),
    "transcripts": make_selftest_check("daemon", "transcripts"),
    "hooks": check_hooks,
    "hosts": check_hosts,
    "services": check_services,
    "notifications": make_selftest_check("daemon", "notifications"),
    "jump": make_selftest_check("daemon", "jump"),
    "tray": make_selftest_check("tray", "icon"),
    "webview": make_selftest_check("tray", "webview"),
}
