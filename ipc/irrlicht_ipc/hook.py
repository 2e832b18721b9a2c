"""`irrlicht-hook`: sends an agent's hook event to the daemon, or spools it. Internal.

It runs inside every agent's turn, so it imports only a few standard modules, prints nothing and
always exits 0. Only with `--approve` does it wait for the user and print a decision.
"""

import json
import os
import signal
import socket
import sys
import time
lazy import tempfile

from irrlicht_ipc import directories
lazy from irrlicht_ipc.approval_hook import relay_prompt
lazy from irrlicht_ipc.redaction import redact, redact_json

INTERNAL_AGENT_VARIABLE = "IRRLICHT_INTERNAL"
"""Set in the environment of an agent that Irrlicht itself runs, whose events are ignored."""
STATUS_LINE_EVENT = "StatusLine"
APPROVE_OPTION = "--approve"
SPOOL_VERSION = 1
"""The format version of a spool file. A record on the socket has its own version."""

MAX_INPUT_BYTES = 2**27
MAX_RECORD_BYTES = 512 * 2**10
MAX_TEXT_CHARS = 4000
MAX_ITEMS = 50
MAX_DEPTH = 5
MAX_SPOOL_FILES = 1000
MAX_LOG_BYTES = 2**20
INPUT_TIMEOUT_S = 2
SEND_TIMEOUT_S = 0.1

_CALL_ID = b'"hook"'
_PID_VARIABLES = ("CLAUDE_PID",)
_UNUSED_PAYLOAD_KEYS = (
    "tool_response",
    "tool_calls",
    "llm_request",
    "llm_response",
    "compact_summary",
)


def main() -> None:
    """Usage: irrlicht-hook [--agent NAME [--approve]] | --status-line [COMMAND]"""
    at = time.time()
    stdin_bytes = b""
    option, _, value = (sys.argv[1] if len(sys.argv) > 1 else "").partition("=")
    if not value and len(sys.argv) > 2:
        value = sys.argv[2]
    is_status_line = option == "--status-line"
    try:
        stdin_bytes = _read_input()
        if INTERNAL_AGENT_VARIABLE in os.environ:
            pass
        elif sys.argv[1:] == ["--agent", "claude-code", APPROVE_OPTION]:
            relay_prompt(stdin_bytes, at)
        else:
            payload = json.loads(stdin_bytes.decode("utf-8-sig", "replace"))
            if is_status_line:
                payload["hook_event_name"] = STATUS_LINE_EVENT
            agent = value if option == "--agent" else "claude-code"
            is_delivered = _send_record(_encode_record(agent, at, payload), wait=not is_status_line)
            if not is_delivered and not is_status_line:
                _spool_record(
                    _encode_record(agent, at, _redact_payload(payload), version=SPOOL_VERSION), at
                )
    except BaseException as error:
        _log_error(error)
    if is_status_line and value:
        try:
            _exec_status_line(value, stdin_bytes)
        except OSError as error:
            _log_error(error)


def _read_input() -> bytes:
    def raise_timeout(*_: object) -> None:
        raise TimeoutError("standard input did not end")

    signal.signal(signal.SIGALRM, raise_timeout)
    signal.alarm(INPUT_TIMEOUT_S)
    try:
        return sys.stdin.buffer.read(MAX_INPUT_BYTES)
    finally:
        signal.alarm(0)


def _encode_record(agent: str, at: float, payload: dict[str, object], **extra: int) -> bytes:
    """Return the JSON of a HookRecord, with `payload` truncated to fit MAX_RECORD_BYTES."""
    for key in _UNUSED_PAYLOAD_KEYS:
        payload.pop(key, None)
    envelope = {
        **extra,
        "agent": agent,
        "at": at,
        "parent_pid": os.getppid(),
        "env": {name: os.environ[name] for name in _PID_VARIABLES if name in os.environ},
    }
    for depth in (MAX_DEPTH, 1):  # depth 1 keeps only the top-level scalar fields
        text = json.dumps(
            {**envelope, "payload": _truncate_value(payload, depth)}, ensure_ascii=False
        )
        record = text.encode(errors="replace")
        if len(record) <= MAX_RECORD_BYTES:
            return record
    raise ValueError(f"the payload exceeds {MAX_RECORD_BYTES} bytes even without nested values")


def _truncate_value(value: object, depth: int, max_chars: int = MAX_TEXT_CHARS) -> object:
    """Limit `value` to `depth` levels, MAX_ITEMS per container and `max_chars` per string."""
    if isinstance(value, str) and len(value) > max_chars:
        # The end is kept, because that is where a message has its question.
        return f"{value[: max_chars // 2]}…{value[-max_chars // 2 :]}"
    if isinstance(value, dict) and depth:
        return {
            key: _truncate_value(item, depth - 1, max_chars)
            for key, item in list(value.items())[:MAX_ITEMS]
        }
    if isinstance(value, list) and depth:
        return [_truncate_value(item, depth - 1, max_chars) for item in value[:MAX_ITEMS]]
    return None if isinstance(value, dict | list) else value


def _redact_payload(payload: dict[str, object]) -> dict[str, object]:
    """Redact `payload` before its final truncation, since half of a secret matches no pattern."""
    return {
        key: redact_json(_truncate_value(value, MAX_DEPTH, 4 * MAX_TEXT_CHARS), key)
        for key, value in payload.items()
    }


def _send_record(record: bytes, wait: bool) -> bool:
    """Send `record`, and return whether the daemon responded. Without `wait`, return False.

    A successful send proves nothing, since the socket of a hung daemon also accepts data.
    """
    try:
        with socket.socket(socket.AF_UNIX) as daemon:
            daemon.settimeout(SEND_TIMEOUT_S)
            daemon.connect(directories.get_socket_path())
            template = b'{"jsonrpc":"2.0",%s"method":"hooks.deliver","params":%s}\n'
            daemon.sendall(template % (b'"id":%s,' % _CALL_ID if wait else b"", record))
            return wait and _CALL_ID in daemon.recv(2**12)
    except OSError:
        return False


def _spool_record(record: bytes, at: float) -> None:
    """Write `record` to the spool, under a name that sorts by its time `at`.

    A full spool drops its oldest files, since the newest determine a session's state.
    """
    directory = _ensure_directory(directories.SPOOL_NAME)
    path = os.path.join(directory, f"{at:018.6f}-{os.getpid()}")
    with open(f"{path}.tmp", "wb", opener=_open_private) as file:
        file.write(record)
    os.rename(f"{path}.tmp", f"{path}.json")
    for name in sorted(os.listdir(directory))[:-MAX_SPOOL_FILES]:
        os.unlink(os.path.join(directory, name))


def _log_error(error: BaseException) -> None:
    message = redact(f"{type(error).__name__}: {error}")[:300]  # a `repr` may hold all the input
    entry = {"at": round(time.time(), 3), "level": "error", "message": message}
    try:
        path = os.path.join(_ensure_directory(directories.LOGS_NAME), "hook.log")
        with open(path, "a", opener=_open_private) as log:
            if log.tell() > MAX_LOG_BYTES:
                os.replace(path, f"{path}.1")
            log.write(json.dumps(entry) + "\n")
    except OSError:
        return  # the error cannot be reported anywhere


def _exec_status_line(command: str, stdin_bytes: bytes) -> None:
    """Replace this process with the user's status line `command`, with `stdin_bytes` as its input.

    Claude Code's timeout then applies to the command itself.
    """
    with tempfile.TemporaryFile() as stdin_file:
        stdin_file.write(stdin_bytes)
        stdin_file.seek(0)
        os.dup2(stdin_file.fileno(), 0)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.execv("/bin/sh", ["sh", "-c", command])


def _ensure_directory(name: str) -> str:
    path = os.path.join(directories.get_state_directory(), name)
    for directory in (directories.get_state_directory(), path):
        os.makedirs(directory, 0o700, exist_ok=True)
    return path


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
