"""Starts the daemon and wires its features together."""

import gc
import logging
import resource
import signal
import sys
from functools import partial
from pathlib import Path
from typing import IO

import trio

from irrlicht_daemon import config, daemon_methods, extras
from irrlicht_daemon.actions import automatic
from irrlicht_daemon.actions import service as action_service
from irrlicht_daemon.actions.buttons import ActionButtons
from irrlicht_daemon.advisor import service as advisor_service
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals import service as approval_service
from irrlicht_daemon.core import logs
from irrlicht_daemon.core.notification_events import Button
from irrlicht_daemon.core.tasks import wait_for_tick
from irrlicht_daemon.dashboard import service as dashboard_service
from irrlicht_daemon.guardian import callers
from irrlicht_daemon.guardian import service as guardian_service
from irrlicht_daemon.incidents import service as incident_service
from irrlicht_daemon.integrations.gastown import service as gastown_service
from irrlicht_daemon.integrations.graphiti import service as graphiti_service
from irrlicht_daemon.integrations.telemetry import service as telemetry_service
from irrlicht_daemon.notifications import service as notification_service
from irrlicht_daemon.remote_hosts import service as host_service
from irrlicht_daemon.server import unix
from irrlicht_daemon.sessions import service as session_service
from irrlicht_daemon.storage.secret_migration import migrate_secrets
from irrlicht_daemon.system.os_api import MAX_SOCKET_PATH_BYTES, limit_malloc_arenas, read_boot_id
from irrlicht_daemon.usage import service as usage_service
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_ipc import __version__
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.paths import Paths, is_lock_orphaned, try_acquire_lock

TARGET_DESCRIPTOR_LIMIT = 4096
"""macOS starts a process with 256, which clients and watched processes could exhaust."""
LOCK_CHECK_INTERVAL_S = 2

log = logging.getLogger(__name__)


def main() -> None:
    """Acquire the daemon lock, load the config, and run the daemon until it receives a signal."""
    paths = Paths.from_environment()
    if len(bytes(paths.socket)) > MAX_SOCKET_PATH_BYTES:
        sys.exit(f"irrlicht: {paths.socket} is too long for a socket. Set a shorter IRRLICHT_HOME.")
    try:
        lock = try_acquire_lock(paths.daemon_lock)
        if not lock:
            sys.exit("irrlicht: a daemon is already running")
        paths.stopped.unlink(missing_ok=True)
        initial_config = config.load(paths.config)
        log_file = (initial_config.general.log_file or "").removeprefix("~/")
        log_path = Path.home() / log_file if log_file else paths.logs / "daemon.log"
        migration_errors = migrate_secrets(paths.state, log_path)
        logs.configure_logging(log_path)
    except (config.ConfigError, OSError) as error:
        sys.exit(f"irrlicht: {error}")
    limit_malloc_arenas()
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(
        resource.RLIMIT_NOFILE,
        (max(soft_limit, min(TARGET_DESCRIPTOR_LIMIT, hard_limit)), hard_limit),
    )
    with lock:
        log.info("version %s starts", __version__)
        try:
            trio.run(_run, migration_errors, paths, initial_config, lock)
        finally:
            is_orphaned = is_lock_orphaned(lock, paths.daemon_lock)
            if not is_orphaned:  # otherwise the socket may be a successor's
                paths.socket.unlink(missing_ok=True)
        log.info("stopped")
    if is_orphaned:  # a failure status makes a service manager start a new daemon
        sys.exit(f"irrlicht: {paths.daemon_lock} was deleted. Run `irrlicht daemon start`.")


async def _cancel_when_orphaned(lock: IO[str], path: Path, scope: trio.CancelScope) -> None:
    """Cancel `scope` once the lock file is gone, since `daemon stop` finds the daemon by it."""
    while not is_lock_orphaned(lock, path):
        await wait_for_tick(LOCK_CHECK_INTERVAL_S)
    scope.cancel()


async def _run(
    migration_errors: list[str], paths: Paths, initial_config: config.Config, lock: IO[str]
) -> None:
    current_boot_id = await read_boot_id()
    app = App(paths, initial_config)
    for error in migration_errors:
        app.supervisor.report_warning("redaction", error)
    session_feature = session_service.start(
        app, lambda model: ModelCatalog(app.config.models).get_context_window(model)
    )
    sessions = session_feature.sessions
    quotas = usage_service.start(app, sessions, session_feature.agent_dirs)
    guardian, process_sampler = guardian_service.start(
        app, sessions, session_feature.scanner, current_boot_id
    )
    scan = partial(session_feature.scanner.scan, full=True)
    proposals, pauses = action_service.start(
        app, sessions, guardian, process_sampler, scan, current_boot_id
    )
    buttons = ActionButtons(app, guardian.process_tree, proposals)
    advisor = advisor_service.start(
        app, sessions, guardian, quotas, process_sampler, proposals.propose
    )
    get_denial_reason = advisor.diagnoser.get_denial_reason
    app.tasks["autopilot"] = automatic.CrisisResponder(
        app, guardian, proposals, pauses, buttons, get_denial_reason
    ).run
    broker = approval_service.start(app, session_feature.tracker)
    router = host_service.start(app, sessions, session_feature.lookup)

    def build_buttons(notification: Notice) -> list[Button]:
        if notification.host:
            return router.build_buttons(notification)
        return buttons.build_buttons(notification) + broker.build_buttons(notification)

    notification_service.start(app, sessions, quotas, build_buttons, router)
    archive = incident_service.start(app, sessions, guardian, proposals, session_feature.lookup)
    gastown_service.start(app, sessions)
    telemetry_service.start(app, sessions, guardian, quotas)
    graphiti_service.start(app, archive)
    dashboard_service.start(app)
    extras.start(app)

    server = unix.Server(
        app.rpc, partial(callers.get_denial_reason, sessions, guardian, session_feature.scanner)
    )
    daemon_methods.start(
        app,
        lambda: len(server.connections),
        session_feature.skipped_rows,
        session_feature.last_hook_at,
    )

    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP) as signals:
        session_feature.restore()
        listener = await unix.listen(paths.socket)
        session_feature.apply_spool()  # newer hooks now queue at the socket, so order is preserved
        gc.freeze()  # startup objects are permanent, so exclude them from collection
        async with trio.open_nursery() as nursery:
            for name, task in app.tasks.items():
                nursery.start_soon(app.supervisor.run, name, task)
            nursery.start_soon(server.run, listener)
            nursery.start_soon(_cancel_when_orphaned, lock, paths.daemon_lock, nursery.cancel_scope)
            await anext(signals)
            nursery.cancel_scope.cancel()
