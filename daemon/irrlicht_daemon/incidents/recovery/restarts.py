"""Restarts a crashed application that the config names, within its hourly limit."""

import shlex
from pathlib import Path

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.text import format_count
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.guardian.rules.process_names import is_helper
from irrlicht_daemon.incidents.exits import Exit, matches_name
from irrlicht_daemon.system import os_api, programs
from irrlicht_daemon.system.opener import Desktop, LaunchError

MAX_DETECTION_DELAY_S = 3
AUDIT_KIND = "restart"
AUDIT_EVENT = "restarting"
"""Not `automatic`, which counts against the guardian's limit on stopping processes."""


async def restart_application(
    app: App, guardian: Guardian, proposals: ProposalManager, exit_: Exit
) -> str:
    """Restart the application of `exit_` if allowed, audit it, and return the outcome sentence."""
    process = exit_.process
    desktop = exit_.desktop or Desktop.from_env({})
    name, settings = next(
        item for item in app.config.restart.items() if matches_name(process, item[0])
    )
    command = [
        f"{Path.home()}{argument[1:]}" if argument[:2] == "~/" else argument
        for argument in settings.command
    ]

    async def append_audit_entry(event: str, message: str) -> bool:
        return await proposals.write_audit_entry(
            AUDIT_KIND, event, "guardian", message, {"application": name}
        )

    # Counted from the audit log, so that the limit holds across restarts of the daemon.
    entries = await app.audit.read_latest()
    recent_restart_count = sum(
        (entry.kind, entry.event, entry.context.get("application"))
        == (AUDIT_KIND, AUDIT_EVENT, name)
        for entry in entries
        if entry.at > app.clock() - 3600
    )
    denial_reason = _find_denial_reason(guardian, exit_)
    if recent_restart_count >= settings.max_per_hour:
        denial_reason = (
            f"it has had {format_count(recent_restart_count, 'restart')} within the hour"
        )
    if denial_reason:
        event, outcome = "refused", f"{name} was not restarted: {denial_reason}."
    elif app.config.safety.dry_run:
        event, outcome = "dry_run", f"Dry run: {name} would have been restarted."
    elif not await append_audit_entry(
        AUDIT_EVENT, f"Run `{shlex.join(command)}`, since {name} ended."
    ):
        return f"{name} was not restarted: the audit log cannot be written."
    else:
        try:
            program = programs.find(command[0])
            if not program:
                raise LaunchError(f"{command[0]} is not on the daemon's PATH.")
            await programs.launch([program, *command[1:]], desktop.env, str(Path.home()))
            event, outcome = "done", f"{name} was restarted."
        except LaunchError as error:
            event, outcome = "failed", f"{name} was not restarted: {error}"
    await append_audit_entry(event, outcome)
    return outcome


def _find_denial_reason(guardian: Guardian, exit_: Exit) -> str | None:
    if guardian.health.memory.level == "critical":
        return "memory is critical"
    ended_at = exit_.snapshot.at - MAX_DETECTION_DELAY_S
    for other in guardian.process_tree.processes.values():
        is_same = other.application == exit_.process.application and not other.origin
        if is_same and not is_helper(other.argv) and os_api.get_start_time(other.key) > ended_at:
            return "it runs again already"
    return None
