import json
import shutil
import signal
import subprocess
from contextlib import closing

import pytest
import trio.testing

from irrlicht_daemon.core.notification_events import Button, NotificationPosted
from irrlicht_daemon.notifications.backends import common
from irrlicht_ipc.models.alerts import Notice
from support.claude import ClaudeSession, make_prompt, make_tool_use
from support.desktop import Desktop, needs_desktop
from support.hooks import make_payload
from support.notifications import SPECIAL_CHARACTERS, Dunst, NotifyMonitor, run_notifier
from support.sandbox import wait_until_async

pytestmark = [needs_desktop, pytest.mark.skipif(not shutil.which("dunst"), reason="needs dunst")]


@pytest.fixture
def desktop(sandbox):
    return Desktop(sandbox)


@pytest.fixture
def monitor(sandbox, desktop):
    with closing(NotifyMonitor(sandbox)) as monitor:
        yield monitor


def start_bus(sandbox, address):
    argv = ["dbus-daemon", "--session", "--print-address", f"--address={address}"]
    bus = sandbox.spawn(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    bus.stdout.readline()
    return bus


def get_corner_colours(desktop):
    corner = desktop.screenshot((0, 0, 40, 200))
    return {"#" + bytes(rgb).hex().upper() for _, rgb in corner.getcolors(2**16)}


async def test_show_replace_and_withdraw(sandbox, desktop):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post(body="Memory is at 82%")
        await wait_until_async(lambda: "#FFA500" in get_corner_colours(desktop))
        notifier.post(level="critical", body="Memory is at 93%")
        await wait_until_async(lambda: "#FF4444" in get_corner_colours(desktop))
        assert dunst.count_displayed() == 1
        notifier.withdraw()
        await wait_until_async(lambda: dunst.count_displayed() == 0)
    assert notifier.errors == []


async def test_only_session_clicks_are_forwarded(sandbox, desktop):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        for session_id in (None, "abc"):
            notification = notifier.post(session_id=session_id)
            await wait_until_async(lambda: "#FFA500" in get_corner_colours(desktop))
            desktop.click((200, 20))
            await wait_until_async(
                lambda: (
                    dunst.count_displayed() == 0 and "#FFA500" not in get_corner_colours(desktop)
                )
            )
        assert await wait_until_async(lambda: notifier.clicks) == [notification]


async def test_hints_and_markup_escaping(sandbox, monitor):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post(level="critical", title=SPECIAL_CHARACTERS, body="<b>a</b> & b\0\udc80")
        notify_call = await monitor.receive()
        assert (notify_call["title"], notify_call["body"]) == (
            SPECIAL_CHARACTERS,
            "&lt;b&gt;a&lt;/b&gt; &amp; b��",
        )
        assert notify_call["hints"] == {
            "urgency": ("y", 2),
            "frcolor": ("s", "#FF4444"),
            "sound-name": ("s", "dialog-error"),
        }

        dunst.stop()
        Dunst(sandbox, markup="no")
        notifier.configure(sound=False, warning_color="#123456")
        notifier.post(body=SPECIAL_CHARACTERS)
        notify_call = await monitor.receive()
        assert notify_call["body"] == SPECIAL_CHARACTERS
        assert notify_call["hints"] == {
            "urgency": ("y", 1),
            "frcolor": ("s", "#123456"),
            "suppress-sound": ("b", True),
        }


async def test_ids_discarded_after_server_restart(sandbox, monitor):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        for key in ("swap", "load"):
            notifier.post(key, title=key)
            await monitor.receive()
        await wait_until_async(lambda: dunst.count_displayed() == 2)
        dunst.stop()
        dunst = Dunst(sandbox)
        notifier.post("load", title="load")
        assert (await monitor.receive())["replaces"] == 0
        notifier.withdraw("swap")  # its id now belongs to "load"
        notifier.post("disk", "info", title="disk")
        await monitor.receive()
        await wait_until_async(lambda: dunst.count_displayed() == 2)
    assert notifier.errors == []


async def test_reconnects_to_late_or_restarted_bus(sandbox, desktop):
    sandbox.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={sandbox.root}/earlier-login"
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post()
        assert "no session bus" in (await wait_until_async(lambda: notifier.errors))[0]
        address = sandbox.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={sandbox.root}/bus"
        for _ in range(2):
            bus = start_bus(sandbox, address)
            dunst = Dunst(sandbox)
            notifier.post()
            await wait_until_async(dunst.count_displayed)
            bus.terminate()
            await wait_until_async(lambda bus=bus: bus.poll() is not None)


async def test_recovers_from_hung_server(sandbox, desktop, monkeypatch):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post("first", title="first")
        await wait_until_async(dunst.count_displayed)
        dunst.process.send_signal(signal.SIGSTOP)
        with monkeypatch.context() as patch:
            patch.setattr(common, "TIMEOUT_S", 0.1)
            notifier.post("lost")
            await wait_until_async(lambda: notifier.errors)
        dunst.process.send_signal(signal.SIGCONT)
        notifier.post("second", title="second")
        await wait_until_async(lambda: dunst.count_displayed() == 2)
    assert notifier.errors == ["the notification server does not answer"]


async def test_bus_loss_during_call_is_reported(sandbox, desktop):
    address = sandbox.env["DBUS_SESSION_BUS_ADDRESS"] = f"unix:path={sandbox.root}/bus"
    bus = start_bus(sandbox, address)
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post()
        await wait_until_async(dunst.count_displayed)
        dunst.process.send_signal(signal.SIGSTOP)
        notifier.post()
        await trio.testing.wait_all_tasks_blocked()
        bus.kill()
        bus.wait()
        assert "no session bus" in (await wait_until_async(lambda: notifier.errors))[0]


async def test_update_is_silent_and_never_reopens(sandbox, monitor):
    dunst = Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        notifier.post(body="50 s left")
        notifier.post(body="49 s left", is_update=True)  # before the first is delivered
        first = await monitor.receive()
        assert (first["body"], "sound-name" in first["hints"]) == ("49 s left", True)
        notifier.post(body="40 s left", is_update=True)
        second = await monitor.receive()
        assert second["replaces"] > 0
        assert second["hints"]["suppress-sound"] == ("b", True)

        sandbox.run("dunstctl", "close-all")
        await wait_until_async(lambda: dunst.count_displayed() == 0)
        notifier.post(body="30 s left", is_update=True)
        await trio.testing.wait_all_tasks_blocked(0.1)
        notifier.post("other", body="next")
        assert (await monitor.receive())["body"] == "next"


async def test_truncated_text_has_no_confirm_button(sandbox, monitor):
    Dunst(sandbox)
    async with run_notifier(sandbox, macos=False) as notifier:
        for body, actions in (("x" * 601, []), ("rm -r build", ["yes", "Approve"])):
            notification = Notice(key="k", level="warning", title="Run it?", body=body)
            button = Button("yes", "Approve", trio.lowlevel.checkpoint)
            notifier.parts.app.bus.publish(NotificationPosted(notification, (button,)))
            assert (await monitor.receive())["actions"] == actions


async def test_stop_button_needs_confirmation(sandbox, desktop, monitor):
    dunst = Dunst(sandbox, button_prefix="Stop")
    sandbox.start_daemon()
    target = sandbox.spawn(["sleep", "60"])
    assert sandbox.run("irrlicht", "pause", str(target.pid), "--yes").returncode == 0
    assert (await monitor.receive())["actions"][1::2] == ["Continue sleep", "Stop sleep…"]
    await wait_until_async(dunst.count_displayed)
    sandbox.run("dunstctl", "context")
    confirmation = await monitor.receive()
    assert confirmation["body"].startswith("Stop the paused sleep")
    assert target.poll() is None
    await wait_until_async(lambda: "#FF4444" in get_corner_colours(desktop))
    sandbox.run("dunstctl", "context")
    assert await wait_until_async(target.poll) == -signal.SIGTERM


async def test_allow_button_approves_short_command(sandbox, desktop, monitor):
    dunst = Dunst(sandbox, button_prefix="Allow")
    sandbox.start_daemon()
    session = ClaudeSession(sandbox).write(make_prompt())
    session.expect(state="working")
    session.write(make_tool_use(arguments={"command": "make"}))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    hook = sandbox.spawn(["irrlicht-hook", "--agent", "claude-code", "--approve"], **pipes)
    call = {"tool_name": "Bash", "tool_input": {"command": "make"}}
    hook.stdin.write(make_payload("PermissionRequest", session.id, **call))
    hook.stdin.close()
    await wait_until_async(lambda: sandbox.call("daemon.status")["clients"] == 2)
    session.report("waiting", "permission prompt")
    notify_call = await monitor.receive()
    assert notify_call["body"] == "Bash: make"
    await wait_until_async(dunst.count_displayed)
    sandbox.run("dunstctl", "context")
    await wait_until_async(lambda: hook.poll() == 0)
    assert json.load(hook.stdout)["hookSpecificOutput"]["decision"]["behavior"] == "allow"
