"""What the commands print while a daemon's task keeps failing."""

import json

from support import claude, faults
from support.claude import ClaudeSession
from support.faults import start_faulty_daemon, wait_for_gaps
from support.sandbox import wait_until

WARNING = "Incomplete data: Tokens and cost are not fully counted. Run `irrlicht doctor`."


def test_commands_warn_of_broken_database(sandbox, irrlicht):
    start_faulty_daemon(sandbox, faults.SQLITE)
    wait_for_gaps(sandbox, "cost")

    for arguments in (["ls"], ["ls", "--all"]):
        assert WARNING in irrlicht(*arguments).stdout
    listed = irrlicht("ls", "--json")
    assert json.loads(listed.stdout) == {"sessions": []}
    assert WARNING in listed.stderr

    for style in ("plain", "tmux", "waybar"):
        assert "! incomplete: irrlicht doctor" in irrlicht("status", "--format", style).stdout
    waybar = json.loads(irrlicht("status", "--format", "waybar").stdout)
    assert "incomplete" in waybar["class"]
    assert WARNING in waybar["tooltip"]

    for arguments in (["usage"], ["usage", "--json"]):
        usage = irrlicht(*arguments)
        assert (usage.returncode, usage.stdout) == (1, "")
        assert "The cost is unknown; run `irrlicht doctor`" in usage.stderr

    doctor = irrlicht("doctor", "daemon")
    assert doctor.returncode == 1
    assert "ledger task keeps failing" in doctor.stdout
    assert faults.CAUSE in doctor.stdout


def test_usage_is_unknown_while_worker_dies(sandbox, irrlicht):
    ClaudeSession(sandbox, process=False).write(claude.make_answer(at=1_700_000_000)).path.touch()
    start_faulty_daemon(sandbox, ("os", "nice"))  # only the counting worker calls it
    wait_for_gaps(sandbox, "cost")

    text = irrlicht("usage", "--since", "today").stdout
    assert "is unknown" in text
    assert WARNING in text
    assert "No usage" not in text
    report = json.loads(irrlicht("usage", "--since", "today", "--json").stdout)
    assert report["total"]["cost_usd"] is None
    assert [gap["kind"] for gap in report["gaps"]] == ["cost"]


def test_watch_follows_scanner_failure(sandbox, background_command):
    flag = start_faulty_daemon(sandbox, faults.PROCESS_SCAN, broken=False)
    watch = background_command("ls", "--watch")
    watch.wait_for("No sessions")
    flag.touch()
    watch.wait_for("Incomplete data: Sessions may be missing")
    flag.unlink()
    frame = watch.stdout.partition("Sessions unknown")[2]
    assert "irrlicht doctor" in " ".join(frame.split())
    assert "Start an agent" not in frame
    wait_until(lambda: watch.stdout.count("No sessions") == 2, faults.RECOVERY_TIMEOUT_S)


def test_chat_warns_of_gap(sandbox):
    start_faulty_daemon(sandbox, faults.SQLITE)
    wait_for_gaps(sandbox, "cost")
    sandbox.call("chat.send", text="Who needs me?")
    wait_until(lambda: WARNING in json.dumps(sandbox.call("chat.history")))
