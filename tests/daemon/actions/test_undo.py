import subprocess

import psutil
import pytest

from daemon.actions.steps import confirm_action, propose_action, write_script
from support.sandbox import wait_until

RETITLE = "$0 = shift; sleep 60"


def spawn_retitled(sandbox, title):
    process = sandbox.spawn(["perl", "-e", RETITLE, title], cwd=sandbox.home)
    wait_until(lambda: " ".join(psutil.Process(process.pid).cmdline()).startswith(title))
    return process


def test_undo_of_retitled_npm(daemon):
    daemon.install_program("npm", 'echo "$PWD: $# $*"')
    result = confirm_action(
        daemon, propose_action(daemon, pid=spawn_retitled(daemon, "npm run dev").pid)
    )
    assert daemon.run("sh", "-c", result["undo"]).stdout == f"{daemon.home}: 2 run dev\n"


@pytest.mark.parametrize("title", ["next-server (v15)", "sleep *:6379"])
def test_no_undo_for_arbitrary_title(daemon, title):
    assert propose_action(daemon, pid=spawn_retitled(daemon, title).pid)["undo"] is None


def test_undo_restores_path_and_directory(daemon):
    tools = daemon.root / "node modules"
    tools.mkdir()
    (tools / "serve").symlink_to("/bin/sh")
    (daemon.home / "app.sh").write_text("echo up; cd /; echo moved; read -r _")
    env = daemon.env | {"PATH": f"{tools}:{daemon.env['PATH']}", "PWD": str(daemon.home)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    server = daemon.spawn(["serve", "app.sh"], cwd=daemon.home, env=env, **pipes)
    assert [server.stdout.readline() for _ in range(2)] == ["up\n", "moved\n"]
    undo = confirm_action(daemon, propose_action(daemon, pid=server.pid))["undo"]
    assert daemon.run("sh", "-c", undo, input="\n").stdout == "up\nmoved\n"


def test_undo_secret_never_stored(daemon):
    argv = [
        *write_script(daemon, "api", "import time; time.sleep(60)"),
        "--token",
        "hunter2hunter2",
    ]
    action = propose_action(daemon, pid=daemon.spawn(argv).pid)
    assert "hunter2" not in str(action) + str(daemon.call("actions.list"))
    assert confirm_action(daemon, action)["undo"].endswith("--token hunter2hunter2")
    assert "--token '[redacted]'" in daemon.paths.audit.read_text()
    assert "hunter2" not in daemon.paths.audit.read_text()


def test_setting_audited_without_password(daemon):
    url = "http://me:hunter2hunter2@localhost:8000"
    confirm_action(daemon, propose_action(daemon, "change_setting", name="graphiti.url", value=url))
    assert url in daemon.paths.config.read_text()
    assert "hunter2" not in daemon.paths.audit.read_text()


def test_npm_undo_uses_child_command(daemon):
    web = daemon.home / "web"
    web.mkdir()
    (web / "serve.sh").write_text('echo "$PORT $*"; read -r _')
    npm = "$0 = 'npm run serve'; fork ? wait : (chdir('web'), exec qw(sh serve.sh --open))"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    npm_process = daemon.spawn(
        ["perl", "-e", npm], cwd=daemon.home, env=daemon.env | {"PORT": "3"}, **pipes
    )
    assert npm_process.stdout.readline() == "3 --open\n"
    result = confirm_action(daemon, propose_action(daemon, pid=npm_process.pid))
    assert "npm run serve" in [target["command"] for target in result["targets"]]
    assert daemon.run("sh", "-c", result["undo"], input="\n").stdout == "3 --open\n"
