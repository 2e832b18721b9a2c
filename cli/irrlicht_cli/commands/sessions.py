"""`irrlicht open`, `tail`, `jump`, `dismiss`, `why` and `wait`."""

import re
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

import click
from click.shell_completion import CompletionItem

from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable, format_clock_time, to_single_line
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.models.sessions import (
    JumpParams,
    OpenParams,
    Session,
    SessionEvent,
    SessionParams,
    ShownParams,
    TailEntry,
    TailParams,
)
from irrlicht_ipc.naming import format_session_name
from irrlicht_ipc.protocol import (
    SESSIONS_DISMISS,
    SESSIONS_EXPLAIN,
    SESSIONS_JUMP,
    SESSIONS_OPEN,
    SESSIONS_TAIL,
    SESSIONS_UNDISMISS,
    RpcError,
)

MAX_ENTRIES = 500
FOLLOWED_ENTRIES = 100
FOLLOW_INTERVAL_S = 1
ROLE_COLOURS = {"user": "yellow", "agent": "blue", "tool": "cyan", "note": "magenta"}
EXIT_TIMEOUT = 124
RETRY_INTERVAL_S = 0.5


def complete_session(_ctx: click.Context, _param: object, prefix: str) -> list[CompletionItem]:
    """Return the shell completions for a SESSION argument that starts with `prefix`."""
    try:
        with Client(timeout_s=1) as client:
            sessions = client.sessions()
    except DaemonUnavailableError, RpcError:
        return []
    # A shell expands what completion offers, so a name with any special character is left out.
    descriptions = {session.session_id: session.title or session.project for session in sessions}
    descriptions |= {
        format_session_name(session): session.title
        for session in sessions
        if prefix and not session.parent_session_id
    }
    return [
        CompletionItem(name, help=to_single_line(description or "") or None)
        for name, description in descriptions.items()
        if name.startswith(prefix) and re.fullmatch(r"\w[\w./-]*", name)
    ]


session_argument = click.argument("session", shell_complete=complete_session)


@click.command("open")
@session_argument
@click.argument("target", type=click.Choice(["editor", "terminal", "transcript"]), default="editor")
def open_command(session: str, target: Literal["editor", "terminal", "transcript"]) -> None:
    """Open a session's directory in the editor (the default) or a terminal, or its transcript.

    SESSION is an id or its start, a project, a branch or PROJECT/BRANCH.
    """
    with connect() as client:
        client.call(SESSIONS_OPEN, OpenParams(session_id=session, target=target))


@click.command("tail")
@session_argument
@click.option("-f", "--follow", is_flag=True, help="Keep printing new entries.")
@click.option(
    "-n",
    "--entries",
    "count",
    type=click.IntRange(1, MAX_ENTRIES),
    default=20,
    show_default=True,
    help="Start with this many entries.",
)
def tail_command(session: str, follow: bool, count: int) -> None:
    """Show the end of a session's conversation.

    SESSION is an id or its start, a project, a branch or PROJECT/BRANCH.
    """
    with connect() as client:
        limit = max(count, FOLLOWED_ENTRIES) if follow else count
        tail = client.call(SESSIONS_TAIL, TailParams(session_id=session, limit=limit))
    _print_entries(tail.entries[-count:])
    if follow:  # by the full id, because a name may later match a second session
        _poll_transcript(
            TailParams(session_id=tail.session_id or session, limit=limit), tail.entries
        )


def _poll_transcript(params: TailParams, previous_entries: list[TailEntry]) -> None:
    """Print new entries until interrupted, and retry while the daemon is unavailable."""
    is_waiting = False
    while True:
        time.sleep(FOLLOW_INTERVAL_S)
        try:
            with Client() as client:
                entries = client.call(SESSIONS_TAIL, params).entries
        except (DaemonUnavailableError, RpcError) as error:
            if not is_waiting:
                click.echo(f"Waiting: {to_single_line(str(error))}", err=True)
            is_waiting = True
        else:
            _print_entries(find_new_entries(previous_entries, entries))
            previous_entries = entries or previous_entries
            is_waiting = False


def find_new_entries(
    before: Sequence[TailEntry], after: Sequence[TailEntry]
) -> Sequence[TailEntry]:
    """Return the entries of the window `after` that follow its overlap with the window `before`."""
    for prefix, entry in enumerate(before):
        overlap = len(before) - prefix
        if after and entry == after[0] and before[prefix:] == after[:overlap]:
            return after[overlap:]
    return after


def _print_entries(entries: Sequence[TailEntry]) -> None:
    for entry in entries:
        time_label = f"{format_clock_time(entry.at)} "
        role = f"{entry.role:<6}"
        text = (
            escape_unprintable(entry.text)
            .strip()
            .replace("\n", "\n" + " " * len(time_label + role))
        )
        click.echo(
            click.style(time_label, dim=True) + click.style(role, ROLE_COLOURS[entry.role]) + text
        )


@click.command("jump")
@click.argument("session", required=False, shell_complete=complete_session)
def jump_command(session: str | None) -> None:
    """Bring a session's terminal to the front. Without SESSION, go to the next one in the queue."""
    with connect() as client:
        result = client.call(
            SESSIONS_JUMP, JumpParams(session_id=session, notify=not sys.stderr.isatty())
        )
    if result.reached != "pane":
        message = to_single_line(result.message)
        is_remote = "@" in result.session_id
        if not is_remote:
            message += f"\n`irrlicht open {result.session_id} terminal` opens its directory."
        click.echo(message, err=True)
    sys.exit(result.reached == "nothing")


@click.command("dismiss")
@session_argument
@click.option("--undo", is_flag=True, help="Put a dismissed session back in the queue.")
def dismiss_command(session: str, undo: bool) -> None:
    """Remove a session from the queue until it changes again.

    This applies to a session that has ended its turn with a question, has failed or has finished.
    """
    with connect() as client:
        client.call(
            SESSIONS_UNDISMISS if undo else SESSIONS_DISMISS, ShownParams(session_id=session)
        )


@click.command("why")
@session_argument
def why_command(session: str) -> None:
    """Show the evidence and the rules that decide a session's state."""
    with connect() as client:
        explanation = client.call(SESSIONS_EXPLAIN, SessionParams(session_id=session))
    click.echo(to_single_line(explanation.summary))
    for clue in explanation.clues:
        time_label = format_clock_time(clue.at) if clue.at else ""
        click.echo(
            f"  {clue.source.replace('_', ' '):<12}{time_label:<10}{to_single_line(clue.says)}"
        )
    if explanation.rules:
        click.echo("Rules applied, in order:")
    for rule in explanation.rules:
        click.echo(f"  {to_single_line(f'{rule.stage}.{rule.name}: {rule.description}')}")


@click.command("wait")
@session_argument
@click.option(
    "--timeout",
    "timeout_s",
    type=click.FloatRange(0.001, 1e8),
    metavar="SECONDS",
    help="Give up after this many seconds.",
)
def wait_command(session: str, timeout_s: float | None) -> None:
    """Block until a session stops working, then print its state and reason.

    It keeps waiting if the daemon restarts. After the timeout it exits with status 124.
    """
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(EXIT_TIMEOUT))
    signal.setitimer(signal.ITIMER_REAL, timeout_s or 0)
    session_id = None
    with connect():  # no daemon at the start is an error, as is an unknown session
        while True:
            with suppress(DaemonUnavailableError), Client() as client:
                session_id = session_id or client.session(session).session_id
                final_session = _wait_until_not_working(client, session_id)
                break
            time.sleep(RETRY_INTERVAL_S)
    click.echo(
        f"{final_session.state} {final_session.reason}" if final_session else "finished exited"
    )


def _wait_until_not_working(client: Client, session_id: str) -> Session | None:
    """Return the session once its state is not "working", or None if it no longer exists."""
    latest = next(
        (session for session in client.subscribe().sessions if session.session_id == session_id),
        None,
    )
    notifications = client.notifications()
    while latest and latest.state == "working":
        notification = next(notifications)
        if (
            isinstance(notification.params, SessionEvent)
            and notification.params.session.session_id == session_id
        ):
            latest = (
                None if notification.method == "session_deleted" else notification.params.session
            )
    return latest
