import json
import socket
import struct

import pytest
import trio

from support.notifications import SPECIAL_CHARACTERS, FakeProgram, run_notifier
from support.sandbox import wait_until_async


@pytest.fixture
async def notifier(sandbox):
    FakeProgram(sandbox, "osascript")
    async with run_notifier(sandbox, macos=True) as notifier:
        notifier.configure(speech=True)
        yield notifier


async def serve_one_request(path, reply):
    """Accept one request at `path`, send `reply`, and return the request.

    It listens before its first checkpoint, so a notification that was just posted can connect.
    """
    with socket.socket(socket.AF_UNIX) as server:
        server.bind(str(path))
        server.listen()
        server.settimeout(20)
        client, _ = await trio.to_thread.run_sync(server.accept)
        with client:
            header = await trio.to_thread.run_sync(client.recv, 4, socket.MSG_WAITALL)
            request = client.recv(*struct.unpack(">I", header), socket.MSG_WAITALL)
            client.sendall(reply)
    return json.loads(request)


async def test_tts_daemon_found_at_default_path(sandbox, notifier):
    notifier.post(body=SPECIAL_CHARACTERS)
    request = await serve_one_request(sandbox.root / "claude-tts-daemon.sock", b"OK")
    assert request == {
        "type": "arbitrary_narration",
        "text": f"Title. {SPECIAL_CHARACTERS}",
        "voice": "lucy",
    }


@pytest.mark.parametrize("socket_path", ["~/tts", "tts"])
async def test_spd_say_used_when_daemon_refuses(sandbox, notifier, socket_path):
    program = FakeProgram(sandbox, "spd-say")
    notifier.configure(speech=True, speech_socket=socket_path, speech_voice="anna")
    notifier.post(title=SPECIAL_CHARACTERS)
    assert (await serve_one_request(sandbox.home / "tts", b"ERROR"))["voice"] == "anna"
    assert await program.wait_for_calls() == [
        ["--wait", "-y", "anna", "--", f"{SPECIAL_CHARACTERS}. Body"]
    ]
    assert notifier.errors == [f"the TTS daemon at {sandbox.home}/tts refused to speak"]


async def test_say_commands_are_escaped(sandbox, notifier):
    stdin_file = sandbox.root / "heard"
    FakeProgram(
        sandbox, "say", script=f"cat > {stdin_file}.part; mv {stdin_file}.part {stdin_file}"
    )
    notifier.post(title="-o file", body="[[[volm 0]]")
    await wait_until_async(stdin_file.exists)
    assert stdin_file.read_text() == "-o file. [ [ [volm 0]]"


async def test_info_and_disabled_speech_are_silent(sandbox, notifier):
    program, osascript = FakeProgram(sandbox, "spd-say"), FakeProgram(sandbox, "osascript")
    notifier.post("a", "info")
    await osascript.wait_for_calls(1)
    notifier.configure()
    notifier.post("b", "critical")
    await osascript.wait_for_calls(2)
    notifier.configure(speech=True)
    notifier.post("c", body="Spoken")
    assert await program.wait_for_calls() == [["--wait", "--", "Title. Spoken"]]


async def test_hung_speech_does_not_block_display(sandbox, notifier):
    spd_say, osascript = (
        FakeProgram(sandbox, "spd-say", script="exec sleep 600"),
        FakeProgram(sandbox, "osascript"),
    )
    notifier.post("a")
    await spd_say.wait_for_calls()
    notifier.post("b")
    await osascript.wait_for_calls(2)
    assert len(spd_say.read_calls()) == 1


async def test_missing_speech_program_is_reported(notifier):
    notifier.post()
    assert "no TTS daemon, say or spd-say" in (await wait_until_async(lambda: notifier.errors))[0]
