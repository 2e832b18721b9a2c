"""Answering prompts and jumping from a card, with a fake daemon."""

import pytest
from playwright.sync_api import expect

from ui.samples import MARKUP, make_prompt, make_session

BLOCKED = {"state": "waiting", "reason": "permission", "question": "Bash: make"}
# Clicks each button of a prompt as soon as it is rendered.
CLICK_IMMEDIATELY = """() => new MutationObserver(() => {
    for (const button of document.querySelectorAll(".prompt-buttons button:not([data-tried])")) {
        button.dataset.tried = true;
        if (!button.hidden) button.click();
    }
}).observe(document.body, { childList: true, subtree: true })"""


def send_prompts(fake_popover, *prompts):
    fake_popover.notify("prompts_updated", prompts=prompts)
    fake_popover.wait_for_frame()


def test_click_never_reaches_next_prompt(fake_popover):
    fake_popover.load_snapshot(make_session("a", **BLOCKED))
    fake_popover.page.evaluate(CLICK_IMMEDIATELY)
    send_prompts(fake_popover, make_prompt("first"))
    fake_popover.get_button("Allow").hover()
    expect(fake_popover.get_button("Allow")).to_be_enabled()
    fake_popover.page.mouse.down()
    send_prompts(fake_popover, make_prompt("second", body="rm -rf \u202ebuild"))
    expect(fake_popover.get_button("Allow")).to_be_enabled()
    fake_popover.page.mouse.up()
    expect(fake_popover.get_button("Deny")).to_have_attribute("data-tried", "true")
    assert "prompts.answer" not in fake_popover.get_sent_methods()

    expect(fake_popover.get_card("a")).to_contain_text(r"rm -rf \u{202e}build")
    fake_popover.get_button("Allow").dblclick()
    assert fake_popover.get_sent_methods().count("prompts.answer") == 1
    assert fake_popover.get_last_params("prompts.answer") == {"prompt_id": "second", "allow": True}
    fake_popover.receive(
        fake_popover.make_response("prompts.answer", error={"code": -32004, "message": "No log."})
    )
    expect(fake_popover.get_card("a")).to_contain_text("Not answered: No log.")
    expect(fake_popover.get_button("Deny")).to_be_enabled()


def test_terminal_only_reason_is_displayed(fake_popover):
    fake_popover.load_snapshot(make_session("a", terminal_only_reason=MARKUP, **BLOCKED))
    expect(fake_popover.get_card("a")).to_contain_text(f"Answer in its terminal: {MARKUP}.")


def test_prompt_changes_move_no_hovered_button(fake_popover):
    fake_popover.load_snapshot(make_session("a", **BLOCKED), make_session("b", **BLOCKED))
    send_prompts(fake_popover, make_prompt("of a"), make_prompt("of b", "b"))
    target = fake_popover.get_card("b").get_by_role("button", name="Allow")
    target.hover()
    initial_bounds = target.bounding_box()
    send_prompts(fake_popover, make_prompt("of b", "b"))
    expect(fake_popover.get_card("a")).to_contain_text("No longer open")
    expect(fake_popover.get_card("a").get_by_role("button", name="Deny")).to_have_count(0)
    send_prompts(
        fake_popover, make_prompt("of b", "b"), make_prompt("next", body="one\ntwo\nthree")
    )
    assert target.bounding_box() == initial_bounds
    fake_popover.page.mouse.move(100, 5)
    expect(fake_popover.get_card("a")).to_contain_text("three")


def test_long_prompt_requires_show_all(fake_popover):
    fake_popover.load_snapshot(make_session("a", **BLOCKED))
    body = "--- f\n+++ f\n@@\n" + "+\tline\n" * 40 + f"-{MARKUP}"
    send_prompts(fake_popover, make_prompt("long", tool="Edit", body=body), make_prompt("short"))
    expect(fake_popover.get_button("Show all")).to_be_visible()
    expect(fake_popover.get_button("Allow")).to_have_count(0)
    fake_popover.get_button("Show all").click()
    fake_popover.get_button("Allow").scroll_into_view_if_needed()
    expect(fake_popover.page.get_by_text(MARKUP)).to_be_in_viewport()
    fake_popover.get_button("1 of 2 · Next").click()
    fake_popover.get_summary("a").scroll_into_view_if_needed()
    fake_popover.wait_until_armed("a")
    fake_popover.get_button("Deny").click()
    assert fake_popover.get_last_params("prompts.answer") == {"prompt_id": "short", "allow": False}


def test_multiple_questions_by_keyboard(fake_popover):
    options = [{"label": "Red"}, {"label": "Blue"}]
    questions = [
        {"question": "Walls?", "options": options},
        {"question": "Doors?", "options": options, "multiple": True},
    ]
    fake_popover.load_snapshot(make_session("a", **BLOCKED))
    send_prompts(fake_popover, make_prompt("q", kind="question", questions=questions))
    fake_popover.wait_until_armed("a")
    fake_popover.press_keys("ArrowDown", "Enter", "ArrowDown", "Enter")
    expect(fake_popover.get_button("Send answers")).to_be_disabled()
    fake_popover.press_keys("ArrowDown", "Enter", "ArrowDown", "Enter")
    fake_popover.press_keys("ArrowDown", "ArrowRight", "ArrowRight", "Enter")
    assert fake_popover.get_last_params("prompts.answer")["answers"] == {
        "Walls?": ["Blue"],
        "Doors?": ["Red", "Blue"],
    }
    expect(fake_popover.get_summary("a")).to_be_focused()


@pytest.mark.parametrize("reached", ["pane", "window"])
def test_popover_hides_only_after_exact_jump(fake_popover, reached):
    fake_popover.load_snapshot(make_session("a"))
    fake_popover.press_keys("ArrowDown", "Shift+Enter")
    assert fake_popover.get_last_params("sessions.jump") == {"session_id": "a"}
    fake_popover.page.evaluate("dispatchEvent(new Event('blur'))")
    assert "host.hide" not in fake_popover.get_sent_methods()
    result = {"session_id": "a", "reached": reached, "message": "It has several tabs."}
    fake_popover.receive(fake_popover.make_response("sessions.jump", result=result))
    fake_popover.wait_for_frame()
    assert ("host.hide" in fake_popover.get_sent_methods()) == (reached == "pane")
    assert fake_popover.page.get_by_text("not exact. It has several").count() == (
        reached == "window"
    )
