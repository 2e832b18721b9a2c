"""The conditions, all required, under which a process is paused or stopped automatically."""

from collections.abc import Iterable, Sequence

from irrlicht_daemon.config import Config
from irrlicht_daemon.config.schema import Safety
from irrlicht_daemon.guardian.rules.alerts import Finding
from irrlicht_daemon.guardian.rules.growth_attribution import Offender, find_offenders
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree, is_protected
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.machine import Health

MIN_USER_IDLE_S = 300
MIN_ACTION_INTERVAL_S = 300
MIN_GROWTH_BYTES_PER_S = MB / 4
PRESSURE_DECAY_S = 30
"""Pressure is a 10 s average, and takes this long to reflect a pause."""
MAX_GROWTH_FRACTION = 0.01
"""The growth after a pause, as a fraction of total memory, at which the pause is insufficient."""


def is_crisis(health: Health, safety: Safety) -> bool:
    """Return whether `health` exceeds the crisis thresholds of `safety`.

    High load counts only under memory pressure, since a parallel build causes it harmlessly.
    """
    overloaded = (
        is_under_pressure(health) and health.load.avg_1m > safety.crisis_override_threshold_load
    )
    if health.pressure and health.pressure.stalled_pct is None:  # macOS keeps its memory full.
        return overloaded or health.pressure.level == "critical"
    return overloaded or (health.memory.used_pct or 0) > safety.crisis_override_threshold_memory


def get_used_bytes(health: Health) -> int:
    """Return the used memory plus the used swap."""
    return health.memory.used_bytes + health.swap.used_bytes


def is_pause_insufficient(health: Health, lowest_bytes: int, paused_s: float) -> bool:
    """Return whether usage has grown from `lowest_bytes`, or pressure persists after `paused_s`.

    A pause frees no memory, so it is sufficient only if neither is true.
    """
    is_growing = (
        get_used_bytes(health) - lowest_bytes >= MAX_GROWTH_FRACTION * health.memory.total_bytes
    )
    return is_growing or (paused_s >= PRESSURE_DECAY_S and is_under_pressure(health))


def is_within_rate_limit(action_times: Sequence[float], safety: Safety, now: float) -> bool:
    """Return whether another automatic action is allowed after those at `action_times`."""
    within_hour = [at for at in action_times if at > now - 3600]
    is_interval_elapsed = all(at <= now - MIN_ACTION_INTERVAL_S for at in within_hour)
    return is_interval_elapsed and len(within_hour) < safety.max_autonomous_actions_per_hour


def find_stoppable_offender(
    process_tree: ProcessTree, health: Health, config: Config
) -> Offender | None:
    """Return the fastest-growing offender whose stop targets are large and all unprotected."""
    safety = config.safety
    min_bytes = min(
        safety.large_process_gb * 2**30,
        safety.large_process_percent / 100 * health.memory.total_bytes,
    )
    for offender in find_offenders(process_tree, process_tree.sampled_at, MIN_GROWTH_BYTES_PER_S):
        request = offender.build_suggestion(process_tree, config)
        if not request:
            continue
        roots = offender.worker_group if request.kind == "stop_children" else [offender.process]
        targets = [process for root in roots for process in process_tree.list_subtree(root)]
        is_large = sum(process.memory_bytes for process in targets) >= min_bytes
        is_paused = all(process.paused for process in targets)
        if is_large and not is_paused and are_unprotected(targets, config):
            return offender
    return None


def find_stoppable_writer(
    findings: Iterable[Finding], process_tree: ProcessTree, config: Config
) -> tuple[Process, ActionRequest] | None:
    """Return a process that fills an in-memory file, with the request that stops it.

    Such a process is never large itself.
    """
    for finding in findings:
        is_critical = finding.kind == "runaway" and finding.level == "critical"
        if is_critical and finding.file and finding.offender and finding.suggestion:
            targets = list(process_tree.list_subtree(finding.offender))
            if are_unprotected(targets, config) and not all(process.paused for process in targets):
                return finding.offender, finding.suggestion
    return None


def are_unprotected(processes: Iterable[Process], config: Config) -> bool:
    """Return whether none of `processes` is kept, protected or part of Irrlicht."""
    return not any(
        process.kept or process.is_irrlicht or is_protected(process, config)
        for process in processes
    )
