"""Keys and clicks act only on a target that has been visible and focused for 600 ms."""

import pytest
from playwright.sync_api import expect

from irrlicht_ipc.protocol import ErrorCode
from ui.samples import NOW, make_prompt, make_session

ARMING_MS = 600
BLOCKED = {"state": "waiting", "reason": "permission", "question": "Bash: make"}
UNSEEN = {"state": "finished", "reason": "turn_done", "need": "unseen", "last_words": "All pass."}
QUESTION = {
    "kind": "question",
    "questions": [{"question": "Which?", "options": [{"label": "Red"}, {"label": "Blue"}]}],
}
LAYOUTS = {
    "five sessions": (5, 400, ""),
    "dense": (12, 400, ""),
    "filtered": (12, 400, "api"),
    "narrow": (5, 300, ""),
    "wide": (5, 1200, ""),
}


@pytest.fixture
def popover(fake_popover):
    """Override `popover` with a fake whose `performance.now()` only `advance_clock` moves."""
    fake_popover.page.evaluate("() => { window.nowMs = 0; performance.now = () => nowMs; }")
    return fake_popover


def advance_clock(popover, duration_ms=ARMING_MS):
    popover.force_render()
    popover.page.evaluate("ms => { nowMs += ms; }", duration_ms)
    popover.force_render()


def wait_until_armed(popover):
    advance_clock(popover)
    expect(popover.page.locator("[data-key]:is(:disabled, [aria-disabled=true])")).to_have_count(0)


def make_blocked(session_id, waiting_s):
    return make_session(session_id, **BLOCKED, state_since=NOW - waiting_s)


def make_working(count):
    return [make_session(f"w{index}", project=f"project{index}") for index in range(count)]


def send_prompts(popover, *prompts):
    popover.notify("prompts_updated", prompts=prompts)
    popover.wait_for_frame()


def show_queue(popover, sessions, prompts=(), layout="five sessions"):
    session_count, width, filter_text = LAYOUTS[layout]
    popover.page.set_viewport_size({"width": width, "height": 500})
    popover.load_snapshot(*sessions, *make_working(session_count - len(sessions)))
    send_prompts(popover, *prompts)
    popover.notify("host.shown")
    popover.wait_for_frame()
    if filter_text:
        popover.press_keys(*filter_text, "Enter")
    wait_until_armed(popover)


def get_targets(popover):
    """Return the prompt or session id of each answer and dismissal that the page has sent."""
    messages = popover.page.evaluate("sent.map(up => up.message)")
    keys = {"prompts.answer": "prompt_id", "sessions.dismiss": "session_id"}
    return [
        message["params"][keys[message["method"]]]
        for message in messages
        if message["method"] in keys
    ]


def respond(popover, method="prompts.answer", **response):
    popover.receive(popover.make_response(method, **response or {"result": {}}))
    popover.wait_for_frame()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_focus_follows_new_head(popover, layout):
    show_queue(popover, [make_blocked("a", 90), make_session("b")], [make_prompt("a1")], layout)
    popover.press_keys("Control+Enter")
    respond(popover)
    popover.send_session(make_session("a"))
    popover.send_session(make_blocked("b", 20))
    prompt_b = make_prompt("b1", "b", body="line\n" * 7)
    send_prompts(popover, prompt_b)
    popover.send_session(make_blocked("a", 10))
    send_prompts(popover, prompt_b, make_prompt("a2", body="git push --force"))
    wait_until_armed(popover)
    popover.press_keys("Control+Enter")
    assert get_targets(popover) == ["a1", "b1"]
    expect(popover.get_card("b")).to_be_in_viewport(ratio=0.99)


@pytest.mark.parametrize(
    ("key", "layout"),
    [("Control+Enter", layout) for layout in LAYOUTS]
    + [(key, "five sessions") for key in ("Control+Backspace", "1", "Backspace")],
)
def test_fast_presses_reach_one_session(popover, key, layout):
    if key == "Backspace":
        method, prompts = "sessions.dismiss", []
        sessions = [make_session("a", **UNSEEN, state_since=NOW - 900), make_session("b", **UNSEEN)]
    else:
        method = "prompts.answer"
        prompts = [make_prompt(name, name, **QUESTION if key == "1" else {}) for name in "ab"]
        sessions = [make_blocked("a", 90), make_blocked("b", 20)]
    show_queue(popover, sessions, prompts, layout)
    popover.press_keys(key)
    respond(popover, method)
    expect(popover.get_summary("b")).to_be_focused()
    for _ in range(4):
        advance_clock(popover, 300)
        popover.press_keys(key)
    assert get_targets(popover) == ["a"]
    expect(popover.page.get_by_text("Ignored:")).to_be_visible()
    advance_clock(popover)
    popover.press_keys(key)
    assert get_targets(popover) == ["a", "b"]


@pytest.mark.parametrize("key", ["Delete", "Enter"])
def test_auto_repeat_never_acts(popover, key):
    show_queue(
        popover, [make_session("a", **UNSEEN, state_since=NOW - 900), make_session("b", **UNSEEN)]
    )
    popover.get_card("a").get_by_role("button", name="Dismiss").focus()
    popover.page.keyboard.down(key)
    respond(popover, "sessions.dismiss")
    advance_clock(popover, 5000)
    popover.page.keyboard.down(key)
    popover.page.keyboard.up(key)
    assert get_targets(popover) == ["a"]
    assert "sessions.seen" not in popover.get_sent_methods()


def test_second_click_reaches_no_other_session(popover):
    show_queue(
        popover, [make_session("a", **UNSEEN, state_since=NOW - 900), make_session("b", **UNSEEN)]
    )
    popover.get_card("a").get_by_role("button", name="Dismiss").click()
    advance_clock(popover, 300)
    popover.get_card("b").get_by_role("button", name="Dismiss").click()
    assert get_targets(popover) == ["a"]
    advance_clock(popover)
    popover.get_card("b").get_by_role("button", name="Dismiss").click()
    assert get_targets(popover) == ["a", "b"]


def test_offscreen_prompt_is_revealed_not_answered(popover):
    show_queue(popover, [make_blocked("a", 90)], [make_prompt("a1")])
    popover.page.set_viewport_size({"width": 400, "height": 400})
    popover.session_list.evaluate("list => list.scrollTo(0, list.scrollHeight)")
    advance_clock(popover)
    expect(popover.get_button("Allow")).not_to_be_in_viewport()
    popover.press_keys("Control+Enter")
    expect(popover.get_button("Allow")).to_be_in_viewport(ratio=1)
    advance_clock(popover, ARMING_MS - 1)
    popover.press_keys("Control+Enter")
    assert get_targets(popover) == []
    advance_clock(popover)
    popover.press_keys("Control+Enter")
    assert get_targets(popover) == ["a1"]


@pytest.mark.parametrize("cause", ["hidden", "chat", "dialog", "changed", "moved"])
def test_interruption_restarts_interval(popover, cause):
    show_queue(popover, [make_blocked("a", 90)], [make_prompt("a1", digest="old")])
    match cause:
        case "hidden":
            popover.notify("host.hidden")
            popover.notify("host.shown")
        case "chat":
            popover.get_button("Chat").dispatch_event("click")
            advance_clock(popover)
            popover.get_button("Chat").dispatch_event("click")
        case "dialog":
            popover.page.evaluate("document.body.appendChild(document.createElement('dialog'))")
            popover.page.locator("dialog").evaluate("dialog => dialog.showModal()")
            advance_clock(popover)
            popover.page.locator("dialog").evaluate("dialog => dialog.close()")
        case "changed":
            send_prompts(popover, make_prompt("a1", body="rm x", digest="new"))
        case "moved":
            popover.notify("leftovers_updated", leftovers=[{"memory_bytes": 1}], kept=[], hoards=[])
    advance_clock(popover, ARMING_MS - 1)
    expect(popover.get_summary("a")).to_be_focused()
    popover.press_keys("Control+Enter")
    assert get_targets(popover) == []
    advance_clock(popover)
    popover.press_keys("Control+Enter")
    assert popover.get_last_params("prompts.answer")["digest"] == (
        "new" if cause == "changed" else "old"
    )


def test_tall_prompt_is_paged_before_answer(popover):
    body = "\n".join(f"line {index}" for index in range(60))
    show_queue(popover, [make_blocked("a", 90)], [make_prompt("a1", body=body)])
    viewport_px = popover.session_list.evaluate("list => list.clientHeight")
    offsets_px = [0]
    while not get_targets(popover) and len(offsets_px) < 12:
        advance_clock(popover)
        popover.press_keys("Control+Enter")
        offsets_px.append(popover.session_list.evaluate("list => list.scrollTop"))
        assert offsets_px[-1] - offsets_px[-2] < viewport_px
    assert get_targets(popover) == ["a1"]
    assert offsets_px[-1] + viewport_px > 60 * 15


@pytest.mark.parametrize("case", ["cold open", "filter cleared", "empty queue"])
def test_head_gets_focus(popover, case):
    popover.notify("host.shown")
    popover.wait_for_frame()
    popover.load_snapshot(
        make_session("a") if case == "empty queue" else make_blocked("a", 90), *make_working(2)
    )
    popover.send_session(make_blocked("a", 90))
    send_prompts(popover, make_prompt("a1"))
    if case == "filter cleared":
        popover.press_keys("x", "y", "Escape")
    wait_until_armed(popover)
    popover.press_keys("Control+Enter")
    assert get_targets(popover) == ["a1"]


@pytest.mark.parametrize(
    "keys",
    [["/"], ["/", "h"], ["a"], ["Control+Enter", "o"], ["End"]],
    ids=["empty chat box", "chat", "filter", "reply", "other card"],
)
def test_user_keeps_focus(popover, keys):
    show_queue(popover, [make_session("b", **UNSEEN), make_session("a")])
    popover.press_keys(*keys)
    focused = popover.page.evaluate_handle("document.activeElement")
    popover.send_session(make_blocked("a", 5))
    send_prompts(popover, make_prompt("a1"))
    advance_clock(popover)
    assert focused.evaluate("element => element === document.activeElement")
    expect(popover.get_summary("a")).not_to_be_focused()


def test_late_outcome_keeps_focus_in_chat(popover):
    show_queue(popover, [make_blocked("a", 90), make_blocked("b", 20)], [make_prompt("a1")])
    popover.press_keys("Control+Enter", "/")
    respond(popover)
    expect(popover.chat_input).to_be_focused()


@pytest.mark.parametrize(
    ("code", "expected"),
    [(ErrorCode.NOT_FOUND, "Superseded"), (ErrorCode.UNCONFIRMED, "Unconfirmed")],
)
def test_outcome_is_pending_then_reported(popover, code, expected):
    show_queue(popover, [make_blocked("a", 90)], [make_prompt("a1")], "dense")
    popover.press_keys("Control+Backspace")
    send_prompts(popover)
    expect(popover.get_card("a")).to_contain_text("Waiting for the agent…")
    popover.send_session(make_session("a"))
    respond(popover, error={"code": code, "message": "the reason"})
    expect(popover.page.get_by_role("alert")).to_have_text(f"{expected} answer to api: the reason")
    expect(popover.page.get_by_text("Denied")).to_have_count(0)
