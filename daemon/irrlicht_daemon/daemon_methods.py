"""The socket methods about the daemon itself: its status, config and API description."""

import os
import time
from collections.abc import Callable, Mapping

import psutil
import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.gaps import GapsUpdated
from irrlicht_daemon.server import openrpc
from irrlicht_daemon.server.rpc import Caller
from irrlicht_ipc import __version__, protocol
from irrlicht_ipc.models.base import Params
from irrlicht_ipc.models.daemon import DaemonStatus, SettingParams, Settings, requires_confirmation
from irrlicht_ipc.models.gaps import DataGapList
from irrlicht_ipc.protocol import ErrorCode, RpcError


def start(
    app: App,
    count_clients: Callable[[], int],
    skipped_records: Mapping[str, int],
    last_hook_at: Mapping[str, float],
) -> None:
    """Register the methods, and the task that watches the config file."""
    started_at = app.clock()

    def get_status(_: Params, __: Caller) -> DaemonStatus:
        return DaemonStatus(
            version=__version__,
            pid=os.getpid(),
            uptime_s=round(app.clock() - started_at, 1),
            cpu_s=round(time.process_time(), 2),
            memory_bytes=psutil.Process().memory_info().rss,
            clients=count_clients(),
            tasks=trio.lowlevel.current_statistics().tasks_living,
            sources=app.supervisor.list_health(),
            skipped_rows=dict(skipped_records),
            last_hook_at=dict(last_hook_at),
            config_error=app.settings.error,
        )

    def set_config(params: SettingParams, _: Caller) -> Settings:
        if requires_confirmation(params.key):
            message = f"{params.key} needs a confirmation: propose the action `change_setting`"
            raise RpcError(ErrorCode.REFUSED, message)
        app.settings.set_setting(params.key, params.value)
        return app.settings.to_model()

    app.tasks["config"] = app.settings.watch_file
    app.rpc.serve(protocol.DAEMON_STATUS, get_status)
    app.rpc.serve(protocol.GAPS_LIST, lambda *_: DataGapList(gaps=app.supervisor.get_gaps()))
    app.rpc.serve(protocol.DISCOVER, lambda *_: openrpc.build_document(app.rpc.list_methods()))
    app.rpc.serve(protocol.SUBSCRIBE, lambda _, caller: app.rpc.subscribe(caller))
    app.rpc.serve(protocol.CONFIG_GET, lambda *_: app.settings.to_model())
    app.rpc.serve(protocol.CONFIG_SET, set_config)
    app.rpc.forward(settings_updated=SettingsUpdated, gaps_updated=GapsUpdated)
    app.rpc.add_to_snapshot(settings=app.settings.to_model, gaps=app.supervisor.get_gaps)
