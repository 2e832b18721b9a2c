"""`irrlicht ask` and `irrlicht advisor`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from types import ModuleType

import click
from pydantic import ValidationError
lazy import keyring

from irrlicht_cli import advisor_answer
from irrlicht_cli.commands.extras import offer_extra
from irrlicht_cli.commands.sessions import complete_session
from irrlicht_cli.confirmation import yes_option
from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable, format_clock_time, to_single_line
from irrlicht_ipc import extras, protocol
from irrlicht_ipc.models.advisor import AdvisorStatus, DiagnoseParams
from irrlicht_ipc.models.chat import ChatMessage, ChatParams
from irrlicht_ipc.models.daemon import SettingParams

ENABLED_KEY = "intelligence.enabled"
KEYRING_SERVICE = "irrlicht"
DISABLED_HINT = "The advisor is off. `irrlicht advisor on` shows what it would send, and asks."
BUDGET_LEVELS = {"ok": "", "warning": ", nearly used up", "paused": ", paused"}

provider_argument = click.argument("provider", type=click.Choice(["claude", "gemini"]))


@click.command("ask")
@click.argument("text", nargs=-1)
@click.option(
    "-s",
    "--session",
    metavar="SESSION",
    shell_complete=complete_session,
    help="Ask about this session. The end of its transcript is sent too.",
)
def ask_command(text: tuple[str, ...], session: str | None) -> None:
    """Ask about your agents or your machine. Without TEXT, start a conversation.

    It is the same conversation as in the popover. Ctrl-C stops an answer.
    """
    with connect() as client:
        session_id = None if session is None else client.session(session).session_id
        is_enabled = client.call(protocol.ADVISOR_STATUS).enabled
    if not is_enabled:
        advisor_answer.print_note(DISABLED_HINT)
    if text:
        _exit_with_status(_send_question(" ".join(text), session_id))
    else:
        _run_conversation(session_id)


def _send_question(question: str, session_id: str | None) -> ChatMessage:
    try:
        params = ChatParams(text=question.strip(), session_id=session_id)
    except ValidationError as error:
        raise click.UsageError(f"TEXT is not valid: {error.errors()[0]['msg']}") from error
    return advisor_answer.stream_answer(lambda client: client.call(protocol.CHAT_SEND, params))


def _exit_with_status(answer: ChatMessage) -> None:
    is_incomplete = (
        answer.problem is not None and answer.answered_by != advisor_answer.BUILT_IN_PROVIDER
    )
    raise click.exceptions.Exit(int(is_incomplete))


def _run_conversation(session_id: str | None) -> None:
    is_interactive = sys.stdin.isatty()
    if is_interactive:
        import readline  # noqa: F401  (it gives `input` line editing and history)

        advisor_answer.print_note(
            "Ctrl-C stops an answer, /new starts a new conversation, Ctrl-D leaves."
        )
    with suppress(EOFError):
        while True:
            question = input("\n> " if is_interactive else "").strip()
            try:
                if question == "/new":
                    with connect() as client:
                        client.call(protocol.CHAT_CLEAR)
                elif question:
                    _send_question(question, session_id)
            except (KeyboardInterrupt, click.ClickException) as error:
                if not is_interactive:
                    raise
                if isinstance(error, click.ClickException):
                    advisor_answer.print_note(error.message, "red")
    if is_interactive:
        click.echo()


@click.group("advisor")
def advisor_command() -> None:
    """Manage the advisor, an AI that explains problems and suggests fixes.

    The advisor is off until you turn it on.
    """


@advisor_command.command("on")
@click.option("--sample", is_flag=True, help="Also print the exact context that it would send now.")
@yes_option
def enable_advisor(sample: bool, yes: bool) -> None:
    """Show what the advisor would send and to whom, then turn it on if you agree."""
    with connect() as client:
        disclosure = client.call(protocol.ADVISOR_DISCLOSURE)
        was_enabled = client.call(protocol.ADVISOR_STATUS).enabled
        sections = {"Who receives it": disclosure.recipients, "What is sent": disclosure.summary}
        for heading, items in sections.items():
            click.secho(heading, bold=True)
            for item in items:
                click.echo(click.wrap_text(to_single_line(item), 80, "  - ", "    "))
        if sample:
            click.secho("What it would send now", bold=True)
            click.echo(escape_unprintable(disclosure.sample))
        else:
            click.secho("`irrlicht advisor on --sample` prints what it would send now.", dim=True)
        if not (was_enabled or yes or click.confirm("Turn the advisor on?")):
            click.echo("It stays off.")
            raise click.exceptions.Exit(1)
        offer_extra("advisor", yes=yes)
        client.call(protocol.CONFIG_SET, SettingParams(key=ENABLED_KEY, value=True))
    click.echo('The advisor is on. Try `irrlicht ask "What uses my memory?"`.')


@advisor_command.command("off")
def disable_advisor() -> None:
    """Turn the advisor off. Questions are then answered from measurements."""
    with connect() as client:
        client.call(protocol.CONFIG_SET, SettingParams(key=ENABLED_KEY, value=False))
    click.echo("The advisor is off.")


@advisor_command.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print the status as JSON.")
def show_status(as_json: bool) -> None:
    """Show the budget, the providers' problems and the latest diagnoses."""
    with connect() as client:
        advisor_status = client.call(protocol.ADVISOR_STATUS)
    lines = map(to_single_line, _format_status(advisor_status))
    click.echo(advisor_status.model_dump_json(indent=2) if as_json else "\n".join(lines))


def _format_status(advisor_status: AdvisorStatus) -> Iterator[str]:
    budget = advisor_status.budget
    yield "The advisor is on." if advisor_status.enabled else DISABLED_HINT
    spent = f"{budget.spent_cents:.1f} of {budget.limit_cents:g} cents"
    yield f"Paid use: {spent}{BUDGET_LEVELS[budget.level]}"
    yield f"Free requests: {budget.free_requests} of {budget.free_requests_limit}"
    yield f"Resets at {format_clock_time(budget.resets_at, '%H:%M')}"
    for provider, problem in advisor_status.problems.items():
        yield f"Problem with {provider}: {problem}"
    for request in advisor_status.tool_requests:
        yield f"Waiting for your permission: {request.tool}"
    if advisor_status.diagnoses:
        yield ""
    for diagnosis in advisor_status.diagnoses:
        verdict = f"{diagnosis.verdict.replace('_', ' ')}, {diagnosis.confidence:.0%} sure"
        yield (
            f"{format_clock_time(diagnosis.at)} {diagnosis.provider}, tier"
            f" {diagnosis.tier}: {verdict}. {diagnosis.reason}"
        )


@advisor_command.command("diagnose")
@click.argument("alert_id", required=False)
def run_diagnosis(alert_id: str | None) -> None:
    """Run a full diagnosis of the machine, or of one alert from `irrlicht alerts`."""
    with connect() as client:
        if not client.call(protocol.ADVISOR_STATUS).enabled:
            raise click.ClickException(DISABLED_HINT)
    params = DiagnoseParams(alert_id=alert_id)
    answer = advisor_answer.stream_answer(
        lambda client: client.call(protocol.ADVISOR_DIAGNOSE, params)
    )
    raise click.exceptions.Exit(int(answer.problem is not None))


@advisor_command.group("key")
def key_group() -> None:
    """Store an API key in the system keychain, to use instead of signing in."""


# Extra arguments are allowed, because click's error message would print a key passed as one.
@key_group.command("set", context_settings={"allow_extra_args": True})
@provider_argument
@click.pass_context
def set_key(ctx: click.Context, provider: str) -> None:
    """Store a key. It is read without echo, or from a pipe."""
    if ctx.args:
        raise click.UsageError(
            "do not pass the key as an argument, which other users can read. Enter it when asked."
        )
    with _open_keychain() as keyring:
        if sys.stdin.isatty():
            secret = click.prompt(f"API key for {provider}", hide_input=True, err=True).strip()
        else:
            secret = sys.stdin.readline().strip()
        if not secret:
            raise click.ClickException("the key is empty. Nothing was stored.")
        keyring.set_password(KEYRING_SERVICE, provider, secret)
    click.echo(f"The key for {provider} is in the keychain.")


@key_group.command("remove")
@provider_argument
def remove_key(provider: str) -> None:
    """Delete a stored key."""
    with _open_keychain() as keyring:
        if keyring.get_password(KEYRING_SERVICE, provider) is None:
            click.echo(f"The keychain has no key for {provider}.")
            return
        keyring.delete_password(KEYRING_SERVICE, provider)
    click.echo(f"The key for {provider} is removed.")


@contextmanager
def _open_keychain() -> Iterator[ModuleType]:
    if not find_spec("keyring"):
        raise click.ClickException(f"{extras.format_missing_hint('advisor')}.")
    try:
        yield keyring
    except keyring.errors.NoKeyringError as error:
        message = "there is no keychain. Start one, such as GNOME Keyring or KWallet."
        raise click.ClickException(message) from error
    except keyring.errors.KeyringError as error:
        raise click.ClickException(
            f"the keychain returned an error: {to_single_line(str(error))}"
        ) from error
