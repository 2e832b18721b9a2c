"""The latest quota that each provider reported, kept until it resets."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from irrlicht_ipc.models.usage import Quota

RESET_TOLERANCE_S = 120
"""The tolerance for one reset time, which drifts because Codex recomputes it for each report."""
OVERLAP_S = 600
OVERLAP_PCT = 3
"""A reply reports the usage at its start, so a slow reply can deliver a slightly stale value."""


@dataclass(frozen=True)
class QuotaUpdated:
    quotas: list[Quota]


class LatestQuotas:
    def __init__(self) -> None:
        self._quotas: dict[tuple[str, str, str], Quota] = {}

    def list_quotas(self) -> list[Quota]:
        return [quota for _, quota in sorted(self._quotas.items())]

    def apply_reports(self, reports: Iterable[Quota], now: float) -> Iterator[QuotaUpdated]:
        """Merge `reports`, and drop the quotas that have expired at `now`.

        Yield an event on change.
        """
        quotas = dict(self._quotas)
        for report in reports:
            key = report.adapter, report.profile or "", report.window
            if report.resets_at > now and (key not in quotas or _supersedes(report, quotas[key])):
                quotas[key] = report
        quotas = {key: quota for key, quota in quotas.items() if quota.resets_at > now}
        if quotas != self._quotas:
            self._quotas = quotas
            yield QuotaUpdated(self.list_quotas())


def _supersedes(report: Quota, known: Quota) -> bool:
    """Return whether `report` supersedes `known`.

    The later report wins even if it is lower, since a provider can reset a counter within a window.
    """
    elapsed_s = report.reported_at - known.reported_at
    decrease_pct = known.used_pct - report.used_pct
    if abs(report.resets_at - known.resets_at) >= RESET_TOLERANCE_S:
        return elapsed_s > 0  # the next window, or another account
    if decrease_pct > 0:
        return elapsed_s > (OVERLAP_S if decrease_pct <= OVERLAP_PCT else 0)
    return elapsed_s >= 0
