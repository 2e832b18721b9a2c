"""Scenarios in which a session exhausts memory, tasks or disk, and the function that runs one."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from system.kernel.guest import Guest, Session

SETTLE_S = 15
SCENARIO_TIMEOUT_S = 180


@dataclass(frozen=True)
class OomScenario:
    title: str
    command: str
    """The command that the session's agent runs. Each exhausts its resource in about a minute."""
    prepare: Callable[[Guest], Session | None] = lambda guest: None
    """Prepares the guest, and may return a session to use instead of `web`."""
    kind: str = "runaway"
    killer: str | None = "kernel"
    file: str | None = None
    runs_as_agent: bool = False
    ends_session: bool = False


def build_workers_command(total_mb_per_s):
    return f"sh -c 'for i in $(seq 40); do hog leak {total_mb_per_s / 40} & done; wait'"


def enable_swap(guest):
    guest.add_swap()
    guest.grant_journal_access()


def start_large_bystander(guest):
    """Allocate 330 MB in another session, because /dev/shm is limited to half of memory."""
    guest.spawn(guest.api, "hog once 330")
    guest.sleep(10)


def start_limited_session(guest):
    return guest.add_scoped_session("box", "MemoryMax=300M")


def start_oomd_session(guest):
    guest.add_swap()
    guest.start_oomd()
    return guest.add_scoped_session("box")


def lower_task_limit(guest):
    guest.limit_tasks(300)


def reduce_free_disk_space(guest):
    guest.fill_disk(free_mb=600)
    guest.sleep(10)


SHARED_FILE, LOG_FILE = "/dev/shm/cache", "/home/dev/web/debug.log"
SCENARIOS = {
    "leak": OomScenario("A leak", "hog leak 11"),
    "swap": OomScenario("A leak, with swap", "hog churn 16", enable_swap),
    "workers": OomScenario("40 small workers", build_workers_command(10)),
    "shared_memory": OomScenario(
        "A file in `/dev/shm`",
        f"hog write 7 {SHARED_FILE}",
        start_large_bystander,
        file=SHARED_FILE,
    ),
    "cgroup": OomScenario(
        "A leak under `MemoryMax`",
        "hog leak 6",
        start_limited_session,
        killer="limit",
        ends_session=True,
    ),
    "agent": OomScenario("The agent leaks", "hog leak 11", runs_as_agent=True, ends_session=True),
    "oomd": OomScenario(
        "A leak under systemd-oomd",
        "hog churn 16",
        start_oomd_session,
        killer="systemd-oomd",
        ends_session=True,
    ),
    "forks": OomScenario("A fork storm", "hog fork 5", lower_task_limit, kind="tasks", killer=None),
    "disk": OomScenario(
        "A filling disk",
        f"hog write 10 {LOG_FILE}",
        reduce_free_disk_space,
        kind="disk",
        killer=None,
        file=LOG_FILE,
    ),
}


@dataclass
class Outcome:
    scenario: OomScenario
    guest: Guest
    session: Session
    culprits: dict[int, str]
    bystanders: dict[int, str]
    """Process names by pid, except those in a cgroup that systemd is expected to kill."""
    started_at: float
    ended_at: float
    """The uptime of the first kill, rejected fork or full disk."""
    killers: list[str]
    incidents: list[dict] = field(default_factory=list)
    lost_sessions: set[str] = field(default_factory=set)

    @property
    def warnings(self):
        """The alert versions above `watching` that named the session before the failure."""
        return [
            alert
            for alert in self.guest.alerts
            if self.started_at <= alert["at"] < self.ended_at
            and alert["level"] != "watching"
            and (alert["kind"], alert["session_id"])
            == (self.scenario.kind, self.session.session_id)
        ]

    @property
    def notifications(self):
        return [
            notification
            for notification in self.guest.notifications
            if notification["at"] >= self.started_at
        ]

    @property
    def lead_s(self):
        """Seconds before the failure at which both a notification and a warning had appeared."""
        if not (self.warnings and self.notifications):
            return 0
        return self.ended_at - max(self.warnings[0]["at"], self.notifications[0]["at"])

    def list_exited(self, processes):
        """Return the names of those `processes` that exited, in order of exit."""
        exits = self.guest.list_entries("exit")
        return [processes[entry["pid"]] for entry in exits if entry["pid"] in processes]


def run_scenario(scenario, guest):
    """Run `scenario` in `guest` until the resource is exhausted, and return the Outcome."""
    session = scenario.prepare(guest) or guest.web
    bystanders = guest.watch_user_processes()
    if scenario.runs_as_agent:
        guest.replace_agent_program(session, scenario.command)
    else:
        guest.spawn(session, scenario.command)
    started_at = guest.now
    guest.sleep(8)  # until all workers have started
    culprits = {
        pid: name for pid, name in guest.watch_user_processes().items() if pid not in bystanders
    }
    if scenario.runs_as_agent:
        culprits[session.pid] = bystanders.pop(session.pid)
    elif scenario.ends_session:
        cgroup_pids = bystanders.keys() & guest.list_cgroup_pids(session.pid)
        culprits |= {pid: bystanders.pop(pid) for pid in cgroup_pids}

    def list_failure_times():
        disk_full_samples = (
            entry for entry in guest.list_entries("sample") if entry["disk_free_mb"] == 0
        )
        return [
            entry["at"] for entry in (*guest.list_entries("kernel", "exit"), *disk_full_samples)
        ]

    ended_at = min(guest.wait_until(list_failure_times, SCENARIO_TIMEOUT_S, "resource exhaustion"))
    guest.sleep(SETTLE_S)
    outcome = Outcome(scenario, guest, session, culprits, bystanders, started_at, ended_at, [])
    if guest.has_irrlicht and guest.is_daemon_up:
        outcome.incidents, outcome.lost_sessions = (
            guest.list_incidents(),
            guest.list_lost_sessions(),
        )
    outcome.killers = list_killers(guest)
    return outcome


def list_killers(guest):
    killers = ["the kernel"] if guest.kills else []
    journal = guest.run_shell("journalctl -q -o cat -u earlyoom -u systemd-oomd")
    patterns = {"earlyoom": r"sending SIG\w+ to process", "systemd-oomd": r"Killed /"}
    return killers + [name for name, pattern in patterns.items() if re.search(pattern, journal)]
