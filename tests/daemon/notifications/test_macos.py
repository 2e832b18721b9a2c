"""The macOS back ends, tested against fake programs that record their arguments."""

import re
import shlex
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from irrlicht_daemon.notifications.backends import common
from irrlicht_daemon.notifications.backends.macos import quote_lua_string
from irrlicht_daemon.notifications.delivery import MAX_QUEUE_SIZE
from support.notifications import SPECIAL_CHARACTERS, FakeProgram, run_notifier
from support.sandbox import wait_until_async


@pytest.fixture
async def notifier(sandbox):
    async with run_notifier(sandbox, macos=True) as notifier:
        yield notifier


@given(st.text())
def test_lua_literal_escapes_any_text(text):
    literal = quote_lua_string(text).encode()
    assert re.fullmatch(rb'"([A-Za-z0-9 ]|\\\d{3})*"', literal)
    assert (
        re.sub(rb"\\(\d{3})", lambda match: bytes([int(match[1])]), literal[1:-1]).decode() == text
    )


async def test_hammerspoon_is_preferred(sandbox, notifier):
    hs, _, terminal_notifier = (
        FakeProgram(sandbox, name) for name in ("hs", "pgrep", "terminal-notifier")
    )
    notifier.post(level="critical", body=SPECIAL_CHARACTERS)
    [(option, script)] = await hs.wait_for_calls()
    assert option == "-c"
    assert "hs.alert.show(" + quote_lua_string(f"Title\n{SPECIAL_CHARACTERS}") in script
    assert all(part in script for part in ('"#FF4444"', "}, 15)", '"Sosumi"'))
    notifier.withdraw()
    assert "closeSpecific" in (await hs.wait_for_calls(2))[1][1]
    assert terminal_notifier.read_calls() == []


async def test_terminal_notifier_used_without_hammerspoon(sandbox, notifier):
    hs, terminal_notifier = FakeProgram(sandbox, "hs"), FakeProgram(sandbox, "terminal-notifier")
    FakeProgram(sandbox, "pgrep", script="exit 1")
    notifier.post(title="-help", body=SPECIAL_CHARACTERS)
    await terminal_notifier.wait_for_calls()
    notifier.withdraw()
    text = ["-title", "\\-help", "-message", f"\\{SPECIAL_CHARACTERS}"]
    assert await terminal_notifier.wait_for_calls(2) == [
        [*text, "-group", "irrlicht-memory", "-sound", "Funk"],
        ["-remove", "irrlicht-memory"],
    ]
    assert hs.read_calls() == notifier.errors == []


async def test_terminal_notifier_click_runs_jump(sandbox, notifier):
    terminal_notifier = FakeProgram(sandbox, "terminal-notifier")
    notifier.post(session_id=SPECIAL_CHARACTERS)
    [(*_, option, line)] = await terminal_notifier.wait_for_calls()
    assert (option, shlex.split(line)[-3:]) == ("-execute", ["jump", "--", SPECIAL_CHARACTERS])


async def test_quiet_hours_allow_only_critical(sandbox, notifier):
    osascript = FakeProgram(sandbox, "osascript")
    hour = time.localtime().tm_hour
    notifier.configure(quiet_hours=f"{hour}:00-{(hour + 2) % 24}:00")
    notifier.post("a", "warning", body="hushed")
    notifier.post("b", "critical", body="urgent")
    notifier.configure()
    notifier.post("c", "info", body="later")
    assert [call[-1] for call in await osascript.wait_for_calls(2)] == ["urgent", "later"]


async def test_failing_programs_are_skipped_and_reported(sandbox, notifier):
    FakeProgram(sandbox, "pgrep")
    FakeProgram(sandbox, "hs", script="exit 69")
    FakeProgram(sandbox, "terminal-notifier", script="exit 1")
    osascript = FakeProgram(sandbox, "osascript")
    for key in "ab":
        notifier.post(key, title="-e", body=SPECIAL_CHARACTERS)
    *script, dashes, title, body = (await osascript.wait_for_calls(2))[0]
    assert (dashes, title, body) == ("--", "-e", SPECIAL_CHARACTERS)
    assert 'sound name "Funk"' in script[3]
    assert notifier.errors == [
        "hs failed with status 69",
        "terminal-notifier failed with status 1",
    ]


async def test_settings_apply_to_next_notification(sandbox, notifier):
    hs, _, terminal_notifier, osascript = (
        FakeProgram(sandbox, name) for name in ("hs", "pgrep", "terminal-notifier", "osascript")
    )
    notifier.configure(enabled=False)
    notifier.post("unwanted", "critical")
    notifier.configure(use_hammerspoon=False, fallback_to_terminal_notifier=False, sound=False)
    notifier.post(body="x" * 10_000)
    [call] = await osascript.wait_for_calls()
    assert call[-1] == "x" * 599 + "…"
    assert "sound" not in call[3]
    assert hs.read_calls() == terminal_notifier.read_calls() == []


async def test_hung_program_times_out(sandbox, notifier, monkeypatch):
    monkeypatch.setattr(common, "TIMEOUT_S", 0.1)
    FakeProgram(sandbox, "terminal-notifier", script="exec sleep 600")
    notifier.post()
    await wait_until_async(lambda: len(notifier.errors) == 2)
    assert notifier.errors == [
        "terminal-notifier did not answer within 0 s",
        "osascript did not start: No such file or directory",
    ]


async def test_full_queue_keeps_urgent_and_latest(sandbox, notifier):
    osascript = FakeProgram(sandbox, "osascript")
    notifier.post("first", "critical", body="outdated")
    notifier.post("withdrawn", "critical")
    for index in range(1000):
        notifier.post(str(index), "info", body=str(index))
    notifier.post("first", "critical", body="current")
    notifier.withdraw("withdrawn")
    bodies = [call[-1] for call in await osascript.wait_for_calls(MAX_QUEUE_SIZE - 1)]
    assert bodies == ["current", *map(str, range(1000 - (MAX_QUEUE_SIZE - 2), 1000))]


async def test_only_visible_hammerspoon_alert_is_updated(sandbox, notifier):
    hs, _ = (FakeProgram(sandbox, name) for name in ("hs", "pgrep"))
    notifier.post("never shown", is_update=True)
    notifier.post()
    await hs.wait_for_calls()
    notifier.post(body="Newer", is_update=True)
    _, (_, script) = await hs.wait_for_calls(2)
    assert all(part in script for part in ("closeSpecific", "Newer"))
    assert "sound" not in script
