"""Starts the guardian and serves the RPC methods for health, alerts, learning and leftovers."""

import heapq
import math
from collections.abc import Awaitable, Callable
from functools import partial

from irrlicht_daemon.app import App
from irrlicht_daemon.guardian.events import (
    AlertRaised,
    AlertResolved,
    AlertUpdated,
    HealthUpdated,
    LearningUpdated,
    LeftoversUpdated,
)
from irrlicht_daemon.guardian.gpu_meter import GpuMeter
from irrlicht_daemon.guardian.learning.observations import Observations
from irrlicht_daemon.guardian.monitor import Monitor, Sampler
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.consumers import build_process_info, list_consumers
from irrlicht_daemon.guardian.rules.inputs import Dismissed, Kept, Snoozed
from irrlicht_daemon.guardian.rules.leftovers import find_leftover_roots
from irrlicht_daemon.guardian.snooze_file import SnoozeFile
from irrlicht_daemon.guardian.tracer import OrphanTracer
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.storage.state_file import StateFile, unwrap_content
from irrlicht_daemon.system.machine import sample_machine
from irrlicht_ipc import protocol
from irrlicht_ipc.models import machine
from irrlicht_ipc.models.alerts import Alert, KeepParams, SnoozeParams
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.learning import AcceptParams, ForgetParams, Learned
from irrlicht_ipc.protocol import ErrorCode, RpcError

MAX_HISTORY_POINTS = 240

FullScan = Callable[[], Awaitable[None]]


def start(
    app: App, sessions: Sessions, scanner: ProcessScanner, boot_id: str | None
) -> tuple[Guardian, FullScan]:
    """Start the guardian. Return its query interface and a function that runs a full scan."""
    monitor = Monitor(app, sessions, sample_machine())
    reducer = monitor.reducer
    sampler = Sampler(app, monitor, scanner)
    tracer = OrphanTracer(app, sessions, monitor)
    snooze_file = SnoozeFile(app, reducer, boot_id)
    snooze_file.load()
    path = app.paths.state / "learning.json"
    learning_file = StateFile(
        path, Observations, app.make_warning_reporter("learning"), [unwrap_content]
    )

    async def persist_observations() -> None:
        app.state_loader.load(
            learning_file, lambda stored: monitor.apply(stored.merge(reducer.learner.observations))
        )
        await learning_file.save_on_change(
            lambda: reducer.learner.observations, app.bus, LearningUpdated
        )

    app.tasks |= {
        "leftovers": tracer.run,
        "learning": persist_observations,
        "sampler": sampler.run,
    }
    app.rpc.forward(
        health_updated=HealthUpdated,
        alert_raised=AlertRaised,
        alert_updated=AlertUpdated,
        alert_resolved=AlertResolved,
        learning_updated=LearningUpdated,
        leftovers_updated=LeftoversUpdated,
    )
    app.rpc.add_to_snapshot(
        health=lambda: reducer.health,
        alerts=lambda: reducer.alerts.list_alerts().alerts,
        leftovers=lambda: reducer.leftovers,
    )
    _register_methods(app, sessions, monitor)
    app.rpc.save_before_reply(tracer.flush, protocol.LEFTOVERS_KEEP)
    app.rpc.save_before_reply(snooze_file.save, protocol.ALERTS_SNOOZE)
    app.rpc.save_before_reply(
        partial(learning_file.save_current, lambda: reducer.learner.observations),
        protocol.ALERTS_SNOOZE,
        protocol.ALERTS_ACCEPT,
        protocol.LEARNING_FORGET,
        protocol.ACTIONS_CANCEL,
    )
    return monitor.guardian, sampler.run_full_scan


def _register_methods(app: App, sessions: Sessions, monitor: Monitor) -> None:
    reducer = monitor.reducer
    process_tree = reducer.process_tree
    gpu_meter = GpuMeter(process_tree)

    def get_history(params: machine.HistoryParams, _: Caller) -> machine.History:
        since = app.clock() - params.span_s
        entries = [entry for entry in reducer.history if entry.at >= since]
        stride = math.ceil(len(entries) / MAX_HISTORY_POINTS) or 1
        newest_first = entries[::-stride]
        return machine.History(points=[entry.to_point() for entry in reversed(newest_first)])

    def list_processes(params: machine.ProcessParams, _: Caller) -> machine.ProcessList:
        now = process_tree.sampled_at
        by_cpu = params.by == "cpu"
        session_id = sessions.find(params.session_id).session_id if params.session_id else None
        processes = (
            process
            for process in process_tree.processes.values()
            if session_id in (None, process.session_id)
        )
        largest = heapq.nlargest(
            params.limit,
            processes,
            lambda process: process.cpu_pct if by_cpu else process.memory_bytes,
        )
        return machine.ProcessList(
            processes=[build_process_info(process, app.config, now) for process in largest],
            consumers=[] if session_id else list_consumers(process_tree, now, params.limit, by_cpu),
            sampled_at=now,
        )

    def get_open_alert(alert_id: str) -> Alert:
        for alert in reducer.alerts.list_alerts().alerts:
            if alert.alert_id == alert_id:
                return alert
        raise RpcError(
            ErrorCode.NOT_FOUND, f"no such alert {alert_id[:80]!r}; it may have been resolved"
        )

    def snooze_alert(params: SnoozeParams, caller: Caller) -> Done:
        get_open_alert(params.alert_id)
        monitor.apply(Snoozed(params.alert_id, app.clock() + params.minutes * 60))
        if params.minutes and caller.is_person():
            monitor.apply(Dismissed(params.alert_id, "snoozed"))
        return Done()

    def accept_alert(params: AcceptParams, _: Caller) -> Done:
        if not get_open_alert(params.alert_id).can_be_normal:
            raise RpcError(
                ErrorCode.REFUSED,
                "cannot accept a critical alert or a disk alert as normal; snooze it instead",
            )
        if not app.config.learning.enabled:
            raise RpcError(ErrorCode.REFUSED, "learning.enabled is false; snooze the alert instead")
        monitor.apply(Dismissed(params.alert_id, "accepted"))
        return Done()

    def forget_learned(params: ForgetParams, _: Caller) -> Learned:
        observations = reducer.learner.observations
        if params.name is not None and observations.exclude(params) == observations:
            raise RpcError(ErrorCode.NOT_FOUND, f"nothing is learned about {params.name[:80]!r}")
        monitor.apply(params)
        return reducer.learner.summarize()

    def keep_leftover(params: KeepParams, _: Caller) -> Done:
        root = process_tree.processes.get(params.pid)
        if root is None or root not in find_leftover_roots(process_tree, app.clock()):
            raise RpcError(ErrorCode.NOT_FOUND, f"process {params.pid} is not a leftover")
        monitor.apply(Kept(root.key, params.keep))
        return Done()

    app.rpc.serve(protocol.HEALTH_GET, lambda *_: reducer.health)
    app.rpc.serve(protocol.HEALTH_HISTORY, get_history)
    app.rpc.serve(protocol.GPU_LIST, lambda *_: gpu_meter.list_gpus())
    app.rpc.serve(protocol.PROCESSES_LIST, list_processes)
    app.rpc.serve(protocol.ALERTS_LIST, lambda *_: reducer.alerts.list_alerts())
    app.rpc.serve(protocol.ALERTS_SNOOZE, snooze_alert)
    app.rpc.serve(protocol.ALERTS_ACCEPT, accept_alert)
    app.rpc.serve(protocol.LEARNING_GET, lambda *_: reducer.learner.summarize())
    app.rpc.serve(protocol.LEARNING_FORGET, forget_learned)
    app.rpc.serve(protocol.LEFTOVERS_LIST, lambda *_: reducer.leftovers)
    app.rpc.serve(protocol.LEFTOVERS_KEEP, keep_leftover)
