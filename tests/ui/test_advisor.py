"""The chat, the advisor's disclosure, tool requests and the budget, with a fake daemon."""

import json

from playwright.sync_api import expect

from irrlicht_ipc.models.advisor import AdvisorStatus
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.chat import ChatMessage
from ui.samples import NOW, make_session

BUDGET = {
    "level": "ok",
    "spent_cents": 12.34,
    "limit_cents": 50,
    "free_requests": 3,
    "free_requests_limit": 1000,
    "resets_at": NOW + 3600,
}
MARKDOWN = {
    "## Why *so*\ntext": "<h3>Why <em>so</em></h3><p>text</p>",
    "**a *b* c** _d_ `*e*`": "<p><strong>a <em>b</em> c</strong> <em>d</em> <code>*e*</code></p>",
    r"2 * 3 * 4, a_b_c, __init__.py, \*x\*": "<p>2 * 3 * 4, a_b_c, __init__.py, *x*</p>",
    "3. a\n   - b\n\n4. c": (
        '<ol start="3"><li><p>a</p><ul><li><p>b</p></li></ul></li><li><p>c</p></li></ol>'
    ),
    "> a\n\n---\n```sh\n# b\n\n  **c**": (
        "<blockquote><p>a</p></blockquote><hr><pre># b\n\n  **c**</pre>"
    ),
    "a|b\n-|-:\n`x\\|y`|2": (
        '<div class="markdown-table"><table><tr><th>a</th><th data-right="true">b</th></tr>'
        '<tr><td><code>x|y</code></td><td data-right="true">2</td></tr></table></div>'
    ),
    "[a](javascript:b) ![c](d) <img src=e>": "<p>[a](javascript:b) ![c](d) &lt;img src=e&gt;</p>",
    "so **far `and": "<p>so **far `and</p>",
}


def set_advisor(fake_popover, **fields):
    defaults = {
        "enabled": True,
        "busy": False,
        "tool_requests": [],
        "diagnoses": [],
        "problems": {},
    }
    fake_popover.notify(
        "advisor_updated", **AdvisorStatus(**defaults | {"budget": BUDGET} | fields).model_dump()
    )


def send_chat_message(fake_popover, text, **fields):
    defaults = {"message_id": 2, "role": "assistant", "done": True, "answered_by": "claude"}
    message = ChatMessage(text=text, at=NOW, **defaults | fields)
    fake_popover.notify("chat_updated", message=message.model_dump())
    fake_popover.wait_for_frame()


def test_markdown_rendered_only_for_ai(fake_popover):
    fake_popover.load_snapshot()
    fake_popover.get_button("Chat").click()
    body = fake_popover.page.locator(".markdown")
    for text, html in MARKDOWN.items():
        send_chat_message(fake_popover, text)
        assert body.inner_html() == html
    send_chat_message(fake_popover, "- *node*", answered_by="measurements")
    assert body.inner_html() == "<p>- *node*</p>"


def test_streamed_markdown_matches_full_render(fake_popover):
    script = """async ([text, floods]) => {
        const { renderMarkdown } = await import("shared/markdown.js");
        const { render } = await import("preact");
        const streamed = document.createElement("div");
        for (const flood of floods) render(renderMarkdown(flood.repeat(8000)), streamed);
        return [...text].map((_, n) => text.slice(0, n + 1)).filter((part) => {
            const fresh = document.createElement("div");
            for (const el of [streamed, fresh]) render(renderMarkdown(part), el);
            return !streamed.isEqualNode(fresh);
        });
    }"""
    document = "\n\n".join(MARKDOWN).replace("**c**", "**c**\n```")
    assert fake_popover.page.evaluate(script, [document, ["> ", "- x", "1. ", "`", "|-"]]) == []


def test_answer_progress_stop_and_clear(fake_popover):
    log = fake_popover.page.get_by_role("log", name="Messages")
    fake_popover.load_snapshot()
    set_advisor(fake_popover)
    fake_popover.get_button("Chat").click()
    fake_popover.get_button("Run a full diagnosis").click()
    assert fake_popover.get_last_params("advisor.diagnose") == {}
    send_chat_message(fake_popover, "", done=False, activity="get_memory_timeline")
    expect(log).to_contain_text("Running get_memory_timeline…")
    fake_popover.chat_input.fill("next")
    fake_popover.press_keys("Enter")
    fake_popover.get_button("Stop answering").click()
    assert fake_popover.get_sent_methods()[-1] == "chat.stop"
    assert "chat.send" not in fake_popover.get_sent_methods()
    send_chat_message(fake_popover, "It is", problem="Stopped.")
    expect(log).to_contain_text("It isStopped.Answered by Claude")
    expect(fake_popover.get_button("Send")).to_be_visible()
    fake_popover.get_button("New conversation").click()
    assert fake_popover.get_sent_methods()[-1] == "chat.clear"
    fake_popover.notify("chat_cleared")
    expect(log).to_be_empty()


def test_advisor_enabled_only_through_disclosure(fake_popover):
    dialog = fake_popover.page.get_by_role("dialog")
    fake_popover.load_snapshot()
    set_advisor(fake_popover, enabled=False)
    fake_popover.get_button("Chat").click()
    expect(fake_popover.get_button("Run a full diagnosis")).to_be_hidden()
    fake_popover.get_button("Turn on the AI advisor…").click()
    expect(fake_popover.get_button("Turn on")).to_be_disabled()
    disclosure = {
        "recipients": ["Anthropic"],
        "summary": ["Process names"],
        "sample": "<b>node</b>",
    }
    fake_popover.receive(fake_popover.make_response("advisor.disclosure", result=disclosure))
    expect(dialog.get_by_role("listitem")).to_have_text(["Anthropic", "Process names"])
    expect(dialog.get_by_text("<b>node</b>")).to_be_hidden()
    dialog.get_by_text("Show what it would send now").click()
    expect(dialog.get_by_text("<b>node</b>")).to_be_visible()
    assert "config.set" not in fake_popover.get_sent_methods()

    fake_popover.get_button("Turn on").click()
    fake_popover.receive(
        fake_popover.make_response("config.set", error={"code": -32004, "message": "read-only"})
    )
    expect(dialog).to_contain_text("Could not turn it on: read-only")
    fake_popover.get_button("Turn on").click()
    assert fake_popover.get_last_params("config.set") == {
        "key": "intelligence.enabled",
        "value": True,
    }
    fake_popover.receive(fake_popover.make_response("config.set", result={}))
    set_advisor(fake_popover)
    expect(dialog).to_be_hidden()
    expect(fake_popover.get_button("Turn on the AI advisor…")).to_be_hidden()
    fake_popover.get_button("Menu").click()
    fake_popover.page.get_by_role("menuitem", name="Turn off the advisor").click()
    assert fake_popover.get_last_params("config.set") == {
        "key": "intelligence.enabled",
        "value": False,
    }


def test_tool_request_shows_arguments_and_focuses_deny(fake_popover):
    dialog = fake_popover.page.get_by_role("dialog")
    arguments = json.dumps({"command": "x" * 9000 + "\u202e; rm y"}, indent=2, ensure_ascii=False)
    first, second = (
        {"request_id": name, "tool": name, "arguments": arguments, "expires_at": NOW + 90}
        for name in ("Bash", "Write")
    )
    fake_popover.load_snapshot()
    set_advisor(fake_popover, tool_requests=[first, second])
    expect(dialog).to_contain_text("Let the advisor use Bash?")
    assert dialog.locator("pre").text_content() == arguments.replace("\u202e", r"\u{202e}")
    expect(dialog).to_contain_text("Scroll to read it all")
    expect(fake_popover.get_button("Deny")).to_be_in_viewport(ratio=1)
    expect(fake_popover.get_button("Allow once")).to_be_enabled()
    fake_popover.press_keys("Enter")
    assert fake_popover.get_last_params("advisor.permit") == {"request_id": "Bash", "allow": False}
    fake_popover.get_button("Allow once").focus()

    set_advisor(fake_popover, tool_requests=[second])
    expect(dialog).to_contain_text("Let the advisor use Write?")
    expect(fake_popover.get_button("Deny")).to_be_focused()
    fake_popover.get_button("Allow once").click()
    assert fake_popover.get_last_params("advisor.permit") == {"request_id": "Write", "allow": True}
    fake_popover.press_keys("Escape")
    assert fake_popover.get_last_params("advisor.permit") == {"request_id": "Write", "allow": False}
    set_advisor(fake_popover)
    expect(dialog).to_be_hidden()


def test_session_and_alert_questions(fake_popover):
    alert = Alert(alert_id="x", kind="runaway", level="warning", message="It grows", raised_at=NOW)
    diagnosis = {"tier": 2, "verdict": "urgent", "confidence": 0.9, "provider": "gemini", "at": NOW}
    reasons = [("other", "Elsewhere."), ("x", "A <b>leak</b>."), ("x", "Older.")]
    fake_popover.load_snapshot(make_session("a"), alerts=[alert.model_dump()])
    set_advisor(
        fake_popover,
        diagnoses=[
            diagnosis | {"alert_id": alert_id, "reason": reason} for alert_id, reason in reasons
        ],
    )
    banner = fake_popover.page.get_by_role("region", name="Alert", exact=True)
    expect(banner).to_contain_text("Gemini: Urgent, 90% sure. A <b>leak</b>.")
    fake_popover.get_summary("a").click()
    fake_popover.get_button("Ask about this session").click()
    assert fake_popover.get_last_params("chat.send")["session_id"] == "a"
    expect(fake_popover.page.get_by_role("heading", name="Chat")).to_be_visible()
    fake_popover.get_button("Ask about this alert").click()
    assert fake_popover.get_last_params("chat.send")["alert_id"] == "x"
    fake_popover.get_button("Machine").click()
    expect(fake_popover.page.get_by_role("region", name="Alerts")).to_contain_text("A <b>leak</b>.")


def test_budget_hidden_while_advisor_off(fake_popover):
    budget = fake_popover.page.get_by_role("group", name="Advisor's budget")
    fake_popover.load_snapshot()
    set_advisor(fake_popover)
    expect(budget).to_contain_text("12.3¢ of 50¢")
    set_advisor(fake_popover, budget=BUDGET | {"level": "paused"})
    expect(budget).to_contain_text("used up")
    set_advisor(fake_popover, enabled=False)
    expect(budget).to_be_hidden()
