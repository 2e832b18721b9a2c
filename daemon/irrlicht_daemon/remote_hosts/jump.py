"""Jumps to a remote session: selects its pane on the host, and shows it in a local terminal."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import HostSettings
from irrlicht_daemon.remote_hosts import commands
from irrlicht_daemon.remote_hosts.host_client import HostClient
from irrlicht_daemon.sessions.jump import get_session_pid
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api, user_presence
from irrlicht_daemon.system.opener import Desktop, LaunchError
from irrlicht_daemon.system.terminals import focus
from irrlicht_daemon.system.terminals.location import FocusResult, JumpError
from irrlicht_ipc import protocol
from irrlicht_ipc.models.hosts import SelectedPane
from irrlicht_ipc.models.sessions import Jumped, SessionParams, ShownParams
from irrlicht_ipc.protocol import ErrorCode, RpcError


async def select_pane(sessions: Sessions, name: str) -> SelectedPane:
    """Select the tmux pane of the session `name`. This runs on the session's host."""
    pid = get_session_pid(sessions, sessions.find(name).session_id)
    if not pid:
        raise RpcError(ErrorCode.NOT_FOUND, "no running process is known for this session")
    try:
        attach, viewer = await focus.select_pane(pid)
    except JumpError as error:
        raise RpcError(ErrorCode.FAILED, str(error).rstrip(".")) from error
    viewer_context = os_api.read_context(viewer) if viewer else None
    port_match = (
        re.match(r"\S+ (\d{1,5}) ", viewer_context.env.get("SSH_CONNECTION", ""))
        if viewer_context
        else None
    )
    return SelectedPane(
        attach=attach,
        is_viewed=viewer is not None,
        ssh_port=int(port_match[1]) if port_match else None,
    )


async def jump_to_remote_session(
    app: App, client: HostClient, session_id: str, caller_pid: int = 0
) -> Jumped:
    """Show the remote session `session_id` in a local terminal, opening one if necessary."""
    try:
        pane = await client.call(protocol.LINK_SELECT, SessionParams(session_id=session_id))
        result = await _focus_login_terminal(client.settings, pane) if pane.is_viewed else None
        if not result and pane.attach:
            result = await _open_terminal(
                app, client, session_id, Desktop.from_pid(caller_pid or os.getpid())
            )
    except RpcError as error:
        result = FocusResult("nothing", f"{error}.")
    except LaunchError as error:
        result = FocusResult("nothing", f"Its tmux pane on {client.name} is selected. {error}")
    if not result:
        message = f"It runs outside tmux on {client.name}, and no terminal here shows it."
        result = FocusResult("nothing", message)
    if result.reached == "pane":
        with suppress(RpcError):
            await client.call(protocol.SESSIONS_SEEN, ShownParams(session_id=session_id))
    return Jumped(session_id=session_id, reached=result.reached, message=result.message)


async def _focus_login_terminal(host: HostSettings, pane: SelectedPane) -> FocusResult | None:
    """Focus the local terminal that is logged in to `host` and shows `pane`, if there is one.

    The ssh source port identifies it exactly, unless NAT or connection sharing hides the port.
    """
    login_pids = list(_find_login_pids(host))
    matching_pids = [pid for pid in login_pids if pane.ssh_port in _list_source_ports(pid)]
    if not login_pids or (
        not matching_pids and any(map(_list_source_ports, login_pids)) and not pane.ssh_port
    ):
        return None
    result = await focus.focus_process(
        max(matching_pids or login_pids, key=lambda pid: user_presence.get_last_input_time([pid]))
    )
    if matching_pids or len(login_pids) == 1 or result.reached == "nothing":
        return result
    return FocusResult("window", f"{result.message} Another terminal on that host may be the one.")


def _find_login_pids(host: HostSettings) -> Iterator[int]:
    """Yield the pids of the user's processes that have a terminal and connect to `host`."""
    program = "ssh" if host.ssh else Path(host.command[0]).name
    name = host.ssh.rpartition("@")[2] if host.ssh else host.command[-1]
    for process_stat in filter(None, map(os_api.read_stat, os_api.list_pids())):
        pid = process_stat.key.pid
        is_login = (
            process_stat.name == program
            and os_api.get_terminal(pid)
            and os_api.is_owned_by_user(pid)
        )
        if is_login and any(word.rpartition("@")[2] == name for word in os_api.read_argv(pid)):
            yield pid


def _list_source_ports(pid: int) -> list[int]:
    with suppress(*os_api.PROCESS_ERRORS):
        return [
            connection.laddr.port
            for connection in psutil.Process(pid).net_connections("tcp")
            if connection.raddr
        ]
    return []


async def _open_terminal(
    app: App, client: HostClient, session_id: str, desktop: Desktop
) -> FocusResult:
    """Open a terminal that attaches to `session_id`, the only host-supplied argument."""
    untagged_id = session_id.rpartition("@")[0]
    if not re.fullmatch(r"\w[\w.-]*", untagged_id, re.ASCII):
        raise LaunchError("Its id has characters that are unsafe in a command.")
    command = await commands.build_terminal_command(
        client.settings, "link", "--attach", untagged_id
    )
    await desktop.open_terminal(str(Path.home()), app.config.ui.terminal, command)
    return FocusResult("pane", f"Opened a terminal on {client.name}.")
