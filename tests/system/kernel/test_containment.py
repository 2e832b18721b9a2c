"""Pauses, automatic action and a session's memory limit."""

import pytest

from system.kernel.oom_scenarios import build_workers_command

LIMIT_MB = 200


def read_rss_mb(guest, pid):
    return int(guest.read_status_field(pid, "VmRSS").split()[0]) >> 10


def list_exited(guest, names):
    return [name for pid, name in names.items() if guest.get_exit_time(pid)]


def test_pause_survives_restart(guest):
    leak = guest.spawn(guest.web, "hog leak 15")

    def list_pause_offers():
        return [alert["pause"] for alert in guest.alerts if alert["pause"]]

    assert guest.wait_until(list_pause_offers, 45, "an alert that offers a pause")[0]["pid"] == leak
    guest.run_irrlicht(f"pause {leak} --yes")
    paused_mb = read_rss_mb(guest, leak)
    guest.restart_daemon()
    guest.poll_until(lambda: guest.call("paused.list")["paused"], 15, "the pause to be listed")
    assert read_rss_mb(guest, leak) <= paused_mb
    assert not guest.is_paused(guest.web.pid)

    guest.run_irrlicht(f"unpause {leak} --yes")
    guest.poll_until(lambda: read_rss_mb(guest, leak) > paused_mb + 10, 10, "the leak to resume")
    assert guest.call("paused.list")["paused"] == []


@pytest.mark.parametrize(
    ("command", "has_swap"),
    [
        pytest.param("hog leak 10", False, id="leak"),
        pytest.param("hog churn 12", True, id="swap"),
        pytest.param(build_workers_command(10), False, id="workers"),
        pytest.param("hog write 7 /dev/shm/cache", False, id="shared_memory"),
    ],
)
def test_automatic_pause_prevents_oom_kill(guest, command, has_swap):
    if has_swap:
        guest.add_swap()
    guest.spawn(guest.api, "hog once 300")
    guest.configure_safety(require_confirmation=False)
    guest.sleep(8)
    bystanders = guest.watch_user_processes()
    guest.spawn(guest.web, command)
    guest.run_shell("touch -d '-1 hour' /dev/pts/[0-9]*")  # no recent terminal input

    def list_completed_actions():
        actions = (entry["action"] for entry in guest.list_entries("action_updated"))
        return [action["request"]["kind"] for action in actions if action["status"] == "done"]

    guest.wait_until(lambda: list_completed_actions() or guest.kills, 120, "an action")
    guest.sleep(12)
    assert guest.kills == []
    assert list_completed_actions()[0] == "pause_process"
    assert list_exited(guest, bystanders) == []


def set_limit_by_command(guest):
    guest.run_irrlicht(f"limit web {LIMIT_MB}M --yes")


def set_limit_by_config(guest):
    guest.configure_safety(session_memory_limit=f"{LIMIT_MB}M")
    guest.sleep(10)


@pytest.mark.parametrize(
    ("set_limit", "command", "has_swap"),
    [
        pytest.param(set_limit_by_command, "hog once 900", False, id="command-at_once"),
        pytest.param(set_limit_by_command, build_workers_command(40), False, id="command-workers"),
        pytest.param(set_limit_by_config, "hog churn 50", True, id="config-swap"),
    ],
)
def test_session_limit_prevents_global_oom(guest, set_limit, command, has_swap):
    """Without a limit, each command would allocate at least 3 * LIMIT_MB in 20 s."""
    if has_swap:
        guest.add_swap()
    set_limit(guest)
    bystanders = guest.watch_user_processes()
    start_index, baseline = len(guest.entries), guest.latest_sample
    guest.spawn(guest.web, command)
    guest.sleep(20)

    used_mb = max(
        baseline["available_mb"] - sample["available_mb"] + sample["swapped_mb"]
        for sample in guest.list_entries("sample", start_index=start_index)
    )
    assert used_mb < 1.5 * LIMIT_MB
    assert guest.kills or guest.call("paused.list")["paused"]
    assert "global_oom" not in str(guest.list_entries("kernel"))
    assert list_exited(guest, bystanders) == []
    assert guest.run_shell("run-in-session web 'echo still here'") == "still here"
    assert guest.notifications
