"""The page with a fake daemon and a fixed clock: the frame, the list and the cards."""

import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from irrlicht_ipc.models.chat import ChatMessage
from support.browser import Popover
from ui.samples import NOW, make_session

WAITING = {"state": "waiting", "reason": "question", "question": "Which one? " * 20}


def make_chat_answer(text, *, done):
    return ChatMessage(message_id=2, role="assistant", text=text, done=done, at=NOW).model_dump()


def test_host_messages_are_numbered(fake_popover):
    fake_popover.notify("host.offline")
    fake_popover.get_button("Restart daemon").click()
    fake_popover.get_button("Close").click()
    fake_popover.press_keys("Escape")
    fake_popover.page.evaluate("dispatchEvent(new Event('blur'))")
    fake_popover.get_button("Menu").click()
    fake_popover.press_keys("Escape", "Enter", "ArrowDown", "Enter")
    assert fake_popover.get_sent_methods() == [
        "host.ready",
        "host.restart_daemon",
        *["host.hide"] * 3,
        "host.quit",
    ]
    assert fake_popover.page.evaluate("sent.map(up => up.seq)") == [1, 2, 3, 4, 5, 6]


def test_escape_prevents_default(fake_popover):
    escape = "new KeyboardEvent('keydown', {key: 'Escape', cancelable: true})"
    assert fake_popover.page.evaluate(f"dispatchEvent({escape})") is False


def test_empty_page(fake_popover):
    fake_popover.load_snapshot()
    expect(fake_popover.page.get_by_text("irrlicht demo")).to_be_visible()
    gauges = fake_popover.page.get_by_role("group")
    expect(gauges).to_have_text(
        ["Memory94%15 of 16 GB", "Swap–None set up", "Load3.25m 2.8 · 15m 12"]
    )
    expect(gauges.first.get_by_role("img", name="critical")).to_be_visible()


def test_list_order(fake_popover):
    fake_popover.load_snapshot(
        make_session("done", project="a", state="finished", reason="turn_done"),
        make_session("busy", project="b"),
        make_session("recent", **WAITING),
        make_session("patient", **WAITING, state_since=NOW - 900),
    )
    assert fake_popover.get_rows() == ["Needs you", "patient", "recent", "b", "busy", "a", "done"]
    expect(fake_popover.page.get_by_role("status")).to_have_text(
        "2 need you · 1 working · 1 finished"
    )


def test_subagents_follow_parent(fake_popover):
    fake_popover.load_snapshot(
        make_session("child", parent_session_id="parent"),
        make_session("over", parent_session_id="parent", state="finished", reason="turn_done"),
        make_session("parent"),
        make_session("orphan", parent_session_id="missing"),
    )
    assert fake_popover.get_rows() == ["api", "parent", "child", "orphan"]
    fake_popover.send_session(make_session("grandchild", parent_session_id="child", **WAITING))
    fake_popover.send_session(make_session("parent", **WAITING))
    fake_popover.press_keys("Enter")
    assert fake_popover.get_rows() == [
        "Needs you",
        "parent",
        "child",
        "grandchild",
        "over",
        "api",
        "orphan",
    ]


def test_subagent_request_counts_once(fake_popover):
    fake_popover.load_snapshot(
        make_session("parent", **WAITING), make_session("a", parent_session_id="parent", **WAITING)
    )
    expect(fake_popover.page.get_by_role("status")).to_have_text("1 needs you")


def test_crash_links_to_post_mortem(fake_popover):
    exited = {"state": "finished", "reason": "exited"}
    fake_popover.load_snapshot(
        make_session("quit", **exited),
        make_session("dead", **exited, crashed=True, incident_id="i"),
    )
    expect(fake_popover.page.get_by_role("status")).to_have_text("1 failed")
    expect(fake_popover.get_card("dead")).to_contain_text("Crashed")
    fake_popover.get_button("What happened").click()
    expect(fake_popover.page.get_by_text("Reading…")).to_be_visible()


def test_card_omits_unknown_values(fake_popover):
    cases = [
        ({}, "2 min", "msg/min"),
        ({"msgs_per_min": 0}, "0 msg/min", "$"),
        ({"tokens_in": 92_431}, "92K tokens", "%"),
        ({"context_used_pct": 91.2, "compaction_near": True}, "Compacts soon", "unconfirmed"),
        ({"confidence": "low"}, "unconfirmed", "context"),
        ({"cost_usd": 1, "total_cost_usd": 1.844}, "~$1.84", "MB"),
        ({"state": "finished", "reason": "error", "error": "Overloaded"}, "Overloaded", "Done"),
        ({"state": "finished", "reason": "turn_done", "idle": True}, "Idle", "Failed"),
        ({"state": "waiting", "reason": "new_kind"}, "Waiting: new kind", "undefined"),
    ]
    fake_popover.load_snapshot()
    for fields, expected, unexpected in cases:
        fake_popover.send_session(make_session("a", **fields))
        text = fake_popover.get_card("a").inner_text()
        assert expected in text
        assert unexpected not in text
        assert "null" not in text


def test_no_cost_without_tokens(fake_popover):
    zero_usage = dict.fromkeys(["input", "output", "cache_read", "cache_write"], 0)
    free = make_session("free", total_cost_usd=0, usage=zero_usage | {"output": 9})
    fake_popover.load_snapshot(make_session("new", total_cost_usd=0, usage=zero_usage), free)
    expect(fake_popover.get_card("free")).to_contain_text("$0.00")
    expect(fake_popover.get_card("new")).not_to_contain_text("$")


def test_compaction_warning_fits_narrow_panel(fake_popover):
    fake_popover.page.set_viewport_size({"width": 300, "height": 500})
    fake_popover.load_snapshot(
        make_session("proc-4194304", context_used_pct=100, compaction_near=True, total_cost_usd=99)
    )
    expect(fake_popover.page.get_by_text("Compacts soon")).to_be_in_viewport(ratio=1)


def test_cost_today_polling(fake_popover):
    def count_calls_at(seconds):
        fake_popover.set_time(NOW + seconds)
        fake_popover.send_session(make_session("a"))
        return fake_popover.get_sent_methods().count("usage.report")

    def send_report(**total):
        backfill = {"complete": True, "unreadable": []}
        result = {"rows": [total], "total": total, "backfill": backfill, "missing_hosts": []}
        result["gaps"] = []
        fake_popover.receive(fake_popover.make_response("usage.report", result=result))

    cost_today = fake_popover.page.get_by_role("group", name="Cost today")
    fake_popover.load_snapshot()
    send_report(cost_usd=3.5, priced_usd=3.5, unpriced_models=[])
    expect(cost_today).to_contain_text("~$3.50")
    assert (count_calls_at(29), count_calls_at(30)) == (1, 2)
    send_report(cost_usd=None, priced_usd=4, unpriced_models=["home-made"])
    expect(cost_today).to_contain_text("at least $4.00")

    fake_popover.notify("host.hidden")
    assert count_calls_at(100) == 2
    fake_popover.notify("settings_updated", settings={"config": {"ui": {"show_costs": False}}})
    fake_popover.notify("host.shown")
    assert count_calls_at(200) == 2
    expect(cost_today).to_be_hidden()


def test_quota_hidden_after_reset(fake_popover):
    line = fake_popover.page.get_by_role("region", name="Quota")
    fake_popover.load_snapshot()
    expect(line).to_be_hidden()
    quota = {"adapter": "codex", "profile": ".codex", "window": "five_hour", "used_pct": 34}
    fake_popover.notify(
        "quota_updated", quotas=[quota | {"resets_at": NOW + 7200, "reported_at": NOW - 180}]
    )
    for text in ("Codex", "5-hour 34% used", "resets in 2 h", "3 min ago"):
        expect(line).to_contain_text(text)
    fake_popover.set_time(NOW + 7200)
    fake_popover.force_render()
    expect(line).to_be_hidden()


def test_costs_can_be_hidden(fake_popover):
    fake_popover.load_snapshot(make_session("a", cost_usd=1, total_cost_usd=1))
    fake_popover.get_summary("a").click()
    expect(fake_popover.get_card("a")).to_contain_text("estimate at API prices")
    settings = {"config": {"ui": {"show_costs": False}}, "error": None}
    fake_popover.notify("settings_updated", settings=settings)
    expect(fake_popover.get_card("a")).not_to_contain_text("$")


def test_markup_stays_text(fake_popover):
    text = "<img src=x onerror=alert(1)>" + "長" * 300
    fields = dict.fromkeys(["project", "branch", "title", "model", "cwd", "question"], text)
    fake_popover.load_snapshot(make_session("a", **WAITING | fields), make_session("b", **fields))
    fake_popover.get_summary("a").click()
    expect(fake_popover.get_card("a").get_by_role("definition").first).to_have_text(text)
    assert fake_popover.page.locator("img").count() == 0
    assert fake_popover.session_list.evaluate("el => el.scrollWidth") <= 400


def test_content_security_policy(tab):
    fake_popover = Popover(tab)
    fake_popover.page.evaluate("""() => {
        window.refused = new Set();
        document.onsecuritypolicyviolation = event => refused.add(event.effectiveDirective);
        try { document.body.innerHTML = "<p>" } catch {}
        fetch("data:,").catch(() => {});
    }""")
    fake_popover.page.wait_for_function("() => refused.size === 2")
    policy = fake_popover.page.locator("meta[http-equiv]").get_attribute("content")
    assert "unsafe" not in policy


def test_event_after_snapshot_is_applied(fake_popover):
    fake_popover.load_snapshot(
        notifications=[{"method": "session_created", "params": {"session": make_session("a")}}]
    )
    assert fake_popover.get_rows() == ["api", "a"]


def test_elapsed_time_stops_at_exit(fake_popover):
    fake_popover.load_snapshot(
        make_session("a"), make_session("b", state="finished", reason="exited", elapsed_s=45)
    )
    fake_popover.set_time(NOW + 3600)
    expect(fake_popover.get_card("a")).to_contain_text("1 h 2 min")
    expect(fake_popover.get_card("b")).to_contain_text("45 s")


def test_hidden_page_is_idle(fake_popover_in_new_tab):
    fake_popover = fake_popover_in_new_tab
    fake_popover.load_snapshot(make_session("a", title="Before"))
    fake_popover.page.clock.install(time=NOW)
    fake_popover.notify("host.hidden")
    fake_popover.page.evaluate("""() => {
        window.scheduled = 0;
        for (const name of ["setTimeout", "setInterval", "requestAnimationFrame"]) {
            const real = window[name];
            window[name] = (...all) => { scheduled += 1; return real(...all); };
        }
    }""")
    fake_popover.notify("session_updated", session=make_session("a", title="After"))
    fake_popover.page.clock.run_for(60_000)
    assert fake_popover.page.evaluate("scheduled") == 0
    assert "Before" in fake_popover.get_card("a").inner_text()
    fake_popover.notify("host.shown")
    expect(fake_popover.get_card("a")).to_contain_text("After")


def test_hovered_row_stays_in_place(fake_popover):
    fake_popover.load_snapshot(make_session("a", **WAITING), make_session("b"), make_session("c"))
    fake_popover.get_card("c").hover()
    initial_bounds = fake_popover.get_card("c").bounding_box()
    fake_popover.send_session(make_session("a"))
    fake_popover.send_session(make_session("b"), "session_deleted")
    fake_popover.send_session(make_session("c", **WAITING))
    fake_popover.send_session(make_session("d", **WAITING), "session_created")
    assert fake_popover.get_card("c").bounding_box() == initial_bounds
    expect(fake_popover.get_card("c")).to_contain_text("Has a question")
    expect(fake_popover.get_card("d")).to_be_attached()

    fake_popover.page.mouse.move(100, 5)
    expect(fake_popover.get_card("b")).not_to_be_attached()
    assert fake_popover.get_rows() == ["Needs you", "c", "d", "api", "a"]


@pytest.mark.parametrize("has_move_before", [True, False], ids=["as in Chromium", "as in WebKit"])
def test_expanded_card_keeps_position_and_selection(fake_popover, has_move_before):
    if not has_move_before:
        fake_popover.page.evaluate("delete Element.prototype.moveBefore")
    fake_popover.load_snapshot(*(make_session(str(index)) for index in range(12)))
    fake_popover.press_keys("End", "Enter")
    fake_popover.get_card(11).get_by_text("/code/api").select_text()
    fake_popover.get_summary(11).focus()
    top = fake_popover.get_summary(11).bounding_box()["y"]
    fake_popover.send_session(make_session("3", **WAITING))
    fake_popover.send_session(make_session("5"), "session_deleted")
    fake_popover.send_session(make_session("11", **WAITING))
    assert fake_popover.get_summary(11).bounding_box()["y"] == top
    expect(fake_popover.get_summary(11)).to_be_focused()
    assert fake_popover.page.evaluate("String(getSelection())") == "/code/api"
    fake_popover.get_button("2 more need you ↑").click()
    expect(fake_popover.get_summary(3)).to_be_focused()
    assert fake_popover.get_rows()[:3] == ["Needs you", "3", "11"]


def test_focus_survives_removal_and_reconnect(fake_popover):
    fake_popover.load_snapshot(make_session("a"), make_session("b"))
    fake_popover.press_keys("ArrowDown")
    fake_popover.send_session(make_session("a"), "session_deleted")
    expect(fake_popover.get_summary("b")).to_be_focused()
    fake_popover.notify("host.offline")
    expect(fake_popover.get_summary("b")).not_to_be_focused()
    fake_popover.load_snapshot(make_session("b"))
    expect(fake_popover.get_summary("b")).to_be_focused()


def test_tail_scrolls_only_at_end(fake_popover):
    def send_entries(start):
        entries = [
            {"at": index, "role": "agent", "text": f"#{index}#"}
            for index in range(start, start + 40)
        ]
        fake_popover.receive(
            fake_popover.make_response("sessions.tail", result={"entries": entries})
        )
        fake_popover.wait_for_frame()
        fake_popover.send_session(make_session("a"))

    fake_popover.load_snapshot(make_session("a"))
    fake_popover.press_keys("ArrowDown", "ArrowRight", "ArrowDown", "ArrowRight", "Enter")
    send_entries(0)
    send_entries(10)
    expect(fake_popover.page.get_by_text("#49#")).to_be_in_viewport()
    fake_popover.page.get_by_text("#12#").scroll_into_view_if_needed()
    initial_bounds = fake_popover.page.get_by_text("#12#").bounding_box()
    send_entries(20)
    expect(fake_popover.page.get_by_text("#59#")).to_be_attached()
    assert fake_popover.page.get_by_text("#12#").bounding_box() == initial_bounds
    fake_popover.press_keys("Enter")
    expect(fake_popover.get_button("Tail")).to_be_focused()


def test_refused_question_keeps_draft(fake_popover):
    fake_popover.load_snapshot()
    fake_popover.press_keys("/", "h", "i", "Enter")
    fake_popover.receive(
        fake_popover.make_response("chat.send", error={"code": -32003, "message": "Too many."})
    )
    expect(fake_popover.page.get_by_role("alert")).to_have_text(
        "Could not send your question: Too many."
    )
    expect(fake_popover.chat_input).to_have_value("hi")


def test_streaming_keeps_selection(fake_popover):
    fake_popover.load_snapshot()
    fake_popover.get_button("Chat").click()
    fake_popover.notify("chat_updated", message=make_chat_answer("Memory", done=False))
    text = fake_popover.page.get_by_role("log").locator("p")
    text.evaluate("el => getSelection().setBaseAndExtent(el.firstChild, 0, el.firstChild, 3)")
    fake_popover.notify("chat_updated", message=make_chat_answer("Memory is fine.", done=True))
    expect(text).to_have_text("Memory is fine.")
    assert fake_popover.page.evaluate("String(getSelection())") == "Mem"


def test_controls_have_accessible_names(fake_popover):
    fake_popover.load_snapshot(make_session("a"))
    fake_popover.get_summary("a").click()
    fake_popover.get_button("Menu").click()
    tree = fake_popover.page.context.new_cdp_session(fake_popover.page).send(
        "Accessibility.getFullAXTree"
    )
    roles = {"button", "textbox", "menuitem", "image"}
    controls = [node for node in tree["nodes"] if node.get("role", {}).get("value") in roles]
    assert len(controls) > 10
    assert [node for node in controls if not node["name"]["value"]] == []


def test_version_mismatch_message(fake_popover):
    version_message = fake_popover.page.get_by_text("The tray is version")
    fake_popover.load_snapshot(tray_version="1.1")
    expect(version_message).to_contain_text("1.1 and the daemon 1. Choose Restart daemon")
    fake_popover.load_snapshot(tray_version="0.9")
    expect(version_message).to_contain_text("Quit and restart Irrlicht")
    fake_popover.load_snapshot()
    expect(version_message).to_have_count(0)


def test_outdated_daemon_message(fake_popover):
    fake_popover.notify("host.online", tray_version="0.2.0")
    old_snapshot = {"version": "0.1.0", "sessions": [{"session_id": "a", "state": "working"}]}
    fake_popover.receive(fake_popover.make_response("events.subscribe", result=old_snapshot))
    expect(fake_popover.page.get_by_role("alert")).to_contain_text("0.1.0. Choose Restart daemon")
    expect(fake_popover.get_button("Restart daemon")).to_be_visible()


def test_formats_match_daemon(fake_popover):
    examples = json.loads((Path(__file__).parents[1] / "format_examples.json").read_text())
    script = """async ([name, cases]) => {
        const format = await import("core/format.js");
        return cases.map((example) => format[name](...example.slice(0, -1)));
    }"""
    for kind, cases in examples.items():
        name = f"format{kind.capitalize()}"
        assert fake_popover.page.evaluate(script, [name, cases]) == [case[-1] for case in cases]


def test_unpriced_subagent_gives_lower_bound(fake_popover):
    fake_popover.load_snapshot()
    card = make_session("a")
    card["metrics"] |= {"cost_usd": 0.06, "total_cost_usd": None, "total_priced_usd": 2.27}
    fake_popover.send_session(card)
    cost_label = fake_popover.page.get_by_title("irrlicht prices refresh")
    expect(cost_label).to_have_text("at least $2.27")
