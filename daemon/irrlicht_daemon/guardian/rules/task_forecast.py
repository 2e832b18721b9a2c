"""Forecasts when a fork storm or a thread leak will reach a task limit."""

from collections.abc import Iterator

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.text import format_duration
from irrlicht_daemon.guardian.rules.alerts import FORECAST_PREFIX, Finding
from irrlicht_daemon.guardian.rules.forecast import (
    SUSTAINED_WINDOW_S,
    ForecastContext,
    Prediction,
    predict_exhaustion,
    select_most_severe,
)
from irrlicht_daemon.guardian.rules.growth_attribution import find_main_offender
from irrlicht_daemon.guardian.rules.growth_series import Growth
from irrlicht_daemon.guardian.rules.resource_usage import Pool

FULL_FRACTION = 0.95
BASELINE_INTERVAL_S = 30


class TaskForecaster:
    def __init__(self) -> None:
        self._baseline: dict[ProcessKey, int] = {}
        self._next_baseline: dict[ProcessKey, int] = {}
        """Thread counts at two times without a finding. `_baseline` predates any fork storm."""
        self._next_baseline_at = 0.0

    def forecast(self, context: ForecastContext) -> list[Finding]:
        """Return at most one finding, since the task limits are nested."""
        pools = context.resource_metrics.list_pools("tasks")
        findings = select_most_severe(
            finding for pool in pools for finding in self._forecast_pool(pool, context)
        )
        if not findings and not 0 <= context.now - self._next_baseline_at < BASELINE_INTERVAL_S:
            processes = context.process_tree.processes.values()
            threads = {process.key: process.threads for process in processes}
            self._baseline = self._next_baseline or threads
            self._next_baseline = threads
            self._next_baseline_at = context.now
        return findings

    def _forecast_pool(self, pool: Pool, context: ForecastContext) -> Iterator[Finding]:
        limit = pool.limit
        growth = pool.usage.detect_growth(context.now)
        horizon_s = context.config.detection.runaway_horizon_seconds
        is_full = limit.used >= FULL_FRACTION * limit.maximum
        if not is_full and not (growth and limit.available < growth.rate_per_s * horizon_s):
            return
        members = pool.iter_members(context.process_tree)
        gains = {
            process: process.threads - self._baseline.get(process.key, 0) for process in members
        }
        offender = find_main_offender(
            context.process_tree, gains, Growth(0, 0, sum(gains.values()))
        )
        usage_text = (
            f"{limit.used:,} of the {limit.maximum:,} processes and threads allowed are running"
        )
        level, remaining_s = Prediction("critical", None)
        if growth and not is_full:
            sustained_gain = pool.usage.get_change(context.now, SUSTAINED_WINDOW_S)
            level, remaining_s = predict_exhaustion(limit, growth, context.config, sustained_gain)
        message = (
            f"{usage_text}; about {format_duration(remaining_s)} left"
            if remaining_s
            else usage_text
        )
        if offender:
            activity = "keeps growing" if offender.worker_group else "keeps starting threads"
            message = f"{offender.describe()} {activity}: {message}"
        yield Finding(
            f"{FORECAST_PREFIX}tasks",
            "tasks",
            level,
            message,
            offender.process if offender else None,
            seconds_left=remaining_s,
            suggestion=offender.build_suggestion(context.process_tree, context.config)
            if offender
            else None,
        )
