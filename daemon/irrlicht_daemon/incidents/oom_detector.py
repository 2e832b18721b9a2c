"""Detects OOM kills. Most of their evidence disappears within seconds, so it is collected ahead.

An *OOM event* is an increase of the kernel's kill counter, which names no victim. A *candidate*
is a process that exited recently. An *OOM kill* is the conclusion: the rules in kills.py match
events and the system's exit records to candidates.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import PurePosixPath

import trio

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.growth_attribution import format_process_label
from irrlicht_daemon.guardian.rules.growth_series import MB
from irrlicht_daemon.guardian.rules.health_levels import is_under_pressure
from irrlicht_daemon.guardian.rules.process_tree import Origin, Process
from irrlicht_daemon.incidents import kills
from irrlicht_daemon.incidents.kills import MAX_EXIT_DELAY_S, Candidate, OomEvent, OomKill
from irrlicht_daemon.incidents.machine_snapshot import MachineSnapshot, get_recent_peak_bytes
from irrlicht_daemon.system import oom_killers, os_api
from irrlicht_daemon.system.controls import containment
from irrlicht_daemon.system.crash_records import ExitRecord
from irrlicht_daemon.system.oom_killers import CgroupCounts, list_cgroup_ancestry
from irrlicht_ipc.models.machine import Health

MAX_CANDIDATES = 500
MAX_PENDING = 50
"""The limit for pending OOM events, and for pending earlyoom candidates."""
MAX_HEALTH_SAMPLES = 30
RETENTION_S = 120
"""It exceeds the time range of any search of the system's records."""
LARGE_SHARE = 0.03
"""Under memory pressure, the exit of a process with this share of all memory is investigated."""
HIGH_OOM_SCORE = 900
"""The kernel adds this many thousandths of all memory to the size of a process."""


class OomDetector:
    """Calls `on_pending` when there is new evidence for `detect_kills` to evaluate."""

    def __init__(
        self, guardian: Guardian, clock: Callable[[], float], on_pending: Callable[[], None]
    ) -> None:
        self._guardian = guardian
        self._clock = clock
        self._on_pending = on_pending
        self._kernel_kill_count = oom_killers.count_kernel_kills()
        self._cgroup_counts: dict[str, CgroupCounts | None] = {}
        self._limits_bytes: dict[str, int] = {}
        self._leaf_cgroups: set[str] = set()
        self._scanned_at = 0.0
        self._health_samples: deque[Health] = deque(maxlen=MAX_HEALTH_SAMPLES)
        self._candidates: deque[Candidate] = deque(maxlen=MAX_CANDIDATES)
        self._earlyoom_candidates: deque[Candidate] = deque(maxlen=MAX_PENDING)
        self._oom_events: deque[OomEvent] = deque(maxlen=MAX_PENDING)
        self._oomd_kill_times: dict[str, float] = {}
        """By unit: when systemd-oomd announced a kill that has no victim yet."""
        self._attributed_at: dict[int | str, float] = {}
        """By pid or unit: when its exit was attributed to a kill."""
        self._offender_wait_statuses: dict[ProcessKey, int | None] = {}
        self._high_score_keys: set[ProcessKey] = set()
        self._new_offender_keys = WorkQueue[ProcessKey]()
        self._oomd_detected = trio.Event()

    @property
    def pending_since(self) -> float | None:
        """The time of the oldest evidence that is not evaluated yet, or None."""
        candidate_times = [candidate.at for candidate in self._earlyoom_candidates]
        return min(self._get_event_times() + candidate_times, default=None)

    def has_pending_event(self, at: float) -> bool:
        """Return whether a kill within NEAR_S of `at` has no victim yet."""
        return any(abs(at - event_at) <= MAX_EXIT_DELAY_S for event_at in self._get_event_times())

    async def run(self) -> None:
        """Collect systemd-oomd's announcements and the culprits' wait statuses until cancelled."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._listen_to_oomd)
            while True:
                for key in await self._new_offender_keys.drain():
                    nursery.start_soon(self._collect_wait_status, key)

    def on_health_updated(self, health: Health) -> None:
        """Store `health`. After a new scan of the processes, also read the OOM counters."""
        self._health_samples.append(health)
        scanned_at = self._guardian.process_tree.sampled_at
        if scanned_at != self._scanned_at:
            self._poll_counters()
            self._track_cgroups()
            self._track_culprits(scanned_at - self._scanned_at)
            self._scanned_at = scanned_at

    def on_processes_exited(self, processes: Iterable[Process]) -> None:
        """Add `processes` as candidates, except tiny ones and those that Irrlicht stopped."""
        self._poll_counters()
        now = self._clock()
        for process in processes:
            wait_status = self._offender_wait_statuses.pop(process.key, None)
            has_high_score = process.key in self._high_score_keys
            self._high_score_keys.discard(process.key)
            peak_bytes = get_recent_peak_bytes(process, now)
            if peak_bytes >= MB and not process.stopping:
                self._add_candidate(
                    Candidate(
                        process,
                        format_process_label(process),
                        now,
                        peak_bytes,
                        wait_status,
                        has_high_score,
                    )
                )

    def add_exit(self, process: Process, name: str, at: float, wait_status: int | None) -> None:
        """Add an agent or application of any size, which the process tree may still list."""
        self._poll_counters()
        candidate = self._add_candidate(
            Candidate(process, name, at, get_recent_peak_bytes(process, at))
        )
        candidate.name = name
        if wait_status is not None:
            candidate.wait_status = wait_status

    def restore_last_run(self, snapshot: MachineSnapshot, kernel_kill_count: int | None) -> None:
        """Add the kills since `snapshot`, the last of a daemon that may itself have been killed."""
        if kernel_kill_count is None:
            return
        new_kill_count = (self._kernel_kill_count or 0) - kernel_kill_count
        if new_kill_count <= 0:
            return
        now = self._clock()
        self._oom_events.append(OomEvent(now, new_kill_count))
        projects = {session.session_id: session.project for session in snapshot.sessions}
        for stored in snapshot.processes:
            key = ProcessKey(stored.pid, stored.pid_birth)
            if os_api.is_alive(key):
                continue
            argv = (stored.command,)
            process = Process(key, None, stored.name, stored.name, stored.application, argv)
            if stored.session_id:
                label = projects.get(stored.session_id) or "a session"
                process.origin = Origin(None, stored.session_id, label)
            self._add_candidate(
                Candidate(process, format_process_label(process), now, stored.memory_bytes)
            )
        self._on_pending()

    def detect_kills(self, exit_records: Sequence[ExitRecord]) -> list[OomKill]:
        """Return the OOM kills that are new since the last call, given `exit_records`."""
        now = self._clock()
        self._expire_evidence(now)
        exited_keys = {candidate.process.key for candidate in self._candidates}
        processes = self._guardian.process_tree.processes.values()
        survivors = [process for process in processes if process.key not in exited_keys]
        oom_kills = []
        for oom_kill in self._match_evidence(exit_records, survivors, now):
            if oom_kill.kill.pid:
                self._attributed_at[oom_kill.kill.pid] = now
            oom_kills.append(oom_kill)
        return oom_kills

    def affects_user(self, oom_kill: OomKill) -> bool:
        """Return whether the victim is the user's. The counter is machine-wide."""
        if oom_kill.victim:
            return not oom_kill.victim.is_foreign
        if not oom_kill.cgroup:
            return False
        processes = list(self._guardian.process_tree.processes.values())
        processes += [candidate.process for candidate in self._candidates]
        return any(
            process.cgroup == oom_kill.cgroup and not process.is_foreign for process in processes
        )

    def _match_evidence(
        self, exit_records: Sequence[ExitRecord], survivors: list[Process], now: float
    ) -> Iterator[OomKill]:
        """Yield kills from the most reliable evidence first.

        The caller marks each victim as attributed before it resumes this generator.
        """
        for exit_record in exit_records:
            if (
                exit_record.killer
                and exit_record.pid
                and exit_record.pid not in self._attributed_at
            ):
                yield from self._match_record(exit_record, now)
        yield from self._match_oomd_kills(exit_records, now)
        for event in list(self._oom_events):
            yield from self._match_event(event, survivors, now)
        for candidate in list(self._earlyoom_candidates):
            if self.has_pending_event(candidate.at):
                continue
            self._earlyoom_candidates.remove(candidate)
            if candidate in self._get_unattributed_candidates():
                yield from self._match_earlyoom_kill(candidate, survivors)

    def _match_record(self, exit_record: ExitRecord, now: float) -> Iterator[OomKill]:
        candidates = self._get_unattributed_candidates()
        victim = next((c for c in candidates if c.process.key.pid == exit_record.pid), None)
        event = self._find_event(exit_record)
        if victim is None:
            if event is None:
                return
            is_still_listed = exit_record.pid in self._guardian.process_tree.processes
            if is_still_listed and now - event.at <= MAX_EXIT_DELAY_S:
                return  # the next scan will add it as a candidate
        if event:
            event.unmatched_count -= 1
        yield kills.build_recorded_kill(exit_record, victim, event, now)

    def _find_event(self, exit_record: ExitRecord) -> OomEvent | None:
        if exit_record.killer not in ("kernel", "limit"):
            return None
        for event in self._oom_events:
            recorded_at = exit_record.at or event.at
            if event.unmatched_count > 0 and abs(event.at - recorded_at) <= MAX_EXIT_DELAY_S:
                return event
        return None

    def _match_oomd_kills(
        self, exit_records: Sequence[ExitRecord], now: float
    ) -> Iterator[OomKill]:
        records_by_unit = {
            exit_record.unit: exit_record for exit_record in exit_records if exit_record.unit
        }
        for unit in {*records_by_unit, *self._oomd_kill_times}:
            exit_record = records_by_unit.get(unit)
            killed_at = self._oomd_kill_times.get(unit) or (exit_record and exit_record.at) or now
            victims = [
                candidate
                for candidate in self._get_unattributed_candidates()
                if unit in candidate.process.cgroup.split("/")
                and abs(candidate.at - killed_at) <= MAX_EXIT_DELAY_S
            ]
            if victims or abs(now - killed_at) > MAX_EXIT_DELAY_S:
                self._oomd_kill_times.pop(unit, None)
            if victims and unit not in self._attributed_at:
                yield kills.build_oomd_kill(
                    unit, victims, exit_record.record if exit_record else None
                )
                self._attributed_at[unit] = now
            for victim in victims:
                self._attributed_at[victim.process.key.pid] = now

    def _match_event(
        self, event: OomEvent, survivors: list[Process], now: float
    ) -> Iterator[OomKill]:
        while event.unmatched_count > 0:
            oom_kill = kills.infer_kernel_kill(
                event, self._get_unattributed_candidates(), survivors, now
            )
            if oom_kill is None:
                break
            event.unmatched_count -= 1
            yield oom_kill
        if event.unmatched_count <= 0:
            self._oom_events.remove(event)
        elif abs(now - event.at) > MAX_EXIT_DELAY_S:
            self._oom_events.remove(event)
            yield kills.build_unattributed_kill(event)

    def _match_earlyoom_kill(
        self, candidate: Candidate, survivors: list[Process]
    ) -> Iterator[OomKill]:
        earlyoom = next((process for process in survivors if process.program == "earlyoom"), None)
        if earlyoom is None:
            return
        health = self._guardian.health
        threshold = oom_killers.parse_earlyoom_thresholds(
            earlyoom.argv, health.memory.total_bytes, health.swap.total_bytes
        )
        if not threshold:
            return
        oom_kill = kills.infer_earlyoom_kill(candidate, threshold, self._health_samples, survivors)
        if oom_kill:
            yield oom_kill

    def _get_event_times(self) -> list[float]:
        return [event.at for event in self._oom_events] + list(self._oomd_kill_times.values())

    def _get_unattributed_candidates(self) -> list[Candidate]:
        return [
            candidate
            for candidate in self._candidates
            if candidate.process.key.pid not in self._attributed_at
        ]

    def _expire_evidence(self, now: float) -> None:
        self._attributed_at = {
            key: at for key, at in self._attributed_at.items() if abs(now - at) < RETENTION_S
        }
        while self._candidates and abs(now - self._candidates[0].at) > RETENTION_S:
            self._candidates.popleft()

    def _add_candidate(self, candidate: Candidate) -> Candidate:
        """Add `candidate` and return it, or return the existing one for the same process."""
        for existing in self._candidates:
            if existing.process.key == candidate.process.key:
                return existing
        self._candidates.append(candidate)
        is_large = candidate.peak_bytes >= LARGE_SHARE * self._guardian.health.memory.total_bytes
        if is_large and any(_is_memory_low(health) for health in self._health_samples):
            self._earlyoom_candidates.append(candidate)
            self._on_pending()
        return candidate

    async def _collect_wait_status(self, key: ProcessKey) -> None:
        with suppress(OSError):
            wait_status = await os_api.wait_for_exit(key)
            if key in self._offender_wait_statuses:
                self._offender_wait_statuses[key] = wait_status

    async def _listen_to_oomd(self) -> None:
        await self._oomd_detected.wait()
        await oom_killers.watch_oomd_kills(self._on_oomd_kill)

    def _on_oomd_kill(self, cgroup: str) -> None:
        self._oomd_kill_times[PurePosixPath(cgroup).name] = self._clock()
        self._on_pending()

    def _poll_counters(self) -> None:
        """Add an OOM event if the kernel's kill counter has increased."""
        old_total = self._kernel_kill_count
        new_total = self._kernel_kill_count = oom_killers.count_kernel_kills()
        if old_total is None or new_total is None or new_total <= old_total:
            return
        old_counts = self._cgroup_counts
        self._cgroup_counts = {
            cgroup: oom_killers.read_cgroup_counts(cgroup) for cgroup in old_counts
        }
        compared, with_kills, at_limit, removed = set(), set(), set(), set()
        for cgroup, old in old_counts.items():
            new = self._cgroup_counts[cgroup]
            if old is None:
                continue
            if new is None:
                removed.add(cgroup)
                continue
            compared.add(cgroup)
            if new.kills > old.kills:
                with_kills.add(cgroup)
            if new.limit_hits > old.limit_hits:
                at_limit.add(cgroup)
        self._read_limits(at_limit)
        event = OomEvent(
            at=self._clock(),
            unmatched_count=new_total - old_total,
            compared_cgroups=frozenset(compared),
            cgroups_with_kills=frozenset(with_kills),
            cgroups_at_limit=frozenset(at_limit),
            limits_bytes=dict(self._limits_bytes),
            removed_cgroups=frozenset(removed),
        )
        self._oom_events.append(event)
        self._on_pending()

    def _track_cgroups(self) -> None:
        """Read the counters and limits of new cgroups now, since a kill can remove its cgroup."""
        leaves = {process.cgroup for process in self._guardian.process_tree.processes.values()}
        if leaves == self._leaf_cgroups:
            return
        self._leaf_cgroups = leaves
        cgroups = {cgroup for leaf in leaves for cgroup in list_cgroup_ancestry(leaf)}
        self._limits_bytes = {
            cgroup: limit for cgroup, limit in self._limits_bytes.items() if cgroup in cgroups
        }
        self._read_limits(cgroups - self._cgroup_counts.keys())
        self._cgroup_counts = {
            cgroup: self._cgroup_counts.get(cgroup) or oom_killers.read_cgroup_counts(cgroup)
            for cgroup in cgroups
        }
        if any(leaf.endswith("/systemd-oomd.service") for leaf in leaves):
            self._oomd_detected.set()

    def _track_culprits(self, scan_interval_s: float) -> None:
        """Read the OOM score and limits of each alert's offender, and wait for its exit."""
        process_tree = self._guardian.process_tree
        findings = self._guardian.get_findings().values()
        offenders = [finding.offender for finding in findings if finding.offender]
        keys = self._high_score_keys | {offender.key for offender in offenders}
        self._high_score_keys = {
            key for key in keys if process_tree.get(key) and self._has_high_score(key)
        }
        for offender in offenders:
            if offender.own_series.get_change(process_tree.sampled_at, scan_interval_s) > 0:
                self._read_limits(
                    list_cgroup_ancestry(offender.cgroup)
                )  # a limit may have been set since
            if offender.key not in self._offender_wait_statuses and process_tree.get(offender.key):
                self._offender_wait_statuses[offender.key] = None
                self._new_offender_keys.add(offender.key)

    def _has_high_score(self, key: ProcessKey) -> bool:
        score = containment.get_oom_score(key)
        if score is None:  # it has just exited, so the last result stands
            return key in self._high_score_keys
        return score >= HIGH_OOM_SCORE

    def _read_limits(self, cgroups: Iterable[str]) -> None:
        for cgroup in cgroups:
            limit_bytes = oom_killers.read_memory_limit(cgroup)
            if limit_bytes:
                self._limits_bytes[cgroup] = limit_bytes


def _is_memory_low(health: Health) -> bool:
    return is_under_pressure(health) or health.memory.level != "healthy"
