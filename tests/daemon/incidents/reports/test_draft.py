"""The content, privacy and size of a bug report draft."""

import json
import os
import plistlib
import shutil
import socket
import subprocess
import sys
from urllib.parse import parse_qs, urlsplit

import pytest

from irrlicht_daemon.incidents.reports import versions
from irrlicht_daemon.incidents.reports.draft import build_draft
from irrlicht_daemon.incidents.reports.privacy import Scrubber
from support.stored_incidents import make_audit_entry, make_crash, make_incident, make_session

KILLED = "Out of memory: Killed process 42"


@pytest.fixture(autouse=True)
def _fake_identity(monkeypatch):
    monkeypatch.setenv("HOME", "/home/quokka")
    monkeypatch.setenv("USER", "qk7")
    monkeypatch.setattr(socket, "gethostname", lambda: "burrow.corp.example")


def test_draft_has_all_sections():
    subject = make_incident(
        kind="shutdown", sessions=[make_session()], actions=[make_audit_entry("done")]
    )
    report = build_draft(subject, [], {"Ghostty": "some/where"})
    assert report.title == "ghostty grows steadily in memory, by 300 MB/min"
    for part in (
        os.uname().release,
        "Version: unknown",
        "16 GB of memory",
        "reached 69%",
        "1 `codex`",
        "1 action",
        "without a clean shutdown",
        "| 0.0 | 400 MB | 54% | none | 1.0 |",
        "| 6.5 | 1.9 GB | 69% | none | 1.0 |",
    ):
        assert part in report.body
    assert report.url.startswith("https://github.com/some/where/issues/new?")


def test_draft_omits_private_data():
    command = "prog --type=renderer --key=hunter2 -phunter2 -p 'buy Initech' notes.txt --last 'cut"
    subject = make_incident(
        share="moonshot/fix-billing",
        title="prog in moonshot/fix-billing",
        evidence=["moonshot grew"],
        timeline=[{"at": 1, "text": "Plan the merger"}],
        sessions=[make_session()],
        culprit={"command": command, "session_id": "s1"},
    )
    report = build_draft(subject, [], {})
    assert "`--type=renderer --key -p --last`" in report.body
    for private in ("moonshot", "billing", "merger", "hunter2", "Initech", "notes", "bystander"):
        assert private not in report.model_dump_json()
    assert (report.repository, report.url) == (None, None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("in /home/quokka/code/x.py:12", "in [path]:12"),
        ("at /Users/other/My Tax Files/2025.pdf now", "at [path] now"),
        ('"procPath":"\\/Users\\/other\\/Big Idea"', '"procPath":"[path]"'),
        ("cwd /srv/Top Secret Plans", "cwd [path]"),
        ("open ~/diary and src/plan.rs", "open [path]"),
        ("task_memcg=/user.slice/user-1000.slice,task=node", "task_memcg=[path],task=node"),
        ("/usr/../home/other/x", "[path]"),
        (
            "Burrow kernel: qk7 (quokka) on burrow.corp.example",
            "[host] kernel: [user] ([user]) on [host]",
        ),
        ("moonshot on fix-billing", "[project] on [project]"),
        ("from 10.1.2.3, fe80::1c2:3 and a@b.example", "from [address], [address] and [address]"),
        ("GET https://git.corp.example/x?y=1", "GET [url]"),
        ("boot 123e4567-e89b-12d3-a456-426614174000", "boot [id]"),
        ("API_KEY=abc123 ghp_" + "a" * 30, "API_KEY=[redacted] [redacted]"),
        ("red\x1b[31m\u202e", "red [31m "),
    ],
)
def test_scrubber_replaces_private_text(text, expected):
    assert Scrubber(make_crash(sessions=[make_session()])).scrub_text(text) == expected


def test_option_with_partial_project_name_is_kept():
    scrubber = Scrubber(make_crash(sessions=[make_session(project="api")]))
    assert scrubber.list_option_names("prog --api-key x --api -p") == [
        "--api-key",
        "--[project]",
        "-p",
    ]


def test_scrubber_keeps_diagnostic_text():
    text = "12:30:01 SIGSEGV std::abort() in /usr/lib/libc.so.6, anon-rss:812kB, I/O at 0x7f3a"
    assert Scrubber(make_crash(sessions=[make_session()])).scrub_text(text) == text


def test_names_and_records_are_escaped():
    report = build_draft(
        make_crash(application="`@all`\n# x", record=f"{KILLED}\n```\n@all"), [], {}
    )
    assert report.title == "`@all` # x was killed for lack of memory"
    assert "This is about `'@all' # x`." in report.body
    assert f"````text\nkernel log:\n{KILLED}\n```\n@all\n````" in report.body


def test_url_has_whole_draft_within_limit():
    records = [{"source": "kernel log", "text": f"{KILLED} " + "字 & " * 20_000}] * 5
    name = "字" * 300
    report = build_draft(
        make_incident(application=name, kind="crash", crash_records=records), [], {name: "a/b"}
    )
    assert len(report.url) < 6100
    assert KILLED in report.body
    assert parse_qs(urlsplit(report.url).query) == {"title": [report.title], "body": [report.body]}


def test_versions_come_from_the_files_around_a_program(tmp_path):
    def write_file(name, content=b""):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return str(path)

    def encode_package(name):
        return json.dumps({"name": name, "version": "1.2.3"}).encode()

    write_file("node_modules/@x/tool/package.json", encode_package("@x/tool"))
    (tmp_path / "tool").symlink_to(write_file("node_modules/@x/tool/bin/cli.js"))
    node = write_file("Cellar/node/22.1.0/bin/node")
    installed_versions = versions.list_installed_versions(
        "tool", [node, "--flag", str(tmp_path / "tool")]
    )
    assert installed_versions == ["@x/tool 1.2.3", "node 22.1.0"]

    write_file("Arc.app/Contents/Info.plist", plistlib.dumps({"CFBundleShortVersionString": "1.7"}))
    helper = write_file("Arc.app/Contents/Frameworks/Helper.app/Contents/MacOS/Helper")
    assert versions.list_installed_versions("Arc", [helper]) == ["Arc 1.7"]
    assert versions.list_installed_versions("claude", [write_file("claude/versions/2.1.0")]) == [
        "claude 2.1.0"
    ]
    assert f"pytest {pytest.__version__}" in versions.list_installed_versions(
        "pytest", [sys.executable, "-m", "pytest"]
    )

    python = write_file(".pyenv/versions/3.12.1/bin/python")
    assert versions.list_installed_versions("train", [python, write_file("own/train.py")]) == [
        "python 3.12.1"
    ]

    write_file("own/package.json", encode_package("private"))
    assert versions.list_installed_versions("serve", [write_file("own/serve")]) == []
    write_file("Arc.app/Contents/Info.plist", b"<?xml version='1.0'?><plist")
    assert versions.list_installed_versions("Arc", [helper]) == []


@pytest.mark.skipif(not shutil.which("dpkg-query"), reason="not Debian")
def test_debian_package_version():
    version = subprocess.check_output(["dpkg-query", "-Wf", "${Version}", "bash"], text=True)
    report = build_draft(
        make_incident(application="bash", culprit={"command": "/bin/bash -l"}), [], {}
    )
    assert f"`bash {version}`" in report.body
