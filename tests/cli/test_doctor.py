import getpass
import json
import shutil
import signal
import sys
from dataclasses import replace

import pytest

from irrlicht_cli import doctor_checks
from irrlicht_daemon.agents.codex import trust
from irrlicht_daemon.agents.hook_settings import InstalledHook
from irrlicht_daemon.selftest import evaluate_watch_usage
from irrlicht_install.settings_entries import COMMAND_MARKER
from irrlicht_ipc import checks
from irrlicht_ipc.checks import CheckResult
from support import claude
from support.desktop import Desktop, needs_desktop

pytestmark = pytest.mark.slow

DESKTOP_CHECKS = ("notifications", "tray", "webview")


@pytest.fixture
def doctor(irrlicht):
    """A function that runs checks, verifies the exit status, and returns the findings."""

    def run(*checks):
        result = irrlicht("doctor", "--json", *checks)
        findings = json.loads(result.stdout)["findings"]
        assert result.returncode == any(finding["status"] == "fail" for finding in findings)
        assert all(finding["fix"] for finding in findings if finding["status"] in ("warn", "fail"))
        return findings

    return run


def list_statuses(findings):
    return [finding["status"] for finding in findings]


@pytest.mark.skipif(sys.platform == "darwin", reason="it would show a real icon")
def test_healthy_headless_machine_passes(daemon, doctor):
    daemon.install_program("claude", "echo 1.2.3")
    claude.ClaudeSession(daemon).write(claude.make_prompt())
    findings = doctor()
    passed = {finding["check"] for finding in findings if finding["status"] == "ok"}
    assert passed >= {"daemon", "socket", "config", "state", "system", "watches", "transcripts"}
    assert "fail" not in list_statuses(findings)
    assert (
        list_statuses(finding for finding in findings if finding["check"] in DESKTOP_CHECKS)
        == ["skip"] * 3
    )


def test_json_report_omits_private_text(sandbox, irrlicht):
    sandbox.configure("[secret-project]\n")
    assert irrlicht("daemon", "start").returncode == 1

    result = irrlicht("doctor", "daemon", "config")
    assert result.returncode == 1
    assert "secret-project is not a setting" in result.stdout
    assert "Fix: Run `irrlicht daemon start`." in result.stdout

    report = irrlicht("doctor", "--json", "daemon", "config").stdout
    assert list_statuses(json.loads(report)["findings"]) == ["fail", "fail"]
    for private in ("secret-project", str(sandbox.root), getpass.getuser()):
        assert private not in report


def test_hung_daemon_differs_from_broken_socket(daemon, doctor):
    daemon.daemon_process.send_signal(signal.SIGSTOP)
    assert list_statuses(doctor("daemon", "socket")) == ["fail", "ok"]
    daemon.paths.socket.chmod(0o666)
    assert "other users" in doctor("socket")[0]["summary"]
    daemon.paths.socket.unlink()
    assert "deleted" in doctor("socket")[0]["summary"]


def test_version_mismatch_needs_restart(daemon, monkeypatch):
    monkeypatch.setenv("IRRLICHT_HOME", str(daemon.paths.state))
    monkeypatch.setattr(doctor_checks, "__version__", "99.0")
    result = next(doctor_checks.check_daemon())
    assert (result.status, result.fix) == ("fail", doctor_checks.RESTART_HINT)


def test_overlong_socket_path_fails(sandbox, doctor):
    sandbox.env["IRRLICHT_HOME"] += "x" * 100
    assert "IRRLICHT_HOME" in doctor("state")[0]["fix"]


def test_hooks_are_checked_per_agent(sandbox, doctor):
    for program in ("claude", "codex", "gemini"):
        sandbox.install_program(program, "echo 1.2.3")
        (sandbox.home / f".{program}").mkdir()
    broken_hook = {
        "type": "command",
        "command": f"{sandbox.root}/gone/irrlicht-hook{COMMAND_MARKER}",
    }
    settings = {"hooks": {"Stop": [{"hooks": [broken_hook]}]}}
    (sandbox.home / ".claude/settings.json").write_text(json.dumps(settings))
    (sandbox.home / ".gemini/settings.json").write_text("{")
    (sandbox.home / ".local/share/opencode").mkdir(parents=True)
    sandbox.install_program("opencode", "echo 1.2.3")
    findings = doctor("hooks")
    assert [(finding["status"], finding["summary"]) for finding in findings] == [
        ("fail", "claude-code 1.2.3: our hook's command is gone"),
        ("warn", "codex 1.2.3: none, so a permission prompt may go unseen"),
        ("fail", "gemini-cli 1.2.3: its settings cannot be read"),
        ("skip", "opencode 1.2.3: it has no hooks"),
    ]
    assert str(sandbox.root) not in json.dumps(findings)


def test_codex_hook_trust_depends_on_hash(tmp_path):
    hook = InstalledHook(
        tmp_path / "hooks.json",
        "SessionEnd",
        0,
        0,
        None,
        {"type": "command", "command": "true", "timeout": 3.0},
    )
    state = f"""[hooks.state."{hook.file}:session_end:0:0"]
        trusted_hash = "sha256:0408973db4c606ef0b942b13de03431201c09e7746a6fbf2d078370f1af83d68"
    """
    (tmp_path / "config.toml").write_text(state)
    assert trust.will_run(hook)
    assert not trust.will_run(replace(hook, group=1))
    assert not trust.will_run(replace(hook, handler={**hook.handler, "timeout": 2}))
    for disabling_line in ("enabled = false", "[features]\nhooks = false"):
        (tmp_path / "config.toml").write_text(state + disabling_line)
        assert not trust.will_run(hook)


def test_untrusted_hooks_warn(sandbox, doctor):
    sandbox.install_program("codex", "echo 0.177.3")
    (sandbox.home / ".codex").mkdir()
    hook = {"type": "command", "command": f"{shutil.which('true')}{COMMAND_MARKER}"}
    (sandbox.home / ".codex/hooks.json").write_text(
        json.dumps({"hooks": {"Stop": [{"hooks": [hook]}]}})
    )
    (finding,) = doctor("hooks")
    assert (finding["status"], "untrusted" in finding["summary"]) == ("warn", True)


@pytest.mark.parametrize(("needed", "status"), [(4096, "ok"), (4097, "warn"), (8193, "fail")])
def test_watch_limit_needs_headroom(needed, status):
    assert evaluate_watch_usage(needed, limit=8192).status == status


def test_raising_check_keeps_message_private():
    def check():
        yield CheckResult("ok", "so far")
        raise OSError("/home/someone/secret")

    first, crash = checks.run_check(check)
    assert (first.status, crash.status) == ("ok", "fail")
    assert "OSError" in crash.summary
    assert "secret" not in crash.summary
    assert "secret" in crash.private


def test_crashed_selftest_fails():
    (result,) = doctor_checks.make_selftest_check("daemon", "missing")()
    assert (result.status, result.summary) == ("fail", "the check ended with status 1")


@needs_desktop
def test_missing_desktop_services_are_reported(sandbox, doctor):
    desktop = Desktop(sandbox)
    sandbox.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={sandbox.root}/no-bus"
    notifications, tray = doctor("notifications", "tray")
    assert "notification server" in notifications["fix"]
    assert "no tray" in tray["fix"]

    desktop.start_panel()
    assert list_statuses(doctor("tray", "webview")) == ["ok", "ok"]
