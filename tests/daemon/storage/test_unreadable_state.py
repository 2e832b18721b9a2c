"""A real daemon whose state files are unreadable for a while, or come from a newer release."""

import json
import sys
import time

import psutil
import pytest

from compat.samples import MANIFEST, DaemonSample, list_leftover_pids, read_spend_notifications
from compat.test_releases import STORED_AT, restore
from daemon.actions.steps import start_background_job, start_finished_session
from support.claude import ClaudeSession, make_answer, make_prompt
from support.hooks import fire_hook
from support.sandbox import has_ended, wait_until

_LAUNCHER = """
import errno, os, runpy, sys, time
flag, offset_s, real_open, real_time = sys.argv[1], float(sys.argv[2]), os.open, time.time

def open_or_fail(path, flags, *args, **kwargs):
    is_state_file = str(path).endswith(".json") and not str(path).endswith("redaction.json")
    if is_state_file and "/state/" in str(path) and os.path.exists(flag):
        raise OSError(errno.ENFILE, os.strerror(errno.ENFILE))
    return real_open(path, flags, *args, **kwargs)

os.open, time.time = open_or_fail, lambda: real_time() + offset_s
runpy.run_module("irrlicht_daemon")
"""


def start_daemon_with_read_errors(sandbox, clock_offset_s=0):
    """Start a daemon that gets ENFILE for each state file. Return the function that ends that."""
    flag = sandbox.root / "fail-reads"
    flag.touch()
    sandbox.start_daemon([sys.executable, "-c", _LAUNCHER, flag, str(clock_offset_s)])
    assert "Too many open files" in sandbox.get_errors()["storage"]

    def end_read_errors():
        flag.unlink()
        wait_until(lambda: "storage" not in sandbox.get_errors())

    return end_read_errors


def stop_daemon(sandbox):
    sandbox.daemon_process.terminate()
    sandbox.daemon_process.wait()


def read_state_files(sandbox):
    paths = sandbox.paths.state.rglob("*.json*")
    ignored = ("audit.jsonl", "redaction.json")
    return {path: path.read_bytes() for path in paths if path.name not in ignored}


def run_action(sandbox, kind, **params):
    action = sandbox.call("actions.propose", kind=kind, **params)
    assert sandbox.call("actions.confirm", action_id=action["action_id"])["status"] == "done"


def get_paused_pids(sandbox):
    return sorted(pause["pid"] for pause in sandbox.call("paused.list")["paused"])


def test_stored_pauses_and_limits_merge_with_new_ones(daemon):
    earlier, later, stopped = (daemon.spawn(["sleep", "600"]).pid for _ in range(3))
    session = ClaudeSession(daemon)
    session.write(make_prompt()).report("busy")
    session.expect(pid_proven=True)
    run_action(daemon, "pause_process", pid=earlier)
    run_action(daemon, "limit_session", session_id=session.id, value="4G")
    stop_daemon(daemon)
    paused_file = daemon.paths.state / "paused.json"
    stored = paused_file.read_bytes()

    end_read_errors = start_daemon_with_read_errors(daemon)
    stopped_process = psutil.Process(stopped)
    run_action(daemon, "stop_process", pid=stopped)
    assert has_ended(stopped_process)
    run_action(daemon, "pause_process", pid=later)
    assert paused_file.read_bytes() == stored

    end_read_errors()
    assert get_paused_pids(daemon) == [earlier, later]
    [limit] = wait_until(lambda: daemon.call("limits.list")["limits"])
    assert limit["limit_bytes"] == 4 * 2**30
    wait_until(lambda: len(json.loads(paused_file.read_text())["held"]) == 2)
    run_action(daemon, "unpause_process", pid=earlier)
    wait_until(lambda: psutil.Process(earlier).status() != psutil.STATUS_STOPPED)


def test_hook_state_merges_into_session_found_meanwhile(daemon):
    session = ClaudeSession(daemon)
    session.write(make_prompt()).expect(state="working")
    fire_hook(
        daemon, "PermissionRequest", session.id, tool_name="Bash", tool_input={"command": "ls"}
    )
    session.expect(reason="permission")
    stop_daemon(daemon)

    end_read_errors = start_daemon_with_read_errors(daemon)
    session.expect(state="working")
    end_read_errors()
    session.expect(reason="permission")


def test_all_stored_state_takes_effect_once_readable(sandbox):
    restore(sandbox, "0.1")
    [session_file] = sandbox.paths.instances.iterdir()
    stored = read_state_files(sandbox)
    call = sandbox.call
    end_read_errors = start_daemon_with_read_errors(sandbox, STORED_AT - time.time())
    assert [gap["kind"] for gap in call("events.subscribe")["gaps"]] == ["storage"]
    budget = call("advisor.status")["budget"]
    assert (budget["level"], budget["spent_cents"]) == ("paused", budget["limit_cents"])
    assert call("recovery.list")["sessions"] == []
    assert read_state_files(sandbox) == stored

    end_read_errors()
    sandbox.expect(session_file.stem, title="Fix the login")
    sandbox.expect("spooled", state="working")
    assert call("advisor.status")["budget"]["spent_cents"] == 12.5
    assert [quota["used_pct"] for quota in call("quota.list")["quotas"]] == [42]
    assert "Slack" in json.dumps(call("learning.get")["preferences"])
    assert len(call("events.subscribe")["incidents"]) == 1
    wait_until(lambda: call("recovery.list")["sessions"])
    assert sandbox.get_errors() == {}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has OOM scores")
def test_oom_scores_are_restored_once_readable(sandbox):
    sample = DaemonSample(sandbox)
    sample.raise_oom_scores()
    sample.session.write(make_prompt(at=MANIFEST["stored_at"]))
    for name in ("limits.json", "paused.json", "leftovers.json"):  # they would trigger a check
        (sandbox.paths.state / name).unlink()
    end_read_errors = start_daemon_with_read_errors(sandbox, sample.clock_offset_s)
    sandbox.expect(sample.session.id, pid=sample.pids["agent"])
    assert sample.read_oom_scores() == [997, 997]

    end_read_errors()
    wait_until(lambda: sample.read_oom_scores() == [100, 200])
    wait_until(lambda: not (sandbox.paths.state / "oom_scores.json").exists())


def test_stored_leftovers_merge_with_new_ones(sandbox):
    sample = DaemonSample(sandbox)
    end_read_errors = start_daemon_with_read_errors(sandbox, sample.clock_offset_s)
    session = start_finished_session(sandbox)
    new_leftover, new_kept = (start_background_job(session, "sleep 600") for _ in range(2))
    sandbox.call("actions.propose", kind="stop_process", pid=new_kept)  # forces a process scan
    session.exit()
    wait_until(lambda: list_leftover_pids(sandbox) == (sorted([new_leftover, new_kept]), []))
    sandbox.call("leftovers.keep", pid=new_kept)

    end_read_errors()
    kept_pids = sorted([sample.pids["kept"], new_kept])
    expected = (sorted([sample.pids["leftover"], new_leftover]), kept_pids)
    wait_until(lambda: list_leftover_pids(sandbox) == expected)
    stop_daemon(sandbox)
    stored = json.loads((sandbox.paths.state / "leftovers.json").read_text())
    assert sorted(entry["pid"] for entry in stored["kept"]) == kept_pids


def test_stored_spend_notifications_merge_with_new_ones(sandbox):
    def exceed_session_limit(session):
        session.write(make_prompt(), make_answer(usage={"output_tokens": 10**6})).expect(cost_usd=5)
        return f"spend:{session.id}"

    sample = DaemonSample(sandbox)
    for path in sandbox.paths.instances.iterdir():  # only the transcripts below have a cost
        path.unlink()
    sandbox.configure("[spend]\nsession_limit_usd = 1\n")
    spend_file = sandbox.paths.state / "spend.json"
    stored_keys = json.loads(spend_file.read_text())["limits"].keys()
    end_read_errors = start_daemon_with_read_errors(sandbox)
    with sandbox.create_client() as client:
        client.subscribe()
        early_key = exceed_session_limit(ClaudeSession(sandbox, "early"))
        assert read_spend_notifications(client, early_key) == [early_key]

        end_read_errors()
        expected_keys = {*stored_keys, early_key}
        wait_until(lambda: json.loads(spend_file.read_text())["limits"].keys() == expected_keys)
        exceed_session_limit(sample.session)
        late_key = exceed_session_limit(ClaudeSession(sandbox, "late"))
        assert read_spend_notifications(client, late_key) == [late_key]


def test_fetched_prices_apply_once_readable(sandbox):
    sample = DaemonSample(sandbox)
    end_read_errors = start_daemon_with_read_errors(sandbox, sample.clock_offset_s)
    usage = {"output_tokens": 2 * 10**6}
    session = ClaudeSession(sandbox)
    session.write(
        make_prompt(), make_answer(at=MANIFEST["stored_at"], model="claude-next-1.5", usage=usage)
    )
    session.expect(model="claude-next-1.5", cost_usd=None)

    end_read_errors()
    session.expect(cost_usd=40)


def test_newer_release_files_are_untouched_and_reported(sandbox):
    restore(sandbox, "0.2")
    for path, content in read_state_files(sandbox).items():
        path.write_text(json.dumps(json.loads(content) | {"version": 99, "new": "TOKEN=abc"}))
    stored = read_state_files(sandbox)
    sandbox.start_daemon()
    target = sandbox.spawn(["sleep", "600"])
    run_action(sandbox, "pause_process", pid=target.pid)
    run_action(sandbox, "unpause_process", pid=target.pid)
    doctor = sandbox.run("irrlicht", "doctor")
    assert "blackbox.json: a newer Irrlicht wrote it" in " ".join(doctor.stdout.split())
    assert doctor.returncode == 1
    stop_daemon(sandbox)
    assert read_state_files(sandbox) == stored
