"""The pending requests of a Codex thread. The server repeats them to a client that joins it.

Each client keeps its own dialog, and the first answer closes all. The connection lasts only as long
as the wait, so it keeps no thread loaded.
"""

import shlex
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import urlsplit

import trio

from irrlicht_daemon.agents import diffs
from irrlicht_daemon.agents.codex.client import Client, Message, connect
from irrlicht_daemon.agents.codex.outcomes import OutcomeObserver, build_response
from irrlicht_daemon.agents.requests import (
    Decision,
    FileChange,
    Outcome,
    Patch,
    Request,
    RequestsCallback,
    ServerRequest,
    parse_questions,
)
from irrlicht_daemon.core.process import SHELLS
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_ipc.protocol import ErrorCode, RpcError

LOCAL_ENVIRONMENT = "local"
JOIN_TIMEOUT_S = 3
_LAST_TURN = {"initialTurnsPage": {"limit": 1, "itemsView": "full"}}
_EXTRA_PERMISSION_PARAMS = ("networkApprovalContext", "additionalPermissions", "grantRoot")


async def watch_requests(socket: Path, thread_id: str, on_requests: RequestsCallback) -> None:
    """Pass the thread's pending requests to `on_requests` after each change, until cancelled."""
    async with connect(socket) as client:
        await _Thread(socket, client, thread_id, on_requests).run()


class _Thread:
    def __init__(
        self, socket: Path, client: Client, thread_id: str, on_requests: RequestsCallback
    ) -> None:
        self._socket = socket
        self._client = client
        self._id = thread_id
        self._on_requests = on_requests
        self._cwd: str | None = None
        self._pending: dict[object, Message] = {}
        self._requests: dict[object, ServerRequest] = {}
        self._changes: dict[str, list[object]] = {}
        self._has_requested_last_turn = False
        self._is_connected = True
        client.on_message = self._on_message

    async def run(self) -> None:
        """Join the thread without its history: one turn's command output can exceed any limit."""
        try:
            result = await self._client.call("thread/resume", self._get_resume_params())
            if not isinstance(result, dict):
                raise ValueError(f"thread/resume was rejected for thread {self._id}")
            self._cwd = result["cwd"] if isinstance(result.get("cwd"), str) else None
            while True:
                await self._update_requests()
                await self._client.receive()
        except EOFError, OSError, ValueError, trio.TooSlowError:
            self._is_connected = False
            raise
        finally:
            self._pending.clear()

    def _get_resume_params(self) -> dict[str, object]:
        return {"threadId": self._id, "excludeTurns": True}

    async def _on_message(self, message: Message) -> None:
        match message.result:
            case {"initialTurnsPage": {"data": [{"items": list(items)}]}}:
                for item in items:
                    self._store_item(item)
        if not isinstance(message.params, dict) or message.params.get("threadId") != self._id:
            return
        match message.method, message.params:
            case "item/started", {"item": item}:
                self._store_item(item)
            case "serverRequest/resolved", {"requestId": int() | str() as request_id}:
                self._pending.pop(request_id, None)
            case "turn/completed", _:
                self._pending.clear()
            case str(), _ if message.id is not None:
                self._pending[message.id] = message

    def _store_item(self, item: object) -> None:
        match item:
            case {"type": "fileChange", "id": str(item_id), "changes": list(changes)}:
                self._changes[item_id] = changes

    async def _update_requests(self) -> None:
        """Convert each request once, so that its diff does not change while it is displayed."""
        requests = {}
        for request_id, message in list(self._pending.items()):
            if request_id in self._requests:
                requests[request_id] = self._requests[request_id]
                continue
            request = await self._build_request(message)
            if request:
                # Request ids start from 0 again when the server restarts.
                key = f"{message.params.get('turnId')}:{message.params.get('itemId')}:{request_id}"
                requests[request_id] = ServerRequest(
                    key, request, partial(self._send_decision, message)
                )
        if requests != self._requests:
            self._requests = requests
            self._on_requests(list(requests.values()))

    async def _build_request(self, message: Message) -> Request | None:
        """Return None for a request that cannot be fully displayed. Codex's dialog handles it."""
        params = message.params
        extra_arguments = {
            name: params[name] for name in _EXTRA_PERMISSION_PARAMS if params.get(name)
        }
        match message.method, params:
            case "item/commandExecution/requestApproval", {"command": str()}:
                return _build_command_request(params, extra_arguments, self._cwd)
            case "item/fileChange/requestApproval", {"itemId": str(item_id)}:
                if item_id not in self._changes:
                    await self._request_last_turn()
                    return None
                workspace = diffs.Workspace(self._cwd, self._cwd)
                patch = await run_off_loop(_build_patch, self._changes[item_id], workspace)
                return Request("permission", "Edit", patch, extra_arguments) if patch else None
            case "item/tool/requestUserInput", {"questions": [_, *_]}:
                questions = parse_questions(params)
                if all(question.options for question in questions):
                    return Request("question", "request_user_input", questions=questions)
        return None

    async def _request_last_turn(self) -> None:
        """Request the items in progress from a server that does not repeat them when joined."""
        if not self._has_requested_last_turn:
            self._has_requested_last_turn = True
            await self._client.request("thread/resume", self._get_resume_params() | _LAST_TURN)

    async def _send_decision(self, message: Message, decision: Decision) -> Outcome:
        """Send `decision`, and observe its effect on a second connection.

        The first connection is closed as soon as the thread stops waiting, before any effect.
        """
        is_sent = False
        try:
            with trio.fail_after(JOIN_TIMEOUT_S) as join_scope:
                async with connect(self._socket) as client:
                    observer = OutcomeObserver(client, message, decision)
                    await observer.join(self._get_resume_params())
                    join_scope.deadline = float("inf")
                    if not self._is_connected:
                        raise EOFError
                    if message.id not in self._pending:
                        return "superseded"
                    is_sent = True
                    await self._client.send(id=message.id, result=build_response(message, decision))
                    return await observer.wait_for_outcome()
        except (EOFError, OSError, ValueError, trio.TooSlowError) as error:
            if is_sent:
                return "unconfirmed"
            cause = str(error) or type(error).__name__
            error_message = f"cannot reach Codex's server ({cause}); nothing was sent"
            raise RpcError(ErrorCode.FAILED, error_message) from error


def _build_command_request(
    params: dict[str, Any], extra_arguments: dict[str, object], thread_cwd: str | None
) -> Request | None:
    """Describe a command or input for one. Only a plain local command is labelled `Shell`."""
    kind = params.get("kind") or "command"
    environment = params.get("environmentId")
    is_local = environment in (None, LOCAL_ENVIRONMENT)
    match kind:
        case "command" | "humanCommand":
            tool = "Shell" if is_local else "Remote shell"
            subject = _unwrap_shell(params["command"])
        case "writeStdin":
            tool = "Input to a running command"
            subject = params["command"]
        case _:
            return None
    if kind != "command":
        extra_arguments["kind"] = kind
    if not is_local:
        extra_arguments["environmentId"] = environment
    if params.get("cwd") and (params["cwd"] != thread_cwd or not is_local):
        extra_arguments["cwd"] = params["cwd"]
    return Request("permission", tool, subject, extra_arguments)


def _unwrap_shell(command: str) -> str:
    """Return the script inside a system shell's `-c`, as Codex's own dialog displays it."""
    with suppress(ValueError):
        match shlex.split(command):
            case [shell, "-lc" | "-c", script] if _is_system_shell(PurePath(shell)):
                return script
    return command


def _is_system_shell(program: PurePath) -> bool:
    directories = "/bin", "/usr/bin", "/usr/local/bin", "/opt/homebrew/bin"
    return program.name in SHELLS and str(program.parent) in directories


def _build_patch(changes: list[object], workspace: diffs.Workspace) -> Patch | None:
    file_diffs = [_format_change(change, workspace) for change in changes]
    return Patch("\n".join(file_diffs)) if file_diffs and all(file_diffs) else None


def _format_change(change: Any, workspace: diffs.Workspace) -> str:
    """Return the diff of one file, or "" if `change` is of an unknown form."""
    match change:
        case {"path": str(path), "kind": {"type": str(change_type), **kind}, "diff": str(text)}:
            environment = urlsplit(str(change.get("pathUri") or "")).netloc or LOCAL_ENVIRONMENT
        case _:
            return ""

    def format_label(path: str) -> str:
        if environment == LOCAL_ENVIRONMENT:
            return diffs.format_path(path, workspace)
        return f"{path!r} in environment {environment!r}"

    label = format_label(path)
    match change_type:
        case "update":  # the server's own hunks, with line numbers and context
            new_label = format_label(str(kind.get("move_path") or path))
            return f"--- {label}\n+++ {new_label}\n{text.removesuffix('\n')}"
        case "add" if environment == LOCAL_ENVIRONMENT:  # it overwrites an existing file
            return diffs.build_diff(FileChange(path, None, text), workspace)
        case "add":
            return diffs.format_call_text(FileChange(label, None, text), "the file is not local")
        case "delete":
            return diffs.format_deletion(label, text)
    return ""
