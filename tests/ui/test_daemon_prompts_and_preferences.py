"""Prompts, jumps, history and preferences against a real daemon."""

import tomllib

from playwright.sync_api import expect

from support import claude
from support.approval_hook import ApprovalHook
from support.claude import ClaudeSession
from support.sandbox import wait_until
from support.ssh import needs_sshd, start_ssh_host


def request_permission(session, command):
    return ApprovalHook(session, "Bash", {"command": command})


def test_prompt_jump_explanation_and_history(popover, daemon):
    output_path = daemon.root / "opened"
    daemon.install_program("xdg-terminal-exec", f"pwd > {output_path}")
    session = ClaudeSession(daemon).write(claude.make_prompt(), claude.make_tool_use())
    session.report("waiting", "permission prompt")
    card = popover.get_card(session.id)
    expect(card).to_contain_text("Needs permission")

    hook = request_permission(session, "make install")
    expect(card).to_contain_text("make install")
    popover.get_button("Allow").click()
    expect(card).to_contain_text("Allowed")
    assert hook.wait_for_decision() == {"behavior": "allow"}

    popover.get_button("Jump").click()
    expect(popover.page.get_by_text("Could not jump.")).to_be_visible()
    popover.get_button("Open its folder in a terminal").click()
    popover.wait_for_relay()
    assert str(session.cwd) in wait_until(lambda: output_path.exists() and output_path.read_text())

    card.get_by_role("button").first.click()
    card.get_by_text("Why this state").click()
    expect(card).to_contain_text(f"Process {session.process.pid} runs.")

    request_permission(session, "make clean")
    card.get_by_role("button").first.hover()
    expect(popover.get_button("Deny")).to_be_visible()
    session.report("busy")
    expect(popover.get_button("Deny")).to_be_hidden()

    popover.get_button("History").click()
    expect(popover.page.get_by_role("region", name="By model")).to_contain_text("claude-haiku")
    expect(popover.page.get_by_role("region", name="Timeline")).to_contain_text("waited")
    popover.choose("Diagnostics")
    expect(popover.page.get_by_role("region", name="Sources")).to_contain_text("scannerworking")


@needs_sshd
def test_remote_prompt_and_lost_host(popover, daemon):
    with start_ssh_host(daemon) as sshd:
        sshd.remote.start_daemon()
        daemon.configure('[hosts.box]\nssh = "box"\n')
        session = ClaudeSession(sshd.remote).write(claude.make_prompt(), claude.make_tool_use())
        session.report("waiting", "permission prompt")
        card = popover.get_card(f"{session.id}@box")
        expect(card).to_contain_text("Needs permission")
        hook = request_permission(session, "make install")
        popover.get_button("Allow").click()
        expect(card).to_contain_text("Allowed")
        assert hook.wait_for_decision() == {"behavior": "allow"}
        for sandbox in (daemon, sshd.remote):
            assert [entry["event"] for entry in sandbox.call("audit.list")["entries"]] == [
                "attempted",
                "approved",
            ]

        popover.page.mouse.move(0, 0)
        (sshd.key_directory / "authorized_keys").unlink()
        sshd.list_logins()[0].kill()
        expect(card).to_contain_text("Stale: needs permission")
        popover.get_button("Out of reach: box").click()
        expect(popover.page.get_by_role("region", name="Other hosts")).to_contain_text(
            "ssh-copy-id"
        )


def test_preferences_validate_and_save(popover, daemon):
    def read_config_section(section):
        popover.wait_for_relay()
        return tomllib.loads(daemon.paths.config.read_text()).get(section, {})

    page = popover.page
    daemon.configure("[thresholds]\nmemory_warnin = 70\n")
    config_error = page.get_by_text("Your config edit was not applied")
    expect(config_error).to_contain_text("memory_warnin")
    daemon.configure("# Mine\n[ui]\ndropdown_width = 450 # roomy\n")
    popover.choose("Preferences")
    width = page.get_by_role("textbox", name="Panel size, width")
    expect(width).to_have_value("450")
    expect(config_error).to_be_hidden()
    popover.get_button("Dots").click()
    expect(popover.get_button("Dots")).to_have_attribute("aria-pressed", "true")

    width.fill("20")
    width.press("Enter")
    expect(page.get_by_text("Not saved")).to_have_text(
        "Not saved: it should be at least 300, not 20."
    )
    expect(page.get_by_text("Not saved")).to_contain_text("it should be at least 300")
    page.get_by_role("switch", name="Show costs").click()
    expect(page.get_by_role("switch", name="Show costs")).not_to_be_checked()
    expect(width).to_have_value("450")
    width.fill("520")
    width.press("Tab")
    expect(page.get_by_text("Not saved")).to_be_hidden()
    expected = {"dropdown_width": 520, "glyph_style": "dots", "show_costs": False}
    wait_until(lambda: read_config_section("ui") == expected)
    assert "520 # roomy" in daemon.paths.config.read_text()

    page.get_by_role("textbox", name="Protect a process").fill("postgres")
    page.keyboard.press("Enter")
    wait_until(lambda: "postgres" in read_config_section("safety").get("protected_processes", []))
    dialog = page.get_by_role("dialog")
    confirmation_switch = page.get_by_role("switch", name="Ask before stopping anything")
    confirmation_switch.click()
    expect(dialog).to_contain_text("safety.require_confirmation to false")
    popover.get_button("Cancel").click()
    assert "require_confirmation" not in read_config_section("safety")
    confirmation_switch.click()
    popover.get_button("Act without asking").click()
    expect(dialog).to_contain_text("is changed")
    dialog.get_by_role("button", name="Close").click()
    expect(confirmation_switch).not_to_be_checked()
    confirmation_switch.click()
    expect(confirmation_switch).to_be_checked()

    page.get_by_text("never stopped automatically").click()
    popover.get_button("Stop protecting postgres").click()
    dialog.get_by_role("button", name="Stop protecting postgres").click()
    wait_until(lambda: "postgres" not in read_config_section("safety")["protected_processes"])


def test_invalid_preference_is_explained(popover, daemon):
    def submit_value(field_name, text):
        field = popover.page.get_by_role("textbox", name=field_name)
        field.fill(text)
        field.press("Enter")
        return popover.page.locator(".preference", has=field).get_by_role("alert")

    popover.choose("Preferences")
    expect(submit_value("Refresh every", "2 s")).to_have_text(
        "Not saved: it should be a valid number, not '2 s'. Leave out the unit."
    )
    expect(submit_value("Memory, warning", "99")).to_contain_text("Not saved: warning (99)")

    # An error elsewhere in the file must not be attributed to the field's value.
    daemon.configure("[ui]\ndropdown_height = 1\n")
    expect(submit_value("Panel size, width", "500")).to_contain_text("ui.dropdown_height")


def test_undo_dismissal(popover, daemon):
    session = ClaudeSession(daemon).write(claude.make_prompt(), claude.make_answer("Shall I push?"))
    undo_message = popover.page.get_by_text("Dismissed api")

    def undo_on_card():
        popover.page.keyboard.press("Enter")
        popover.get_button("Undo dismissal").click()

    for undo in (
        lambda: popover.page.keyboard.press("Control+z"),
        popover.get_button("Undo").click,
        undo_on_card,
    ):
        popover.wait_until_armed(session.id)
        popover.page.keyboard.press("Delete")
        expect(undo_message).to_be_visible()
        session.expect(dismissed=True, need=None)
        undo()
        expect(undo_message).to_be_hidden()
        session.expect(dismissed=False, need="question")
