"""Pure functions that compute the tray's view from the daemon's state."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto

from irrlicht_ipc import __version__
from irrlicht_ipc.appearance import count_looks, format_look_count
from irrlicht_ipc.formatting import describe_gaps
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.daemon import Settings
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.machine import Level
from irrlicht_ipc.models.sessions import Session

TOOLTIP_HEADING = "Irrlicht"


class Glyph(StrEnum):
    """A symbol in the icon: a session's `look`, or the marker for incomplete data."""

    WAITING = auto()
    ERROR = auto()
    WORKING = auto()
    FINISHED = auto()
    READY = auto()
    INCOMPLETE = auto()


class StatusColour(Enum):
    """The colour of the machine status strip."""

    GREEN = auto()
    AMBER = auto()
    RED = auto()
    BLUE = auto()
    GREY = auto()


@dataclass(frozen=True)
class IconState:
    """Everything that determines the icon's image."""

    status_colour: StatusColour
    glyphs: tuple[Glyph, ...] = ()
    as_dots: bool = False


@dataclass(frozen=True)
class View:
    """The icon, tooltip and popover size that the tray displays."""

    icon_state: IconState
    tooltip_body: str
    icon_visible: bool = True
    popover_size: tuple[int, int] = (400, 640)

    @property
    def tooltip(self) -> str:
        return format_tooltip(self.tooltip_body)


def format_tooltip(body: str) -> str:
    """Return the heading and `body` as one string, or an empty string if `body` is empty."""
    return f"{TOOLTIP_HEADING}: {body}" if body else ""


def build_offline_view(icon_visible: bool = True) -> View:
    """Return the view for when the daemon is unreachable."""
    return View(IconState(StatusColour.GREY), "the daemon is not running", icon_visible)


def build_online_view(
    sessions: Mapping[str, Session],
    level: Level,
    alerts: Iterable[Alert],
    is_advisor_busy: bool,
    settings: Settings,
    gaps: Sequence[DataGap],
) -> View:
    """Return the view for the daemon's current state. `level` is the machine's health level."""
    counts = count_looks(session.look for session in sessions.values() if session.counted)
    glyphs = tuple(Glyph(look) for look, count in counts.items() for _ in range(count))
    summary = ", ".join(format_look_count(look, count) for look, count in counts.items())
    alert = _find_top_alert(alerts)
    local_gap_kinds = {gap.kind for gap in gaps if not gap.host}
    if not summary:
        summary = "sessions unknown" if "sessions" in local_gap_kinds else "no active sessions"
    machine_summary = "machine unknown" if "machine" in local_gap_kinds else f"machine {level}"
    tooltip_body = f"{summary} · {alert.message if alert else machine_summary}"
    ui_settings = settings.config["ui"]
    style = ui_settings.get("glyph_style")
    visible_glyphs = glyphs[:1] if style == "single" else glyphs
    status_colour = _select_status_colour(level, alert, is_advisor_busy)
    if status_colour is StatusColour.GREEN and "machine" in local_gap_kinds:
        status_colour = StatusColour.GREY
    if gaps:
        visible_glyphs = (Glyph.INCOMPLETE, *visible_glyphs)
        tooltip_body += f"\n{describe_gaps(gap.message for gap in gaps)}"
    return View(
        IconState(status_colour, visible_glyphs, as_dots=style == "dots"),
        tooltip_body,
        ui_settings["show_menu_bar_icon"],
        (ui_settings["dropdown_width"], ui_settings["dropdown_height"]),
    )


def add_version_hint(view: View, daemon_version: str) -> View:
    """Return `view` with a restart hint if `daemon_version` differs from the tray's version.

    An upgrade replaces the files but does not restart running processes.
    """
    if daemon_version == __version__:
        return view
    hint = f"The tray is version {__version__} and the daemon {daemon_version}: restart the older"
    return replace(view, tooltip_body=f"{view.tooltip_body}\n{hint}")


def _find_top_alert(alerts: Iterable[Alert]) -> Alert | None:
    """Return the alert of the popover's banner, ignoring snoozed and `watching` alerts."""
    active_alerts = (
        alert for alert in alerts if alert.level != "watching" and alert.snoozed_until is None
    )
    return min(
        active_alerts,
        key=lambda alert: (alert.level != "critical", alert.suggestion is None, alert.raised_at),
        default=None,
    )


def _select_status_colour(level: Level, alert: Alert | None, advising: bool) -> StatusColour:
    if level == "critical" or (alert and alert.level == "critical"):
        return StatusColour.RED
    if advising:
        return StatusColour.BLUE
    return StatusColour.AMBER if alert or level == "elevated" else StatusColour.GREEN
