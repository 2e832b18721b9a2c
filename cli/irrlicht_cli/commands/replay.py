"""`irrlicht replay`."""

import json
import subprocess
from pathlib import Path

import click
from rich.console import Console
from rich.text import Text

from irrlicht_cli import programs
from irrlicht_cli.text import (
    GLYPHS,
    UNKNOWN,
    escape_unprintable,
    format_clock_time,
    format_percent,
    to_single_line,
)
from irrlicht_ipc.appearance import compute_look
from irrlicht_ipc.client import Json
from irrlicht_ipc.formatting import format_duration
from irrlicht_ipc.models.sessions import Session

TIMEOUT_S = 600


@click.command("replay")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option(
    "--agent",
    metavar="NAME",
    default="claude-code",
    show_default=True,
    help="Read FILE as a transcript of this agent. An unknown name lists the known ones.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the transitions and session as JSON.")
def replay_command(file: Path, agent: str, as_json: bool) -> None:
    """Show the states that the transcript FILE went through. This needs no running daemon."""
    command = programs.build_python_command("irrlicht_daemon.replay", str(file.absolute()), agent)
    try:
        process = subprocess.run(command, capture_output=True, timeout=TIMEOUT_S, check=False)
    except subprocess.TimeoutExpired as error:
        raise click.ClickException(f"the replay took more than {TIMEOUT_S} s") from error
    if process.returncode:
        cause = escape_unprintable(process.stderr.decode(errors="replace")).strip()
        raise click.ClickException(cause or f"the replay ended with status {process.returncode}")
    result = json.loads(process.stdout)
    if as_json:
        click.echo(json.dumps(result, indent=2))
        return
    summary = _render_summary(Session.model_validate(result["session"]))
    lines = [*_render_timeline(result["transitions"]), Text(), *summary]
    Console().print(Text("\n").join(lines), soft_wrap=True)


def _render_timeline(transitions: list[Json]) -> list[Text]:
    lines = []
    for transition, next_transition in zip(transitions, [*transitions[1:], None], strict=False):
        glyph, style = GLYPHS[compute_look(transition["state"], transition["reason"])]
        line = Text.assemble(
            (format_clock_time(transition["at"], "%Y-%m-%d %H:%M:%S"), "dim"),
            (f"  {glyph} {transition['state']:<10}", style),
            f"{to_single_line(transition['reason']):<12}",
            (
                f"{format_duration(next_transition['at'] - transition['at']):>11}"
                if next_transition
                else "",
                "dim",
            ),
        )
        line.rstrip()
        lines.append(line)
    return lines


def _render_summary(session: Session) -> list[Text]:
    metrics = session.metrics
    usage = metrics.usage
    rows = {"session": session.session_id, "title": session.title, "model": session.model}
    rows |= {"context": None, "tokens": None, "elapsed": format_duration(metrics.elapsed_s or 0)}
    if metrics.tokens_in is not None:
        rows["context"] = f"{metrics.tokens_in:,} tokens"
        if metrics.context_used_pct is not None:
            rows["context"] = (
                f"{metrics.tokens_in:,} tokens ({format_percent(metrics.context_used_pct)})"
            )
    if usage:
        rows["tokens"] = ", ".join(f"{count:,} {kind.replace('_', ' ')}" for kind, count in usage)
    if session.question:
        rows["question"] = session.question
    if session.error:
        rows["error"] = session.error
    return [
        Text.assemble((f"{name:<10}", "dim"), to_single_line(value or UNKNOWN))
        for name, value in rows.items()
    ]
