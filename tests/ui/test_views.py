"""Every view in full scenarios: its content, accessibility, access levels and navigation."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from irrlicht_ui import INDEX
from ui.samples import NOW, make_session
from ui.scenarios import (
    CLICK_THROUGH,
    EDGE_CASE_NAMES,
    SCENARIOS,
    VIEWS,
    build_script,
    make_orchestrator,
    make_scenario,
    make_usage_report,
    make_usage_row,
)

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"
# Without a scope, it audits only the current view or dialog, since the frame is always the same.
RUN_AXE = """async ([scope, options]) => {
    const front = document.querySelector("dialog[open]") ?? ".views > :not([inert])";
    const brief = { resultTypes: ["violations"], preload: false, selectors: false };
    const { violations } = await axe.run(scope ?? front, { ...brief, ...options });
    return violations
        .filter(({ impact }) => impact === "serious" || impact === "critical")
        .flatMap(({ id, nodes }) => nodes.map((n) => `${id}: ${n.failureSummary} ${n.html}`));
}"""
FIND_OVERFLOWING = """() =>
    [document.body, ...document.querySelectorAll(".scroller:not([inert] *)")]
    .filter((el) => el.scrollWidth > el.clientWidth && el.dataset.document !== "markdown")
    .map((el) => el.className)"""
# The clicks that open each view, starting from the previous one.
STEPS_TO_NEXT_VIEW = {
    "sessions": [],
    "card": VIEWS["card"],
    "finished": VIEWS["finished"],
    "tail": ["Tail"],
    "machine": VIEWS["machine"],
    "history": VIEWS["history"],
    "incidents": [".history-incidents"],
    "incident": [".incident-link"],
    "markdown": VIEWS["markdown"][-1:],
    "report": [".dialog[open] button", *VIEWS["report"][-1:]],
    "learned": [".dialog[open] button", *VIEWS["learned"]],
    "forget_dialog": VIEWS["forget_dialog"][2:],
    "menu": [".dialog[open] button", "Menu"],
    "preferences": VIEWS["preferences"][1:],
    "safety_change": VIEWS["safety_change"][2:],
    "diagnostics": ["Cancel", *VIEWS["diagnostics"]],
    "chat": VIEWS["chat"],
    "disclosure": VIEWS["disclosure"][1:],
}
# Traverses the page with arrow keys, and returns the controls that they never focus.
FIND_UNREACHABLE = """(within) => {
    const seen = new Set();
    const press = (key) => {
        const event = new KeyboardEvent("keydown", { key, bubbles: true, cancelable: true });
        document.activeElement.dispatchEvent(event);
        return document.activeElement;
    };
    const scope = document.querySelector("dialog[open]") ?? document.querySelector(within);
    const all = [...scope.querySelectorAll("button, input, summary")].filter(
        (el) => el.checkVisibility({ visibilityProperty: true }) && !el.disabled,
    );
    for (all[0] && seen.add(all[0]); [...seen].some((el) => !el.explored); ) {
        const from = [...seen].find((el) => !el.explored);
        from.explored = true;
        for (const key of ["ArrowDown", "ArrowUp", "ArrowRight", "ArrowLeft"]) {
            if (from.matches(".summary") && /Left|Right/.test(key)) continue;
            from.focus();
            from.setSelectionRange?.(...Array(2).fill(key === "ArrowLeft" ? 0 : 999));
            for (let tries = 0; tries < 20 && press(key) === from; tries++);
            if (scope.contains(document.activeElement)) seen.add(document.activeElement);
        }
    }
    for (const el of seen) delete el.explored;
    return all.filter((el) => !seen.has(el)).map((el) => el.outerHTML.slice(0, 120));
}"""


@pytest.fixture
def load_scenario(tab):
    def load_scenario(responses, *steps, width=400):
        tab.page.set_viewport_size({"width": width, "height": 500})
        tab.page.mouse.move(0, 0)
        tab.page.goto(INDEX.as_uri())
        tab.page.evaluate(build_script(responses, steps))
        return tab.page

    tab.errors = []
    yield load_scenario
    tab.page.emulate_media(color_scheme="null")
    assert tab.errors == []


def trim_protected_names(responses):
    """Keep three of the protected names: the others add audit time and no coverage."""
    del responses["events.subscribe"]["settings"]["config"]["safety"]["protected_processes"][3:]
    return responses


def visit_each_view(page):
    assert STEPS_TO_NEXT_VIEW.keys() == VIEWS.keys()
    for view, steps in STEPS_TO_NEXT_VIEW.items():
        page.evaluate(CLICK_THROUGH, steps)
        yield view


def get_region(page, name):
    return page.get_by_role("region", name=name, exact=True)


@pytest.mark.skipif(not AXE.exists(), reason="needs axe-core: run `npm ci`")
@pytest.mark.slow
def test_axe_finds_no_serious_violation(load_scenario):
    def run_audit(scope):
        page.emulate_media(color_scheme="light")
        violations = page.evaluate(RUN_AXE, [scope, {}])
        page.emulate_media(color_scheme="dark")
        return violations + page.evaluate(RUN_AXE, [scope, {"runOnly": "color-contrast"}])

    page = load_scenario(
        trim_protected_names(
            make_scenario(5, crisis=True, orchestrator=make_orchestrator(stale=True))
        )
    )
    page.evaluate(AXE.read_text())
    expect(page.get_by_role("button", name="Allow")).to_be_enabled()
    scopes = {"sessions": "html", "menu": ".menu"}
    violations_by_view = {view: run_audit(scopes.get(view)) for view in visit_each_view(page)}
    page.evaluate(CLICK_THROUGH, ["Not now"])
    page.evaluate("irrlicht.receive({method: 'host.offline'})")
    expect(page.get_by_text("The daemon is not running")).to_be_visible()
    violations_by_view["offline"] = run_audit("html")
    assert {view: violations for view, violations in violations_by_view.items() if violations} == {}


def test_narrow_panel_overflow_and_arrow_keys(load_scenario):
    page = load_scenario(
        trim_protected_names(make_scenario(5, EDGE_CASE_NAMES, warned=True)), width=300
    )
    for view in visit_each_view(page):
        assert (view, page.locator("img").count(), page.evaluate(FIND_OVERFLOWING)) == (view, 0, [])
        if view != "menu":  # The menu handles its own keys.
            scope = "body" if view == "sessions" else ".views > :not([inert])"
            assert (view, page.evaluate(FIND_UNREACHABLE, scope)) == (view, [])


def test_unreachable_host_link(load_scenario):
    page = load_scenario(SCENARIOS["hosts"])
    page.get_by_role("button", name="Out of reach: dev").click()
    expect(get_region(page, "Other hosts")).to_contain_text("No answer within 12 s")


def test_browser_access_levels(load_scenario):
    def get_button_texts():
        return " ".join(page.get_by_role("button").all_inner_texts())

    def get_called_methods():
        return set(page.evaluate("sent.map(up => up.message.method)"))

    page = load_scenario(make_scenario(2, crisis=True, access="read"), ".summary")
    expect(page.locator("html")).to_have_attribute("data-access", "read")
    assert [word for word in ("Tail", "Ask", "History") if word not in get_button_texts()] == []
    assert [
        word for word in ("Jump", "Allow", "Stop", "Ignore", "Editor") if word in get_button_texts()
    ] == []
    page.evaluate(CLICK_THROUGH, ["Menu"])
    expect(page.get_by_role("menuitem")).to_have_text(["What it has learned", "Diagnostics"])
    page.evaluate(CLICK_THROUGH, VIEWS["chat"])
    expect(page.get_by_text("irrlicht advisor on")).to_be_visible()
    page.evaluate(CLICK_THROUGH, VIEWS["incident"])
    expect(get_region(page, "Lost sessions")).to_contain_text("claude --resume")
    assert "Resume" not in get_button_texts()
    assert "prompts.list" not in get_called_methods()

    page = load_scenario(make_scenario(2, crisis=True, access="figures"), ".summary", "Machine")
    assert get_button_texts().split() == ["+1", "Sessions", "Machine"]
    assert get_called_methods() == {"host.ready", "events.subscribe", "alerts.list"}
    untitled = {"session": make_session("n", adapter="codex")}
    page.evaluate(CLICK_THROUGH, ["Sessions"])
    page.evaluate("params => irrlicht.receive({method: 'session_created', params})", untitled)
    expect(page.locator('[data-session="n"] .card-name')).to_have_text("Codex session")


def test_browser_title_counts_waiting(fake_popover):
    waiting = make_session("a", state="waiting", reason="question")
    fake_popover.load_snapshot(waiting)
    assert fake_popover.page.title() == "Irrlicht"
    fake_popover.load_snapshot(waiting, access="read")
    assert fake_popover.page.title() == "(1) Irrlicht"
    fake_popover.notify("host.hidden")
    fake_popover.notify("session_created", session=waiting | {"session_id": "b"})
    assert fake_popover.page.title() == "(2) Irrlicht"
    fake_popover.notify("host.offline")
    assert fake_popover.page.title() == "Irrlicht"


def test_days_use_daemon_time_zone(load_scenario):
    future_report = make_usage_report([make_usage_row("2027-01-17", 62.57)]) | {
        "today": "2027-01-17"
    }
    page = load_scenario(SCENARIOS["twelve"] | {"usage.report day": future_report}, "History")
    today = get_region(page, "By day").get_by_role("img").last
    expect(today).to_have_attribute("title", "Jan 17: ~$62.57")
    expect(page.get_by_role("group", name="Cost today")).to_contain_text("~$62.57")


def test_history_for_selected_period(load_scenario):
    models = make_usage_report(
        [make_usage_row("opus", 3), make_usage_row("home-made", 0, ["home-made"])]
    )
    page = load_scenario(SCENARIOS["twelve"] | {"usage.report model": models}, "History")
    days = get_region(page, "By day").get_by_role("img")
    amounts = [label.split(": ")[1] for label in days.evaluate_all("all => all.map(d => d.title)")]
    assert amounts == ["~$24.90", "~$19.20", "~$8.50", "nothing", "~$0.40", "~$31.07", "~$12.40"]
    expect(get_region(page, "By model").get_by_role("listitem")).to_have_text(
        ["opus~$3.00", "home-madeunknown"]
    )
    expect(page.get_by_label("History").get_by_label("Quota")).to_contain_text("resets in 2 h84%")
    timeline = get_region(page, "Timeline")
    expect(timeline).to_contain_text("Waited 48 min for you")
    expect(timeline.get_by_role("listitem").nth(1)).to_contain_text("waited 3 min")
    page.evaluate(CLICK_THROUGH, ["Show all 12", "30 days"])
    expect(timeline.get_by_role("listitem")).to_have_count(12)
    expect(days).to_have_count(30)
    params_script = "method => sent.findLast(up => up.message.method === method).message.params"
    assert page.evaluate(params_script, "usage.report")["days"] == 30
    assert (
        page.evaluate(params_script, "sessions.timeline")["since"] == make_usage_report([])["since"]
    )

    costs_off = {"settings": {"config": {"ui": {"show_costs": False}}}}
    page.evaluate("params => irrlicht.receive({method: 'settings_updated', params})", costs_off)
    expect(get_region(page, "History")).not_to_contain_text("$")
    expect(get_region(page, "By model")).to_contain_text("3M")


def test_failing_source_is_first(load_scenario):
    page = load_scenario(SCENARIOS["crisis"], *VIEWS["diagnostics"])
    expect(get_region(page, "Sources").get_by_role("listitem").first).to_have_text(
        "watcher3 restartsfailingOSError: no inotify watch is left"
    )
    expect(get_region(page, "The daemon").get_by_role("definition")).to_have_text(
        ["47 MB", "0.3%", "2 h 30 min"]
    )
    expect(get_region(page, "Hooks and transcripts").get_by_role("listitem")).to_contain_text(
        ["last hook 2 min ago", "3 rows skipped"]
    )


def test_gas_town_grouping(fake_popover):
    waiting = make_session("s0", state="waiting", reason="question")
    fake_popover.load_snapshot(waiting, *(make_session(f"s{index}") for index in range(1, 5)))
    fake_popover.notify("orchestrator_state", orchestrator=make_orchestrator())
    expect(fake_popover.get_card("s1")).to_contain_text("Polecat toast · gt-4f2")
    assert fake_popover.get_rows() == [
        *("Needs you", "s0", "api", "s4"),
        *("Gas Town · town-wide", "s2", "Gas Town · shop", "s3", "s1"),
    ]
    fake_popover.notify(
        "orchestrator_state", orchestrator=make_orchestrator(stale=True, problem="gt is missing")
    )
    expect(fake_popover.session_list).to_contain_text("stale: gt is missing")
    expect(fake_popover.get_card("s0")).to_contain_text("gt-9a1 · stale")
    fake_popover.notify("orchestrator_state", orchestrator=None)
    expect(fake_popover.session_list).not_to_contain_text("Gas Town")


def test_typing_filters_until_escape(fake_popover):
    fake_popover.load_snapshot(
        make_session("a", title="Überweisung"),
        make_session("b", project="web"),
        make_session("child", parent_session_id="b", title="Über uns"),
        make_session("c", adapter="codex", title="Über"),
    )
    fake_popover.press_keys(*"uber", " ", *"CL", "Enter")
    assert fake_popover.get_rows() == ["api", "a", "web", "b", "child"]
    expect(fake_popover.get_summary("a")).to_be_focused()
    fake_popover.press_keys("x")
    expect(fake_popover.session_list).to_contain_text("No session matches")
    fake_popover.press_keys("Escape")
    assert "c" in fake_popover.get_rows()
    assert "host.hide" not in fake_popover.get_sent_methods()
    fake_popover.get_button("Filter by typing").click()
    expect(fake_popover.page.get_by_role("searchbox")).to_be_focused()


def test_refresh_interval_limits_clocks_and_polls(fake_popover):
    def get_elapsed_after(seconds, title):
        fake_popover.set_time(NOW + seconds)
        fake_popover.send_session(make_session("a", title=title, first_seen=NOW))
        expect(fake_popover.get_card("a")).to_contain_text(title)
        return fake_popover.get_card("a").get_by_title("Time since it started").inner_text()

    fake_popover.load_snapshot(make_session("a"))
    fake_popover.receive(fake_popover.make_response("usage.report", result=make_usage_report([])))
    fake_popover.notify("settings_updated", settings={"config": {"ui": {"refresh_seconds": 40}}})
    assert (
        get_elapsed_after(39, "One"),
        fake_popover.get_sent_methods().count("usage.report"),
    ) == ("0 s", 1)
    assert (
        get_elapsed_after(40, "Two"),
        fake_popover.get_sent_methods().count("usage.report"),
    ) == ("40 s", 2)
