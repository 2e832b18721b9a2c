"""The page against a real daemon."""

import pytest
from playwright.sync_api import expect

from support import claude
from support.claude import ClaudeSession
from support.sandbox import wait_until


def test_session_lifecycle(popover, daemon):
    expect(popover.page.get_by_role("group", name="Memory")).to_contain_text("GB")
    user_prompt = claude.make_prompt("Why is <b>this</b> slow?")
    session = ClaudeSession(daemon).write(
        user_prompt, claude.make_title("Ship"), claude.make_tool_use()
    )
    card = popover.get_card(session.id)
    expect(card.get_by_role("img", name="working")).to_be_visible()
    for text in ("Ship", "pytest", "Claude · haiku 4.5", "25% context", session.id[:8]):
        expect(card).to_contain_text(text)

    session.report("waiting", "permission prompt")
    expect(card).to_contain_text("Needs permission")
    expect(popover.page.get_by_role("heading", name="Needs you")).to_be_visible()

    session.write(claude.make_tool_result(), claude.make_answer()).report("idle")
    expect(card).to_contain_text("Done")

    output_path = daemon.root / "opened"
    daemon.install_program("code", f'echo "$@" > {output_path}')
    card.get_by_role("button").first.click()
    popover.get_button("Open in editor").click()
    popover.wait_for_relay()
    assert str(session.cwd) in wait_until(lambda: output_path.exists() and output_path.read_text())

    popover.get_button("Tail").click()
    log = popover.page.get_by_role("log", name="Conversation")
    expect(log).to_contain_text("Why is <b>this</b> slow?")
    session.write(claude.make_answer("An index is missing."))
    expect(log).to_contain_text("An index is missing.")
    popover.get_button("Back to sessions").click()
    session.exit()
    expect(card).to_contain_text("Exited")


@pytest.fixture
def sessions_with_children(sandbox):
    """Two sessions with a child process each. A daemon started later finds them at once."""
    session, exiting_session = (
        ClaudeSession(sandbox, name).write(claude.make_prompt()) for name in ("api", "web")
    )
    session.run_shell_command("sleep 600; touch returned")
    exiting_session.run_shell_command("tail -f /dev/null &")
    return session, exiting_session


def test_stop_child_and_clean_up_leftover(sessions_with_children, popover, daemon):
    session, exiting_session = sessions_with_children
    for parent in (exiting_session, session):
        popover.get_card(parent.id).get_by_role("button").click()
    expect(popover.get_button("Stop tail")).to_be_visible()
    exiting_session.exit()

    popover.get_button("Stop sleep").click()
    dialog = popover.page.get_by_role("dialog")
    expect(dialog).to_contain_text("The agent keeps running")
    assert not (session.cwd / "returned").exists()
    dialog.get_by_role("button", name="Stop sleep").click()
    expect(dialog).to_contain_text("Stopped 1 process")
    expect(dialog).to_contain_text(f"cd {session.cwd} && sleep 600")
    wait_until((session.cwd / "returned").exists)
    assert session.process.poll() is None
    dialog.get_by_role("button", name="Close").click()

    popover.get_button("Machine").click()
    for label in ("Keep tail", "Release tail", "Clean up all"):
        popover.get_button(label).click()
    dialog.get_by_role("button", name="Clean up all").click()
    expect(dialog).to_contain_text("Stopped 1 process")
    wait_until(lambda: not daemon.call("leftovers.list")["leftovers"])


def test_reconnect_after_daemon_restart(popover, daemon):
    session = ClaudeSession(daemon).write(claude.make_prompt())
    card = popover.get_card(session.id)
    expect(card).to_be_visible()
    chat_input = popover.page.get_by_role("textbox", name="Ask about your")
    chat_input.fill("What uses")

    daemon.kill_daemon()
    expect(popover.page.get_by_text("The daemon is not running")).to_be_visible()
    expect(card).to_be_hidden()
    session.write(claude.make_answer())
    daemon.start_daemon()

    expect(card).to_contain_text("Done")
    expect(card).to_be_visible()
    expect(chat_input).to_have_value("What uses")
    chat_input.fill("What uses memory?")
    chat_input.press("Enter")
    log = popover.page.get_by_role("log", name="Messages")
    expect(log).to_contain_text("What uses memory?")
    expect(log).to_contain_text("From measurements, no AI")
    expect(chat_input).to_have_value("")
