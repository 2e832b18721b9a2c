"""The session notifier on a mock clock, with a process in a real terminal."""

import sys
from dataclasses import replace

import pytest
import trio

from irrlicht_daemon.agents.hooks import parse_hook
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.core.notification_events import NotificationPosted, NotificationWithdrawn
from irrlicht_daemon.notifications.service import SessionNotifier
from irrlicht_daemon.sessions.rules.inputs import AgentProcess, ProcessFound
from irrlicht_daemon.system import os_api
from support.components import Components
from support.events import get_notification_name
from support.panes import set_last_input_time, start_emulator

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")

START = 1_800_000_000


async def test_delayed_by_typing_and_dropped_by_sleep(sandbox, nursery, autojump_clock):
    slept_s = 0
    published = []
    parts = Components(clock=lambda: START + slept_s + trio.current_time())
    [pid] = start_emulator(sandbox, "code")
    key = os_api.read_stat(pid).key
    parts.apply(ProcessFound(AgentProcess(key, "claude-code", "/code/api", (), START)))
    nursery.start_soon(SessionNotifier(parts.app, parts.sessions, parts.quotas).run)

    def on_event(event):
        published.append((get_notification_name(event), trio.current_time()))

    async def send_hook(name, at):
        await trio.sleep_until(at)
        payload = {"session_id": "s1", "hook_event_name": name, "tool_name": "Bash"}
        for event in parse_hook(AGENTS["claude-code"], payload, parts.clock()):
            parts.apply(replace(event, process=key))

    with parts.app.bus.subscribe_temporarily(on_event, NotificationPosted, NotificationWithdrawn):
        set_last_input_time(pid, at=START + 5)
        await send_hook("PermissionRequest", at=10)
        await send_hook("UserPromptSubmit", at=100)
        await send_hook("PermissionRequest", at=200)
        slept_s = 3600
        await trio.sleep(100)
    assert published == [("notice_posted", 25), ("notice_withdrawn", 100)]
