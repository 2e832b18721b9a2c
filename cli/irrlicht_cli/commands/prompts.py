"""`irrlicht approve`, `deny`, `answer` and `reply`."""

import sys
from collections.abc import Collection
from unicodedata import category

import click

from irrlicht_cli.commands.sessions import session_argument
from irrlicht_cli.connection import connect, get_agent_labels
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_ipc.client import Client
from irrlicht_ipc.models.prompts import MAX_DENIAL_CHARS, Prompt, PromptAnswer, Question
from irrlicht_ipc.models.sessions import MAX_REPLY_CHARS, Session
from irrlicht_ipc.naming import format_session_name
from irrlicht_ipc.protocol import PROMPTS_ANSWER, PROMPTS_LIST, SESSIONS_REPLY, ErrorCode, RpcError

_LINE_COLOURS = {"+": "green", "-": "red"}

prompt_argument = click.argument("selector", metavar="[PROMPT]", required=False)
yes_option = click.option(
    "-y", "--yes", is_flag=True, help="Do not ask. PROMPT must be a prompt's id."
)


@click.command("approve")
@prompt_argument
@yes_option
def approve_command(selector: str | None, yes: bool) -> None:
    """Show a command, edit or plan that an agent asks about, and approve it.

    PROMPT is a prompt's id, or a session's id or name. The default is the oldest open prompt.
    """
    with connect() as client:
        prompt = _select_and_print_prompt(client, selector, yes, ("permission", "plan"))
    _send_answer(
        PromptAnswer(prompt_id=prompt.prompt_id, digest=prompt.digest), None if yes else "Approve?"
    )
    click.echo("Approved.")


@click.command("deny")
@prompt_argument
@click.option("-m", "--message", help="Send this explanation to the agent.")
@yes_option
def deny_command(selector: str | None, message: str | None, yes: bool) -> None:
    """Show what an agent asks, and deny it.

    PROMPT is a prompt's id, or a session's id or name. The default is the oldest open prompt.
    """
    if len(message or "") > MAX_DENIAL_CHARS:
        raise click.UsageError(f"--message may have at most {MAX_DENIAL_CHARS:,} characters.")
    with connect() as client:
        prompt = _select_and_print_prompt(client, selector, yes, ("permission", "plan", "question"))
    answer = PromptAnswer(
        prompt_id=prompt.prompt_id, digest=prompt.digest, allow=False, message=message
    )
    _send_answer(answer, None if yes else "Deny?")
    click.echo("Denied.")


@click.command("answer")
@prompt_argument
@click.option(
    "-c",
    "--choose",
    "choices",
    multiple=True,
    metavar="CHOICE",
    help="Choose a label, or numbers such as 1,3. Give it once for each question.",
)
@yes_option
def answer_command(selector: str | None, choices: tuple[str, ...], yes: bool) -> None:
    """Show an agent's multiple-choice questions, and answer them.

    PROMPT is a prompt's id, or a session's id or name. The default is the oldest open prompt.
    """
    with connect() as client:
        prompt = _select_and_print_prompt(client, selector, yes, ("question",))
    if not choices and not yes:
        answers = {question.question: _prompt_for_choice(question) for question in prompt.questions}
    elif len(choices) == len(prompt.questions):
        pairs = zip(prompt.questions, choices, strict=True)
        answers = {
            question.question: _parse_choice_option(question, choice) for question, choice in pairs
        }
    else:
        raise click.UsageError(f"pass --choose once for each question ({len(prompt.questions)}).")
    summary = to_single_line("; ".join(", ".join(labels) for labels in answers.values()))
    confirmation_text = f"Answer {summary}?" if choices and not yes else None
    _send_answer(
        PromptAnswer(prompt_id=prompt.prompt_id, digest=prompt.digest, answers=answers),
        confirmation_text,
    )
    click.echo(f"Answered {summary}.")


@click.command("reply")
@session_argument
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
def reply_command(session: str, words: tuple[str, ...]) -> None:
    """Send a message to a session that waits for input.

    If TEXT is `-`, the message is read from standard input.
    """
    text = sys.stdin.read(MAX_REPLY_CHARS + 1) if words == ("-",) else " ".join(words)
    if not 0 < len(text) <= MAX_REPLY_CHARS:
        raise click.UsageError(f"TEXT must have 1 to {MAX_REPLY_CHARS:,} characters.")
    with connect(timeout_s=90) as client:
        target = client.session(session)
        params = {"session_id": target.session_id, "state_since": target.state_since, "text": text}
        try:
            click.echo(to_single_line(client.raw_call(SESSIONS_REPLY.name, params)["message"]))
        except RpcError as error:
            message = f"{to_single_line(str(error))}."
            if target.reason != "exited":
                message += f"\n`irrlicht jump {target.session_id}` goes there."
            raise click.ClickException(message) from error


def _find_open_prompts(client: Client, selector: str | None) -> list[Prompt]:
    """Return the open prompts that match `selector`. Raise ClickException if there are none."""
    prompts = client.call(PROMPTS_LIST).prompts
    matches = [prompt for prompt in prompts if selector in (None, prompt.prompt_id)]
    if matches:
        return matches
    try:
        sessions = client.sessions() if selector is None else [client.session(selector)]
    except RpcError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        sessions = []
    session_ids = {session.session_id for session in sessions}
    matches = [prompt for prompt in prompts if prompt.session_id in session_ids]
    if matches:
        return matches
    cause = (
        f"no open prompt matches {to_single_line(selector)}." if selector else "no prompt is open."
    )
    waiting = next(
        (session for session in sessions if session.need in ("blocked", "question")), None
    )
    raise click.ClickException(f"{cause} {_format_answer_hint(waiting)}" if waiting else cause)


def _format_answer_hint(session: Session) -> str:
    """Return a sentence on how to answer `session`, which waits but has no open prompt."""
    name = to_single_line(format_session_name(session))
    session_id = to_single_line(session.session_id)
    if session.need == "question":
        return f"{name} has asked in words: `irrlicht reply {session_id} TEXT`."
    if session.terminal_only_reason:
        reason = to_single_line(session.terminal_only_reason)
        return f"{name} must be answered in its terminal ({reason}): `irrlicht jump {session_id}`."
    needs_hook = session.adapter == "claude-code" and session.reason not in ("startup", "suspended")
    hint = f"{name} waits in its own dialog: `irrlicht jump {session_id}`."
    if needs_hook:
        hint += " Claude Code's prompts come here after `irrlicht install --approve`."
    return hint


def _select_and_print_prompt(
    client: Client, selector: str | None, yes: bool, kinds: Collection[str]
) -> Prompt:
    """Print and return the oldest prompt that matches `selector` and has one of `kinds`."""
    prompts = _find_open_prompts(client, selector)
    prompt = next((candidate for candidate in prompts if candidate.kind in kinds), None)
    if prompt is None:
        command = "answer" if prompts[0].kind == "question" else "approve"
        message = f"the open prompt is one for `irrlicht {command}`."
        prompted_ids = {candidate.session_id for candidate in prompts}
        sessions = () if selector else client.sessions()
        for other in sessions:
            if other.need == "blocked" and other.session_id not in prompted_ids:
                message += f" {_format_answer_hint(other)}"
                break
        raise click.ClickException(message)
    if yes and selector != prompt.prompt_id:
        raise click.UsageError("--yes needs the id of a prompt, which is shown without --yes.")
    session = client.session(prompt.session_id)
    _print_prompt(
        prompt,
        get_agent_labels(client).get(session.adapter, session.adapter),
        _format_location(session),
    )
    return prompt


def _format_location(session: Session) -> str:
    return (session.cwd or "an unknown directory") + (f" on {session.host}" if session.host else "")


def _print_prompt(prompt: Prompt, agent: str, location: str) -> None:
    requester = "A subagent" if prompt.subagent_id else agent
    heading = f"{requester} in {location} asks: {prompt.tool}"
    click.secho(f"{to_single_line(heading)} (prompt {prompt.prompt_id})\n", bold=True)
    if not prompt.questions:
        for line in _escape_invisible(escape_unprintable(prompt.body)).split("\n"):
            click.secho(f"  {line}", fg=_LINE_COLOURS.get(line[:1]) if prompt.is_diff else None)
    for question in prompt.questions:
        click.echo(f"  {to_single_line(question.question)}")
        for number, option in enumerate(question.options, 1):
            text = ": ".join(filter(None, [option.label, option.description]))
            click.echo(f"    {number}. {to_single_line(text)}")
    click.echo()


def _escape_invisible(text: str) -> str:
    """Escape the invisible characters in `text`, so that the user sees all that they approve."""
    is_invisible = {char: category(char) in ("Cf", "Zl", "Zp") for char in set(text)}
    return "".join(f"\\u{{{ord(char):x}}}" if is_invisible[char] else char for char in text)


def _prompt_for_choice(question: Question) -> list[str]:
    hint = "numbers, with commas" if question.multiple else "a number"
    labels: list[str] = click.prompt(
        f"{to_single_line(question.question)} ({hint})",
        value_proc=lambda text: _parse_choice(question, text),
    )
    return labels


def _parse_choice_option(question: Question, choice: str) -> list[str]:
    """Parse a value of `--choose`, and reject one that is both a label and another's number."""
    labels = _parse_choice(question, choice)
    if labels != [choice] and any(option.label == choice for option in question.options):
        message = f"{choice!r} is one option's label and another's number"
        raise click.UsageError(f"{message}. Leave out --choose, and give the number when asked.")
    return labels


def _parse_choice(question: Question, choice: str) -> list[str]:
    """Return the labels that `choice` selects, by option numbers or by one label."""
    labels_by_number = {
        str(number): option.label for number, option in enumerate(question.options, 1)
    }
    numbers = choice.replace(",", " ").split()
    are_numbers = set(numbers) <= labels_by_number.keys()
    if are_numbers and (len(numbers) == 1 or (numbers and question.multiple)):
        return [labels_by_number[number] for number in numbers]
    if choice in labels_by_number.values():
        return [choice]
    raise click.UsageError(
        f"{choice!r} is neither a label nor a number up to {len(labels_by_number)}."
    )


def _send_answer(answer: PromptAnswer, confirmation_text: str | None) -> None:
    if confirmation_text and not click.confirm(confirmation_text):
        click.echo("Left open.")
        raise click.exceptions.Exit(1)
    with connect(timeout_s=30) as client:
        client.call(PROMPTS_ANSWER, answer)
