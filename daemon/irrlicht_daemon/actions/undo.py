"""Builds the shell command that restarts a stopped process, if such a command would work."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.sessions.resume_command import join_shell_words
from irrlicht_daemon.system import os_api
from irrlicht_ipc.redaction import redact, redact_arguments

_COMMAND_TITLE_PROGRAMS = ("npm", "pnpm", "yarn")
"""These overwrite their arguments with a title, which is the command without their own options."""
_RESTORED_VARIABLES = ("HOST", "NODE_ENV", "NODE_OPTIONS", "PORT", "PYTHONPATH")
"""The variables that are commonly set per command. The others come from the user's shell."""


class Undo(NamedTuple):
    unredacted: str
    """Shown only to the user who confirms."""
    redacted: str
    """With secrets redacted, for storage and for all other clients."""

    @classmethod
    def from_command(cls, command: str | None) -> Undo | None:
        return cls(command, redact(command)) if command else None


def build_restart_command(pid: int, children: Sequence[int] = ()) -> Undo | None:
    """Return the command that restarts `pid`, or None. `children` are the pids of its children."""
    argv = os_api.read_argv(pid)
    context = os_api.read_context(pid)
    if not argv or not context or not context.cwd:
        return None
    if os_api.is_retitled(pid):
        argv = tuple(" ".join(argv).split())
        if not argv or argv[0] not in _COMMAND_TITLE_PROGRAMS:
            return None
        # With arguments, or for another package, only the child has the complete command.
        child_context = os_api.read_context(children[0]) if len(children) == 1 else None
        if (
            len(argv) > 3
            or argv[1:2] == ("exec",)
            or (child_context and child_context.cwd != context.cwd)
        ):
            return build_restart_command(children[0]) if child_context else None
    directory = _infer_start_directory(argv, context.cwd, context.env.get("PWD"))
    search_path = context.env.get("PATH", os.defpath)
    program = str(Path(directory, argv[0])) if "/" in argv[0] else argv[0]
    if not Path(directory).is_dir() or not shutil.which(program, path=search_path):
        return None

    # Extra PATH entries, such as a virtual environment's or those that `npm run` adds.
    extra_entries = [
        entry
        for entry in dict.fromkeys(search_path.split(os.pathsep))
        if entry not in os.get_exec_path() and entry.startswith("/") and Path(entry).is_dir()
    ]
    prefix = f"cd {join_shell_words([directory])} && "
    if extra_entries:
        prefix += f'env PATH={join_shell_words([os.pathsep.join(extra_entries)])}:"$PATH" '
    assignments = [
        f"{name}={context.env[name]}" for name in _RESTORED_VARIABLES if name in context.env
    ]
    if assignments:
        argv = ("env", *assignments, *argv)
    return Undo(prefix + join_shell_words(argv), prefix + join_shell_words(redact_arguments(argv)))


def _infer_start_directory(argv: Sequence[str], cwd: str, initial_pwd: str | None) -> str:
    """Return whichever of `cwd` and `initial_pwd` contains more of the files in `argv`.

    After a chdir, relative arguments no longer resolve against `cwd`.
    """

    def count_files(directory: str) -> int:
        return sum(os.path.isfile(Path(directory, argument)) for argument in argv)  # noqa: PTH113

    return max(filter(None, (cwd, initial_pwd)), key=count_files)
