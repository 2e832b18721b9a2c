"""Classifies a Codex process by its command line."""

from collections.abc import Sequence
from pathlib import PurePath

from irrlicht_daemon.agents import base
from irrlicht_daemon.agents.session_events import Intent

_NOT_SESSIONS = base.make_word_set("""
    app app-server apply archive completion debug delete doctor exec-server features help login
    logout mcp mcp-server migrate-nfs-db migrate-rollouts plugin queue remote-control sandbox
    unarchive update --codex-run-as-apply-patch --help -h --version -V
""")
_OPTIONS_WITH_VALUE = base.make_word_set("""
    -a --ask-for-approval --add-dir -C --cd -c --config --disable --enable --env -i --image
    --local-provider -m --model -p --profile --remote --remote-auth-token-env -s --sandbox
""")


def is_session(argv: Sequence[str]) -> bool:
    """Return whether `argv` runs a Codex session, rather than a server or a utility."""
    program, arguments = base.split_command(argv)
    if not _is_codex(program) or is_host(argv):
        return False
    return _NOT_SESSIONS.isdisjoint((*arguments[:1], _parse_arguments(arguments)[0]))


def is_host(argv: Sequence[str]) -> bool:
    """Return whether `argv` runs the app-server, which hosts many sessions."""
    program, arguments = base.split_command(argv)
    return _is_codex(program) and "app-server" in arguments


def parse_intent(argv: Sequence[str]) -> Intent:
    """Return the session properties that `argv` specifies."""
    arguments = base.split_command(argv)[1] if argv else ()
    subcommand, options = _parse_arguments(arguments)
    return Intent(
        directory=options.get("-C") or options.get("--cd"),
        makes_worktree="--worktree" in options,
        resumes="resume" in argv,
        forks="fork" in argv,
        is_headless=subcommand in ("exec", "e", "review"),
        is_viewer=subcommand == "agents",
    )


def _is_codex(program: PurePath) -> bool:
    return program.name in ("codex", "codex.js") or program.match("codex-*64-*")


def _parse_arguments(arguments: Sequence[str]) -> tuple[str, dict[str, str]]:
    """Return the first positional argument, and the options with their values."""
    first_positional = ""
    options = {}
    remaining = iter(arguments)
    for argument in remaining:
        if argument == "--":
            break
        if argument in _OPTIONS_WITH_VALUE:
            options[argument] = next(remaining, "")
        elif argument.startswith("--"):
            name, _, value = argument.partition("=")
            options[name] = value
        elif argument.startswith("-"):
            options[argument[:2]] = argument[2:].removeprefix("=")
        else:
            first_positional = first_positional or argument
    return first_positional, options
