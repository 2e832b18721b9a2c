"""JSON-RPC with a host's daemon, over the standard streams of a child process."""

import itertools
import json
import subprocess
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

import trio
from pydantic_core import from_json

from irrlicht_daemon.core.text import format_size, truncate_text
from irrlicht_daemon.system import programs
from irrlicht_ipc.line_buffer import LineBuffer, LineTooLongError
from irrlicht_ipc.protocol import PROMPTS_ANSWER, ErrorCode, RpcError
from irrlicht_ipc.redaction import redact

MAX_LINE_BYTES = 8 * 2**20
MAX_STDERR_BYTES = 4000
MAX_QUEUED_REQUESTS = 64
CALL_TIMEOUT_S = 9
"""A confirmation takes at most 7 s, and a client times out after 10 s."""
EXIT_TIMEOUT_S = 1
THROTTLE_THRESHOLD_S = 0.005
THROTTLE_RATIO = 4
"""The ratio of sleep to CPU time after a slow chunk, which limits a flooding host to 20% of the
event loop.
"""

Json = dict[str, Any]


class LinkError(Exception):
    """A link failed. The message is shown to the user, and has no final period."""


class Link:
    """A JSON-RPC connection over the pipes of `process`."""

    def __init__(self, process: trio.Process) -> None:
        self.process = process
        self.stderr_text = ""
        self._ids = itertools.count(1)
        self._pending_calls: dict[int, trio.MemorySendChannel[Json]] = {}
        self._outgoing_sender, self._outgoing_receiver = trio.open_memory_channel[bytes](
            MAX_QUEUED_REQUESTS
        )

    def send(self, method: str, params: Mapping[str, object], call_id: int = 0) -> None:
        """Queue a request without waiting for its response.

        The response to `call_id` 0 goes to the message handler, in order with the notifications.
        """
        request = {"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}
        try:
            self._outgoing_sender.send_nowait(json.dumps(request).encode() + b"\n")
        except (trio.WouldBlock, trio.BrokenResourceError) as error:
            raise RpcError(
                ErrorCode.FAILED, f"cannot send {method}: the link is closed or congested"
            ) from error

    async def call(self, method: str, params: Mapping[str, object]) -> object:
        """Send a request and return its result. Raise RpcError on an error or a timeout."""
        call_id = next(self._ids)
        self._pending_calls[call_id], receive_channel = trio.open_memory_channel[Json](1)
        try:
            self.send(method, params, call_id)
            with trio.fail_after(CALL_TIMEOUT_S):
                return unwrap_result(await receive_channel.receive())
        except (trio.TooSlowError, trio.EndOfChannel) as error:
            message = f"no response to {method}, so it is not known whether it took effect"
            code = ErrorCode.UNCONFIRMED if method == PROMPTS_ANSWER.name else ErrorCode.FAILED
            raise RpcError(code, message) from error
        finally:
            self._pending_calls.pop(call_id, None)

    async def read_messages(self, on_message: Callable[[Json], None]) -> None:
        """Read messages until EOF. Pass each to its pending call, or else to `on_message`.

        Lines that are not JSON objects, such as a shell's banner, are dropped.
        """
        assert self.process.stdout
        buffer = LineBuffer(MAX_LINE_BYTES)
        async for chunk in self.process.stdout:
            started_at = time.thread_time()
            try:
                lines = buffer.feed(chunk)
            except LineTooLongError as error:
                raise LinkError(
                    f"it sent a line of more than {format_size(MAX_LINE_BYTES)}"
                ) from error
            for message in filter(None, map(_parse_message, lines)):
                call_id = message.get("id")
                response_channel = (
                    self._pending_calls.pop(call_id, None) if type(call_id) is int else None
                )
                if response_channel:
                    response_channel.send_nowait(message)
                else:
                    on_message(message)
            cpu_time_s = time.thread_time() - started_at
            if cpu_time_s > THROTTLE_THRESHOLD_S or not lines:
                await trio.sleep(THROTTLE_RATIO * cpu_time_s)
        with trio.move_on_after(EXIT_TIMEOUT_S):
            await self.process.wait()

    async def _write_requests(self) -> None:
        assert self.process.stdin
        with suppress(trio.BrokenResourceError):
            async for line in self._outgoing_receiver:
                await self.process.stdin.send_all(line)

    async def _read_stderr(self) -> None:
        assert self.process.stderr
        stderr_tail = b""
        async for chunk in self.process.stderr:
            stderr_tail = (stderr_tail + chunk)[-MAX_STDERR_BYTES:]
            self.stderr_text = redact(stderr_tail.decode(errors="replace"))
            is_flooding = len(chunk) > MAX_STDERR_BYTES
            await trio.sleep(THROTTLE_THRESHOLD_S * THROTTLE_RATIO if is_flooding else 0)

    def _fail_pending_calls(self) -> None:
        self._outgoing_receiver.close()
        for response_channel in self._pending_calls.values():
            response_channel.close()


def _parse_message(line: bytes) -> Json | None:
    with suppress(ValueError):
        message = from_json(line, allow_inf_nan=False, cache_strings="keys")
        if isinstance(message, dict):
            return message
    return None


def unwrap_result(response: Json) -> object:
    """Return the result in `response`. Raise RpcError if it contains an error."""
    match response:
        case {"error": {"code": int(code), "message": str(message)}}:
            raise RpcError(
                code if code in list(ErrorCode) else ErrorCode.FAILED, truncate_text(message)
            )
    return response.get("result")


@asynccontextmanager
async def open_link(command: Sequence[str]) -> AsyncIterator[Link]:
    """Run `command` as a link. Its process group is killed when the block exits."""
    try:
        process = await trio.lowlevel.open_process(
            programs.build_detached_command(
                [programs.find(command[0]) or command[0], *command[1:]]
            ),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd="/",
            start_new_session=True,
        )
    except (OSError, RuntimeError) as error:
        raise LinkError(f"{command[0]} did not start: {error}") from error
    link = Link(process)
    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(link._write_requests)
            nursery.start_soon(link._read_stderr)
            yield link
            nursery.cancel_scope.cancel()
    finally:
        link._fail_pending_calls()
        if process.returncode is None:
            programs.kill_group(process.pid)
        with trio.CancelScope(shield=True, relative_deadline=EXIT_TIMEOUT_S):
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()
            await process.wait()
