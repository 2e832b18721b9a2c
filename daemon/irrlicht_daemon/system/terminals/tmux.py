"""Controls tmux. A pane is displayed through a client, which runs in another terminal."""

import re
import secrets
import shlex
import time
from collections.abc import Sequence
from typing import NamedTuple

from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.terminals.location import (
    INPUT_IDLE_S,
    JumpError,
    Screen,
    TerminalLocation,
    build_line_pattern,
    locate_lines,
)

PROCESS_NAMES = "tmux(: server)?"


class Pane(NamedTuple):
    pane_pid: str
    session_id: str
    window_id: str
    pane_id: str
    window_index: str
    pane_index: str
    session_name: str


class Client(NamedTuple):
    client_pid: str
    client_activity: str
    session_id: str
    pane_id: str
    client_name: str


async def select(location: TerminalLocation) -> int:
    """Switch a client to the pane at `location`, and return the client's pid."""
    panes = await _list_panes(location)
    clients = await _list_clients(location)
    # A window can be linked into several sessions. A client that is in one of them stays there.
    panes_by_session = {pane.session_id: pane for pane in panes}
    if not clients:
        target = _format_target(panes[0])
        await _run_tmux(location, "select-window", "-t", target, ";", "select-pane", "-t", target)
        attach = shlex.join(["tmux", *await build_attach_arguments(location)])
        raise JumpError(f"No terminal is attached to its tmux server. Run: {attach}")
    client = max(
        clients,
        key=lambda candidate: (
            candidate.session_id in panes_by_session,
            int(candidate.client_activity),
        ),
    )
    target = _format_target(panes_by_session.get(client.session_id, panes[0]))
    await _run_tmux(location, "switch-client", "-c", client.client_name, "-t", target)
    return int(client.client_pid)


async def build_attach_arguments(location: TerminalLocation) -> list[str]:
    """Return the tmux arguments that attach to the pane at `location`."""
    return [
        "-S",
        _get_socket_path(location),
        "attach",
        "-t",
        (await _list_panes(location))[0].pane_id,
    ]


async def list_viewer_pids(location: TerminalLocation) -> list[int]:
    """Return the pids of the clients whose current pane is at `location`."""
    pane_id = (await _list_panes(location))[0].pane_id
    return [
        int(client.client_pid)
        for client in await _list_clients(location)
        if client.pane_id == pane_id
    ]


async def may_be_viewed(location: TerminalLocation) -> bool:
    """Return whether a client may be displaying the pane at `location`."""
    pane_id = location.env.get("TMUX_PANE")
    return any(pane_id in (None, client.pane_id) for client in await _list_clients(location))


async def get_pane_name(location: TerminalLocation) -> str:
    pane = (await _list_panes(location))[0]
    return f"{pane.session_name}:{pane.window_index}.{pane.pane_index}"


async def send(location: TerminalLocation, text: str, is_paste: bool) -> None:
    """Send `text` through a buffer: `send-keys` would reach synchronized panes or copy mode."""
    buffer = f"irrlicht-{secrets.token_hex(4)}"
    pane = (await _list_panes(location))[0].pane_id
    paste = "paste-buffer", "-drp" if is_paste else "-dr", "-b", buffer, "-t", pane
    await _run_tmux(location, "load-buffer", "-b", buffer, "-", ";", *paste, stdin=text)


async def has_recent_input(location: TerminalLocation) -> bool:
    """Return whether a client whose current pane this is was used within INPUT_IDLE_S."""
    pane_id = (await _list_panes(location))[0].pane_id
    clients = [client for client in await _list_clients(location) if client.pane_id == pane_id]
    return any(int(client.client_activity) >= _get_idle_cutoff() for client in clients)


async def press_if_unchanged(
    location: TerminalLocation, key: str, screen: Screen, lines: Sequence[str]
) -> bool:
    """Check `lines` and the pane's activity, and send `key`, in one command of the server."""
    pane_id = (await _list_panes(location))[0].pane_id
    buffer = f"irrlicht-{secrets.token_hex(4)}"
    line_numbers = locate_lines(screen, lines)
    if not line_numbers or not all(line_numbers.values()):
        return False
    is_viewed = "#{&&:#{pane_active},#{window_active_clients}}"
    is_idle = f"#{{?{is_viewed},#{{e|<:#{{session_activity}},{_get_idle_cutoff()}}},1}}"
    patterns = (re.sub(r"[#,}]", r"#\g<0>", build_line_pattern(line)) for line in line_numbers)
    actual = ".".join([is_idle, *(f"#{{C/r:{pattern}}}" for pattern in patterns)])
    expected = ".".join(map(str, [1, *line_numbers.values()]))
    output = await _run_tmux(
        location,
        *("load-buffer", "-b", buffer, "-", ";"),
        *("if-shell", "-F", "-t", pane_id, f"#{{==:{actual},{expected}}}"),
        f"paste-buffer -dr -b {buffer} -t {pane_id} ; display-message -p sent",
        f"delete-buffer -b {buffer}",
        stdin=key,
    )
    return output == "sent"


def _get_idle_cutoff() -> int:
    """Activity times have a resolution of 1 s."""
    return int(time.time()) - INPUT_IDLE_S


async def capture_screens(
    locations: Sequence[TerminalLocation], is_styled: bool
) -> list[Screen | None]:
    """Capture the panes of one server in one call. A random separator delimits their content."""
    separator = secrets.token_hex(8)
    command: list[str] = []
    for location in locations:
        pane = location.env.get("TMUX_PANE", "")
        if re.fullmatch(r"%\d+", pane):
            command += (
                "display-message",
                "-p",
                "-t",
                pane,
                f"{separator}#{{pane_pid}} #{{pane_title}}",
            )
            command += ";", "capture-pane", "-pe" if is_styled else "-p", "-t", pane, ";"
    try:
        output = await _run_tmux(locations[0], *command[:-1]) if command else ""
    except JumpError:
        if all(os_api.read_stat(location.pids[-1]) for location in locations):
            raise
        output = ""  # a pane has closed just now
    screens_by_pid = {}
    for part in output.split(separator)[1:]:
        heading, _, text = part.partition("\n")
        pid, _, title = heading.partition(" ")
        screens_by_pid[pid] = Screen(title, text)
    return [screens_by_pid.get(str(location.pids[0])) for location in locations]


async def _list_panes(location: TerminalLocation) -> list[Pane]:
    rows = await _query_rows(location, Pane._fields, "list-panes", "-a")
    panes = [pane for pane in map(Pane._make, rows) if int(pane.pane_pid) in location.pids]
    if not panes:
        raise JumpError("It runs under tmux, but in no pane.")
    return panes


async def _list_clients(location: TerminalLocation) -> list[Client]:
    return list(map(Client._make, await _query_rows(location, Client._fields, "list-clients")))


async def _query_rows(
    location: TerminalLocation, fields: tuple[str, ...], *command: str
) -> list[list[str]]:
    output = await _run_tmux(
        location, *command, "-F", " ".join(f"#{{{field}}}" for field in fields)
    )
    rows = (line.split(" ", len(fields) - 1) for line in output.splitlines())
    return [row for row in rows if len(row) == len(fields)]


def _format_target(pane: Pane) -> str:
    return f"{pane.session_id}:{pane.window_id}.{pane.pane_id}"


def _get_socket_path(location: TerminalLocation) -> str:
    """Parse TMUX, which holds the socket path, the server's pid and a session index."""
    path = location.env.get("TMUX", "").rsplit(",", 2)[0]
    if not path:
        raise JumpError("It runs under tmux, but TMUX is not set.")
    return path


async def _run_tmux(location: TerminalLocation, *command: str, stdin: str = "") -> str:
    """Run `command` with the server's executable, since another version may be incompatible."""
    program = str(location.executable or "tmux")
    return await location.run_program(
        program, "-u", "-S", _get_socket_path(location), *command, stdin=stdin
    )
