"""The daemon's side of a provider: it starts a worker for each query and enforces the timeout."""

import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import msgspec
import trio

from irrlicht_daemon.advisor.providers import protocol
from irrlicht_daemon.advisor.providers.protocol import LineReader, ProviderError, ProviderQuery
from irrlicht_ipc.hook import INTERNAL_AGENT_VARIABLE

MAX_ANSWER_CHARS = 100_000
COST_REPORT_TIMEOUT_S = 2
"""How long an interrupted provider has to report its cost."""
EXIT_TIMEOUT_S = 5

_decode_event = msgspec.json.Decoder(protocol.Event).decode


@dataclass(frozen=True)
class Answer:
    text: str
    tokens: int
    cents: float


class Listener:
    """Callbacks for the progress of a call. The defaults suit unattended calls."""

    def on_start(self, provider: str) -> None: ...

    def on_text(self, delta: str) -> None: ...

    def on_tool(self, name: str) -> None: ...

    async def approve_tool(self, tool: str, arguments: Mapping[str, object]) -> bool:
        """Return whether `tool` may run with `arguments`.

        Called for every tool except Irrlicht's own, regardless of the user's allow rules.
        """
        return False


@dataclass
class Provider:
    name: str
    recipient: str
    """Who receives the data, and through which program."""
    is_free: bool
    small_model: str
    large_model: str

    async def send_query(self, query: ProviderQuery, listener: Listener) -> Answer:
        """Return the answer to `query`, and report progress to `listener`.

        Raise ProviderError on failure. No process is left running, even after a cancellation.
        """
        has_started = False
        try:
            async with _open_worker(self.name) as process:
                has_started = True
                connection = _Connection(self.name.title(), process)
                with trio.move_on_after(query.timeout_s) as timeout_scope:
                    return await connection.run_query(query, listener, timeout_scope)
                cents = 0 if self.is_free else await connection.interrupt()
        except OSError as error:
            hint = f"{self.name.title()} cannot be started: {error}. Free some memory or disk."
            raise ProviderError("failed", hint, is_cut_off=has_started) from error
        hint = (
            f"{self.name.title()} did not finish within {query.timeout_s:g} s. "
            "Check the network, and that no keychain prompt is open; then ask again."
        )
        raise ProviderError("timeout", hint, cents, is_cut_off=True)


class _Connection:
    def __init__(self, label: str, process: trio.Process) -> None:
        assert process.stdin
        assert process.stdout
        self._label = label
        self._stdin = process.stdin
        self._events = LineReader(process.stdout)

    async def run_query(
        self, query: ProviderQuery, listener: Listener, timeout_scope: trio.CancelScope
    ) -> Answer:
        """Send `query`, and process the worker's events until the answer is complete.

        `timeout_scope` is suspended while a tool awaits approval.
        """
        text = ""
        await self._send_message(query)
        async for line in self._events:
            match _decode_event(line):
                case protocol.Text(delta) if len(text) + len(delta) > MAX_ANSWER_CHARS:
                    hint = f"{self._label}'s answer is too long. Ask for less."
                    raise ProviderError("malformed", hint, await self.interrupt(), is_cut_off=True)
                case protocol.Text(delta):
                    text += delta
                    listener.on_text(delta)
                case protocol.ToolUsed(name):
                    listener.on_tool(name)
                case protocol.ToolRequested(name, arguments):
                    remaining_s = timeout_scope.relative_deadline
                    timeout_scope.relative_deadline = float("inf")
                    allowed = await listener.approve_tool(name, arguments)
                    timeout_scope.relative_deadline = max(0, remaining_s)
                    await self._send_message("allow" if allowed else "deny")
                case protocol.Finished(tokens, cents) if text.strip():
                    return Answer(text, tokens, cents)
                case protocol.Finished(_, cents):
                    hint = f"{self._label} gave an empty answer. Ask again in other words."
                    raise ProviderError("malformed", hint, cents)
                case protocol.Failed(error_kind, hint, cents, is_cut_off):
                    is_unbilled = bool(text) and not cents  # a failed stream reports no cost
                    raise ProviderError(
                        error_kind, hint, cents, is_cut_off=is_cut_off or is_unbilled
                    )
        hint = f"{self._label}'s process ended early, perhaps for lack of memory. Ask again."
        raise ProviderError("failed", hint, is_cut_off=True)

    async def interrupt(self) -> float:
        """Interrupt the provider, and return the cents spent so far."""
        with trio.move_on_after(COST_REPORT_TIMEOUT_S):
            await self._send_message("interrupt")
            async for line in self._events:
                event = _decode_event(line)
                if isinstance(event, protocol.Finished | protocol.Failed):
                    return event.cents
        return 0

    async def _send_message(self, message: ProviderQuery | protocol.ControlMessage) -> None:
        with suppress(trio.BrokenResourceError):  # the next read gets the final event or EOF
            await self._stdin.send_all(protocol.encode_line(message))


@asynccontextmanager
async def _open_worker(name: str) -> AsyncIterator[trio.Process]:
    with tempfile.TemporaryDirectory(prefix="irrlicht-", ignore_cleanup_errors=True) as directory:
        process = await _start_worker(name, directory)
        try:
            yield process
        finally:
            with trio.CancelScope(shield=True):
                # It was killed, so a second worker performs the cleanup.
                if not await _stop_worker(process):
                    await _stop_worker(await _start_worker(name, directory))


async def _start_worker(name: str, directory: str) -> trio.Process:
    return await trio.lowlevel.open_process(
        [sys.executable, "-P", "-m", "irrlicht_daemon.advisor.providers.worker", name, directory],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={**os.environ, INTERNAL_AGENT_VARIABLE: directory},
        start_new_session=True,
    )


async def _stop_worker(process: trio.Process) -> bool:
    """Stop the worker, and return whether it completed its cleanup."""
    assert process.stdio
    await process.stdio.aclose()
    with trio.move_on_after(EXIT_TIMEOUT_S):
        await process.wait()
    process.kill()
    return await process.wait() == 0


# Keyed by the names that the config uses. The models are vendor aliases, which always refer to the
# latest release.
PROVIDERS: dict[str, Provider] = {
    "gemini": Provider(
        name="gemini",
        recipient="Google, through your Gemini CLI and its sign-in",
        is_free=True,  # even with a billed key: its CLI reports no cost
        small_model="flash-lite",
        large_model="flash",
    ),
    "claude": Provider(
        name="claude",
        recipient="Anthropic, through the Claude Agent SDK and your Claude Code sign-in",
        is_free=False,
        small_model="haiku",
        large_model="sonnet",
    ),
}
