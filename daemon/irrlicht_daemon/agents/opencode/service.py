"""A client for OpenCode's local service: session states, pending requests and answers.

The password in `service.json` is sent only to a loopback port on which the pid in that file
listens.
"""

import base64
import ipaddress
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import msgspec
import trio

from irrlicht_daemon.agents.base import is_safe_id
from irrlicht_daemon.agents.capabilities import ServerListener
from irrlicht_daemon.agents.diffs import Workspace, resolve_diff
from irrlicht_daemon.agents.requests import (
    Decision,
    FileChange,
    Outcome,
    Question,
    Request,
    RequestsCallback,
    ServerRequest,
)
from irrlicht_daemon.agents.session_events import Call
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.system import loopback_http
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason

RESPONSE_TIMEOUT_S = 10
MAX_SESSIONS = 500
_STATE_EVENT = re.compile(rb'"type":"(?:permission|form|session\.(?:execution|retry))\.')
_END_REASONS = {
    "succeeded": Reason.TURN_DONE,
    "failed": Reason.ERROR,
    "interrupted": Reason.INTERRUPTED,
}
_RESOLUTION_EVENTS = ("permission.replied", "form.replied", "form.cancelled")


class _Event(NamedTuple):
    type: str = ""
    session_id: str = ""
    data: Mapping[str, object] = frozendict()


class _Registration(msgspec.Struct):
    url: str
    pid: int
    password: str


class Service:
    """An HTTP client for the service that is registered in `file`."""

    def __init__(self, file: Path) -> None:
        content = read_small_file(file)
        if not content:
            raise FileNotFoundError(file)
        try:
            registration = msgspec.json.decode(content, type=_Registration)
            url = urlsplit(registration.url)
            host = "127.0.0.1" if url.hostname in ("localhost", "0.0.0.0") else url.hostname or ""
            is_local = ipaddress.ip_address(host).is_loopback
            port = url.port or 80
        except ValueError:
            raise ValueError(f"{file} has an unknown format") from None
        if not is_local:
            raise ValueError(f"the service's host {host} is not on loopback")
        self._peer = loopback_http.Endpoint(host, port, registration.pid)
        secret = base64.b64encode(f"opencode:{registration.password}".encode()).decode()
        self._headers = [("Authorization", f"Basic {secret}")]

    async def call(self, method: str, path: str, body: object = None) -> Any:
        """Send a request to `/api/<path>` with `body` as JSON, and return the response's data."""
        request_body = b"" if body is None else msgspec.json.encode(body)
        with trio.fail_after(RESPONSE_TIMEOUT_S):
            response = await loopback_http.fetch(
                self._peer, method, _build_url(path), self._headers, request_body
            )
        return _decode_response(response) if response else None

    def subscribe_events(self) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """Return a context manager that yields the lines of the event stream."""
        return loopback_http.stream_lines(
            self._peer, _build_url("event"), self._headers, RESPONSE_TIMEOUT_S
        )

    async def fetch_pending_requests(self, session_id: str) -> tuple[list[Any], list[Any]]:
        """Return the pending permission requests and forms of `session_id`."""
        permissions = await self.call("GET", f"session/{session_id}/permission")
        forms = await self.call("GET", f"session/{session_id}/form")
        if not isinstance(permissions, list) or not isinstance(forms, list):
            raise ValueError("the list of pending requests has an unknown format")
        return permissions, forms


async def watch_status(file: Path, listener: ServerListener) -> None:
    """Report each session's state to `listener` until the service in `file` disconnects."""
    service = Service(file)

    async def report_running_session(session_id: str) -> None:
        permissions, forms = await service.fetch_pending_requests(session_id)
        if permissions or forms:
            listener.on_status(
                session_id, "waiting", Reason.PERMISSION if permissions else Reason.QUESTION
            )
        else:
            listener.on_status(session_id, "working", Reason.PROMPT)

    async with service.subscribe_events() as lines:
        listener.on_connected()
        active_ids = await service.call("GET", "session/active") or ()
        running_ids = set(filter(is_safe_id, map(str, active_ids)))
        for session_id in list(running_ids)[:MAX_SESSIONS]:
            await report_running_session(session_id)
        async for line in lines:
            event_type, session_id, _ = _parse_event(line)
            reason = _END_REASONS.get(event_type.removeprefix("session.execution."))
            if reason:
                running_ids.discard(session_id)
                listener.on_status(session_id, "finished", reason)
            elif event_type == "session.execution.started" or session_id in running_ids:
                running_ids.add(session_id)
                await report_running_session(session_id)


async def watch_requests(
    file: Path,
    session_id: str,
    build_request: Callable[[Call], Request],
    on_requests: RequestsCallback,
) -> None:
    """Pass the session's pending requests to `on_requests` after each change, until cancelled."""
    session = _Session(Service(file), session_id, build_request)
    async with session.service.subscribe_events() as lines:
        on_requests(await session.list_requests())
        async for line in lines:
            if _parse_event(line).session_id == session_id:
                on_requests(await session.list_requests())


class _Session:
    def __init__(
        self, service: Service, session_id: str, build_request: Callable[[Call], Request]
    ) -> None:
        self.service = service
        self._id = session_id
        self._path = f"session/{session_id}"
        self._build_call_request = build_request
        self._permission_requests: dict[str, Request] = {}
        """By id. Each diff is built once, so that a prompt does not change while it is open."""

    async def list_requests(self) -> list[ServerRequest]:
        """Return the pending requests. One of an unknown form is left to OpenCode's dialog."""
        permissions, forms = await self.service.fetch_pending_requests(self._id)
        requests = []
        previous_requests, self._permission_requests = self._permission_requests, {}
        for permission in permissions:
            with suppress(LookupError, TypeError):
                key = permission["id"]
                request = previous_requests.get(key) or await self._build_request(permission)
                self._permission_requests[key] = request
                other_permissions = [other for other in permissions if other["id"] != key]
                request = replace(
                    request, also_denied=tuple(map(_summarize_permission, other_permissions))
                )
                answer = partial(self._send_permission_decision, key, permissions)
                requests.append(ServerRequest(key, request, answer, takes_message=True))
        for form in forms:
            with suppress(LookupError, TypeError):
                questions = tuple(map(_parse_question, form["fields"]))
                request = Request("question", "question", questions=questions)
                requests.append(
                    ServerRequest(form["id"], request, partial(self._send_form_decision, form))
                )
        return requests

    async def _build_request(self, permission: Any) -> Request:
        source = permission["source"]
        message = await self.service.call("GET", f"{self._path}/message/{source['messageID']}")
        request = _add_scope(
            self._build_call_request(_find_call(message, source["id"])), permission
        )
        if not isinstance(request.subject, FileChange):
            return request
        match await self.service.call("GET", self._path):
            case {"location": {"directory": str(directory)}}:
                return await resolve_diff(request, Workspace(directory, directory))
        return request

    async def _send_permission_decision(
        self, key: str, displayed_permissions: list[Any], decision: Decision
    ) -> Outcome:
        body = {"decision": "once" if decision.allow else "reject"}
        if decision.message:
            body["message"] = decision.message
        if not decision.allow:
            permissions, _ = await self.service.fetch_pending_requests(self._id)
            if all(permission["id"] != key for permission in permissions):
                return "superseded"
            if permissions != displayed_permissions:
                raise RpcError(
                    ErrorCode.REFUSED,
                    "a denial rejects all pending requests of an OpenCode session, and they have "
                    "changed; display the prompt again",
                )
        event = await self._resolve_request(key, "POST", f"permission/{key}/reply", body)
        if not event:
            return "superseded"
        return "confirmed" if event.data.get("reply") == body["decision"] else "superseded"

    async def _send_form_decision(self, form: Any, decision: Decision) -> Outcome:
        key = form["id"]
        if not decision.allow:
            event = await self._resolve_request(key, "DELETE", f"form/{key}", None)
            return "confirmed" if event and event.type == "form.cancelled" else "superseded"
        answer = {}
        for field, labels in zip(form["fields"], decision.choices, strict=True):
            values = [option["value"] for option in field["options"] if option["label"] in labels]
            answer[field["key"]] = values if field["type"] == "multiselect" else values[0]
        event = await self._resolve_request(key, "POST", f"form/{key}/reply", {"answer": answer})
        return "confirmed" if event and event.data.get("answer") == answer else "superseded"

    async def _resolve_request(
        self, key: str, method: str, path: str, body: object
    ) -> _Event | None:
        """Send an answer. Return the event that resolved request `key`, or None if it was closed.

        The service can accept two concurrent answers. It applies the first one that it publishes.
        """
        async with self.service.subscribe_events() as lines:
            try:
                await self.service.call(method, f"{self._path}/{path}", body)
            except loopback_http.StatusError as error:
                if error.status_code in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                    return None
                if error.status_code >= HTTPStatus.INTERNAL_SERVER_ERROR:
                    raise
                raise RpcError(ErrorCode.FAILED, f"OpenCode's service: {error}") from error
            async for line in lines:
                event = _parse_event(line)
                request_id = event.data.get("requestID") or event.data.get("id")
                if event.type in _RESOLUTION_EVENTS and request_id == key:
                    return event
        raise EOFError


def _summarize_permission(permission: Any) -> str:
    return f"{permission['action']}: {', '.join(map(str, permission['resources']))}"


def _build_url(path: str) -> str:
    return f"/api/{quote(path)}"


def _decode_response(response: bytes) -> Any:
    try:
        decoded = msgspec.json.decode(response)
    except msgspec.DecodeError, RecursionError:
        raise ValueError("received a response that is not valid JSON") from None
    return decoded.get("data") if isinstance(decoded, dict) else decoded


def _parse_event(line: bytes) -> _Event:
    """Decode an event about a session's state. Any other, mostly streamed text, has no type."""
    if not _STATE_EVENT.search(line):
        return _Event()
    if len(line) >= loopback_http.MAX_BYTES:
        raise ValueError(f"an event exceeds {loopback_http.MAX_BYTES:,} bytes")
    with suppress(ValueError, RecursionError):
        match msgspec.json.decode(line.removeprefix(b"data:")):
            case {
                "type": str(event_type),
                "data": (
                    {"sessionID": str(session_id)} | {"form": {"sessionID": str(session_id)}}
                ) as data,
            } if is_safe_id(session_id):
                return _Event(event_type, session_id, data)
    return _Event()


def _find_call(message: Any, call_id: str) -> Call:
    part = {part["id"]: part for part in message["content"] if "id" in part}[call_id]
    return Call(str(part["name"]), {**part["state"]["input"]})


def _add_scope(request: Request, permission: Any) -> Request:
    """Add any access that `permission` requests beyond the tool, such as an external directory."""
    if permission["action"] in (request.tool, "edit"):
        return request
    return replace(
        request,
        extra_arguments={
            **request.extra_arguments,
            str(permission["action"]): permission["resources"],
        },
    )


def _parse_question(field: Any) -> Question:
    options = tuple(
        (str(option["label"]), str(option.get("description") or "")) for option in field["options"]
    )
    text = str(field.get("description") or field["title"])
    return Question(text, options, field["type"] == "multiselect")
