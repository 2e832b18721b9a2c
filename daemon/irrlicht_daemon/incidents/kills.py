"""Rules that attribute an OOM kill to a killer and a victim, and the sentences that describe it.

A journal record names its victim. The world-readable counters show only that the kernel killed a
process, and in which cgroups, so the victim is inferred among the processes that exited then.
"""

import os
import signal
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import PurePosixPath

from irrlicht_daemon.core.text import format_count, format_size
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.system.crash_records import ExitRecord
from irrlicht_daemon.system.oom_killers import EarlyoomThresholds, list_cgroup_ancestry
from irrlicht_ipc.models.incidents import CrashRecord, Kill, Killer
from irrlicht_ipc.models.machine import Health

MAX_EXIT_DELAY_S = 10
"""The longest time between an OOM event and its victim's exit. Only a full scan finds a zombie."""
MIN_VICTIM_FRACTION = 0.5
"""The victim's minimum size relative to the largest survivor.

Killers select the largest process, subject to OOM scores and to growth since the last sample.
"""
EARLYOOM_TOLERANCE = 1.2
"""A factor on earlyoom's thresholds, because it samples faster than the daemon."""
IRRLICHT_SCOPE_PREFIX = "irrlicht-"


@dataclass(eq=False)
class Candidate:
    """A process that exited recently, and may be the victim of an OOM kill."""

    process: Process
    name: str
    at: float
    peak_bytes: int
    wait_status: int | None = None
    """None if it is unknown."""
    has_high_score: bool = False
    """Its OOM score makes it the kernel's first victim, however small it is."""

    def may_have_received(self, *signals: int) -> bool:
        """Return whether the exit status is consistent with one of `signals`.

        A shell, or a program that handles the signal, exits with 128 plus its number.
        """
        if self.wait_status is None:
            return True
        exit_code = os.waitstatus_to_exitcode(self.wait_status)
        return -exit_code in signals or exit_code - 128 in signals


@dataclass(eq=False)
class OomEvent:
    """A rise of the kernel's count of OOM kills."""

    at: float
    unmatched_count: int
    """The number of kills that have no victim yet."""
    compared_cgroups: frozenset[str] = frozenset()
    """The cgroups whose kill counts are known both before and after the event."""
    cgroups_with_kills: frozenset[str] = frozenset()
    cgroups_at_limit: frozenset[str] = frozenset()
    """The cgroups in or below which a memory limit was reached."""
    limits_bytes: Mapping[str, int] = field(default_factory=dict)
    removed_cgroups: frozenset[str] = frozenset()

    def find_counting_cgroup(self, cgroup: str) -> str | None:
        """Return the nearest cgroup, from `cgroup` upward, that would count a kill in it."""
        return next(
            (path for path in list_cgroup_ancestry(cgroup) if path in self.compared_cgroups), None
        )

    def find_limiting_cgroup(self, cgroup: str) -> str | None:
        """Return the cgroup, from `cgroup` upward, whose memory limit was reached, or None.

        A removed cgroup may have reached its limit if an ancestor's counter shows one.
        """
        ancestors = list_cgroup_ancestry(cgroup)
        limited_cgroups = [
            path
            for path in ancestors
            if path in self.cgroups_at_limit or path not in self.compared_cgroups
        ]
        if not self.cgroups_at_limit.intersection(ancestors):
            return None
        return next((path for path in limited_cgroups if path in self.limits_bytes), None)

    @property
    def innermost_cgroup(self) -> str:
        """The victim's cgroup, which may have been removed when it exited."""
        deepest = max(sorted(self.cgroups_with_kills), key=len, default="")
        removed_children = [
            path for path in self.removed_cgroups if list_cgroup_ancestry(path)[1:2] == [deepest]
        ]
        return removed_children[0] if len(removed_children) == 1 else deepest


@dataclass(eq=False)
class OomKill:
    """An OOM kill, with its evidence."""

    kill: Kill
    victim: Process | None
    cgroup: str
    evidence: list[str]
    records: list[CrashRecord] = field(default_factory=list)


def build_recorded_kill(
    exit_record: ExitRecord, victim: Candidate | None, event: OomEvent | None, now: float
) -> OomKill:
    """Build the kill that `exit_record` names, with details from `victim` and `event`."""
    assert exit_record.killer
    cgroup = ""
    if victim:
        cgroup = victim.process.cgroup
    elif event:
        cgroup = event.innermost_cgroup
    kill = _build_kill(exit_record.killer, victim, event, cgroup, now)
    recorded_fields = {
        "killer": exit_record.killer,
        "pid": exit_record.pid,
        "name": victim.name if victim else exit_record.name,
        "memory_bytes": max(exit_record.resident_bytes, kill.memory_bytes or 0) or None,
    }
    sentences = [f"{exit_record.record.source} has a record of it."]
    process = victim.process if victim else None
    return OomKill(
        kill.model_copy(update=recorded_fields), process, cgroup, sentences, [exit_record.record]
    )


def infer_kernel_kill(
    event: OomEvent, candidates: Iterable[Candidate], survivors: Sequence[Process], now: float
) -> OomKill | None:
    """Return the kill of the likeliest of `candidates` for `event`, or None if none is likely."""
    for victim in sorted(
        candidates,
        key=lambda candidate: (candidate.has_high_score, candidate.peak_bytes),
        reverse=True,
    ):
        cgroup = victim.process.cgroup
        counting_cgroup = event.find_counting_cgroup(cgroup)
        is_near = abs(victim.at - event.at) <= MAX_EXIT_DELAY_S and victim.may_have_received(
            signal.SIGKILL
        )
        if (
            not is_near
            or (counting_cgroup and counting_cgroup not in event.cgroups_with_kills)
            or victim.peak_bytes < MB
        ):
            continue
        victim_scope = event.find_limiting_cgroup(cgroup) or counting_cgroup
        survivor_sizes = (
            p.memory_bytes
            for p in survivors
            if not victim_scope or victim_scope in list_cgroup_ancestry(p.cgroup)
        )
        largest_survivor_bytes = max(survivor_sizes, default=0)
        if (
            victim.has_high_score
            or victim.peak_bytes >= MIN_VICTIM_FRACTION * largest_survivor_bytes
        ):
            kill = _build_kill("kernel", victim, event, cgroup, now)
            # Far below the limit, it may have exited with a victim too short-lived to be sampled.
            threshold_bytes = max(
                largest_survivor_bytes, MIN_VICTIM_FRACTION * (kill.limit_bytes or 0)
            )
            is_largest = victim.peak_bytes >= threshold_bytes
            kill = kill.model_copy(update={"is_certain": is_largest or victim.has_high_score})
            location = f" in {_get_unit_name(victim_scope)}" if victim_scope else ""
            rank = "the largest process" if is_largest else "one of the largest processes"
            if victim.has_high_score and not is_largest:
                rank = "its first choice"
            sentence = (
                f"The kernel's count of OOM kills rose as {victim.name}, {rank}{location}, ended."
            )
            return OomKill(kill, victim.process, cgroup, [sentence])
    return None


def build_unattributed_kill(event: OomEvent) -> OomKill:
    """Build the kill for an `event` whose victim is unknown."""
    cgroup = event.innermost_cgroup
    location = f" in {_get_unit_name(cgroup)}" if cgroup else ""
    sentence = (
        f"The kernel counted {format_count(event.unmatched_count, 'more OOM kill')}{location},"
        " and no record that Irrlicht can read says of what."
    )
    return OomKill(_build_kill("kernel", None, event, cgroup, event.at), None, cgroup, [sentence])


def build_oomd_kill(unit: str, victims: Sequence[Candidate], record: CrashRecord | None) -> OomKill:
    """Build systemd-oomd's kill of all processes of `unit`, named after the largest victim."""
    largest = max(victims, key=lambda candidate: candidate.peak_bytes)
    kill = _build_kill("systemd-oomd", largest, None, "", largest.at).model_copy(
        update={"unit": unit}
    )
    sentence = (
        f"{record.source} has a record of it." if record else "systemd-oomd announced the kill."
    )
    records = [record] if record else []
    return OomKill(kill, largest.process, largest.process.cgroup, [sentence], records)


def infer_earlyoom_kill(
    victim: Candidate,
    floor: EarlyoomThresholds,
    healths: Sequence[Health],
    survivors: Sequence[Process],
) -> OomKill | None:
    """Return earlyoom's kill of `victim` if the memory in `healths` reached `floor`, else None.

    The result is never certain, because earlyoom records a kill only in the journal.
    """
    is_large = all(
        victim.peak_bytes >= MIN_VICTIM_FRACTION * other.memory_bytes for other in survivors
    )
    if not is_large or not victim.may_have_received(signal.SIGTERM, signal.SIGKILL):
        return None
    recent_healths = [
        health for health in healths if 0 <= victim.at - health.sampled_at <= MAX_EXIT_DELAY_S
    ]
    for earlier, health in pairwise(recent_healths):
        gauges = (earlier.memory, health.memory), (earlier.swap, health.swap)
        # Extrapolate the last step to the time of the kill.
        available_bytes = (
            current.total_bytes
            - current.used_bytes
            - max(0, current.used_bytes - previous.used_bytes)
            for previous, current in gauges
        )
        if all(
            amount <= EARLYOOM_TOLERANCE * threshold
            for amount, threshold in zip(available_bytes, floor, strict=True)
        ):
            kill = _build_kill("earlyoom", victim, None, "", victim.at)
            sentence = (
                f"earlyoom runs, and strikes when {format_size(floor.memory_bytes)} are left."
                f" {victim.name} ended at that point, and the kernel counted no kill."
            )
            uncertain_kill = kill.model_copy(update={"is_certain": False})
            return OomKill(uncertain_kill, victim.process, victim.process.cgroup, [sentence])
    return None


def format_kill_title(kill: Kill) -> str:
    return f"{kill.name or 'A process'} was {'' if kill.is_certain else 'probably '}killed"


def describe_kill(kill: Kill) -> str:
    verb = "killed" if kill.is_certain else "probably killed"
    name = kill.name or "a process"
    memory_text = f", which held {format_size(kill.memory_bytes)}" if kill.memory_bytes else ""
    victim_text = f"{name}{memory_text}{',' if memory_text else ''}"
    match kill.killer:
        case "limit":
            return f"The kernel {verb} {victim_text} at {_describe_limit(kill)}."
        case "systemd-oomd":
            largest = f"The largest was {name}{memory_text}."
            return f"systemd-oomd {verb} all processes of {kill.unit} for lack of memory. {largest}"
    killer = {"kernel": "The kernel", "jetsam": "macOS"}.get(kill.killer, kill.killer)
    return f"{killer} {verb} {victim_text} for lack of memory."


def describe_kills(kills: Sequence[Kill], limit: int) -> Iterator[str]:
    """Yield a sentence for each of the `limit` largest kills, in order, and count the rest."""
    largest_kills = sorted(kills, key=lambda kill: -(kill.memory_bytes or 0))[:limit]
    yield from (
        describe_kill(kill) for kill in kills if any(kill is other for other in largest_kills)
    )
    if len(kills) > limit:
        yield f"The timeline has {format_count(len(kills) - limit, 'more kill')}."


def _build_kill(
    killer: Killer, victim: Candidate | None, event: OomEvent | None, cgroup: str, now: float
) -> Kill:
    limiting_cgroup = event.find_limiting_cgroup(cgroup) if event else None
    timestamps = [source.at for source in (victim, event) if source]
    return Kill(
        at=min(timestamps, default=now),
        killer="limit" if limiting_cgroup else killer,
        pid=victim.process.key.pid if victim else None,
        name=victim.name if victim else None,
        memory_bytes=victim.peak_bytes if victim and victim.peak_bytes >= MB else None,
        unit=_get_unit_name(limiting_cgroup) if limiting_cgroup else None,
        limit_bytes=event.limits_bytes[limiting_cgroup] if event and limiting_cgroup else None,
    )


def _describe_limit(kill: Kill) -> str:
    if not kill.unit or not kill.limit_bytes:
        return "the memory limit of a cgroup"
    if kill.unit.startswith(IRRLICHT_SCOPE_PREFIX) and kill.unit.endswith(".scope"):
        return (
            f"the memory limit of {format_size(kill.limit_bytes)}"
            " that Irrlicht keeps on the session"
        )
    return f"the memory limit of {format_size(kill.limit_bytes)} on {kill.unit}"


def _get_unit_name(cgroup: str) -> str:
    """Return the name of `cgroup`. The root cgroup has counters only in a container."""
    return PurePosixPath(cgroup).name or "the container"
