import sys

import pytest
import trio

from irrlicht_daemon.system import detach, programs
from irrlicht_daemon.system.opener import Desktop, LaunchError
from support.sandbox import wait_until

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="would open real applications")


def test_launched_terminal_receives_sigint(sandbox):
    marker_path = sandbox.root / "seen"
    terminal = sandbox.install_program("term", f"trap 'touch {marker_path}' INT; kill -INT $$")
    trio.run(Desktop(sandbox.env).open_terminal, str(sandbox.root), str(terminal))
    wait_until(marker_path.exists)


def test_detached_program_drops_service_state(sandbox):
    script = 'cat /proc/self/oom_score_adj; echo "${INVOCATION_ID-unset}" "$0"'
    as_service = "sh", "-c", 'echo 200 >/proc/self/oom_score_adj; exec "$@"', "-"
    command = programs.build_detached_command(["sh", "-c", script, "$HOME %h"])
    result = sandbox.run(*as_service, *command, env=sandbox.env | {"INVOCATION_ID": "1"})
    score, second_line = result.stdout.splitlines()
    assert int(score) < 200
    assert second_line == "unset $HOME %h"


@pytest.mark.parametrize(("unit", "calls"), [("irrlicht-daemon.service", 2), ("vte-1.scope", 0)])
def test_only_irrlicht_unit_is_left(sandbox, monkeypatch, unit, calls):
    cgroup, log = sandbox.root / "cgroup", sandbox.root / "calls"
    cgroup.write_text(f"0::/user.slice/user-1.slice/user@1.service/app.slice/{unit}\n")
    log.touch()
    old_systemd = f'case "$*" in *OOMPolicy*) exit 1;; esac; echo "$9" >{cgroup}'
    sandbox.install_program("busctl", f'echo "$9" >>{log}; {old_systemd}')
    monkeypatch.setenv("PATH", sandbox.env["PATH"])
    monkeypatch.setattr(detach, "CGROUP", cgroup)
    detach.move_to_new_scope("/bin/my tmux")
    assert [name[:21] for name in log.read_text().split()] == ["app-irrlicht-my_tmux-"] * calls


async def test_launch_failure_raises(sandbox):
    desktop, terminal = Desktop(sandbox.env), sandbox.install_program("term", "")
    with pytest.raises(LaunchError, match="Not a directory"):
        await desktop.open_terminal(str(terminal), str(terminal))
    terminal.write_text("#!/no/such/interpreter\n")
    with pytest.raises(LaunchError, match="does not start"):
        await desktop.open_terminal("/", str(terminal))
    for editor in ("", "'unclosed"):
        with pytest.raises(LaunchError, match="is not a command"):
            await desktop.open_in_editor("/", editor, or_any_viewer=False)
