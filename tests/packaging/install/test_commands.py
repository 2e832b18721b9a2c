"""The effect of `install` and `uninstall` on the agents' files."""

import json
import os
import pty
import shutil
import subprocess

import pytest

from irrlicht_install.hook_status import list_hook_statuses
from support.sandbox import BIN

INSTALL = ("install", "--yes", "--no-service")
ORIGINAL = '{\r\n\t"model": "opus",\r\n\t"statusLine": {"command": "echo \\"it\'s\\" mine"}\r\n}'


def write_file(path, text=ORIGINAL):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return path


def snapshot_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


@pytest.fixture
def claude_settings(sandbox):
    return write_file(sandbox.home / ".claude/settings.json")


def test_install_and_uninstall_every_profile(sandbox, irrlicht, claude_settings):
    home = sandbox.home
    shared = write_file(home / "dotfiles/claude.json")
    shared.chmod(0o640)
    for directory in (
        ".claude-work/projects",
        ".claude-too/projects",
        ".claude-router",
        "c",
        "mine",
    ):
        (home / directory).mkdir(parents=True)
    for profile in (".claude-work", ".claude-too"):
        (home / profile / "settings.json").symlink_to(shared)
    gemini_settings = write_file(
        home / "g/.gemini/settings.json", '{\n  // mine\n  "hooks": {}\n}\n'
    )
    sandbox.configure('[agents.claude-code]\nfolders = ["~/mine"]')
    sandbox.install_program("claude", "echo '2.1.358 (Claude Code)'")
    sandbox.env |= {"CODEX_HOME": str(home / "c"), "GEMINI_CLI_HOME": str(home / "g")}
    before = snapshot_tree(home)

    assert '"Interrupt": [' in irrlicht(*INSTALL, "--dry-run", "--diff").stdout
    assert snapshot_tree(home) == before
    assert "trust" in irrlicht(*INSTALL).stdout
    changed = {path for path, content in snapshot_tree(home).items() if content != before.get(path)}
    links = {home / profile / "settings.json" for profile in (".claude-work", ".claude-too")}
    created = {home / "c/hooks.json", home / "mine/settings.json"}
    assert changed == {claude_settings, shared, gemini_settings} | links | created
    assert all(link.is_symlink() for link in links)
    assert shared.stat().st_mode & 0o777 == 0o640
    assert "Nothing to change" in irrlicht("install", "--no-service").stdout

    del sandbox.env["CODEX_HOME"], sandbox.env["GEMINI_CLI_HOME"]
    irrlicht("uninstall", "--yes", "--purge")
    assert snapshot_tree(home) == before
    assert not sandbox.paths.state.exists()


def test_hook_path_with_special_characters(sandbox, irrlicht, claude_settings):
    directory = sandbox.root / 'it\'s $my "bin"'
    directory.mkdir()
    (directory / "irrlicht-hook").symlink_to(BIN / "irrlicht-hook")
    sandbox.env["PATH"] += f":{directory}"
    irrlicht(*INSTALL, "--status-line")
    written = json.loads(claude_settings.read_text())

    def run(command):
        minimal_env = {"HOME": str(sandbox.home)}
        return sandbox.run("/bin/sh", "-c", command, input='{"session_id": "s"}', env=minimal_env)

    command = written["hooks"]["Stop"][0]["hooks"][0]["command"]
    assert "$my" in command
    assert run(command).returncode == 0
    assert len(list(sandbox.paths.spool.iterdir())) == 1
    assert "irrlicht-hook" in written["statusLine"]["command"]
    assert run(written["statusLine"]["command"]).stdout == "it's mine\n"

    irrlicht(*INSTALL)
    assert json.loads(claude_settings.read_text()) == written
    irrlicht(*INSTALL, "--no-status-line")
    assert "irrlicht" not in json.loads(claude_settings.read_text())["statusLine"]["command"]


def test_concurrent_edit_aborts_install(sandbox, irrlicht, claude_settings):
    gemini_settings = write_file(sandbox.home / ".gemini/settings.json", "{}")
    assert "--yes" in irrlicht("install", "--no-service", succeeds=False).stderr

    master_fd, slave_fd = pty.openpty()
    pipes = {"stdin": slave_fd, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    child = sandbox.spawn([BIN / "irrlicht", "install", "--no-service"], text=True, **pipes)
    os.write(master_fd, b"y\ny\n")
    output = ""
    while "Go ahead?" not in output:
        character = child.stdout.read(1)
        output += character
        assert character, output
    gemini_settings.write_text('{"theme": "dark"}')
    os.write(master_fd, b"y\n")
    _, errors = child.communicate(timeout=20)
    os.close(master_fd)
    os.close(slave_fd)

    assert ", and the status line" in output
    assert "no approving, which needs version" in output
    assert f"{gemini_settings} was edited meanwhile" in errors
    assert (claude_settings.read_bytes().decode(), gemini_settings.read_text()) == (
        ORIGINAL,
        '{"theme": "dark"}',
    )
    assert not sandbox.paths.state.exists()


def test_approval_hook_persists_until_disabled(sandbox, irrlicht, claude_settings):
    sandbox.install_program("claude", "echo '2.1.358 (Claude Code)'")
    (sandbox.home / ".codex").mkdir()

    def list_blocking_hooks():
        groups = json.loads(claude_settings.read_text())["hooks"]["PermissionRequest"]
        return [hook for group in groups for hook in group["hooks"] if not hook.get("async")]

    irrlicht(*INSTALL)
    content_without_approval = claude_settings.read_bytes()
    assert list_blocking_hooks() == []
    assert "approving from Irrlicht" in irrlicht(*INSTALL, "--approve").stdout
    (hook,) = list_blocking_hooks()
    assert "--agent claude-code --approve" in hook["command"]
    assert "--approve" not in (sandbox.home / ".codex/hooks.json").read_text()
    assert "Nothing to change" in irrlicht(*INSTALL).stdout
    irrlicht(*INSTALL, "--no-approve")
    assert claude_settings.read_bytes() == content_without_approval


def test_read_only_file_is_not_modified(irrlicht, claude_settings):
    claude_settings.chmod(0o444)
    assert "read-only" in irrlicht(*INSTALL, succeeds=False).stderr
    assert claude_settings.read_bytes().decode() == ORIGINAL


def test_invalid_file_is_skipped_and_restorable(sandbox, irrlicht, claude_settings):
    (sandbox.home / ".codex").mkdir()
    irrlicht(*INSTALL)
    claude_settings.write_text('{"later":\n')

    result = irrlicht("uninstall", "--yes", "--purge", succeeds=False)
    assert f"{claude_settings}, line 2" in result.stderr
    assert not (sandbox.home / ".codex/hooks.json").exists()

    irrlicht("uninstall", "--yes", "--restore-backup")
    assert claude_settings.read_bytes().decode() == ORIGINAL
    assert b'{"later":\n' in snapshot_tree(sandbox.paths.state).values()


def test_uninstall_needs_no_backup(sandbox, irrlicht, claude_settings):
    irrlicht(*INSTALL, "--status-line")
    shutil.rmtree(sandbox.paths.state)
    irrlicht("uninstall", "--yes")
    assert claude_settings.read_bytes().decode() == ORIGINAL


def test_purge_stops_daemon_and_keeps_foreign_files(daemon, irrlicht):
    event = {"session_id": "s1", "hook_event_name": "UserPromptSubmit", "cwd": "/"}
    daemon.run(BIN / "irrlicht-hook", input=json.dumps(event))
    daemon.expect("s1", state="working")
    state = daemon.paths.state
    foreign = {write_file(state / name, "{}") for name in ("instances/go.json", "logs/events.log")}

    assert "not ours" in irrlicht("uninstall", "--yes", "--purge").stdout
    assert daemon.daemon_process.wait(5) == 0
    assert {path for path in state.rglob("*") if not path.is_dir()} == foreign


def test_every_hook_status_is_reported(sandbox, irrlicht, claude_settings, monkeypatch):
    codex_settings = write_file(sandbox.home / ".codex/hooks.json", "{}")
    sandbox.install_program("claude", "echo '2.1.100 (Claude Code)'")
    irrlicht(*INSTALL)
    codex_settings.write_text(codex_settings.read_text().replace("irrlicht-hook", "gone"))
    write_file(sandbox.home / ".gemini/settings.json", "{")
    for directory in (".claude-new/projects", ".pi/agent"):
        (sandbox.home / directory).mkdir(parents=True)
    sandbox.install_program("pi", "exit 1")
    monkeypatch.setattr(os, "environ", sandbox.env)

    assert [
        (status.directory.name, status.version, status.hooks) for status in list_hook_statuses()
    ] == [
        (".claude", "2.1.100", "installed"),
        (".claude-new", "2.1.100", "absent"),
        (".codex", None, "command_missing"),
        (".gemini", None, "unreadable"),
        ("agent", None, "unsupported"),
    ]


def test_purge_removes_resume_and_quarantine_files(sandbox, irrlicht):
    for name in ("resuming/tmp1/pid", "resuming/tmp1/status", "web-token.json.damaged-1"):
        write_file(sandbox.paths.state / name, "1")
    assert "not ours" not in irrlicht("uninstall", "--yes", "--purge").stdout
    assert not sandbox.paths.state.exists()
