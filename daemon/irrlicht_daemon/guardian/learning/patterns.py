"""Finds combinations of applications and projects that coincide with memory pressure.

Among hundreds of combinations some match by chance, so a pattern must pass Fisher's exact test with
the Bonferroni correction. Pressure persists, which would turn one afternoon into five cases, so the
test counts only the hours in which pressure could have started.
"""

import math
import statistics
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from itertools import combinations, pairwise
from operator import and_

from irrlicht_daemon.core.text import format_size, join_names
from irrlicht_daemon.guardian.learning.observations import HOUR_S, Hour
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_ipc.models.learning import Pattern

MIN_MB = 300
"""A smaller application is not considered a cause, however well it correlates."""
MAX_CANDIDATES = 16
MAX_GROUP_SIZE = 3
MAX_PATTERNS = 3
MIN_DAYS = 3
MIN_PRESSURE_FRACTION = 1 / 3
SIGNIFICANCE_LEVEL = 0.01


def find_patterns(hours: Sequence[Hour]) -> Iterator[Pattern]:
    """Yield the significant patterns in `hours`. A set of hours is represented as a bit mask."""
    running = [_get_running(hour) for hour in hours]
    pressure_mask = _to_mask(hour.under_pressure for hour in hours)
    continued_mask = (
        _to_mask(
            previous.under_pressure and hour.at - previous.at == HOUR_S
            for previous, hour in pairwise(hours)
        )
        << 1
    )
    under_pressure = Counter(
        name for hour in _select_hours(hours, pressure_mask) for name in _get_running(hour)
    )
    masks = {
        name: _to_mask(name in running_names for running_names in running)
        for name in under_pressure
    }
    all_hours = (1 << len(hours)) - 1
    names = [name for name, _ in under_pressure.most_common() if masks[name] != all_hours]

    # If two combinations ran in the same hours, keep the smaller one.
    groups: dict[int, tuple[str, ...]] = {}
    for group_size in range(1, MAX_GROUP_SIZE + 1):
        for group in combinations(sorted(names[:MAX_CANDIDATES]), group_size):
            groups.setdefault(reduce(and_, map(masks.__getitem__, group)), group)

    unexplained = all_hours & ~continued_mask
    for _ in range(MAX_PATTERNS):
        p_values = {
            mask: _compute_p_value(mask & unexplained, pressure_mask & unexplained, unexplained)
            for mask in groups
            if (mask & pressure_mask).bit_count() >= MIN_PRESSURE_FRACTION * mask.bit_count()
            and len({hour.day for hour in _select_hours(hours, mask & pressure_mask & unexplained)})
            >= MIN_DAYS
        }
        best = min(p_values, key=p_values.__getitem__, default=0)
        if not best or p_values[best] * len(groups) > SIGNIFICANCE_LEVEL:
            return
        yield _build_pattern(
            groups[best], _select_hours(hours, best), _select_hours(hours, all_hours & ~best)
        )
        unexplained &= ~best


def _get_running(hour: Hour) -> dict[str, float]:
    sessions = {f"the agents in {project}": peak_mb for project, peak_mb in hour.projects.items()}
    return {
        name: peak_mb
        for name, peak_mb in (hour.applications | sessions).items()
        if peak_mb >= MIN_MB
    }


def _to_mask(flags: Iterable[bool]) -> int:
    return sum(flag << index for index, flag in enumerate(flags))


def _select_hours(hours: Sequence[Hour], mask: int) -> list[Hour]:
    return [hour for index, hour in enumerate(hours) if mask >> index & 1]


def _compute_p_value(group_mask: int, pressure_mask: int, population_mask: int) -> float:
    """Return the probability of at least this many pressure hours in `group_mask` by chance."""
    drawn, marked, total = (
        group_mask.bit_count(),
        pressure_mask.bit_count(),
        population_mask.bit_count(),
    )
    ways = sum(
        math.comb(marked, hits) * math.comb(total - marked, drawn - hits)
        for hits in range((group_mask & pressure_mask).bit_count(), min(drawn, marked) + 1)
    )
    return ways / math.comb(total, drawn)


def _build_pattern(names: tuple[str, ...], together: list[Hour], otherwise: list[Hour]) -> Pattern:
    pressure_together = sum(hour.under_pressure for hour in together)
    pressure_otherwise = sum(hour.under_pressure for hour in otherwise)
    median_mb = {
        name: statistics.median(_get_running(hour)[name] for hour in together) for name in names
    }
    *others, largest = sorted(names, key=median_mb.__getitem__)
    freed = format_size(median_mb[largest] * MB)
    return Pattern(
        names=list(names),
        hours_together=len(together),
        pressed_together=pressure_together,
        hours_otherwise=len(otherwise),
        pressed_otherwise=pressure_otherwise,
        description=f"Memory was short in {pressure_together} of the {len(together)} hours when"
        f" {join_names(names)} ran{' together' if others else ''},"
        f" and in {pressure_otherwise} of {len(otherwise)} otherwise.",
        suggestion=f"Close {largest} (about {freed}) while you use {join_names(others)}."
        if others
        else f"Free about {freed} before you start {largest}.",
    )
