"""The queue, the dense list, the filter and the search, with a fake daemon."""

import pytest
from playwright.sync_api import expect

from ui.samples import NOW, make_prompt, make_session

BLOCKED = {"state": "waiting", "reason": "permission", "question": "Bash: make"}
HAS_QUESTION = {"state": "waiting", "reason": "question", "need": "question", "question": "Go on?"}
UNSEEN = {"state": "finished", "reason": "turn_done", "need": "unseen", "last_words": "All pass."}


def make_working_sessions(count):
    return [make_session(f"w{index}", project=f"project{index}") for index in range(count)]


def test_keyboard_clears_queue(fake_popover):
    prompts_event = {"method": "prompts_updated", "params": {"prompts": [make_prompt("p", "a")]}}
    queue = (
        make_session("c", **UNSEEN),
        make_session("b", **HAS_QUESTION),
        make_session("a", **BLOCKED),
    )
    fake_popover.load_snapshot(*queue, *make_working_sessions(9), notifications=[prompts_event])
    fake_popover.notify("host.shown")
    expect(fake_popover.get_summary("a")).to_be_focused()
    fake_popover.wait_until_armed("a")
    fake_popover.press_keys("Control+Enter")
    fake_popover.receive(fake_popover.make_response("prompts.answer", result={}))

    expect(fake_popover.get_summary("b")).to_be_focused()
    fake_popover.send_session(make_session("a"))
    fake_popover.press_keys("Control+Enter", "o", "k")
    fake_popover.send_session(make_session("b", **HAS_QUESTION | {"state_since": NOW}))
    fake_popover.wait_until_armed("b")
    fake_popover.press_keys("Enter")
    expected_params = {"session_id": "b", "text": "ok", "state_since": NOW - 120}
    assert fake_popover.get_last_params("sessions.reply") == expected_params
    fake_popover.receive(
        fake_popover.make_response("sessions.reply", error={"code": 1, "message": "it moved on"})
    )
    expect(fake_popover.get_card("b")).to_contain_text("Not sent: it moved on")
    fake_popover.wait_until_armed("b")
    fake_popover.press_keys("Enter")
    assert fake_popover.get_last_params("sessions.reply") == expected_params | {"state_since": NOW}
    fake_popover.receive(
        fake_popover.make_response("sessions.reply", error={"code": -32005, "message": "no row"})
    )
    expect(fake_popover.get_card("b")).to_contain_text("Possibly sent: no row")
    fake_popover.wait_until_armed("b")
    fake_popover.press_keys("Enter")
    fake_popover.receive(fake_popover.make_response("sessions.reply", result={}))

    expect(fake_popover.get_summary("c")).to_be_focused()
    expect(fake_popover.get_card("c")).to_contain_text("All pass.")
    fake_popover.wait_until_armed("c")
    fake_popover.press_keys("Delete")
    assert fake_popover.get_last_params("sessions.dismiss")["session_id"] == "c"


def test_expanded_card_is_seen_and_lists_files(fake_popover):
    fake_popover.load_snapshot(make_session("c", **UNSEEN))
    assert "sessions.changes" not in fake_popover.get_sent_methods()
    fake_popover.get_summary("c").click()
    files = [{"path": "a.py", "status": "modified", "added": 3, "removed": 1}]
    fake_popover.receive(
        fake_popover.make_response("sessions.changes", result={"files": files, "omitted": 0})
    )
    expect(fake_popover.get_card("c")).to_contain_text("a.py+3 −1")
    assert fake_popover.get_last_params("sessions.seen")["session_id"] == "c"


def test_twelve_rows_fit_viewport(fake_popover):
    leftovers = {
        "leftovers": [{"memory_bytes": 2**30}],
        "kept": [],
        "hoards": [],
        "idle_sessions": [],
    }
    fake_popover.load_snapshot(
        *make_working_sessions(12),
        notifications=[{"method": "leftovers_updated", "params": leftovers}],
    )
    expect(fake_popover.get_button("1 leftover · 1 GB")).to_be_visible()
    for index in range(12):
        expect(fake_popover.get_card(f"w{index}")).to_be_in_viewport(ratio=1)


def test_newly_queued_session_is_announced(fake_popover):
    fake_popover.load_snapshot(*make_working_sessions(30))
    fake_popover.get_summary("w0").hover()
    fake_popover.send_session(make_session("w9", project="project9", **BLOCKED))
    expect(fake_popover.get_button("project9 needs you ↑")).to_be_in_viewport()
    fake_popover.page.keyboard.type("needs you")
    fake_popover.wait_for_frame()
    assert fake_popover.get_rows() == ["Needs you", "w9"]


@pytest.mark.parametrize("query", ["opus 4.5", "api/fix-auth"])
def test_filter_matches_card_text(fake_popover, query):
    fake_popover.load_snapshot(
        make_session("a", model="claude-opus-4-5", branch="fix-auth"), *make_working_sessions(1)
    )
    fake_popover.page.keyboard.type(query)
    fake_popover.wait_for_frame()
    assert fake_popover.get_rows() == ["api", "a"]


def test_search_progress_and_result(fake_popover):
    fake_popover.load_snapshot(*make_working_sessions(1))
    fake_popover.get_button("History").click()
    fake_popover.page.get_by_role("searchbox", name="Search all").fill("orders")
    fake_popover.press_keys("Enter")
    hit = {
        "session_id": "old",
        "adapter": "pi",
        "project": "shop",
        "at": NOW,
        "excerpt": "<b>orders",
    }
    first_page = {"hits": [hit], "scanned_bytes": 1, "total_bytes": 4, "cursor": "next"}
    fake_popover.receive(fake_popover.make_response("sessions.search", result=first_page))
    expect(fake_popover.page.get_by_role("region", name="Found")).to_contain_text("25%")
    assert fake_popover.get_last_params("sessions.search")["cursor"] == "next"
    fake_popover.get_button("Read").click()
    entries = [{"at": NOW, "role": "agent", "text": "It is **done**"}]
    fake_popover.receive(fake_popover.make_response("sessions.tail", result={"entries": entries}))
    expect(fake_popover.page.get_by_role("log").locator(".markdown strong")).to_have_text("done")
