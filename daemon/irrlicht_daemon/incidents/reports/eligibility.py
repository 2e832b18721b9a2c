"""Decides whether an incident shows a defect that justifies a bug report."""

import re
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from irrlicht_daemon.core.text import (
    format_count,
    format_duration,
    format_project_branch,
    format_size,
)
from irrlicht_ipc.models.incidents import Incident, IncidentSummary
from irrlicht_ipc.models.machine import Share

MIN_SAMPLES = 6
MIN_LEAK_S = 60
MIN_GAIN_BYTES = 100 * 2**20
MIN_FIT = 0.85
"""R² of a straight line through the rise."""
MIN_GAIN_FRACTION = 0.15
"""The minimum fraction of the gain in each third of the rise. A burst has it all in one."""
MIN_GAIN_OVER_JITTER = 5
"""A noisy curve always has some interval that rises by chance."""
RELATED_EXIT_DAYS = 30

_OOM_KILL = re.compile(
    r"(?i)out of memory.*: Killed process |^sending SIG\w+ to process "
    r"|: systemd-oomd killed |was killed by jetsam"
)
"""Matches the system's OOM messages. A crash record can mention memory in a name or stack frame."""


class Defect(NamedTuple):
    symptom: str
    """Follows the application's name in a title."""
    evidence: str


class NotEligibleError(Exception):
    """The incident does not justify a report. The message gives the reason."""


class MemoryCurve(NamedTuple):
    """The memory that is known for the application, by time."""

    bytes_by_time: dict[float, int]
    is_session_total: bool
    """What an agent starts is recorded only as part of its session's process tree."""


def build_memory_curve(incident: Incident) -> MemoryCurve:
    """Return the memory of the offender's session or, outside a session, of its application."""
    session_id = incident.culprit.session_id if incident.culprit else None
    samples = [(point.at, share) for point in incident.points for share in point.largest]
    if not session_id:
        name = incident.application
        samples = [(at, s) for at, s in samples if s.name == name and not s.session_id]
    elif any(share.session_id for _, share in samples):
        agent_pids = {share.agent_pid for _, share in samples if share.session_id == session_id}
        agent_pids.discard(None)
        samples = [
            (at, s) for at, s in samples if s.session_id == session_id or s.agent_pid in agent_pids
        ]
    else:
        samples = _select_by_name(samples, incident, session_id)
    # Of two shares at one time, the larger comes last: it is the likelier offender.
    return MemoryCurve(
        dict(sorted((at, share.memory_bytes) for at, share in samples)), bool(session_id)
    )


def _select_by_name(
    samples: list[tuple[float, Share]], incident: Incident, session_id: str
) -> list[tuple[float, Share]]:
    """Select the samples of a session in an incident from before 0.3, which stored only names.

    Sessions on one branch have a suffix in parentheses. The one that grew most is selected.
    """
    session_names = {
        s.session_id: format_project_branch(s.project, s.branch) for s in incident.sessions
    }
    name = session_names.get(session_id) or session_id[:13]
    amounts_by_name = defaultdict[str, list[int]](list)
    for _, share in samples:
        if share.name.startswith(f"{name} ("):
            amounts_by_name[share.name].append(share.memory_bytes)
    gains = {other: max(amounts) - amounts[0] for other, amounts in amounts_by_name.items()}
    names = name, max(gains, key=gains.__getitem__, default=name)
    return [(at, share) for at, share in samples if share.name in names]


def find_defects(incident: Incident, related_incidents: Sequence[Incident]) -> list[Defect]:
    """Return the defects of `incident`, most specific first. Raise NotEligibleError if none."""
    if not incident.application:
        raise NotEligibleError("no application is held responsible for it")
    defects = []
    rejection_reasons = []
    checks: list[Callable[[], Defect]] = [lambda: _check_leak(incident)]
    if incident.kind == "crash":
        checks += [
            lambda: _check_oom_kill(incident),
            lambda: _check_crashes(incident, related_incidents),
        ]
    for check in checks:
        try:
            defects.append(check())
        except NotEligibleError as error:
            rejection_reasons.append(str(error))
    if not defects:
        raise NotEligibleError("; ".join(rejection_reasons))
    return defects


def _check_leak(incident: Incident) -> Defect:
    curve = build_memory_curve(incident)
    if len(curve.bytes_by_time) < MIN_SAMPLES:
        sample_count_text = format_count(len(curve.bytes_by_time), "sample")
        raise NotEligibleError(
            f"its memory is known from {sample_count_text}, and a leak takes {MIN_SAMPLES}"
        )
    times, values = zip(*_select_rising_samples(list(curve.bytes_by_time.items())), strict=True)
    span_s, gain = times[-1] - times[0], values[-1] - values[0]
    if gain < MIN_GAIN_BYTES:
        raise NotEligibleError(f"its memory grew by only {format_size(gain)}")
    if len(times) < MIN_SAMPLES or span_s < MIN_LEAK_S:
        raise NotEligibleError(
            f"its memory grew for only {format_duration(span_s)}, which may be a burst"
        )
    steps = [b - a for a, b in pairwise(curve.bytes_by_time.values())]
    if gain < MIN_GAIN_OVER_JITTER * statistics.median(abs(b - a) for a, b in pairwise(steps)):
        raise NotEligibleError("its memory grew by little more than it varies anyway")
    fit = statistics.correlation(times, values) ** 2
    peaks = list(accumulate(values, max))
    inner = [_interpolate(times, peaks, times[0] + span_s * third / 3) for third in (1, 2)]
    thirds = [peaks[0], *inner, peaks[-1]]
    if fit < MIN_FIT or min(b - a for a, b in pairwise(thirds)) < MIN_GAIN_FRACTION * gain:
        raise NotEligibleError("its memory grew in jumps, not steadily")
    if curve.is_session_total and incident.culprit and incident.culprit.memory_bytes < gain / 2:
        raise NotEligibleError("most of its session's growth was in other processes")
    rate = _format_rate(statistics.linear_regression(times, values).slope)
    subject = (
        "The memory of the process tree that it ran in" if curve.is_session_total else "Its memory"
    )
    return Defect(
        f"grows steadily in memory, by {rate}",
        f"{subject} grew steadily from {format_size(values[0])} to {format_size(values[-1])} in"
        f" {format_duration(span_s)}: {rate}, over {len(times)} samples (R² {fit:.2f}).",
    )


def _interpolate(times: Sequence[float], values: Sequence[int], at: float) -> float:
    """Return the value at `at`, which lies between the first and the last of `times`."""
    index = bisect_left(times, at)
    fraction = (at - times[index - 1]) / (times[index] - times[index - 1])
    return values[index - 1] + fraction * (values[index] - values[index - 1])


def _select_rising_samples(samples: list[tuple[float, int]]) -> list[tuple[float, int]]:
    """Return the samples up to the peak, without the initial baseline or the final plateau."""
    values = [value for _, value in samples]
    peak = values.index(max(values))
    low = min(values[: peak + 1])
    jitter = (values[peak] - low) / 50
    end = next(i for i in range(values.index(low), peak + 1) if values[i] >= values[peak] - jitter)
    start = max(i for i in range(end + 1) if values[i] <= low + jitter)
    return samples[start : end + 1]


def _format_rate(bytes_per_s: float) -> str:
    is_slow = bytes_per_s * 60 < 10 * 2**20
    return (
        f"{format_size(bytes_per_s * 3600)}/h"
        if is_slow
        else f"{format_size(bytes_per_s * 60)}/min"
    )


def _check_oom_kill(incident: Incident) -> Defect:
    offender_kills = [
        kill for kill in incident.kills if incident.culprit and kill.pid == incident.culprit.pid
    ]
    if not (offender_kills if incident.kills else _has_oom_kill(incident)):
        raise NotEligibleError("no kill for lack of memory was recorded for it")
    verb = "was" if not offender_kills or offender_kills[0].is_certain else "was probably"
    evidence = f"It {verb} killed for lack of memory"
    if offender_kills and offender_kills[0].limit_bytes:
        evidence += f", at a limit of {format_size(offender_kills[0].limit_bytes)}"
    evidence += "."
    if incident.culprit and incident.culprit.memory_bytes:
        total_text = format_size(incident.memory_total_bytes)
        evidence += f" It last held {format_size(incident.culprit.memory_bytes)} of {total_text}."
    return Defect(f"{verb} killed for lack of memory", evidence)


def has_crash_record(incident: Incident) -> bool:
    """Return whether the system has recorded a crash, as opposed to a kill or nothing."""
    records = [record for record in incident.crash_records if "SIGKILL" not in record.text]
    return bool(records) and not _has_oom_kill(incident)


def _has_oom_kill(incident: Incident) -> bool:
    records = incident.crash_records
    return bool(incident.kills) or any(_OOM_KILL.search(record.text) for record in records)


def _check_crashes(incident: Incident, related_incidents: Sequence[Incident]) -> Defect:
    """Describe the application's recent exits. Only one with a system record is called a crash."""
    if _has_oom_kill(incident):
        raise NotEligibleError("no crash was recorded")
    exits = {
        other.incident_id: other
        for other in (*related_incidents, incident)
        if is_related_exit(other, incident) and not _has_oom_kill(other)
    }.values()
    if has_crash_record(incident):
        times = [other.started_at for other in exits if has_crash_record(other)]
        if len(times) == 1:
            return Defect("crashed", "It crashed, by the system's own record.")
        evidence = f"It crashed {_format_frequency(times)}, by the system's own records."
        return Defect("crashes repeatedly", evidence)
    times = [other.started_at for other in exits if not has_crash_record(other)]
    caveat = "Irrlicht found no system record of a crash, so it may have been killed."
    if len(times) == 1:
        return Defect("ended unexpectedly", f"It ended in the middle of its work. {caveat}")
    evidence = f"It ended in the middle of its work {_format_frequency(times)}. {caveat}"
    return Defect(f"ended unexpectedly {len(times)} times", evidence)


def is_related_exit(other: IncidentSummary, incident: Incident) -> bool:
    """Return whether `other` is an exit of the same application within CRASH_DAYS of `incident`."""
    is_near = abs(other.started_at - incident.started_at) <= RELATED_EXIT_DAYS * 86400
    return is_near and (other.kind, other.application) == ("crash", incident.application)


def _format_frequency(times: Sequence[float]) -> str:
    span_s = max(times) - min(times)
    span = (
        format_duration(span_s)
        if span_s < 2 * 86400
        else format_count(round(span_s / 86400), "day")
    )
    return f"{len(times)} times in {span}"
