"""An in-process notifier, and its test peers: dunst, a D-Bus monitor and fake programs."""

import subprocess
import tempfile
from contextlib import asynccontextmanager

import pytest
import trio
import trio.testing
lazy from jeepney import MatchRule
lazy from jeepney.bus_messages import Monitoring
lazy from jeepney.io.blocking import open_dbus_connection

from irrlicht_daemon.core.notification_events import NotificationWithdrawn
from irrlicht_daemon.notifications import delivery
from irrlicht_daemon.system import opener, programs
from irrlicht_ipc.models.alerts import Notice
from support.components import Components
from support.sandbox import wait_until, wait_until_async

SPECIAL_CHARACTERS = '-rf "a" \'b\' \\n \\" <b>&amp; ]] $(id) `id` é\nsecond line'


class NotifierHarness:
    """The test's handle on a running notifier, with the errors and clicks that it reported."""

    def __init__(self):
        self.parts = Components()
        self.errors = []
        self.clicks = []

    def configure(self, **settings):
        self.parts.configure(notification=settings)

    def post(self, key="memory", level="warning", title="Title", body="Body", **fields):
        notification = Notice(key=key, level=level, title=title, body=body, **fields)
        self.parts.app.post_notification(notification)
        return notification

    def withdraw(self, key="memory"):
        self.parts.app.bus.publish(NotificationWithdrawn(key))


@asynccontextmanager
async def run_notifier(sandbox, *, macos):
    """Run a notifier that can reach only the sandbox's bus, programs and sockets."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(opener, "NOTIFICATION_BACKEND", "macos" if macos else "freedesktop")
        patch.setattr(programs, "HOMEBREW_DIRECTORIES", ())
        patch.setattr(tempfile, "tempdir", str(sandbox.root))
        patch.setenv("PATH", str(sandbox.root / "bin"))
        patch.setenv("HOME", str(sandbox.home))
        patch.setenv("XDG_RUNTIME_DIR", str(sandbox.root))
        patch.setenv("DBUS_SESSION_BUS_ADDRESS", sandbox.env.get("DBUS_SESSION_BUS_ADDRESS", ""))
        notifier = NotifierHarness()
        async with trio.open_nursery() as nursery:
            report_error = notifier.errors.append
            on_click = notifier.clicks.append
            nursery.start_soon(delivery.run, notifier.parts.app, report_error, on_click)
            await trio.testing.wait_all_tasks_blocked()
            yield notifier
            nursery.cancel_scope.cancel()


class FakeProgram:
    """A fake program that records its arguments and then runs a shell script."""

    def __init__(self, sandbox, name, script=""):
        self._log = sandbox.root / f"{name}.calls"
        self._log.touch()
        record = f"printf '%s\\0' \"$@\" END-OF-CALL >> {self._log}"
        sandbox.install_program(name, f"PATH=/usr/bin:/bin\n{record}\n{script}")

    def read_calls(self):
        *calls, _ = self._log.read_bytes().decode().split("END-OF-CALL\0")
        return [call.split("\0")[:-1] for call in calls]

    async def wait_for_calls(self, times=1):
        """Wait until the program has been called `times` times, and return all calls."""
        await wait_until_async(lambda: len(self.read_calls()) >= times)
        return self.read_calls()


class Dunst:
    """A real notification server on the sandbox's desktop. A left click is the default action."""

    def __init__(self, sandbox, markup="full", button_prefix=""):
        """Start dunst. `dunstctl context` presses the first button whose label has the given
        prefix.
        """
        self.sandbox = sandbox
        config = sandbox.root / "dunstrc"
        config.write_text(
            f"[global]\nmarkup = {markup}\norigin = top-left\noffset = 0x0\nwidth = 400\n"
            "frame_width = 4\nmouse_left_click = do_action, close_current\n"
            f"dmenu = grep -m1 ^.{button_prefix}\n"
        )
        self.process = sandbox.spawn(["dunst", "-config", config], stderr=subprocess.DEVNULL)
        wait_until(self._owns_bus_name)

    def count_displayed(self):
        return int(self.sandbox.run("dunstctl", "count", "displayed").stdout)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def _owns_bus_name(self):
        """Query the bus for the name's owner. Calling the name would activate a second dunst."""
        method = "--dest=org.freedesktop.DBus / org.freedesktop.DBus.NameHasOwner"
        name = "string:org.freedesktop.Notifications"
        return (
            "true" in self.sandbox.run("dbus-send", "--print-reply", *method.split(), name).stdout
        )


class NotifyMonitor:
    """A monitor that returns the Notify calls on the sandbox's bus as dictionaries."""

    _FIELDS = ("app", "replaces", "icon", "title", "body", "actions", "hints", "expiry")

    def __init__(self, sandbox):
        self._connection = open_dbus_connection(sandbox.env["DBUS_SESSION_BUS_ADDRESS"])
        rule = MatchRule(member="Notify").serialise()
        self._connection.send_and_get_reply(Monitoring().BecomeMonitor([rule]))

    async def receive(self):
        body = ()
        while len(body) != len(self._FIELDS):
            message = await trio.to_thread.run_sync(lambda: self._connection.receive(timeout=20))
            body = message.body
        return dict(zip(self._FIELDS, body, strict=True))

    def close(self):
        self._connection.close()
