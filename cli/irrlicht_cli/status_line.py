"""Renders the line of `irrlicht status` from the raw snapshot."""

import json
from typing import Any
lazy import html

from irrlicht_cli.text import GLYPHS, to_single_line
from irrlicht_ipc.appearance import count_looks
from irrlicht_ipc.formatting import describe_gaps

TIMEOUT_S = 0.5
GAUGES = ("memory", "swap", "load", "disk")
SEVERITY_COLOURS = {"warning": "yellow", "critical": "red"}

Json = dict[str, Any]


def render_status_line(snapshot: Json, output_format: str) -> str:
    """Return the status line for `snapshot` in `output_format`: "tmux", "waybar", or else plain."""
    sessions = [session for session in snapshot.get("sessions", ()) if session["counted"]]
    counts = count_looks(session["look"] for session in sessions)
    parts = []
    for look, count in counts.items():
        glyph, style = GLYPHS[look]
        colour = style.split()[-1]
        parts.append((f"{glyph}{count}", colour))
    paused = snapshot.get("paused", ())
    if paused:
        parts.append((f"‖{len(paused)}", "yellow"))
    stale_hosts = [host["name"] for host in snapshot.get("hosts", ()) if host["stale_since"]]
    if stale_hosts:
        label = stale_hosts[0] if len(stale_hosts) == 1 else len(stale_hosts)
        parts.append((f"?{label}", "brightblack"))
    severity = _find_severity(snapshot)
    if severity:
        parts.append((f"⚠ {_format_cause(snapshot, severity)}", SEVERITY_COLOURS[severity]))
    gaps = snapshot.get("gaps", ())
    if gaps:
        parts.append(("! incomplete: irrlicht doctor", "yellow"))

    line = " ".join(text for text, _ in parts)
    if output_format == "tmux":
        line = " ".join(f"#[fg={colour}]{text}#[default]" for text, colour in parts)
    elif output_format == "waybar":
        notes = [describe_gaps(gap["message"] for gap in gaps)] if gaps else []
        notes += [alert["message"] for alert in snapshot.get("alerts", ())]
        notes += [f"Paused: {pause['subject']}" for pause in paused]
        for session in sessions:
            if session["look"] == "waiting":
                notes.append(f"{session['project']}: {session['question'] or session['label']}")
        classes: list[str] = list(counts)
        if severity:
            classes.append(severity)
        if paused:
            classes.append("paused")
        if gaps:
            classes.append("incomplete")
        tooltip = "\n".join(html.escape(to_single_line(note)) for note in notes)
        line = json.dumps(
            {"text": line, "tooltip": tooltip, "class": classes if snapshot else ["offline"]}
        )
    return line


def _find_severity(snapshot: Json) -> str | None:
    """Return "critical", "warning" or None, from the health level and the unsnoozed alerts."""
    levels = {alert["level"] for alert in snapshot.get("alerts", ()) if not alert["snoozed_until"]}
    levels.add(snapshot.get("health", {}).get("level"))
    if "critical" in levels:
        return "critical"
    return "warning" if levels & {"warning", "elevated"} else None


def _format_cause(snapshot: Json, severity: str) -> str:
    """Return the resource or host that has `severity`. A bare percentage is memory use."""
    health = snapshot["health"]
    levels = {"warning", "elevated"} if severity == "warning" else {severity}
    alerts = [
        alert
        for alert in snapshot["alerts"]
        if alert["level"] == severity and not alert["snoozed_until"]
    ]
    kinds = {alert["kind"] for alert in alerts if not alert["host"]}
    if alerts and not kinds:
        return str(alerts[0]["host"])
    kinds |= {name for name in GAUGES if (health.get(name) or {}).get("level") in levels}
    causes = {
        "tasks": "processes",
        "disk": "disk",
        "swap": f"swap {health['swap']['used_pct'] or 0:.0f}%",
        "load": f"load {health['load']['avg_1m']:.0f}",
        "hoard": "copies",
    }
    if kinds and kinds <= causes.keys():
        return next(text for kind, text in causes.items() if kind in kinds)
    return f"{health['memory']['used_pct']:.0f}%"
