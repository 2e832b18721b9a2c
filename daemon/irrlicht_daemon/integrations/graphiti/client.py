"""Add an episode through Graphiti's MCP server or its REST service.

The MCP library is not used, since it would add 37 MiB to the daemon for three requests.
"""

import json
import logging
import re
import ssl
from contextlib import aclosing, suppress
from typing import Any
from urllib.parse import urljoin, urlsplit

import httpx2 as httpx
import trio

from irrlicht_daemon.config.schema import Graphiti
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.integrations.graphiti.episodes import Episode
from irrlicht_ipc import __version__

TIMEOUT_S = 30
MAX_RESPONSE_BYTES = 2**18
MCP_VERSION = "2025-06-18"
SESSION_HEADER = "Mcp-Session-Id"

logging.getLogger(httpx.__name__).setLevel(logging.WARNING)  # at INFO it logs each request's URL


class DeliveryError(Exception):
    """A failed delivery. The message omits the URL, which may contain a password."""


class RejectedError(DeliveryError):
    """The server rejected this episode's content, and may accept other episodes."""


async def send_episode(settings: Graphiti, episode: Episode) -> None:
    """Send `episode`. Raise DeliveryError unless the server confirms that it is queued."""
    path, deliver = (
        ("/messages", _send_with_rest)
        if settings.interface == "rest"
        else ("/mcp/", _send_with_mcp)
    )
    address = settings.url.rstrip("/").removesuffix(path.rstrip("/")) + path
    try:
        url = httpx.URL(address, port=urlsplit(address).port)  # httpx does not check the port range
    except httpx.InvalidURL, ValueError:
        raise DeliveryError("graphiti.url is not a valid URL") from None
    # A compressed response could exceed the size limit when decompressed.
    headers = {"Accept": "application/json, text/event-stream", "Accept-Encoding": "identity"}
    ssl_context = await run_off_loop(ssl.create_default_context)
    async with httpx.AsyncClient(
        headers=headers, verify=ssl_context, timeout=None, trust_env=False
    ) as http:
        await deliver(_Endpoint(http, url), settings.group_id, episode)


class _Endpoint:
    def __init__(self, http: httpx.AsyncClient, url: httpx.URL) -> None:
        self.headers = http.headers
        self._http = http
        self._url = url

    async def request(self, method: str, content: object = None) -> dict[str, Any]:
        """Send a request. Return the response's JSON object, or an empty dict if it has none."""
        response, body = await self._exchange(method, content)
        location = response.headers.get("Location")
        if response.status_code in (307, 308) and location:
            # Graphiti documents /mcp/, which its library redirects to /mcp. Only the path of a
            # redirect is used, so that no request goes to a server that the user has not
            # configured.
            with suppress(ValueError, httpx.InvalidURL):
                path = urlsplit(urljoin(self._url.raw_path.decode(), location)).path
                self._url = self._url.copy_with(path=path)
            response, body = await self._exchange(method, content)
        status = response.status_code
        if status >= 300:
            hint = "; check graphiti.url and graphiti.interface" if status == 404 else ""
            error_class = RejectedError if status in (413, 422) else DeliveryError
            raise error_class(f"the server returned status {status}{hint}")
        session_id = response.headers.get(SESSION_HEADER)
        if session_id:
            self.headers[SESSION_HEADER] = session_id
        return body

    async def _exchange(
        self, method: str, content: object
    ) -> tuple[httpx.Response, dict[str, Any]]:
        try:
            with trio.fail_after(TIMEOUT_S):  # httpx's timeout restarts with every byte
                async with self._http.stream(method, self._url, json=content) as response:
                    return response, await _read_json_body(response)
        except trio.TooSlowError:
            raise DeliveryError(f"no response within {TIMEOUT_S} s") from None
        except (httpx.NetworkError, OSError) as error:
            raise DeliveryError(f"cannot reach the server: {_get_root_cause(error)}") from None
        except (httpx.HTTPError, httpx.InvalidURL, ValueError) as error:
            raise DeliveryError(f"HTTP request failed: {_format_value(error)}") from None


async def _read_json_body(response: httpx.Response) -> dict[str, Any]:
    """Return the JSON object in `response`, reading at most the size limit.

    In an event stream, notifications may precede the result, and the stream may stay open after it.
    """
    is_stream = response.headers.get("Content-Type", "").lower().startswith("text/event-stream")
    buffer = b""
    remaining_bytes = MAX_RESPONSE_BYTES
    async with aclosing(response.aiter_raw()) as chunks:
        async for chunk in chunks:
            buffer += chunk[:remaining_bytes]
            events: list[bytes] = []
            if is_stream:
                *events, buffer = re.split(rb"\n\r?\n", buffer)
            for event in events:
                message = _parse_json_object(b"".join(re.findall(rb"(?m)^data:(.*)", event)))
                if "result" in message or "error" in message:
                    return message
            remaining_bytes -= len(chunk)
            if remaining_bytes <= 0:
                break
    return {} if is_stream else _parse_json_object(buffer)


def _parse_json_object(data: bytes | str) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        content = json.loads(data)
        if isinstance(content, dict):
            return content
    return {}


def _get_root_cause(error: BaseException) -> str:
    """Return the innermost exception's message. httpx's omits the connection or TLS error."""
    if isinstance(error, BaseExceptionGroup):
        return _get_root_cause(error.exceptions[0])
    cause = error.__cause__ or error.__context__
    if cause:
        return _get_root_cause(cause)
    return str(error)


def _format_value(value: object) -> str:
    return truncate_text(repr(value), 200)


async def _send_with_rest(endpoint: _Endpoint, group_id: str, episode: Episode) -> None:
    message = {
        "name": episode.name,
        "content": episode.body,
        "role_type": "system",
        "role": "Irrlicht",
        "timestamp": episode.time,
        "source_description": episode.description,
    }
    body = await endpoint.request("POST", {"group_id": group_id, "messages": [message]})
    if body.get("success") is not True:
        raise DeliveryError(f"invalid response from Graphiti's REST service: {_format_value(body)}")


async def _send_with_mcp(endpoint: _Endpoint, group_id: str, episode: Episode) -> None:
    """Send `episode` in a new MCP session, since the server may restart between rare episodes."""
    client_info = {"name": "irrlicht", "version": __version__}
    initialize_params = {
        "protocolVersion": MCP_VERSION,
        "capabilities": {},
        "clientInfo": client_info,
    }
    body = await endpoint.request(
        "POST", _build_rpc_message("initialize", id=1, params=initialize_params)
    )
    version = _extract_result(body).get("protocolVersion", MCP_VERSION)
    endpoint.headers["MCP-Protocol-Version"] = str(version)
    arguments = {
        "name": episode.name,
        "episode_body": episode.body,
        "source": "text",
        "source_description": episode.description,
        "group_id": group_id,
        "reference_time": episode.time,
    }
    call = _build_rpc_message(
        "tools/call", id=2, params={"name": "add_memory", "arguments": arguments}
    )
    try:
        await endpoint.request("POST", _build_rpc_message("notifications/initialized"))
        _check_tool_result(_extract_result(await endpoint.request("POST", call)))
    finally:
        if SESSION_HEADER in endpoint.headers:
            with suppress(DeliveryError):
                await endpoint.request("DELETE")


def _build_rpc_message(method: str, **members: object) -> dict[str, object]:
    return {"jsonrpc": "2.0", "method": method, **members}


def _extract_result(message: dict[str, Any]) -> dict[str, Any]:
    result = message.get("result")
    if isinstance(result, dict):
        return result
    if "error" in message:
        raise DeliveryError(f"the server returned an error: {_format_value(message['error'])}")
    raise DeliveryError(f"invalid response from an MCP server: {_format_value(message)}")


def _check_tool_result(result: dict[str, Any]) -> None:
    """Raise DeliveryError if the tool call failed.

    Graphiti returns its failures as ordinary results whose text is a JSON object with `error`.
    """
    match result:
        case {"content": [{"text": str(text)}, *_]}:
            value = _parse_json_object(text)
            if "error" in value:
                raise DeliveryError(f"add_memory failed: {_format_value(value['error'])}")
            if result.get("isError"):
                raise DeliveryError(f"add_memory failed: {_format_value(text)}")
        case _:
            raise DeliveryError(f"invalid response from add_memory: {_format_value(result)}")
