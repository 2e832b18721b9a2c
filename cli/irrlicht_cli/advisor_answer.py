"""Streams an answer of the advisor to the terminal, and prompts for its tool requests."""

import sys
import termios
from collections.abc import Callable

import click

from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_ipc.client import Client
from irrlicht_ipc.models.advisor import AdvisorStatus, ToolAnswer, ToolRequest
from irrlicht_ipc.models.chat import ChatEvent, ChatMessage, ChatStarted
from irrlicht_ipc.protocol import ADVISOR_PERMIT, CHAT_STOP, ErrorCode, RpcError

BUILT_IN_PROVIDER = "measurements"


def print_note(text: str, colour: str | None = None) -> None:
    """Print `text` to stderr, since stdout is reserved for the answer."""
    click.secho(to_single_line(text), fg=colour, dim=colour is None, err=True)


def stream_answer(send_request: Callable[[Client], ChatStarted]) -> ChatMessage:
    """Call `send_request`, print the answer as it arrives, and return the final message.

    Ctrl-C stops the answer in the daemon and raises KeyboardInterrupt.
    """
    printer = _IncrementalPrinter()
    try:
        with connect() as client:
            client.subscribe()
            message = _receive_answer(client, send_request(client).message_id, printer)
    except (KeyboardInterrupt, click.Abort) as interruption:
        with connect() as client:  # the first connection may have stopped in mid-line
            client.call(CHAT_STOP)
        printer.end_line()
        print_note("Stopped.")
        raise KeyboardInterrupt from interruption
    finally:
        printer.end_line()
    if message.problem:
        print_note(message.problem, "yellow")
    if message.answered_by == BUILT_IN_PROVIDER:
        print_note("From measurements, no AI.")
    elif message.answered_by and message.text:
        print_note(f"Answered by {message.answered_by.capitalize()}.")
    return message


class _IncrementalPrinter:
    """Prints the text that each update of a message appends to the previous one."""

    def __init__(self) -> None:
        self._text = ""
        self._activity: str | None = None
        self._is_mid_line = False

    def print_update(self, message: ChatMessage) -> None:
        if not message.text.startswith(self._text):
            self.end_line()
            print_note("That was a draft. The answer starts again.")
            self._text = ""
        new_text = escape_unprintable(message.text.removeprefix(self._text))
        if new_text:
            click.echo(new_text, nl=False)
            self._is_mid_line = not new_text.endswith("\n")
        if message.activity and message.activity != self._activity:
            self.end_line()
            print_note(f"Running {message.activity}…")
        self._text = message.text
        self._activity = message.activity

    def end_line(self) -> None:
        if self._is_mid_line:
            self._is_mid_line = False
            click.echo()


def _receive_answer(client: Client, message_id: int, printer: _IncrementalPrinter) -> ChatMessage:
    prompted_request_ids: set[str] = set()
    has_answer_started = False  # earlier tool requests belong to another client's answer
    notifications = client.notifications()
    while True:
        match next(notifications).params:
            case ChatEvent(message=message) if message.message_id == message_id:
                has_answer_started = True
                printer.print_update(message)
                if message.done:
                    return message
            case AdvisorStatus(tool_requests=requests) if has_answer_started:
                for request in requests:
                    if request.request_id not in prompted_request_ids:
                        prompted_request_ids.add(request.request_id)
                        printer.end_line()
                        _prompt_for_tool(client, request)


def _prompt_for_tool(client: Client, request: ToolRequest) -> None:
    click.secho(
        f"The advisor wants to use {_escape_invisible(request.tool)} with:", bold=True, err=True
    )
    click.echo("\n".join(map(_escape_invisible, request.arguments.split("\n"))), err=True)
    if sys.stdin.isatty():
        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # type-ahead must not answer the prompt
        allow = click.confirm("Allow it once?", err=True)
    else:
        allow = False
        print_note("Denied: there is no terminal to ask on.", "yellow")
    try:
        client.call(ADVISOR_PERMIT, ToolAnswer(request_id=request.request_id, allow=allow))
    except RpcError as error:
        if error.code != ErrorCode.NOT_FOUND:
            raise
        print_note(f"Too late: {error}.", "yellow")


def _escape_invisible(line: str) -> str:
    """Escape the unprintable characters of `line`, because the user approves those too."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
