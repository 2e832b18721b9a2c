"""Post-mortems, lost sessions, bug reports, learned data and GPUs."""

import json
import re
import time

from playwright.sync_api import expect

from support import stored_incidents as stored
from support.browser import connect_popover
from support.sandbox import wait_until
from ui import incident_samples
from ui.samples import GB, STOP, make_alert, make_session
from ui.scenarios import PLAIN_NAMES

UNSEEN = incident_samples.make_shutdown(PLAIN_NAMES, seen=False)


def get_region(popover, name):
    return popover.page.get_by_role("region", name=name, exact=True)


def store_unclean_shutdown(sandbox):
    """Write the state that the daemon stores after it detects an unclean shutdown."""
    common_fields = {"cwd": str(sandbox.root), "last_seen_at": time.time(), "lost": True}
    lost_sessions = [
        stored.make_session(
            session_id=name, project=name, command=f"codex resume {name}", **common_fields
        )
        for name in ("one", "two", "three")
    ]
    freeze = stored.make_incident("freeze", kind="shutdown", seen=False, sessions=lost_sessions)
    steady = stored.make_incident("steady", "firefox", [400] * 40, started_at=time.time() - 9000)
    sandbox.configure('[reports.repositories]\nghostty = "ghostty-org/ghostty"')
    (sandbox.paths.state / "blackbox.json").write_text(
        json.dumps({"version": 1, "lost": lost_sessions})
    )
    (sandbox.paths.state / "incidents").mkdir()
    for incident in (freeze, steady):
        path = sandbox.paths.state / f"incidents/{incident.incident_id}.json"
        path.write_text(incident.model_dump_json())


def test_post_mortem_resume_export_and_report(tab, sandbox):
    store_unclean_shutdown(sandbox)
    command_log = sandbox.root / "commands"
    sandbox.install_program("codex", f'echo "codex $*" >>{command_log}; sleep 30')
    run_window = 'shift; exec "$@" >/dev/null 2>&1'
    sandbox.install_program(
        "tmux", f'for _; do [ "$1" = -- ] && {{ ({run_window}) & exit; }}; shift; done'
    )
    sandbox.start_daemon()
    with connect_popover(tab, sandbox) as popover:
        page, dialog = popover.page, popover.page.get_by_role("dialog")
        expect(get_region(popover, "What happened")).to_contain_text("ghostty filled the memory")
        expect(page.get_by_role("img", name="From 54% at")).to_be_visible()
        expect(get_region(popover, "Largest processes")).to_contain_text("culprit")
        popover.wait_for_relay()
        wait_until(lambda: sandbox.call("incidents.get", incident_id="freeze")["seen"])

        page.get_by_role("checkbox", name="two").click()
        popover.get_button("Dismiss three · fix-billing").click()
        popover.get_button("Resume 1").click()
        expect(get_region(popover, "Lost sessions")).to_contain_text("Reopened in tmux")
        expect(page.get_by_role("checkbox")).to_have_count(1)
        assert command_log.read_text().count("codex resume") == 1
        assert "codex resume one" in command_log.read_text()

        popover.get_button("Export as Markdown…").click()
        popover.get_button("Copy").click()
        dialog.get_by_role("button", name="Close").click()
        expect(dialog).to_be_hidden()
        page.get_by_role("textbox").press("ControlOrMeta+v")
        expect(page.get_by_role("textbox")).to_have_value(re.compile("^# ghostty filled"))

        draft = sandbox.call("incidents.draft", incident_id="freeze")
        popover.get_button("Draft a bug report…").click()
        expect(dialog).to_contain_text(draft["body"])
        expect(dialog).to_contain_text("a new issue in ghostty-org/ghostty")
        page.keyboard.press("Enter")
        expect(dialog).to_be_hidden()
        assert "host.open_report" not in popover.get_sent_methods()
        popover.get_button("Draft a bug report…").click()
        popover.get_button("Open on GitHub").click()
        assert popover.get_last_params("host.open_report") == {"url": draft["url"]}
        page.keyboard.press("Escape")

        popover.get_button("Back to history").click()
        page.get_by_role("button", name="firefox filled the memory").click()
        expect(get_region(popover, "Largest processes")).to_contain_text("firefox")
        expect(get_region(popover, "Lost sessions")).to_be_hidden()
        popover.get_button("Draft a bug report…").click()
        expect(dialog).to_contain_text("fits no pattern")
        expect(popover.get_button("Open on GitHub")).to_be_hidden()


def test_shutdown_opens_post_mortem_once(fake_popover):
    def reopen():
        fake_popover.notify("host.hidden")
        fake_popover.notify("host.shown")
        fake_popover.wait_for_frame()

    fake_popover.load_snapshot(make_session("a", state="waiting", reason="question"))
    fake_popover.notify("incident_updated", incident=UNSEEN)
    fake_popover.wait_for_frame()
    assert fake_popover.get_card("a").is_visible()
    reopen()
    assert "incidents.seen" not in fake_popover.get_sent_methods()
    fake_popover.receive(fake_popover.make_response("incidents.get", result=UNSEEN))
    expect(get_region(fake_popover, "What happened")).to_contain_text("The likely cause is pytest")
    assert fake_popover.get_last_params("incidents.seen") == {"incident_id": UNSEEN["incident_id"]}

    fake_popover.receive(
        fake_popover.make_response("recovery.list", result={"sessions": UNSEEN["sessions"]})
    )
    fake_popover.get_button("Choose none").click()
    expect(fake_popover.get_button("Resume")).to_be_disabled()
    fake_popover.page.get_by_role("checkbox", name="api").click()
    fake_popover.get_button("Resume in terminals").dblclick()
    assert fake_popover.get_sent_methods().count("recovery.resume") == 1
    assert fake_popover.get_last_params("recovery.resume") == {
        "session_ids": ["lost1"],
        "where": "terminal",
        "wait_s": 60,
    }
    failure = {"session_id": "lost1", "ok": False, "message": "Its folder is gone."}
    fake_popover.receive(
        fake_popover.make_response("recovery.resume", result={"sessions": [failure]})
    )
    expect(get_region(fake_popover, "Lost sessions")).to_contain_text(
        "api · fix-auth: Its folder is gone."
    )
    reopen()
    assert fake_popover.get_card("a").is_visible()


def test_mark_normal_and_forget(fake_popover):
    dialog, normal_button = (
        fake_popover.page.get_by_role("dialog"),
        fake_popover.get_button("This is normal"),
    )
    fake_popover.load_snapshot(
        alerts=[make_alert("critical", suggestion=STOP), make_alert("warning", can_be_normal=True)]
    )
    assert normal_button.count() == 0
    fake_popover.notify("alert_resolved", alert=make_alert("critical", resolved_at=1))
    normal_button.click()
    assert fake_popover.get_last_params("alerts.accept") == {"alert_id": "warning"}
    fake_popover.notify("settings_updated", settings={"config": {"learning": {"enabled": False}}})
    expect(normal_button).to_be_hidden()

    fake_popover.choose("What it has learned")
    fake_popover.receive(
        fake_popover.make_response("learning.get", result=incident_samples.make_learned_data())
    )
    expect(get_region(fake_popover, "Patterns")).to_contain_text("5 of the 6 hours")
    fake_popover.get_button("Reset all…").click()
    expect(fake_popover.get_button("Cancel")).to_be_focused()
    fake_popover.press_keys("Enter")
    assert "learning.forget" not in fake_popover.get_sent_methods()
    for name, what in (("Slack", "baselines"), ("load", "preferences")):
        fake_popover.get_button(f"Forget {name}").click()
        fake_popover.get_button("Forget").click()
        assert fake_popover.get_last_params("learning.forget") == {"what": what, "name": name}
        fake_popover.receive(
            fake_popover.make_response("learning.forget", error={"code": -32002, "message": "No."})
        )
        expect(dialog).to_contain_text("Not forgotten: No.")
        fake_popover.press_keys("Escape")
    fake_popover.get_button("Reset all…").click()
    fake_popover.get_button("Forget").click()
    assert fake_popover.get_last_params("learning.forget") == {"what": "all", "name": None}
    fake_popover.receive(
        fake_popover.make_response(
            "learning.forget", result=incident_samples.NO_INCIDENTS["learning.get"]
        )
    )
    expect(get_region(fake_popover, "What it has learned")).to_contain_text("Too little data")
    expect(get_region(fake_popover, "Patterns")).to_be_hidden()


def test_gpu_gauges(fake_popover):
    fake_popover.load_snapshot(make_session("s1"))
    assert "gpu.list" not in fake_popover.get_sent_methods()
    fake_popover.get_button("Machine").click()
    shared = {"used_pct": None, "memory_used_bytes": GB, "memory_total_bytes": None}
    gpus = [
        incident_samples.make_gpu(),
        incident_samples.make_gpu(name="Apple M3", processes=[], **shared),
    ]
    fake_popover.receive(fake_popover.make_response("gpu.list", result={"gpus": gpus}))
    expect(fake_popover.page.get_by_role("group", name="GPU")).to_contain_text(
        ["72%", "10 of 24 GB", "Unknown", "1 GBShared with the machine"]
    )
    expect(get_region(fake_popover, "NVIDIA RTX 4090")).to_contain_text("train.py70% GPU · api9 GB")
    fake_popover.set_time(incident_samples.NOW + 5)
    fake_popover.send_session(make_session("s1"))
    fake_popover.receive(fake_popover.make_response("gpu.list", result={"gpus": []}))
    expect(get_region(fake_popover, "Machine details")).not_to_contain_text("GPU")
