"""Distinguishes a user's request from an agent's.

This stops an agent that has found the socket from approving its own requests. It is not a sandbox:
a program of the same user can leave its process tree, or call `kill` directly.
"""

import os

from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.process_tree import Process
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api


def get_denial_reason(
    sessions: Sessions, guardian: Guardian, scanner: ProcessScanner, pid: int
) -> str | None:
    """Return why the caller `pid` may not act as the user, or None if it may."""
    scanner.scan()  # The caller may have started after the last scan.
    stat = os_api.read_stat(pid)
    if not stat:
        return "the caller has exited, so it cannot be distinguished from an agent"
    while stat:
        process = guardian.process_tree.get(stat.key)
        in_session = process and process.origin and process.origin.ended_at is None
        serves_agents = process and _is_agent_server(process)
        if in_session or serves_agents or stat.key in sessions.agent_processes:
            return "this comes from inside an agent; only a person can do it"
        if stat.key.pid == os.getpid() != pid:
            return "this comes from a program that Irrlicht runs; only a person can do it"
        stat = os_api.read_stat(stat.ppid)
    return None


def _is_agent_server(process: Process) -> bool:
    """Return whether `process` is an agent's background server or Irrlicht's MCP server."""
    return process.role == "host" or (process.is_irrlicht and process.argv[-1:] == ("mcp",))
