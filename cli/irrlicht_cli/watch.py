"""The live session table.

Each frame is fetched whole over a new connection, so a daemon restart needs no special handling.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from rich.console import Console
from rich.live import Live
from rich.text import Text

from irrlicht_cli import session_table
from irrlicht_cli.connection import get_agent_labels
from irrlicht_cli.text import to_single_line
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.machine import Health
from irrlicht_ipc.models.orchestrator import Orchestrator
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import GAPS_LIST, ORCHESTRATOR_GET, RpcError

FRAME_INTERVAL_S = 0.5
FRAME_TIMEOUT_S = 3


class TableData(NamedTuple):
    """The leading arguments of `session_table.render_sessions`, in order."""

    sessions: list[Session]
    health: Health
    orchestrator: Orchestrator | None
    agent_labels: dict[str, str]
    gaps: list[DataGap]


def read_table_data(client: Client) -> TableData:
    orchestrator = client.call(ORCHESTRATOR_GET).orchestrator
    gaps = client.call(GAPS_LIST).gaps
    return TableData(
        client.sessions(), client.health(), orchestrator, get_agent_labels(client), gaps
    )


def iterate_frames() -> Iterator[None]:
    """Yield forever, with FRAME_INTERVAL_S between iterations."""
    while True:
        yield
        time.sleep(FRAME_INTERVAL_S)


def fetch_table_data(paths: Paths) -> TableData | str:
    """Return the current data, or a message that says why it is unavailable."""
    try:
        with Client(paths.socket, FRAME_TIMEOUT_S) as client:
            return read_table_data(client)
    except DaemonUnavailableError:
        return "Waiting for the daemon. `irrlicht daemon start` starts it."
    except RpcError as error:
        return f"Waiting for the daemon: {to_single_line(str(error))}"


def compute_fingerprint(sessions: list[Session]) -> object:
    """Return a value that is equal for two lists that differ only in elapsed time."""
    return [session.model_dump(exclude={"metrics": {"elapsed_s"}}) for session in sessions]


@contextmanager
def open_live_table(
    paths: Paths, footer: str, *, shows_all: bool = False
) -> Iterator[Callable[[], None]]:
    """Yield a function that draws a frame: in place on a terminal, else only after a change."""
    console = Console()
    screen = Live(console=console, screen=True, auto_refresh=False)
    last_content: object = None

    def draw_frame() -> None:
        nonlocal last_content
        data = fetch_table_data(paths)
        content: object = data
        if isinstance(data, str):
            frame = Text(data, "yellow")
        else:
            frame = session_table.render_sessions(*data, console.width, shows_all=shows_all)
            orchestrator = data.orchestrator and data.orchestrator.model_dump(
                exclude={"updated_at"}
            )
            content = compute_fingerprint(data.sessions), orchestrator, data.gaps
        if console.is_interactive:
            screen.update(_crop_frame(frame, footer, console.height), refresh=True)
        elif content != last_content:
            last_content = content
            console.print(frame, end="\n\n")

    if console.is_interactive:
        with screen:
            yield draw_frame
    else:
        yield draw_frame


def _crop_frame(frame: Text, footer: str, height: int) -> Text:
    lines = list(frame.split())
    max_lines = max(1, height - 2)
    if len(lines) > max_lines:
        footer = f"{len(lines) - max_lines} more lines. {footer}"
    return Text("\n").join([*lines[:max_lines], Text(), Text(footer, "dim")])
