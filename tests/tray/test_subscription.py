"""The tray's subscription, against a fake daemon, since real advisor requests end too quickly."""

import json
import socket
import threading

from irrlicht_ipc import __version__
from irrlicht_tray.subscription import watch_views
from irrlicht_tray.view import StatusColour

GAUGE = {"level": "healthy", "used_pct": 1, "used_bytes": 1, "total_bytes": 100}
LOAD = {"level": "healthy", "avg_1m": 0, "avg_5m": 0, "avg_15m": 0, "cores": 1}
HEALTH = {"level": "healthy", "memory": GAUGE, "swap": GAUGE, "load": LOAD, "sampled_at": 0}


def make_settings(visible=True, width=400):
    ui = {"show_menu_bar_icon": visible, "dropdown_width": width, "dropdown_height": 500}
    return {"config": {"ui": ui}, "error": None}


def make_advisor_status(busy):
    spent = {"spent_cents": 0, "limit_cents": 50, "free_requests": 0, "free_requests_limit": 9}
    budget = {"level": "ok", "resets_at": 0, **spent}
    empty = {"tool_requests": [], "diagnoses": [], "problems": {}}
    return {"enabled": True, "busy": busy, "budget": budget, **empty}


def collect_views(sandbox, *notifications, busy=False, version=__version__):
    """Return every view from the subscription until the disconnect."""
    snapshot = {"version": version, "sessions": [], "health": HEALTH, "settings": make_settings()}
    snapshot |= {
        "quotas": [],
        "alerts": [],
        "orchestrator": None,
        "advisor": make_advisor_status(busy),
    }

    def serve():
        with listener.accept()[0] as peer, peer.makefile("rw", buffering=1) as lines:
            reply = {"id": json.loads(lines.readline())["id"], "result": snapshot}
            print(json.dumps(reply), file=lines, flush=True)
            for method, params in notifications:
                print(json.dumps({"method": method, "params": params}), file=lines, flush=True)

    path = sandbox.root / "fake.sock"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        threading.Thread(target=serve).start()
        views = []
        for view in watch_views(path):
            views.append(view)
            if view.icon_state.status_colour is StatusColour.GREY:
                break
    return views


def list_status_colours(views):
    return [view.icon_state.status_colour for view in views]


def test_irrelevant_update_yields_no_view(sandbox):
    views = collect_views(
        sandbox,
        ("health_updated", {"health": HEALTH | {"sampled_at": 1}}),
        ("advisor_updated", make_advisor_status(busy=False)),
        ("health_updated", {"health": HEALTH | {"level": "critical"}}),
    )
    assert list_status_colours(views) == [StatusColour.GREEN, StatusColour.RED, StatusColour.GREY]


def test_blue_while_advisor_is_busy(sandbox):
    views = collect_views(
        sandbox,
        ("advisor_updated", make_advisor_status(busy=False)),
        ("advisor_updated", make_advisor_status(busy=True)),
        busy=True,
    )
    assert list_status_colours(views) == [
        StatusColour.BLUE,
        StatusColour.GREEN,
        StatusColour.BLUE,
        StatusColour.GREY,
    ]


def test_alert_colours_icon_until_resolved(sandbox):
    alert = {"alert_id": "a", "kind": "disk", "level": "warning", "message": "", "raised_at": 0}
    views = collect_views(
        sandbox,
        ("alert_raised", {"alert": alert}),
        ("alert_raised", {"alert": alert | {"level": "critical"}}),
        ("alert_resolved", {"alert": alert}),
    )
    assert list_status_colours(views) == [
        StatusColour.GREEN,
        StatusColour.AMBER,
        StatusColour.RED,
        StatusColour.GREEN,
        StatusColour.GREY,
    ]


def test_hidden_icon_stays_hidden_after_disconnect(sandbox):
    views = collect_views(
        sandbox, ("settings_updated", {"settings": make_settings(visible=False, width=600)})
    )
    assert [view.icon_visible for view in views] == [True, False, False]
    assert [view.popover_size[0] for view in views] == [400, 600, 400]


def test_tooltip_reports_version_mismatch(sandbox):
    assert "the daemon 99.0: restart" in collect_views(sandbox, version="99.0")[0].tooltip


def test_tooltip_omits_matching_version(sandbox):
    assert "version" not in collect_views(sandbox)[0].tooltip
