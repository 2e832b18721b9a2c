"""`irrlicht-hook --approve`: waits for the user's answer to a prompt of Claude Code. Internal.

It is imported only for that option. Every failure prints nothing, which leaves the prompt to Claude
Code's terminal.
"""

import json
import os
import socket
import sys

from irrlicht_ipc import directories
from irrlicht_ipc.line_buffer import LineBuffer

MAX_REQUEST_BYTES = 256 * 2**10
MAX_RESPONSE_BYTES = 8 * 2**20
LIVENESS_TIMEOUT_S = 2.5
"""After this much silence the daemon is pinged, and has as long again to respond."""


def relay_prompt(stdin_bytes: bytes, at: float) -> None:
    """Send the prompt in `stdin_bytes` (raised at `at`) to the daemon; print any decision."""
    if os.environ.get("CLAUDE_CODE_ENTRYPOINT") == "sdk-cli":
        return  # `claude -p` shows no dialog, and would block for as long as the hook waits
    payload = json.loads(stdin_bytes)
    params = {name: payload.get(name) for name in ("session_id", "agent_id", "tool_name")}
    request = _encode_request(
        "prompts.ask", {**params, "tool_input": payload["tool_input"], "at": at}
    )
    if len(request) > MAX_REQUEST_BYTES:
        return  # a truncated prompt must not be approved
    try:
        response = _send_request(request)
    except ConnectionError, FileNotFoundError, TimeoutError:
        return
    if "error" in response:
        raise ValueError(response["error"])
    decision = response["result"]["decision"]
    if decision:
        output = {"hookEventName": "PermissionRequest", "decision": decision}
        sys.stdout.write(json.dumps({"hookSpecificOutput": output}))


def _encode_request(method: str, params: dict[str, object]) -> bytes:
    request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    return json.dumps(request, ensure_ascii=False).encode() + b"\n"


def _send_request(request: bytes) -> dict[str, dict[str, object]]:
    """Send `request` and return its response, skipping the responses to pings."""
    with socket.socket(socket.AF_UNIX) as daemon:
        daemon.settimeout(LIVENESS_TIMEOUT_S)
        daemon.connect(directories.get_socket_path())
        daemon.sendall(request)
        buffer = LineBuffer(MAX_RESPONSE_BYTES)
        while chunk := _receive_chunk(daemon):
            for line in buffer.feed(chunk):
                response: dict[str, dict[str, object]] = json.loads(line)
                if str(response["id"]) != "daemon.status":
                    return response
    raise ConnectionResetError("the daemon closed the connection")


def _receive_chunk(daemon: socket.socket) -> bytes:
    try:
        return daemon.recv(2**16)
    except TimeoutError:
        daemon.sendall(_encode_request("daemon.status", {}))
        return daemon.recv(2**16)
