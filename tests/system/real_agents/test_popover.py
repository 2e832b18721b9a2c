"""The real Claude Code, as its card in the page shows it, and answered from there."""

import pytest
from playwright.sync_api import expect

from support.browser import connect_popover, launch_chromium
from support.model_server.tags import AFTER_TOOL, CHOICE
from support.sandbox import WAIT_TIMEOUT_S
from system.real_agents.clis import ClaudeCode
from system.real_agents.test_install import install
from system.real_agents.test_prompts import PERMISSION_DIALOG, get_tool_results

COMMAND = "touch made.txt"

expect.set_options(timeout=WAIT_TIMEOUT_S * 1000)


@pytest.fixture
def popover(daemon):
    with launch_chromium() as tab, connect_popover(tab, daemon) as popover:
        yield popover


@pytest.fixture
def cli(daemon, tmux, model):
    """With the hook that waits for an answer."""
    cli = ClaudeCode(tmux, model)
    (cli.home / ".claude").mkdir(exist_ok=True)
    install(cli, "--approve")
    return cli


def expect_card(card, mark, text):
    expect(card.get_by_role("img", name=mark)).to_be_visible()
    expect(card).to_contain_text(text)


def test_card_shows_each_state(popover, tmux, model):
    cli = ClaudeCode(tmux, model)
    terminal = cli.start()
    terminal.submit("first #hold")
    card = popover.get_card(cli.wait_for_session_id("first #hold"))
    expect_card(card, "working", "Thinking")
    model.release()
    expect_card(card, "finished", "Done")

    terminal.submit(f"second #shell{{{COMMAND}}}")
    terminal.wait_for("Do you want to proceed")
    expect_card(card, "waiting", COMMAND)

    terminal.press_until("Enter", AFTER_TOOL)
    expect_card(card, "finished", "Done")

    cli.quit(terminal)
    expect_card(card, "exited", "Exited")


def test_prompts_are_answered_from_card(popover, cli, model):
    def answer_from_card(request, shown, choice):
        terminal.submit(request)
        card = popover.get_card(cli.wait_for_session_id(request.split()[0] + " #"))
        expect(card.locator(".reply")).to_contain_text(shown)
        card.locator(".reply").get_by_role("button", name=choice).click()
        popover.page.mouse.move(0, 0)
        expect_card(card, "finished", "Done")

    terminal = cli.start()
    answer_from_card(f"first #shell{{{COMMAND}}}", COMMAND, "Allow")
    assert (cli.cwd / "made.txt").exists()
    assert PERMISSION_DIALOG not in terminal.capture_screen()

    answer_from_card("second #shell{touch refused.txt}", "touch refused.txt", "Deny")
    assert "The user denied this" in get_tool_results(model)
    assert not (cli.cwd / "refused.txt").exists()

    answer_from_card("third #choose", CHOICE, "Blue")
    assert "Blue" in get_tool_results(model)


def test_late_click_reaches_no_later_prompt(popover, cli):
    allow, mouse = popover.get_button("Allow"), popover.page.mouse
    terminal = cli.start()
    terminal.submit(f"first #shell{{{COMMAND}}}")
    card = popover.get_card(cli.wait_for_session_id("first #shell"))
    expect(allow).to_be_enabled()
    allow.hover()
    mouse.down()
    terminal.press_until("Enter", AFTER_TOOL)
    expect(card).to_contain_text("No longer open")
    expect(allow).to_be_hidden()

    terminal.submit("second #shell{touch later.txt}")
    expect(card.locator(".reply")).to_contain_text("touch later.txt")
    expect(allow).to_be_enabled()
    mouse.up()
    popover.wait_for_frame()
    assert "prompts.answer" not in popover.get_sent_methods()

    terminal.press_until("Escape", "Interrupted")
    expect(allow).to_be_hidden()
    assert [path.name for path in cli.cwd.glob("*.txt")] == ["made.txt"]
