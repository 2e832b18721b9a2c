"""Alerts, the confirmation dialog and the Machine view, with a fake daemon."""

import pytest
from playwright.sync_api import expect

from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.alerts import LeftoverList
from ui.samples import (
    GB,
    MARKUP,
    NOW,
    STOP,
    make_action,
    make_alert,
    make_limit,
    make_pause,
    make_process,
    make_session,
)

RUNAWAY = make_alert("critical", process_name="pytest", suggestion=STOP)


@pytest.fixture
def dialog(fake_popover):
    return fake_popover.page.get_by_role("dialog")


def test_banner_shows_most_urgent_alert(fake_popover):
    banner = fake_popover.page.get_by_role("region", name="Alert", exact=True)
    fake_popover.load_snapshot(
        make_session("a"), make_session("b"), alerts=[make_alert("watching"), make_alert("warning")]
    )
    fake_popover.notify("alert_raised", alert=RUNAWAY | {"message": MARKUP})
    expect(banner).to_contain_text(MARKUP)
    expect(fake_popover.get_button("2 more alerts")).to_be_visible()
    expect(fake_popover.get_card("b")).to_be_in_viewport(ratio=1)

    fake_popover.get_button("Ignore").click()
    assert fake_popover.get_last_params("alerts.snooze") == {"alert_id": "critical", "minutes": 30}
    fake_popover.notify("alert_updated", alert=RUNAWAY | {"snoozed_until": NOW + 1800})
    expect(banner).to_contain_text("It is warning")
    for level in ("warning", "watching"):
        fake_popover.notify("alert_resolved", alert=make_alert(level, resolved_at=NOW))
    expect(banner).to_be_hidden()
    fake_popover.set_time(NOW + 1800)
    fake_popover.force_render()
    expect(banner).to_contain_text("It is critical")


def test_alert_name_not_truncated_by_buttons(fake_popover):
    fake_popover.load_snapshot(alerts=[RUNAWAY | {"pause": STOP, "can_be_normal": True}])
    fake_popover.get_button("Machine").click()
    name = fake_popover.page.get_by_role("region", name="Alerts").locator(".row-name")
    expect(name).to_have_text("Runaway")
    assert name.evaluate("n => [n, ...n.children].every(e => e.scrollWidth <= e.clientWidth)")


def test_new_banner_moves_no_hovered_row(fake_popover):
    fake_popover.load_snapshot(make_session("a"), make_session("b"))
    fake_popover.get_card("b").hover()
    initial_bounds = fake_popover.get_card("b").bounding_box()
    fake_popover.notify("alert_raised", alert=RUNAWAY)
    expect(fake_popover.get_button("Stop pytest")).to_be_visible()
    assert fake_popover.get_card("b").bounding_box() == initial_bounds
    fake_popover.page.mouse.move(100, 5)
    fake_popover.wait_for_frame()
    assert fake_popover.get_card("b").bounding_box()["y"] > initial_bounds["y"]


def test_enter_cancels_preview(fake_popover, dialog):
    fake_popover.load_snapshot(alerts=[RUNAWAY])
    fake_popover.get_button("Stop pytest").click()
    assert fake_popover.get_last_params("actions.propose") == STOP
    fake_popover.receive(fake_popover.make_response("actions.propose", result=make_action()))
    for text in ("Stop pytest in api.", "unsaved work", "1 GB", "and 2 smaller", "cd /api"):
        expect(dialog).to_contain_text(text)
    fake_popover.press_keys("Enter")
    expect(dialog).to_be_hidden()
    assert fake_popover.get_last_params("actions.cancel") == {"action_id": "x"}
    assert "actions.confirm" not in fake_popover.get_sent_methods()
    expect(fake_popover.get_button("Stop pytest")).to_be_focused()


def test_late_preview_is_cancelled(fake_popover, dialog):
    fake_popover.load_snapshot(alerts=[RUNAWAY])
    fake_popover.get_button("Stop pytest").click()
    expect(dialog).to_contain_text("Checking")
    fake_popover.press_keys("Escape")
    fake_popover.receive(fake_popover.make_response("actions.propose", result=make_action()))
    assert fake_popover.get_sent_methods()[-1] == "actions.cancel"
    assert "host.hide" not in fake_popover.get_sent_methods()
    expect(dialog).to_be_hidden()


def test_guardian_proposal_survives_escape_and_error(fake_popover, dialog):
    proposal = make_action(proposed_by="guardian")
    fake_popover.load_snapshot(actions=[proposal])
    fake_popover.get_button("Review").click()
    expect(fake_popover.get_button("Decline")).to_be_focused()
    fake_popover.press_keys("Escape")
    assert "actions.cancel" not in fake_popover.get_sent_methods()

    fake_popover.get_button("Review").click()
    fake_popover.get_button("Stop pytest").click()
    fake_popover.receive(
        fake_popover.make_response(
            "actions.confirm", error={"code": -32002, "message": "not a person"}
        )
    )
    expect(dialog).to_contain_text("Not done: not a person")
    fake_popover.get_button("Stop pytest").click()
    fake_popover.receive(
        fake_popover.make_response("actions.confirm", result=proposal | {"status": "running"})
    )
    expect(dialog).to_contain_text("Working")
    redacted = {"status": "done", "outcome": "Stopped 3.", "undo": "cd /api && [redacted]"}
    fake_popover.notify("action_updated", action=proposal | redacted)
    expect(dialog).to_contain_text("Stopped 3.")
    fake_popover.get_button("Copy").click()
    fake_popover.press_keys("Escape", "/", "ControlOrMeta+v")
    expect(fake_popover.chat_input).to_have_value("cd /api && pytest")
    expect(fake_popover.get_button("Review")).to_be_hidden()


def test_chart_gaps_and_polling(fake_popover):
    def count_calls_at(seconds):
        fake_popover.set_time(NOW + seconds)
        fake_popover.send_session(make_session("a"))
        return fake_popover.get_sent_methods().count("health.history")

    fake_popover.load_snapshot()
    assert count_calls_at(0) == 0
    fake_popover.get_button("Machine").click()
    point = {"memory_pct": 40, "swap_pct": None, "load": 1, "largest": []}
    points = [point | {"at": NOW - age_s} for age_s in (400, 390, 380, 20, 10)]
    fake_popover.receive(fake_popover.make_response("health.history", result={"points": points}))
    assert count_calls_at(9) == 1
    chart = fake_popover.page.get_by_role("region", name="Machine details")
    assert chart.locator(".chart-memory").get_attribute("d").count("M") == 2
    assert chart.locator(".chart-swap").get_attribute("d") == ""
    assert count_calls_at(10) == 2
    fake_popover.receive(fake_popover.make_response("health.history", result={"points": points}))
    fake_popover.get_button("Sessions").click()
    assert count_calls_at(100) == 2


def test_hovered_process_row_stays_in_place(fake_popover):
    def send_processes(*processes):
        result = {"processes": processes, "consumers": []}
        fake_popover.receive(fake_popover.make_response("processes.list", result=result))
        fake_popover.wait_for_frame()

    fake_popover.load_snapshot()
    fake_popover.get_button("Machine").click()
    send_processes(make_process(1, "java", 3), make_process(2, "vite", 2))
    fake_popover.get_button("Stop vite").hover()
    initial_bounds = fake_popover.get_button("Stop vite").bounding_box()
    fake_popover.set_time(NOW + 3)
    fake_popover.send_session(make_session("a"))
    send_processes(make_process(2, "vite", 4), make_process(3, "cargo", 1))
    assert fake_popover.get_button("Stop vite").bounding_box() == initial_bounds
    expect(fake_popover.get_button("Stop java")).to_be_disabled()
    fake_popover.get_button("Stop vite").click()
    assert fake_popover.get_last_params("actions.propose") == {
        "kind": "stop_process",
        "pid": 2,
        "pid_birth": 102,
    }


def test_machine_buttons_propose_actions(fake_popover):
    children = ActionRequest(kind="stop_children", pid=9, name="mcp").model_dump()
    duplicates = {"session_id": "a", "name": "mcp", "count": 7, "memory_bytes": GB}
    leftovers = LeftoverList(
        hoards=[duplicates | {"suggestion": children}],
        idle_sessions=[{"session_id": "a", "since": NOW - 7200, "memory_bytes": GB}],
    )
    fake_popover.load_snapshot(make_session("a"))
    fake_popover.notify("leftovers_updated", **leftovers.model_dump())
    fake_popover.get_button("Machine").click()
    fake_popover.wait_for_frame()
    remedies = [{"name": "purge", "description": ""}]
    fake_popover.receive(
        fake_popover.make_response("actions.list", result={"actions": [], "remedies": remedies})
    )
    for label, request in {
        "Stop all mcp": children,
        "Close api": {"kind": "close_session", "session_id": "a"},
        "Run purge": {"kind": "remedy", "name": "purge"},
    }.items():
        fake_popover.get_button(label).click()
        assert fake_popover.get_last_params("actions.propose") == request
        fake_popover.get_button("Cancel").click()


def test_card_trend_and_close_button(fake_popover):
    metrics = {"pid": 9, "memory_bytes": 6 * GB, "memory_growth_bytes_per_min": GB, "cpu_pct": 180}
    fake_popover.load_snapshot(make_session("a", **metrics))
    for text in ("6 GB ↑", "180% CPU"):
        expect(fake_popover.get_card("a")).to_contain_text(text)
    fake_popover.get_summary("a").click()
    expect(fake_popover.get_button("Tail")).to_be_visible()
    expect(fake_popover.get_button("Close session")).to_be_hidden()
    fake_popover.send_session(make_session("a", state="finished", reason="turn_done", **metrics))
    expect(fake_popover.get_button("Close session")).to_be_visible()


def test_pause_button_and_banner(fake_popover, dialog):
    pause = STOP | {"kind": "pause_process"}
    fake_popover.load_snapshot(alerts=[RUNAWAY | {"pause": pause, "file": "/dev/shm/cache"}])
    banner = fake_popover.page.get_by_role("region", name="Alert", exact=True)
    expect(banner.get_by_role("button")).to_have_text(["Pause pytest", "Stop", "Ask", "Ignore"])
    expect(banner).to_contain_text("/dev/shm/cache")
    fake_popover.get_button("Pause pytest").click()
    assert fake_popover.get_last_params("actions.propose") == pause
    fake_popover.receive(
        fake_popover.make_response("actions.propose", result=make_action(request=pause, undo=None))
    )
    expect(dialog).to_contain_text("Pause pytest?")
    expect(dialog).not_to_contain_text("cannot be undone")
    fake_popover.press_keys("Enter")

    fake_popover.notify("paused_updated", paused=[make_pause(subject=MARKUP)])
    expect(fake_popover.page.get_by_role("region", name="Paused")).to_contain_text(MARKUP)
    fake_popover.get_button("Continue pytest").click()
    assert fake_popover.get_last_params("actions.propose")["kind"] == "unpause_process"


def test_memory_limit_selector(fake_popover):
    fake_popover.load_snapshot(make_session("a", pid=40, pid_proven=True))
    fake_popover.get_card("a").click()
    fake_popover.notify("limits_updated", limits=[make_limit("a")])
    expect(fake_popover.get_card("a")).to_contain_text("a systemd scope")
    expect(fake_popover.get_button("4 GB")).to_have_attribute("aria-pressed", "true")
    fake_popover.get_button("8 GB").click()
    proposal = {"kind": "limit_session", "session_id": "a", "value": "8192M"}
    assert fake_popover.get_last_params("actions.propose") == proposal
