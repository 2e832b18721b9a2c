"""The page against a real daemon whose tasks keep failing."""

from playwright.sync_api import expect

from support import claude, faults
from support.browser import connect_popover
from support.claude import ClaudeSession
from support.faults import start_faulty_daemon, wait_for_gaps


def test_cost_is_unknown_until_recovery(tab, sandbox):
    session = ClaudeSession(sandbox).write(claude.make_prompt(), claude.make_answer())
    flag = start_faulty_daemon(sandbox, faults.SQLITE)
    with connect_popover(tab, sandbox) as popover:
        banner = popover.page.get_by_role("region", name="Incomplete data")
        cost_today = popover.page.get_by_role("group", name="Cost today")
        expect(banner).to_contain_text("irrlicht doctor")
        expect(popover.get_card(session.id)).to_contain_text("cost unknown")
        expect(cost_today).to_contain_text("unknown")
        popover.get_button("History").click()
        by_day = popover.page.get_by_role("region", name="By day")
        expect(by_day).to_contain_text("The cost is unknown")

        flag.unlink()
        wait_for_gaps(sandbox)
        expect(banner).to_be_hidden()
        expect(cost_today).to_contain_text("$")
        expect(by_day).to_contain_text("$")


def test_empty_list_is_not_stated_as_fact(tab, sandbox):
    start_faulty_daemon(sandbox, faults.PROCESS_SCAN)
    with connect_popover(tab, sandbox) as popover:
        expect(popover.page.get_by_role("heading", name="Sessions are unknown")).to_be_visible()
        expect(popover.page.get_by_text("No agents running")).to_be_hidden()
