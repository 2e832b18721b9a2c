"""Real tmux servers, and real windows under Xvfb."""

import math
import shutil
import sys
import time

import pytest

from irrlicht_daemon.system.terminals import focus
from irrlicht_ipc.protocol import RpcError
from support.desktop import Desktop, needs_desktop
from support.hooks import fire_hook
from support.notifications import Dunst
from support.panes import IDLE_COMMAND, Tmux, needs_tmux, set_last_input_time, start_emulator
from support.sandbox import wait_until

pytestmark = [needs_tmux, pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")]


def create_panes(tmux):
    """Create five panes, in three windows of two sessions."""
    return [
        tmux.create_pane("new-session", "-s", "work"),
        tmux.create_pane("split-window", "-t", "work:"),
        tmux.create_pane("new-window", "-t", "work:"),
        tmux.create_pane("new-session", "-s", "it's; $(other)"),
        tmux.create_pane("split-window", "-t", "%3"),
    ]


def start_claude(sandbox, tmux, session_id):
    """Start a shell named `claude` in a new window, and send its permission request hook."""
    claude = sandbox.root / "claude"
    if not claude.exists():
        claude.symlink_to(shutil.which("bash"))
    pane, pid = tmux.create_pane("new-window", command=(str(claude), "--norc"))
    wait_until(lambda: tmux("display", "-p", "-t", pane, "#{pane_current_command}") == "claude")
    payload = {"tool_name": "Bash", "tool_input": {"command": "make"}, "cwd": str(sandbox.root)}
    fire_hook(sandbox, "PermissionRequest", session_id, env={"CLAUDE_PID": str(pid)}, **payload)
    sandbox.expect(session_id, state="waiting", pid=pid)
    return pane


async def test_jump_affects_only_target_server(sandbox):
    servers = [Tmux(sandbox, "one, two"), Tmux(sandbox, "three")]
    panes = [create_panes(tmux) for tmux in servers]
    clients = [tmux.attach("work") for tmux in servers]
    for target, other in ((0, 1), (1, 0)):
        initial_panes = servers[other].get_client_panes()
        for index in (4, 1, 3, 0, 2):
            pane, pid = panes[target][index]
            assert (await focus.focus_process(pid)).reached == "pane"
            assert servers[target].get_client_panes() == {clients[target]: pane}
        assert servers[other].get_client_panes() == initial_panes


async def test_jump_prefers_client_in_same_session(sandbox):
    tmux = Tmux(sandbox, "server")
    panes = create_panes(tmux)
    work_client, other_client = tmux.attach("work"), tmux.attach("%3")
    await focus.focus_process(panes[2][1])
    assert tmux.get_client_panes() == {work_client: panes[2][0], other_client: "%3"}


async def test_no_client_yields_attach_command(sandbox):
    tmux = Tmux(sandbox, "a server")
    pane, pid = create_panes(tmux)[4]
    reached, message = await focus.focus_process(pid)
    assert (reached, await focus.get_last_viewed_time(pid)) == ("nothing", 0)
    assert message.startswith("No terminal is attached")
    start_emulator(sandbox, "term", ["sh", "-c", message.partition("Run: ")[2]])
    assert list(wait_until(tmux.get_client_panes).values()) == [pane]


async def test_jump_traverses_nested_servers(sandbox):
    outer, inner = Tmux(sandbox, "outer"), Tmux(sandbox, "inner")
    pane, pid = create_panes(inner)[4]
    outer.create_pane("new-session", "-s", "work")
    outer_pane, _ = outer.create_pane("new-window", command=(*inner.argv, "attach", "-t", "work"))
    client = outer.attach("work")
    wait_until(inner.get_client_panes)
    assert (await focus.focus_process(pid)).reached == "pane"
    assert (outer.get_client_panes(), list(inner.get_client_panes().values())) == (
        {client: outer_pane},
        [pane],
    )


async def test_wayland_reports_unraised_window(sandbox):
    tmux = Tmux(sandbox, "server")
    _, pid = create_panes(tmux)[2]
    client = tmux.attach("work", WAYLAND_DISPLAY="none")
    set_last_input_time(client, at=1000)
    reached, message = await focus.focus_process(pid)
    assert reached == "nothing"
    assert message.startswith("Its tmux pane is selected. This desktop lets no program")
    assert await focus.get_last_viewed_time(pid) == 1000
    set_last_input_time(client, at=time.time())
    assert (await focus.focus_process(pid)).reached == "pane"


@needs_desktop
async def test_jump_raises_client_window(sandbox):
    tmux = Tmux(sandbox, "server")  # started before the desktop, so its panes have no DISPLAY
    (_, first), (_, adjacent), *_ = create_panes(tmux)
    desktop = Desktop(sandbox)
    set_last_input_time(tmux.attach("work", "plain"), at=1000)
    wait_until(lambda: desktop.has_focus("plain"))
    tab, _ = start_emulator(sandbox, "tabbed", IDLE_COMMAND, IDLE_COMMAND)
    wait_until(lambda: desktop.has_focus("tabbed"))
    desktop.run_xdotool("set_desktop_for_window", desktop.window("plain"), 1)
    assert await focus.get_last_viewed_time(first) == 0

    assert (await focus.focus_process(adjacent)).reached == "pane"
    assert desktop.has_focus("plain")
    assert [await focus.get_last_viewed_time(pid) for pid in (adjacent, first, tab)] == [
        math.inf,
        0,
        0,
    ]

    assert await focus.focus_process(tab) == (
        "window",
        "Brought tabbed forward, but cannot pick the tab.",
    )
    assert desktop.has_focus("tabbed")
    set_last_input_time(tab, at=2000)
    assert await focus.get_last_viewed_time(tab) == 2000


def test_jump_targets_named_or_longest_waiting_session(daemon):
    with pytest.raises(RpcError, match="no session is waiting"):
        daemon.call("sessions.jump")
    tmux = Tmux(daemon, "server")
    create_panes(tmux)
    client = tmux.attach("work")
    first, second = (start_claude(daemon, tmux, name) for name in ("first", "second"))
    assert daemon.run("irrlicht", "jump", "sec").returncode == 0
    assert tmux.get_client_panes() == {client: second}
    assert daemon.call("sessions.jump")["session_id"] == "first"
    assert tmux.get_client_panes() == {client: first}
    tmux("kill-pane", "-t", second)
    daemon.expect("second", reason="exited")
    assert daemon.call("sessions.jump", session_id="second")["reached"] == "nothing"


def test_jump_to_unverified_pid_warns(daemon):
    tmux = Tmux(daemon, "server")
    create_panes(tmux)
    tmux.attach("work")
    claude = daemon.root / "claude"
    claude.symlink_to(shutil.which("bash"))
    for _ in range(2):
        _, pid = tmux.create_pane(
            "new-window", "-c", str(daemon.root), command=(str(claude), "--norc")
        )
        daemon.expect(f"proc-{pid}", pid_proven=True)
    fire_hook(daemon, "UserPromptSubmit", "either", prompt="Go", cwd=str(daemon.root))
    daemon.expect("either", state="working", pid_proven=False)
    result = daemon.call("sessions.jump", session_id="either")
    assert (result["reached"], result["is_guess"]) == ("window", True)
    assert "unsure" in daemon.run("irrlicht", "jump", "either").stderr


@needs_desktop
@pytest.mark.skipif(not shutil.which("dunst"), reason="needs dunst")
def test_notification_click_jumps_to_hidden_pane(sandbox):
    desktop, tmux = Desktop(sandbox), Tmux(sandbox, "server")
    dunst = Dunst(sandbox)
    sandbox.start_daemon()
    tmux.create_pane("new-session", "-s", "work")
    client = tmux.attach("work")
    wait_until(lambda: desktop.has_focus("term"))
    with sandbox.create_client() as listener:
        listener.subscribe()
        events = listener.notifications()
        tmux("select-window", "-t", start_claude(sandbox, tmux, "watched"))
        pane = start_claude(sandbox, tmux, "hidden")
        notification = next(
            event.params.notice for event in events if event.method == "notice_posted"
        )
    assert (notification.session_id, notification.body) == ("hidden", "Bash: make")
    wait_until(lambda: desktop.window("Dunst"))
    assert dunst.count_displayed() == 1
    desktop.click((200, 20))
    wait_until(lambda: tmux.get_client_panes() == {client: pane})
