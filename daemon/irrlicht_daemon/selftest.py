"""The checks of `irrlicht doctor` that need the daemon's code. They need no running daemon."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import trio

from irrlicht_daemon import config
from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.guardian import gpu_meter
from irrlicht_daemon.notifications.backends.common import NotifyError
from irrlicht_daemon.notifications.delivery import create_backend
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.system import os_api, selftest
from irrlicht_daemon.system.opener import Desktop
from irrlicht_daemon.system.os_api import MAX_SOCKET_PATH_BYTES
from irrlicht_ipc import checks
from irrlicht_ipc.checks import REPORT_BUG, CheckResult
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import RpcError

NOTIFICATION_DISPLAY_S = 0.5
RAISE_LIMITS_HINT = (
    "Run `sudo sysctl fs.inotify.max_user_watches=524288 fs.inotify.max_user_instances=1024`,"
    " and put the same in /etc/sysctl.d/."
)


def check_config() -> Iterator[CheckResult]:
    path = Paths.from_environment().config
    try:
        config.load(path)
    except config.ConfigError as error:
        fix = "Correct the file that `irrlicht paths config` names."
        yield CheckResult("fail", "the file cannot be used", fix, str(error))
    else:
        yield CheckResult("ok", "valid" if path.exists() else "no file, so the defaults apply")


def check_state() -> Iterator[CheckResult]:
    paths = Paths.from_environment()
    length = len(bytes(paths.socket))
    if length > MAX_SOCKET_PATH_BYTES:
        summary = f"the socket's path has {length} bytes, and {MAX_SOCKET_PATH_BYTES} are allowed"
        yield CheckResult(
            "fail", summary, "Set IRRLICHT_HOME to a shorter path.", str(paths.socket)
        )
    elif not paths.state.exists():
        yield CheckResult("skip", "there is no state folder yet")
    elif not (paths.state.is_dir() and os.access(paths.state, os.R_OK | os.W_OK | os.X_OK)):
        fix = "Make it a directory that you own, or set IRRLICHT_HOME to one."
        yield CheckResult("fail", "the state folder cannot be written", fix, str(paths.state))
    else:
        yield CheckResult("ok", "the state folder can be written")


def check_system() -> Iterator[CheckResult]:
    results = trio.run(selftest.verify_system_calls)
    failed_names = [name for name, has_passed in results.items() if not has_passed]
    if failed_names:
        yield CheckResult("fail", f"incorrect results for: {', '.join(failed_names)}", REPORT_BUG)
    else:
        yield CheckResult("ok", f"{len(results)} kinds of process and memory calls work")


def check_gpu() -> Iterator[CheckResult]:
    try:
        names = [gpu.name for gpu in trio.run(gpu_meter.read_gpus).gpus]
    except RpcError as error:
        yield CheckResult("warn", "the GPU cannot be read", "Check its driver.", str(error))
    else:
        yield CheckResult("ok" if names else "skip", ", ".join(names) or "no NVIDIA or Apple GPU")


def check_watches() -> Iterator[CheckResult]:
    limit = os_api.read_watch_limit()
    try:
        is_reported = selftest.verify_file_watch()
    except OSError as error:
        fix = RAISE_LIMITS_HINT if limit else REPORT_BUG
        yield CheckResult("fail", "cannot create a file watch", fix, str(error))
        return
    if not is_reported:
        yield CheckResult("fail", "a changed file was not reported", REPORT_BUG)
    elif limit:
        watched_roots = (
            agent_root
            for agent_root in AgentDirs().get_roots(_load_config())
            if not agent_root.agent.source.is_shared
        )
        needed = sum(1 for root in watched_roots for _ in os.walk(root.path))
        yield evaluate_watch_usage(needed, limit)
    else:
        yield CheckResult("ok", "changes are reported")


def evaluate_watch_usage(needed: int, limit: int) -> CheckResult:
    """Return the result for a `needed` number of inotify watches, given the user's `limit`."""
    summary = f"agents' directories use {needed} of {limit} inotify watches"
    if needed <= limit // 2:  # editors and build tools share the limit
        return CheckResult("ok", summary)
    return CheckResult("fail" if needed > limit else "warn", summary, RAISE_LIMITS_HINT)


def check_transcripts() -> Iterator[CheckResult]:
    roots = AgentDirs().get_roots(_load_config())
    for name, agent in AGENTS.items():
        directories = [
            root.path for root in roots if root.agent is agent and not root.has_status_files
        ]
        files = [
            path for directory in directories for _, path in agent.source.iterate_files(directory)
        ]
        paths = [*map(str, directories), *files]
        unreadable = [path for path in paths if not os.access(path, os.R_OK)]
        if unreadable:
            fix = "Restore ownership with `sudo chown -R`, or read access with `chmod -R u+rX`."
            yield CheckResult(
                "fail", f"{name}: {len(unreadable)} cannot be read", fix, unreadable[0]
            )
            continue
        error_message = _find_first_error(agent, files)
        if error_message:
            fix = f"Its sessions are missing while this error lasts. If it persists: {REPORT_BUG}"
            yield CheckResult("warn", f"{name}: {error_message}", fix)
        elif directories:
            yield CheckResult("ok", f"{name}: {_count_transcripts(agent, files)} readable")
        else:
            yield CheckResult("skip", f"{name}: none yet")


def _count_transcripts(agent: Agent, files: list[str]) -> int:
    if not agent.source.is_shared:
        return len(files)
    return len(
        {address for file in files for address in agent.source.list_addresses(Path(file), 0)}
    )


def _find_first_error(agent: Agent, files: list[str]) -> str | None:
    try:
        for file in files:
            agent.source.check(Path(file))
    except OSError as error:
        return str(error)
    return None


check_jump = selftest.check_jump


def check_notifications() -> Iterator[CheckResult]:
    settings = _load_config().notification
    if not settings.enabled:
        yield CheckResult("skip", "turned off in the config")
    elif not Desktop.from_env({}).has_display:
        yield CheckResult("skip", "there is no display")
    else:
        failures = trio.run(_show_test_notification, settings)
        yield from failures or [CheckResult("ok", "a test notification was accepted")]


def _load_config() -> config.Config:
    with suppress(config.ConfigError):  # `check_config` reports it
        return config.load(Paths.from_environment().config)
    return config.Config()


async def _show_test_notification(settings: NotificationSettings) -> list[CheckResult]:
    errors: list[str] = []
    notification = Notice(key="doctor", level="info", title="Irrlicht", body="Notifications work.")
    async with trio.open_nursery() as nursery:
        backend = create_backend(nursery, errors.append, lambda _: None)
        try:
            await backend.show(notification, settings)
            await trio.sleep(NOTIFICATION_DISPLAY_S)
            await backend.withdraw(notification.key)
        except NotifyError as error:
            errors.append(str(error))
        nursery.cancel_scope.cancel()
    return [CheckResult("fail", error_message, backend.HINT) for error_message in errors]


if __name__ == "__main__":
    checks.run_requested_check(globals())
