import pytest

from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.daemon import Settings
from irrlicht_ipc.models.sessions import Metrics, Session
from irrlicht_tray.drawing import draw_square
from irrlicht_tray.view import Glyph, StatusColour, build_online_view

UI = {"show_menu_bar_icon": True, "dropdown_width": 400, "dropdown_height": 500}


def make_session(state, reason, **fields):
    return Session(
        session_id="s",
        adapter="claude-code",
        state=state,
        reason=reason,
        confidence="high",
        evidence="hook",
        state_since=0,
        first_seen=0,
        updated_at=0,
        metrics=Metrics(),
        **fields,
    )


def make_alert(level, **fields):
    return Alert(alert_id="a", kind="disk", level=level, message=level, raised_at=0, **fields)


def build_view(*sessions, level="healthy", alerts=(), is_advisor_busy=False, **ui):
    settings = Settings(config={"ui": UI | ui}, error=None)
    return build_online_view(
        dict(enumerate(sessions)), level, alerts, is_advisor_busy, settings, []
    )


def test_glyphs_are_sorted_by_urgency():
    view = build_view(
        make_session("finished", "new"),
        make_session("finished", "turn_done"),
        make_session("working", "tool"),
        make_session("finished", "error"),
        make_session("waiting", "permission"),
    )
    assert view.icon_state.glyphs == (
        Glyph.WAITING,
        Glyph.ERROR,
        Glyph.WORKING,
        Glyph.FINISHED,
        Glyph.READY,
    )


def test_subagents_and_idle_sessions_are_omitted():
    view = build_view(
        make_session("working", "tool", parent_session_id="parent"),
        make_session("finished", "turn_done", idle=True),
    )
    assert view.icon_state.glyphs == ()
    assert view.tooltip == "Irrlicht: no active sessions · machine healthy"


def test_tooltip_counts_each_state():
    working = make_session("working", "tool")
    view = build_view(working, make_session("waiting", "plan"), working, level="elevated")
    assert view.tooltip == "Irrlicht: 1 needs you, 2 working · machine elevated"


@pytest.mark.parametrize(
    ("alerts", "expected_colour", "expected_text"),
    [
        ([make_alert("watching")], StatusColour.GREEN, "machine healthy"),
        ([make_alert("warning")], StatusColour.AMBER, "warning"),
        ([make_alert("warning"), make_alert("critical")], StatusColour.RED, "critical"),
        (
            [make_alert("critical", snoozed_until=9), make_alert("warning")],
            StatusColour.AMBER,
            "warning",
        ),
    ],
)
def test_top_alert_sets_colour_and_tooltip(alerts, expected_colour, expected_text):
    view = build_view(alerts=alerts)
    assert (view.icon_state.status_colour, view.tooltip) == (
        expected_colour,
        f"Irrlicht: no active sessions · {expected_text}",
    )


@pytest.mark.parametrize(
    ("level", "is_advisor_busy", "expected_colour"),
    [
        ("healthy", False, StatusColour.GREEN),
        ("elevated", False, StatusColour.AMBER),
        ("critical", False, StatusColour.RED),
        ("healthy", True, StatusColour.BLUE),
        ("elevated", True, StatusColour.BLUE),
        ("critical", True, StatusColour.RED),
    ],
)
def test_busy_advisor_is_blue_unless_critical(level, is_advisor_busy, expected_colour):
    assert (
        build_view(level=level, is_advisor_busy=is_advisor_busy).icon_state.status_colour
        == expected_colour
    )


def test_single_and_dots_glyph_styles():
    sessions = make_session("working", "tool"), make_session("waiting", "plan")
    assert build_view(*sessions, glyph_style="single").icon_state.glyphs == (Glyph.WAITING,)
    shapes, dots = (
        build_view(*sessions, glyph_style=style).icon_state for style in ("shapes", "dots")
    )
    assert dots.glyphs == shapes.glyphs
    assert draw_square(dots, 1).tobytes() != draw_square(shapes, 1).tobytes()
