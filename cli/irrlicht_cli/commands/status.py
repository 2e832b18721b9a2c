"""`irrlicht status`. `__main__` handles its usual arguments without importing this module."""

import click

from irrlicht_cli import raw_snapshot, status_line


@click.command("status")
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["plain", "tmux", "waybar"]),
    default="plain",
    help="Format the line for this status bar.",
)
def status_command(output_format: str) -> None:
    """Print one line for a status bar or a prompt, such as `◔1 ●3 ✓2`.

    If the daemon is not running, the line is empty and the exit status is still 0.
    """
    click.echo(
        status_line.render_status_line(
            raw_snapshot.fetch_snapshot(status_line.TIMEOUT_S), output_format
        )
    )
