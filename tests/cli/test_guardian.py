import json

from rich.console import Console

from daemon.actions.steps import (
    FAST_CONFIG,
    is_running,
    list_audit_events,
    propose_action,
    start_background_job,
    start_finished_session,
)
from irrlicht_cli import guardian_tables, machine_tables
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.alerts import Hoard, IdleSession, LeftoverList
from irrlicht_ipc.models.machine import Gpu, GpuProcess, Health, HistoryPoint, ProcessList
from support.sandbox import wait_until

UNSAFE_TEXT = "[red]\x1b[2J"


def fits_terminal(output):
    return all(len(line) <= 80 for line in output.splitlines()) and "\x1b" not in output


def test_machine_output_and_alert_snooze(sandbox, irrlicht):
    sandbox.configure(
        f"{FAST_CONFIG}[general]\ncheck_interval_seconds ="
        " 0.1\n[thresholds]\nmemory_warning = 0.01\n"
        "[detection]\nconsecutive_breaches = 1"
    )
    sandbox.start_daemon()
    output = irrlicht("machine").stdout
    assert all(word in output for word in ("(elevated)", "10 min ago", "APPLICATION", "PROCESS"))
    assert fits_terminal(output)
    assert json.loads(irrlicht("machine", "--json").stdout)["processes"][0]["memory_bytes"]

    (alert,) = wait_until(
        lambda: [a for a in sandbox.call("alerts.list")["alerts"] if a["kind"] == "memory"]
    )
    output = irrlicht("alerts", "--snooze", alert["alert_id"]).stdout
    assert alert["alert_id"] in output
    assert "Snoozed until" in output
    assert fits_terminal(output)


def test_stop_previews_confirms_and_prints_undo(daemon, irrlicht):
    program = daemon.root / "bin" / (UNSAFE_TEXT + "x" * 90)
    program.symlink_to("/bin/sleep")
    target = daemon.spawn([program.name, "60"], cwd=daemon.home)
    for answer in ("n\n", ""):
        declined = irrlicht("stop", str(target.pid), input=answer)
        assert declined.returncode == 1
        assert f"{target.pid} " in declined.stdout
        assert "[red]" in declined.stdout
        assert fits_terminal(declined.stdout)
    assert is_running(target.pid)
    assert list_audit_events(daemon) == ["proposed", "cancelled"] * 2

    result = irrlicht("stop", str(target.pid), input="y\n")
    assert result.returncode == 0
    assert f"Stopped 1 process.\nTo undo: cd {daemon.home} && " in result.stdout
    assert not is_running(target.pid)
    output = irrlicht("audit").stdout
    assert "Stopped 1 process." in output
    assert fits_terminal(output)


def test_confirm_proposal_and_close_session(daemon, irrlicht):
    session = start_finished_session(daemon)
    child = start_background_job(session, "sleep 60")
    action_id = propose_action(daemon, pid=child)["action_id"]
    assert action_id in irrlicht("confirm").stdout
    assert irrlicht("confirm", action_id, "--yes").returncode == 0
    assert not is_running(child)
    assert "no proposal" in irrlicht("confirm", action_id).stderr

    closed = irrlicht("close", session.id[:8], "--yes")
    assert closed.stdout.endswith(f"claude --resume {session.id}\n")
    assert not is_running(session.process.pid)


def test_leftovers_keep_and_clean(daemon, irrlicht):
    session = start_finished_session(daemon)
    cleaned_pid, kept_pid = (start_background_job(session, "sleep 60") for _ in range(2))
    propose_action(daemon, pid=kept_pid)  # forces a process scan before the agent exits
    session.exit()
    wait_until(lambda: daemon.call("leftovers.list")["leftovers"])
    leftover_table, _, kept_table = irrlicht("leftovers", "--keep", str(kept_pid)).stdout.partition(
        "KEPT"
    )
    assert f"{cleaned_pid} " in leftover_table
    assert f"{kept_pid} " in kept_table
    assert irrlicht("leftovers", "--clean", "--yes").returncode == 0
    assert [is_running(cleaned_pid), is_running(kept_pid)] == [False, True]


def test_slow_remedy_is_awaited(sandbox, irrlicht):
    sandbox.configure(f'{FAST_CONFIG}[remedies.slow]\ncommand = ["sh", "-c", "sleep 7.2; exit 4"]')
    sandbox.start_daemon()
    assert "slow" in irrlicht("remedy").stdout
    failed = irrlicht("remedy", "slow", "--yes")
    assert failed.returncode == 1
    assert "failed with status 4" in failed.stderr


def test_chart_shows_peaks_and_gaps():
    history = [
        HistoryPoint(at=at, memory_pct=pct, swap_pct=None, load=0, largest=[])
        for at, pct in ((10, 0.5), (575, 100), (580, 10), (-50, 100))
    ]
    top, *_, bottom, _ = machine_tables.render_memory_chart(history, 600, 20).plain.splitlines()
    assert top.endswith("│" + " " * 19 + "█")
    assert bottom.endswith("│▁" + " " * 18 + "█")


def test_duplicate_processes_show_stop_command(capsys):
    request = ActionRequest(kind="stop_children", pid=7, name="mcp; rm")
    leftover_list = LeftoverList(
        hoards=[Hoard(session_id="a", name="mcp", count=9, memory_bytes=0, suggestion=request)],
        idle_sessions=[IdleSession(session_id="b", since=0, memory_bytes=3 * 2**29)],
    )
    Console(width=80).print(*guardian_tables.render_leftovers(leftover_list, [], 7200))
    output = capsys.readouterr().out
    assert "irrlicht stop 7 --children 'mcp; rm'" in output
    assert "2 h 0 min  1.5 GB" in output


def test_machine_sorts_by_cpu(daemon, irrlicht):
    busy = daemon.spawn(["sh", "-c", "while :; do :; done"])

    def get_top_pid(by):
        return json.loads(irrlicht("machine", "--by", by, "--json").stdout)["processes"][0]["pid"]

    wait_until(lambda: get_top_pid("cpu") == busy.pid)
    assert get_top_pid("memory") != busy.pid


def test_remote_ids_have_host_suffix(daemon, capsys):
    ids = ["0199aaaa-1111@box", "0199aaaa-2222@box"]
    metrics = {"memory_bytes": 1, "growth_bytes_per_min": 0, "cpu_pct": 0}
    process = {"pid": 7, "pid_birth": 1, "ppid": 1, "host": "box", "protected": False}
    process |= dict.fromkeys(["name", "command", "application"], "node") | metrics
    consumer = {"name": "api", "processes": 1, "session_id": ids[0], **metrics}
    top = ProcessList(
        processes=[process | {"session_id": ids[1]}], consumers=[consumer], sampled_at=0
    )
    on_gpu = GpuProcess(pid=8, name="train", session_id=ids[0], memory_bytes=1, used_pct=1)
    gpu = Gpu(name="A1", used_pct=1, memory_used_bytes=1, memory_total_bytes=2, processes=[on_gpu])
    health = Health(**daemon.call("health.get"))

    Console(width=100).print(
        *machine_tables.render_machine(health, [], top, [gpu], 100, "box", ids)
    )
    rows = [line.split()[:3] for line in capsys.readouterr().out.splitlines()]
    assert ["api", "0199aaaa-1@box", "0"] in rows
    assert ["7@box", "node", "0199aaaa-2@box"] in rows
    assert ["8@box", "train", "0199aaaa-1@box"] in rows
