"""Each file that release 0.2 wrote has its effect on the current release."""

import json
import shlex
import sys
import time

import psutil
import pytest

from compat.samples import (
    MANIFEST,
    SAMPLES,
    DaemonSample,
    copy_install_sample,
    copy_sample,
    list_leftover_pids,
    read_spend_notifications,
)
from compat.test_stored_formats import assert_contains
from irrlicht_daemon.dashboard.tokens import Tokens
from irrlicht_daemon.incidents.archive import Archive
from irrlicht_daemon.integrations.graphiti.outbox import Outbox
from support.claude import ClaudeSession, make_answer, make_prompt
from support.clock import start_daemon_with_clock
from support.hooks import make_payload
from support.sandbox import BIN, has_ended, wait_until

FROZEN_AT = 1_800_001_586
LEARNED_AT = 1_800_378_000


def run_action(sandbox, kind, **params):
    action = sandbox.call("actions.propose", kind=kind, **params)
    assert sandbox.call("actions.confirm", action_id=action["action_id"])["status"] == "done"


def read_sample(path):
    return json.loads((SAMPLES / path).read_text())


def test_pauses_limits_and_leftovers(sandbox):
    sample = DaemonSample(sandbox)
    processes = {role: psutil.Process(pid) for role, pid in sample.pids.items()}
    processes["paused"].suspend()
    start_daemon_with_clock(sandbox, sample.clock_offset_s)

    [pause] = wait_until(lambda: sandbox.call("paused.list")["paused"])
    assert (pause["pid"], pause["subject"]) == (sample.pids["paused"], "sleep in shop")
    assert processes["paused"].status() == psutil.STATUS_STOPPED
    run_action(sandbox, **pause["unpause"])
    wait_until(lambda: processes["paused"].status() != psutil.STATUS_STOPPED)

    [limit] = wait_until(lambda: sandbox.call("limits.list")["limits"])
    assert (limit["session_id"], limit["limit_bytes"]) == (sample.session.id, 4 * 2**30)

    expected = ([sample.pids["leftover"]], [sample.pids["kept"]])
    wait_until(lambda: list_leftover_pids(sandbox) == expected)
    run_action(sandbox, "clean_leftovers")
    assert has_ended(processes["leftover"])
    assert not has_ended(processes["kept"])


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has OOM scores")
def test_oom_scores_are_restored(sandbox):
    sample = DaemonSample(sandbox)
    sample.raise_oom_scores()
    start_daemon_with_clock(sandbox, sample.clock_offset_s)
    wait_until(lambda: sample.read_oom_scores() == [100, 200])


def test_sessions_usage_and_budget(sandbox):
    sample = DaemonSample(sandbox)
    audit_lines = sandbox.paths.audit.read_text().splitlines()
    start_daemon_with_clock(sandbox, sample.clock_offset_s)
    call = sandbox.call

    sample.session.expect(title="Fix the login")
    sandbox.expect("spooled", title="Sent while the daemon was down")
    rows = call("usage.report", by="project")["rows"]
    assert {row["key"]: row["cost_usd"] for row in rows}["shop"] == 20  # by the fetched price
    tracks = call("sessions.timeline", since=0)["tracks"]
    assert MANIFEST["exited_session_id"] in [track["session_id"] for track in tracks]
    assert sorted(quota["used_pct"] for quota in call("quota.list")["quotas"]) == [17, 42]
    budget = call("advisor.status")["budget"]
    assert (budget["spent_cents"], budget["free_requests"]) == (12.5, 1)
    entries = call("audit.list")["entries"][: len(audit_lines)]
    assert_contains(entries, [json.loads(line) for line in audit_lines])
    assert not list(sandbox.paths.state.rglob("*.damaged-*"))


def test_spend_notifications_are_not_repeated(sandbox):
    sample = DaemonSample(sandbox)
    start_daemon_with_clock(sandbox, sample.clock_offset_s)
    expensive_answer = {"at": MANIFEST["stored_at"], "usage": {"output_tokens": 10**6}}
    with sandbox.create_client() as client:
        client.subscribe()
        sample.session.write(make_prompt(), make_answer(**expensive_answer)).expect(cost_usd=5)
        new_session = ClaudeSession(sandbox).write(make_prompt(), make_answer(**expensive_answer))
        new_key = f"spend:{new_session.id}"
        assert read_spend_notifications(client, new_key) == [new_key]


def test_dashboard_tokens_stay_valid(sandbox):
    copy_sample(sandbox, "daemon")
    tokens = Tokens(sandbox.paths.state / "web-token.json", pytest.fail)
    stored = read_sample("daemon/state/web-token.json")
    for access in ("read", "figures"):
        assert tokens.list_valid_secrets(access) == [stored[access]]


def test_incidents_and_lost_sessions(sandbox):
    copy_sample(sandbox, "freeze")
    start_daemon_with_clock(sandbox, FROZEN_AT + 300 - time.time())

    lost = wait_until(lambda: sandbox.call("recovery.list")["sessions"])
    expected = [f"cd /code/api && claude --resume {name}" for name in ("s2", "s1")]
    assert [session["command"] for session in lost] == expected
    kinds = {"81bb7931": "alert", "a818ad0d": "crash", "68e58e59": "shutdown"}
    for incident_id, kind in kinds.items():
        incident = sandbox.call("incidents.get", incident_id=incident_id)
        assert incident["kind"] == kind
        assert_contains(incident, read_sample(f"freeze/state/incidents/{incident_id}.json"))
    was_open = sandbox.call("incidents.get", incident_id="9d031d4a")
    assert (was_open["kind"], was_open["application"]) == ("shutdown", "train")


def test_learned_baselines_and_preferences(sandbox):
    copy_sample(sandbox, "freeze")
    start_daemon_with_clock(sandbox, LEARNED_AT - time.time())
    wait_until(lambda: "Slack" in json.dumps(sandbox.call("learning.get")["preferences"]))
    assert "ghostty" in json.dumps(sandbox.call("learning.get"))


def test_graphiti_queue_resumes_without_duplicates(sandbox):
    copy_sample(sandbox, "freeze")
    archive = Archive(sandbox.paths.state / "incidents", pytest.fail)
    archive.load()
    outbox = Outbox(sandbox.paths.state / "graphiti/queue.json", archive, FROZEN_AT)
    outbox.open()
    names = []
    while episode := outbox.peek():
        names.append(episode.name)
        outbox.remove_first()
    stored = read_sample("freeze/state/graphiti/queue.json")
    assert names == [entry["name"] for entry in stored["waiting"]]


def test_installed_hook_commands_run(daemon):
    copy_install_sample(daemon, "install-systemd")
    settings = json.loads((daemon.home / ".claude/settings.json").read_text())
    hook_command = settings["hooks"]["UserPromptSubmit"][0]["hooks"][0]["command"]
    event = make_payload("UserPromptSubmit", "hooked", prompt="Go").decode()
    assert daemon.run("sh", "-c", hook_command, input=event).returncode == 0
    daemon.expect("hooked", state="working")
    assert daemon.run("sh", "-c", settings["statusLine"]["command"], input="{}").stdout == "mine\n"


@pytest.mark.parametrize(
    ("name", "path", "key"),
    [
        ("install-autostart", ".config/autostart/irrlicht-daemon.desktop", "Exec="),
        ("install-systemd", ".config/systemd/user/irrlicht-daemon.service", "ExecStart="),
    ],
)
def test_installed_service_command_starts_daemon(sandbox, name, path, key):
    """The command can name a Python module, which therefore cannot be renamed."""
    copy_install_sample(sandbox, name)
    lines = (sandbox.home / path).read_text().splitlines()
    [command] = (line.removeprefix(key) for line in lines if line.startswith(key))
    sandbox.spawn(shlex.split(command))
    try:
        wait_until(sandbox.probe_daemon)
    finally:
        sandbox.run("irrlicht", "daemon", "stop")


@pytest.mark.parametrize("manager", ["systemd", "launchd", "autostart"])
def test_uninstall_removes_installation(sandbox, manager):
    copy_install_sample(sandbox, f"install-{manager}")
    backups = SAMPLES.glob(f"install-{manager}/state/settings-backups/*.json")
    expected = sorted(path.read_text() for path in backups)
    sandbox.env["PATH"] = str(sandbox.root / "bin")
    if manager != "autostart":
        program = "systemctl" if manager == "systemd" else "launchctl"
        sandbox.install_program(program, '[ "$1" != print ]')  # no service is loaded

    result = sandbox.run(BIN / "irrlicht", "uninstall", "--yes", input="")
    assert result.returncode == 0, result.stderr
    remaining = sorted(path.read_text() for path in sandbox.home.rglob("*") if path.is_file())
    assert remaining == expected
