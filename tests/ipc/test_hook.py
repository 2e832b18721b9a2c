"""`irrlicht-hook` with no daemon to receive its record. Every call also checks that it exits 0."""

import json
import socket
import subprocess

import pytest

from irrlicht_ipc import hook
from support.hooks import fire_hook, make_payload, run_hook
from support.sandbox import WAIT_TIMEOUT_S


def read_spooled_payloads(sandbox):
    return [
        json.loads(path.read_bytes())["payload"] for path in sorted(sandbox.paths.spool.glob("*"))
    ]


def read_hook_log(sandbox):
    return (sandbox.paths.logs / "hook.log").read_text()


def test_full_spool_drops_oldest(sandbox):
    sandbox.paths.spool.mkdir(parents=True)
    for index in range(hook.MAX_SPOOL_FILES):
        (sandbox.paths.spool / f"{index:018.6f}-1.json").write_text(json.dumps({"payload": index}))
    fire_hook(sandbox, "UserPromptSubmit")
    fire_hook(sandbox, "Stop")
    *old, first, second = read_spooled_payloads(sandbox)
    assert old == list(range(2, hook.MAX_SPOOL_FILES))
    assert [first["hook_event_name"], second["hook_event_name"]] == ["UserPromptSubmit", "Stop"]
    assert max(sandbox.paths.spool.iterdir()).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("body", ["é" * 2**21, [["x" * 4000] * 50] * 20], ids=["long", "wide"])
def test_huge_payload_is_truncated(sandbox, body):
    fire_hook(sandbox, "PermissionRequest", tool_input={"content": body}, tool_name="Write")
    (file,) = sandbox.paths.spool.iterdir()
    assert file.stat().st_size <= hook.MAX_RECORD_BYTES
    assert read_spooled_payloads(sandbox)[0]["tool_name"] == "Write"


@pytest.mark.parametrize("content", [b"", b'{"session_id": ', b"[]", b"\xff\0", b"[" * 5000])
def test_invalid_payload_is_logged(sandbox, content):
    assert run_hook(sandbox, content) == b""
    assert "Error" in read_hook_log(sandbox)
    assert not read_spooled_payloads(sandbox)


def test_truncation_leaks_no_partial_secret(sandbox):
    end = f"hunter2 {'y' * (hook.MAX_TEXT_CHARS // 2 - 8)}"
    fire_hook(
        sandbox, "UserPromptSubmit", prompt=f"{'x' * 3 * hook.MAX_TEXT_CHARS} --password {end}"
    )
    assert "hunter2" not in read_spooled_payloads(sandbox)[0]["prompt"]


def test_endless_input_times_out(sandbox):
    assert sandbox.spawn(["irrlicht-hook"], stdin=subprocess.PIPE).wait(WAIT_TIMEOUT_S) == 0
    assert "did not end" in read_hook_log(sandbox)


def test_unwritable_state_directory_exits_zero(sandbox):
    sandbox.paths.state.write_text("in the way")
    fire_hook(sandbox, "Stop")


def test_hung_daemon_does_not_block(sandbox):
    sandbox.paths.state.mkdir()
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(sandbox.paths.socket))
        listener.listen()
        fire_hook(
            sandbox, "PreToolUse", tool_input=[["x" * 4000] * 50] * 2
        )  # more than a socket buffers
    assert len(read_spooled_payloads(sandbox)) == 1


def test_internal_agent_is_ignored(sandbox):
    fire_hook(sandbox, "Stop", env={hook.INTERNAL_AGENT_VARIABLE: "1"})
    assert not read_spooled_payloads(sandbox)


@pytest.mark.parametrize("content", [make_payload("Status"), b"not JSON"])
def test_status_line_input_is_unchanged(sandbox, content):
    assert run_hook(sandbox, content, "--status-line", "printf '> '; cat") == b"> " + content
    assert run_hook(sandbox, content, "--status-line") == b""
    assert not read_spooled_payloads(sandbox)
