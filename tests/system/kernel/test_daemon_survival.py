"""The daemon under resource exhaustion, and after a kill, a reboot or a hard reset."""

import re

from system.kernel.guest import DAEMON_UNIT

STATE_DIRECTORY = "/home/dev/.local/state/irrlicht"
INTEGRITY_CHECK_SCRIPT = f"""
python3 -c '
import pathlib, sqlite3
for file in pathlib.Path("{STATE_DIRECTORY}").rglob("*"):
    if file.is_file() and file.read_bytes().startswith(b"SQLite format"):
        print(*sqlite3.connect(file).execute("pragma integrity_check").fetchone())
'
"""


def stop_process(guest, pid):
    guest.run_irrlicht(f"stop {pid} --yes")
    guest.wait_until(lambda: guest.get_exit_time(pid), 15, f"pid {pid} to exit")
    assert guest.list_entries("daemon_gone") == []


def test_stop_at_task_limit(guest):
    guest.limit_tasks(150)
    storm = guest.spawn(guest.web, "hog fork 50")
    guest.wait_until(lambda: guest.latest_sample["tasks"] == 150, 30, "the limit")
    guest.sleep(15)  # the daemon's idle threads exit after 10 s, and the storm takes their slots
    stop_process(guest, storm)
    guest.wait_until(lambda: guest.latest_sample["tasks"] < 50, 15, "the child processes to exit")


def test_stop_and_restart_on_full_disk(guest):
    guest.fill_disk(free_mb=100)
    writer = guest.spawn(guest.web, "hog write 50 debug.log")
    guest.wait_until(lambda: guest.latest_sample["disk_free_mb"] == 0, 30, "a full disk")
    guest.sleep(5)
    stop_process(guest, writer)
    guest.restart_daemon()
    guest.poll_until(lambda: len(guest.call("sessions.list")["sessions"]) == 2, 20, "both sessions")


def test_responsive_while_swapping(guest):
    guest.add_swap()
    guest.spawn(guest.api, "hog once 400")
    leak = guest.spawn(guest.web, "hog churn 20")
    guest.wait_until(lambda: guest.latest_sample["swapped_mb"] > 150, 60, "swapping")
    guest.call("health.get")
    requested_at = guest.now
    guest.call("health.get")
    assert guest.now - requested_at < 3
    stop_process(guest, leak)
    assert guest.kills == []


def test_oom_score_raised_and_restored(guest):
    bystander = guest.spawn(guest.api, "hog once 300")
    guest.sleep(10)
    leak = guest.spawn(guest.web, "hog leak 11")
    guest.poll_until(lambda: guest.read_oom_score_adj(leak) > 0, 60, "a higher score")
    guest.run_shell(f"kill -STOP {leak}")
    assert [guest.read_oom_score_adj(pid) for pid in (bystander, guest.web.pid)] == [0, 0]
    guest.run_shell(f"kill {bystander}")
    guest.poll_until(lambda: guest.read_oom_score_adj(leak) == 0, 90, "the old score")
    assert "score" in str(guest.call("audit.list")).lower()


def test_oom_score_adjustment_disabled(guest):
    guest.configure_safety(raise_oom_score=False)
    guest.spawn(guest.web, "hog leak 25")
    guest.wait_until(lambda: guest.kills, 60, "the kill")
    assert any(alert["pid"] == guest.kills[0].pid for alert in guest.alerts)
    assert re.findall(r"oom_score_adj:(\d+)", str(guest.list_entries("kernel"))) == ["0"]


def test_unit_restarts_and_uninstalls(guest):
    start_index, pid = len(guest.entries), guest.get_daemon_pid()
    guest.run_shell(f"kill -9 {pid}")
    guest.wait_for_daemon(start_index)
    assert guest.get_daemon_pid() != pid
    assert guest.list_lost_sessions() == set()

    pid = guest.get_daemon_pid()
    guest.watch_exits(pid)
    guest.run_shell("log-in irrlicht uninstall --yes")
    guest.wait_until(lambda: guest.get_exit_time(pid), 10, "the daemon to exit")
    units = guest.run_shell("as-dev systemctl --user list-unit-files").splitlines()
    assert [unit for unit in units if "irrlicht" in unit and "tray" not in unit] == []


def test_resume_after_clean_reboot(guest):
    start_index = len(guest.entries)
    guest.run_shell(
        "systemd-run --quiet --on-active=1 --timer-property=AccuracySec=1 systemctl reboot"
    )
    guest.wait_for_boot(start_index)
    lost_ids = {guest.web.session_id, guest.api.session_id}
    guest.poll_until(lambda: guest.list_lost_sessions() == lost_ids, 15, "both on the resume list")
    assert guest.list_incidents() == []

    guest.run_shell("log-in irrlicht resume --all")
    names = guest.watch_user_processes()
    resumed_pids = [pid for pid, name in names.items() if name in ("claude", "tmux: server")]
    assert len(resumed_pids) == 3
    for pid in resumed_pids:
        assert DAEMON_UNIT not in guest.run_shell(f"cat /proc/{pid}/cgroup")
        assert guest.read_oom_score_adj(pid) <= 100  # the minimum that the user's systemd can set
    guest.run_shell(
        f"as-dev systemctl --user kill --signal KILL {DAEMON_UNIT}"
    )  # as systemd-oomd would
    guest.sleep(2)
    assert [names[entry["pid"]] for entry in guest.list_entries("exit")] == ["the daemon"]


def test_incident_after_hard_reset(guest):
    leak = guest.spawn(guest.web, "hog leak 20")
    guest.wait_until(
        lambda: guest.latest_sample["available_mb"] < 60, 60, "under 60 MB of available memory"
    )
    start_index = len(guest.entries)
    guest.reset()
    guest.wait_for_boot(start_index)
    lost_ids = {guest.web.session_id, guest.api.session_id}
    guest.poll_until(lambda: guest.list_lost_sessions() == lost_ids, 15, "both on the resume list")
    [incident] = guest.list_incidents()
    assert incident["kind"] == "shutdown"
    assert incident["culprit"]["pid"] == leak
    assert "web" in incident["conclusion"]
    assert set(guest.run_shell(INTEGRITY_CHECK_SCRIPT).split()) == {"ok"}
