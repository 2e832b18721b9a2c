"""The test API of a guest: its sessions, its daemon and its event log."""

import json
import os
import re
import shlex
import tempfile
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from system.kernel import event_log
from system.kernel.qemu import GuestError, Machine

IMAGES = json.loads(os.environ.get("IRRLICHT_KERNEL_IMAGES", "{}"))
DAEMON_UNIT = "irrlicht-daemon.service"
LONG_LIVED_PROCESS_NAMES = ("systemd", "dbus-daemon", "tmux: server", "bash", "claude", "hog")
DUMP_LOGS_SCRIPT = """
journalctl -q -n 40 -o short-monotonic _TRANSPORT=stdout _TRANSPORT=journal _TRANSPORT=syslog
find /home/dev/.local/state -name '*.log' -exec tail -n 40 {} +
"""


@dataclass(frozen=True)
class Session:
    name: str
    pid: int
    session_id: str


@dataclass(frozen=True)
class Kill:
    at: float
    pid: int
    name: str
    size_mb: int


class Guest(Machine):
    def __init__(self, directory, image):
        super().__init__(directory)
        self.has_irrlicht = image == "installed"
        self._watched_pids = set()
        web, api = (line.split() for line in Path(IMAGES["bare"], "output").read_text().split("\n"))
        self.web = Session("web", int(web[0]), web[1])
        self.api = Session("api", int(api[0]), api[1])

    def add_scoped_session(self, name, *properties):
        pid, session_id = self.run_shell(
            f"start-session {name} scope {' '.join(properties)}"
        ).split()
        if self.has_irrlicht:
            self.poll_until(
                lambda: session_id in str(self.call("sessions.list")), 30, "the new session"
            )
        return Session(name, int(pid), session_id)

    def spawn(self, session, command):
        """Start `command` as a child of the session's agent, watch its exit, and return its pid."""
        pid = int(self.run_shell(f"run-in-session {session.name} {shlex.quote(f'{command} &')}"))
        self.watch_exits(pid)
        return pid

    def replace_agent_program(self, session, command):
        """Exec `command`, a Python program in inside/bin, under the agent's pid and name."""
        program = "/usr/local/libexec/python/claude"
        line = f"PYTHONHOME=/usr exec -a claude {program} -S /usr/local/bin/{command}"
        self.run_shell(
            f"install -D /usr/bin/python3 {program}; echo '{line}' >~dev/{session.name}/input"
        )

    def watch_exits(self, *pids):
        self.send_request("watch_exits", 60, pids=list(set(pids) - self._watched_pids))
        self._watched_pids.update(pids)

    def watch_user_processes(self):
        """Watch the exits of the user's long-lived processes, and return their names by pid."""
        rows = (
            row.split(None, 1) for row in self.run_shell("ps -u dev -o pid=,comm=").splitlines()
        )
        names = {int(pid): name for pid, name in rows if name in LONG_LIVED_PROCESS_NAMES}
        if self.has_irrlicht:
            names[self.get_daemon_pid()] = "the daemon"
        self.watch_exits(*names)
        return names

    def list_cgroup_pids(self, pid):
        procs = self.run_shell(f"cat /sys/fs/cgroup$(cut -d: -f3 /proc/{pid}/cgroup)/cgroup.procs")
        return [int(member) for member in procs.split()]

    def add_swap(self):
        self.run_shell("mkswap -q /dev/vdc; swapon /dev/vdc")

    def grant_journal_access(self):
        """Grant the read access of the group `adm`, without a new login."""
        self.run_shell("chmod -R a+rX /var/log/journal")

    def start_oomd(self):
        """Start systemd-oomd on swap and the user's memory pressure, as on Ubuntu's desktop."""
        self.run_shell("""
            systemctl unmask --quiet systemd-oomd.socket systemd-oomd.service
            systemctl start systemd-oomd
            systemctl set-property --runtime -- -.slice ManagedOOMSwap=kill
            systemctl set-property --runtime user@1000.service \\
                ManagedOOMMemoryPressure=kill ManagedOOMMemoryPressureLimit=50%
        """)

    def start_earlyoom(self):
        self.run_shell("systemctl start earlyoom")

    def limit_tasks(self, count):
        self.run_shell(f"systemctl set-property --runtime user-1000.slice TasksMax={count}")

    def fill_disk(self, free_mb):
        self.run_shell(f"fallocate -l {self.latest_sample['disk_free_mb'] - free_mb}M /filler")

    def restart_daemon(self):
        start_index = len(self.entries)
        self.run_shell(f"as-dev systemctl --user restart {DAEMON_UNIT}")
        self.wait_for_daemon(start_index)

    def wait_for_boot(self, start_index):
        self.wait_until(
            lambda: self.list_entries("boot", start_index=start_index), 90, "the next boot"
        )
        self._watched_pids.clear()
        self.wait_for_daemon(start_index)

    def wait_for_daemon(self, start_index):
        """Wait for a `daemon_up` entry at or after `start_index` in the log."""
        self.wait_until(
            lambda: self.list_entries("daemon_up", start_index=start_index), 90, "the daemon"
        )

    def run_irrlicht(self, arguments):
        return self.run_shell(f"as-dev irrlicht {arguments}")

    def call(self, method, **params):
        reply = self.send_request("call_daemon", 60, method=method, params=params)["reply"]
        if "error" in reply:
            raise GuestError(f"{method}: {reply['error']}")
        return reply["result"]

    def configure_safety(self, **settings):
        lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        self.run_shell(
            "as-dev mkdir -p .config/irrlicht\n"
            f"as-dev tee -a .config/irrlicht/config.toml >/dev/null <<END\n[safety]\n{lines}END"
        )

        def is_applied():
            result = self.call("config.get")
            assert not result["error"]
            return settings.items() <= result["config"]["safety"].items()

        self.poll_until(is_applied, 20, "the new config")

    def poll_until(self, probe, timeout_s, description):
        """Call `probe` every second until true. Prefer `wait_until`: probes load the guest."""
        deadline = self.now + timeout_s
        while not (result := probe()):
            assert self.now < deadline, f"timed out after {timeout_s} s waiting for {description}"
            self.sleep(1)
        return result

    def wait_until(self, condition, timeout_s, description):
        """Return the first true value of `condition`; fail after `timeout_s` of guest time."""
        result = self.try_wait_until(condition, timeout_s)
        assert result, f"timed out after {timeout_s} s waiting for {description}"
        return result

    @property
    def is_daemon_up(self):
        changes = self.list_entries("daemon_up", "daemon_gone")
        return not changes or changes[-1]["kind"] == "daemon_up"

    def list_entries(self, *kinds, start_index=0):
        return [entry for entry in self.entries[start_index:] if entry["kind"] in kinds]

    @property
    def latest_sample(self):
        return self.list_entries("sample")[-1]

    @property
    def alerts(self):
        """Every version of every alert, each with its uptime in `at`."""
        changes = self.list_entries("alert_raised", "alert_updated")
        return [{**entry["alert"], "at": entry["at"]} for entry in changes]

    @property
    def notifications(self):
        return [
            {**entry["notice"], "at": entry["at"]} for entry in self.list_entries("notice_posted")
        ]

    @property
    def kills(self):
        """The kernel's OOM kills."""
        pattern = r"Killed process (\d+) \((.*)\) total-vm.*anon-rss:(\d+)kB"
        kills = []
        for entry in self.list_entries("kernel"):
            match = re.search(pattern, entry["text"])
            if match:
                pid, name, rss_kb = match.groups()
                kills.append(Kill(entry["at"], int(pid), name, int(rss_kb) >> 10))
        return kills

    def get_exit_time(self, pid):
        """Return the uptime at which the watched process `pid` exited, or None."""
        return next(
            (entry["at"] for entry in self.list_entries("exit") if entry["pid"] == pid), None
        )

    def get_daemon_pid(self):
        return self.call("daemon.status")["pid"]

    def read_status_field(self, pid, field):
        return self.run_shell(f"sed -n 's/^{field}:\\s*//p' /proc/{pid}/status")

    def is_paused(self, pid):
        return self.read_status_field(pid, "State").startswith("T")

    def read_oom_score_adj(self, pid):
        return int(self.run_shell(f"cat /proc/{pid}/oom_score_adj"))

    def list_incidents(self):
        ids = [incident["incident_id"] for incident in self.call("incidents.list")["incidents"]]
        for incident_id in ids:
            self.call(
                "incidents.markdown", incident_id=incident_id
            )  # records the report in the log
        return [self.call("incidents.get", incident_id=incident_id) for incident_id in ids]

    def list_lost_sessions(self):
        return {session["session_id"] for session in self.call("recovery.list")["sessions"]}


@contextmanager
def start_guest(name, image="installed"):
    """Run a guest, then write its events, journal and daemon log to logs/`name`.log."""
    log = event_log.LOG_DIRECTORY / f"{name}.log"
    log.parent.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=Path(IMAGES[image]).parent, prefix="guest-") as directory:
        guest = Guest(Path(directory), image)
        try:
            guest.start(Path(IMAGES[image]))
            yield guest
        finally:
            log.write_text(event_log.format_entries(guest.entries))
            with suppress(GuestError, OSError, IndexError):
                guest.run_shell(DUMP_LOGS_SCRIPT, timeout_s=10)
                log.write_text(event_log.format_entries(guest.entries))
            guest.stop()
