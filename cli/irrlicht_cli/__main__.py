"""The entry point. `status` and `ls` run most often, so they start without click and pydantic."""

import sys

lazy from rich.console import Console

from irrlicht_cli.text import escape_output
lazy from irrlicht_cli import raw_snapshot, session_table, status_line
lazy from irrlicht_cli.main import cli


def main() -> None:
    """Run the command that `sys.argv` names."""
    escape_output()
    match sys.argv[1:]:
        case ["status"] | ["status", "--format", "plain" | "tmux" | "waybar"]:
            output_format = "".join(sys.argv[3:])
            snapshot = raw_snapshot.fetch_snapshot(status_line.TIMEOUT_S)
            print(status_line.render_status_line(snapshot, output_format))
        case ["ls"] if _try_fast_ls():
            pass
        case _:
            cli(prog_name="irrlicht")


def _try_fast_ls() -> bool:
    """Print the session table from the raw snapshot, and return whether that succeeded.

    It fails unless a compatible daemon responds. The click command then reports the error.
    """
    snapshot = raw_snapshot.fetch_snapshot(1, as_objects=True)
    if not snapshot:
        return False
    console = Console()
    agent_labels = {agent.name: agent.label for agent in snapshot.agents}
    gaps = getattr(snapshot, "gaps", [])
    table = session_table.render_sessions(
        snapshot.sessions, snapshot.health, snapshot.orchestrator, agent_labels, gaps, console.width
    )
    console.print(table)
    return True


if __name__ == "__main__":
    main()
