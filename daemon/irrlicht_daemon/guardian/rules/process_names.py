"""Derives a process's display name and kind from its name and arguments."""

import re
from collections.abc import Sequence
from itertools import pairwise
from pathlib import PurePosixPath

from irrlicht_daemon.core.process import SHELLS

_SHELL_OPTIONS_WITH_VALUE = ("--init-file", "--rcfile", "--init-command", "-C", "-o", "-O")

_RUNTIMES = re.compile(r"(python|pypy|ruby|perl|php)[\d.]*|node(js)?|bun|deno|java|electron")
_OPTIONS_WITH_VALUE = frozenset(
    {"-cp", "-classpath", "--class-path", "-W", "-X", "-r", "--require", "--import", "-o"}
)
_GENERIC_NAMES = frozenset(
    {"__main__", "app", "bin", "build", "cli", "dist", "index", "lib", "main", "out", "resources"}
    | {"server", "src", ".bin", ".", ".."}
)
_KERNEL_NAME_LENGTH = 15
_VERSION = re.compile(r"v?\d+(\.\d+)+(-.+)?|versions")
_LAUNCHERS = frozenset(
    {"npm", "npx", "pnpm", "yarn", "bunx", "uv", "uvx", "pipx", "poetry", "timeout", "time", "env"}
)


def get_program_name(name: str, argv: Sequence[str]) -> str:
    """Return the program's name, from `argv` if the kernel's `name` is unreliable.

    Linux truncates a name to 15 bytes, and Node's main thread overwrites it. macOS names a process
    after the target of a symlink, which may be a version number.
    """
    path = PurePosixPath(argv[0].partition(" --")[0] if argv else "")
    if _VERSION.fullmatch(name):
        return next((part for part in path.parts[::-1] if not _VERSION.fullmatch(part)), name)
    basename = path.name
    is_truncated = len(name) >= _KERNEL_NAME_LENGTH and basename.startswith(name)
    return (
        basename
        if is_truncated or (name.endswith("MainThread") and basename)
        else name.partition(": ")[0]
    )


def get_display_name(program: str, argv: Sequence[str], launcher: str | None) -> str:
    """Return `program`, or for a runtime the bundle, desktop entry or script that it runs."""
    runtime = program.casefold()
    if not _RUNTIMES.fullmatch(runtime) and runtime not in SHELLS:
        return program
    bundle = get_bundle_name(argv) if runtime in ("electron", "java") else None
    desktop_entry = launcher if runtime in ("electron", "java") else None
    return bundle or desktop_entry or _get_script_name(runtime, argv[1:]) or program


def get_bundle_name(argv: Sequence[str]) -> str | None:
    """Return the name of the outermost macOS bundle, which contains an application's helpers."""
    match = re.search(r"([^/]+)\.app/Contents/", argv[0]) if argv else None
    return match[1] if match and match[1] not in ("Python", "Xcode") else None


def is_helper(argv: Sequence[str]) -> bool:
    """Return whether `argv` is that of a browser or Electron helper process."""
    return any("--type=" in argument or argument == "-contentproc" for argument in argv[:3])


def is_interactive_shell(program: str, argv: Sequence[str]) -> bool:
    """Return whether this is a shell with no script or command.

    A startup file, which an editor passes, is not a script.
    """
    return program in SHELLS and all(
        argument.startswith("-") or previous in _SHELL_OPTIONS_WITH_VALUE
        for previous, argument in pairwise(argv)
    )


def is_wrapper(program: str, argv: Sequence[str]) -> bool:
    """Return whether the process only runs a command line or a package, as `sh -c` and `npx` do."""
    if program in SHELLS:
        return any(re.fullmatch("-[a-z]*c", argument) for argument in argv[1:5])
    return (
        get_display_name(program, argv, None).partition(" ")[0].removesuffix("-cli") in _LAUNCHERS
    )


def is_irrlicht(argv: Sequence[str]) -> bool:
    if not argv or not PurePosixPath(argv[0]).name.casefold().startswith(("python", "irrlicht")):
        return False
    pattern = r"irrlicht(-hook)?|irrlicht_(cli|daemon|tray)(\..+)?"
    return any(re.fullmatch(pattern, argument.rpartition("/")[2]) for argument in argv[:4])


def _get_script_name(runtime: str, arguments: Sequence[str]) -> str | None:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in ("-c", "-e", "--eval") or (
            runtime in SHELLS and re.fullmatch("-[a-z]*c", argument)
        ):
            return None
        if argument == "-m":
            return next(remaining, None)
        if argument in _OPTIONS_WITH_VALUE:
            next(remaining, None)
        elif not argument.startswith("-") and argument != "run":
            if runtime == "java" and not argument.endswith(".jar"):
                return argument.rpartition(".")[2]
            path = PurePosixPath(argument)
            parts = (path.stem, *reversed(path.parent.parts))
            return next(
                (part for part in parts if part not in _GENERIC_NAMES and part != "/"), path.name
            )
    return None
