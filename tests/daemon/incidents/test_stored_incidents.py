"""The archive, the post-mortem, the system's records, and the ways to reopen a session."""

import json
import os
import sys
import time

import pytest
from markdown_it import MarkdownIt

from irrlicht_cli.demo import past_incidents
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.incidents import archive, postmortem
from irrlicht_daemon.sessions.resume_command import build_record_resume_command
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.registry import Registry
from irrlicht_daemon.system import crash_records
from irrlicht_ipc.models.incidents import CrashRecord, IncidentTimelineEntry
from irrlicht_ipc.protocol import RpcError
from support.sandbox import wait_until


@pytest.fixture
def demo_archive(sandbox):
    past_incidents.write_incidents(sandbox.paths, time.time())
    return archive.Archive(sandbox.paths.state / "incidents")


def test_retention_is_bounded_by_count_and_age(demo_archive, monkeypatch):
    monkeypatch.setattr(archive, "MAX_INCIDENTS", 3)
    sample, now = demo_archive.get("7c"), time.time()

    def store_and_list(name, at):
        demo_archive.put(
            sample.model_copy(update={"incident_id": name, "started_at": at, "ended_at": at})
        )
        return [summary.incident_id for summary in demo_archive.list_summaries()]

    assert store_and_list("old", now - archive.MAX_AGE_S - 1) == ["7c41e0b2", "d9a35f18"]
    store_and_list("a1", now - 1)
    assert store_and_list("a2", now) == ["a2", "a1", "7c41e0b2"]
    with pytest.raises(RpcError, match="2 incidents begin with"):
        demo_archive.get("a")


def test_first_snapshot_lists_incidents(sandbox, demo_archive):
    sandbox.start_daemon()
    summaries = sandbox.call("events.subscribe")["incidents"]
    assert [incident["incident_id"] for incident in summaries] == ["7c41e0b2", "d9a35f18"]
    assert summaries == sandbox.call("incidents.list")["incidents"]


def test_post_mortem_escapes_untrusted_text(demo_archive):
    markup = "1. ![x](http://a.test) <b>|**b** &#27;\x1b[2J\n# h\n```\n`c`"
    sample = demo_archive.get("7c")
    process = sample.culprit.model_copy(update={"name": markup, "command": markup})
    session = sample.sessions[0].model_copy(update={"title": markup, "command": "cd '\n```\n# h'"})
    changes = {
        **dict.fromkeys(("title", "conclusion"), markup),
        "evidence": [markup, "- x"],
        "timeline": [IncidentTimelineEntry(at=0, text=markup)],
        "processes": [process],
        "sessions": [session],
        "crash_records": [CrashRecord(source=markup, text=markup)],
    }

    def parse_structure(incident):
        blocks = MarkdownIt().enable("table").parse(postmortem.render_markdown(incident))
        kinds = {child.type for block in blocks for child in block.children or ()}
        return [block.type for block in blocks], kinds

    plain_changes = changes | {
        "title": "t",
        "conclusion": "c",
        "evidence": ["a", "b"],
        "timeline": sample.timeline[:1],
        "processes": [sample.culprit],
        "sessions": sample.sessions[:1],
        "crash_records": [CrashRecord(source="s", text="t")],
    }
    incident = sample.model_copy(update=changes)
    assert parse_structure(incident) == parse_structure(sample.model_copy(update=plain_changes))
    assert "\x1b" not in postmortem.render_markdown(incident)


def test_chart_shows_growth_and_suspend_gap(demo_archive):
    points = demo_archive.get("7c").points
    top, *_, bottom, _ = postmortem.render_chart(points).splitlines()
    assert (top[6:36], top[-1]) == (" " * 30, "▇")
    assert bottom[6:] == "█" * postmortem.CHART_COLUMNS
    assert " " * 15 in postmortem.render_chart(points[:20] + points[40:]).splitlines()[-2]


async def test_crash_record_parsing(sandbox, monkeypatch):
    messages = [
        "Memory cgroup out of memory: Killed process 11 (node) total-vm:1kB",
        'sending SIGTERM to process 12 uid 1000 "node": badness 900, cmdline "claude -p "my plan""',
        "node[13]: segfault at 0 ip 0 sp 0 error 4",
        "traps: node[14] general protection fault ip:0",
        "usb 1-1: new device [15]",
        [1, 2],
        None,
    ]
    lines = [json.dumps({"MESSAGE": message}) for message in messages]
    (sandbox.root / "journal").write_text("\n".join([*lines, "[]", "No journal files"]))
    sandbox.install_program("journalctl", f"cat {sandbox.root / 'journal'}")
    crash = {"pid": 21, "procName": "Arc", "exception": {"type": "EXC_CRASH", "signal": "SIGABRT"}}
    crash["threads"] = [{}, {"triggered": True, "frames": [{"symbol": "abort"}, {}]}]
    victims = [{"pid": 22, "name": "node", "reason": "vm-pageshortage"}, {"pid": 23, "name": "a"}]
    reports = {
        "Arc": crash,
        "old": crash | {"pid": 24},
        "survived": crash | {"pid": 25, "isSimulated": 1},
        "JetsamEvent": {"memoryStatus": {}, "processes": victims},
        "odd": [],
    }
    directory = sandbox.home / "Library/Logs/DiagnosticReports"
    directory.mkdir(parents=True)
    for name, report in reports.items():
        (directory / f"{name}.ips").write_text(
            '{"bug_type": "309"}\n' + json.dumps(report, indent=1)
        )
    os.utime(directory / "old.ips", (0, 0))
    os.mkfifo(directory / "pipe.ips")
    for name in ("HOME", "PATH"):
        monkeypatch.setenv(name, sandbox.env[name])

    records_by_pid = {
        exit_record.pid: exit_record
        for exit_record in await crash_records.list_exit_records(time.time() - 60, time.time() + 60)
    }
    assert sorted(records_by_pid) == [11, 12, 13, 14, 21, 22]
    killers = {
        pid: exit_record.killer for pid, exit_record in records_by_pid.items() if exit_record.killer
    }
    assert killers == {11: "limit", 12: "earlyoom", 22: "jetsam"}
    assert records_by_pid[12].record.text.endswith('"node": badness 900')
    assert records_by_pid[21].record.text == "Arc (21): EXC_CRASH SIGABRT\n  abort"


@pytest.mark.parametrize(
    ("agent", "transcript", "command"),
    [
        ("claude-code", ".claude/projects/-code/s.jsonl", "cd /code && claude --resume s"),
        ("codex", "x/sessions/1/s.jsonl", "cd /code/api && env CODEX_HOME=~/x codex resume s"),
        ("pi", ".pi/agent/sessions/--code-api--/s.jsonl", "cd /code/api && pi --session s"),
        ("gemini-cli", ".gemini/tmp/api/chats/s.jsonl", "cd /code/api && gemini --resume s"),
        (
            "gemini-cli",
            "x/.gemini/tmp/api/chats/s.jsonl",
            "cd /code/api && env GEMINI_CLI_HOME=~/x gemini --resume s",
        ),
    ],
)
def test_resume_command_per_agent(sandbox, monkeypatch, agent, transcript, command):
    monkeypatch.setenv("HOME", str(sandbox.home))
    record = Record(
        Identity(agent, "s"), 0, 0, path=str(sandbox.home / transcript), cwd="/code/api"
    )
    assert build_record_resume_command(record, Registry()).command == command.replace(
        "~", str(sandbox.home)
    )


@pytest.mark.skipif(sys.platform == "darwin", reason="it would open a real terminal")
def test_cli_export_resume_and_forget(sandbox, demo_archive):
    black_box_path = sandbox.paths.state / "blackbox.json"
    content = json.loads(black_box_path.read_text())
    resumable_session, missing_directory_session = content["lost"]
    resumable_session |= {"cwd": str(sandbox.root), "command": "echo back >resumed; sleep 30"}
    black_box_path.write_text(json.dumps(content))
    sandbox.install_program("wezterm", '[ "$1 $2" = "start --" ] && shift 2 && exec "$@"')
    sandbox.configure('[ui]\nterminal = "wezterm start"\n')
    sandbox.start_daemon()

    def run_cli(*arguments):
        result = sandbox.run("irrlicht", *arguments, env=sandbox.env | {"DISPLAY": "none"})
        return result.returncode, result.stdout, result.stderr

    exported = run_cli("incidents", "d9", "--markdown")[1]
    assert exported == postmortem.render_markdown(demo_archive.get("d9"))
    assert missing_directory_session["command"] in run_cli("resume")[1]
    status, stdout, stderr = run_cli("resume", "--all", "--in", "terminal")
    assert (status, stdout) == (1, "Claude in api/fix-auth: Reopened in a terminal.\n")
    assert "is gone" in stderr
    wait_until((sandbox.root / "resumed").exists)
    assert run_cli("resume", "019b", "--forget")[1] == "No session is lost.\n"
    with pytest.raises(RpcError, match="no lost session"):
        sandbox.call("recovery.forget", session_ids=["019b"])
    with pytest.raises(RpcError, match="empty"):
        sandbox.call("incidents.get", incident_id="")
