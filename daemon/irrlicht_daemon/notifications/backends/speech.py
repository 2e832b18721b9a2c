"""Speak a notification through a TTS daemon's socket, or else with the system's speech program."""

import json
import os
import re
import struct
import tempfile
from collections.abc import Callable
from pathlib import Path

import trio

from irrlicht_daemon.config.schema import NotificationSettings
from irrlicht_daemon.notifications.backends import common
from irrlicht_daemon.notifications.backends.common import NotifyError, run_program
from irrlicht_daemon.system.programs import find

SOCKET_NAME = "claude-tts-daemon.sock"
DEFAULT_DAEMON_VOICE = "lucy"
SPEECH_TIMEOUT_S = 60


async def speak_text(
    text: str, settings: NotificationSettings, report_error: Callable[[str], None]
) -> None:
    """Speak `text`, and pass any failure to `report_error`."""
    socket_path = _find_tts_socket(settings.speech_socket)
    if socket_path:
        try:
            return await _speak_with_daemon(
                text, socket_path, settings.speech_voice or DEFAULT_DAEMON_VOICE
            )
        except NotifyError as error:
            report_error(str(error))
    try:
        await _speak_with_program(text, settings.speech_voice)
    except NotifyError as error:
        report_error(str(error))


def _find_tts_socket(configured_path: str | None) -> Path | None:
    """Return the path of the TTS daemon's socket, or None if there is no usable one.

    The default socket must belong to this user, since it is in a shared temporary directory.
    """
    default_path = Path(tempfile.gettempdir(), SOCKET_NAME)
    path = Path.home() / configured_path.removeprefix("~/") if configured_path else default_path
    try:
        owner_uid = path.stat().st_uid
    except OSError:
        return None
    return path if configured_path or owner_uid == os.getuid() else None


async def _speak_with_daemon(text: str, socket_path: Path, voice: str) -> None:
    request = json.dumps({"type": "arbitrary_narration", "text": text, "voice": voice}).encode()
    reply = b""
    try:
        with trio.fail_after(common.TIMEOUT_S):
            async with await trio.open_unix_socket(socket_path) as stream:
                await stream.send_all(struct.pack(">I", len(request)) + request)
                while len(reply) < len(b"OK") and (chunk := await stream.receive_some(64)):
                    reply += chunk
    except (OSError, trio.BrokenResourceError, trio.TooSlowError) as error:
        raise NotifyError(f"the TTS daemon at {socket_path} does not answer") from error
    if not reply.startswith(b"OK"):
        raise NotifyError(f"the TTS daemon at {socket_path} refused to speak")


async def _speak_with_program(text: str, voice: str | None) -> None:
    if find("spd-say"):
        options = ["-y", voice] if voice else []
        await run_program("spd-say", "--wait", *options, "--", text, timeout_s=SPEECH_TIMEOUT_S)
    elif find("say"):
        options = ["-v", voice] if voice else []
        escaped_text = re.sub(r"\[(?=\[)", "[ ", text)  # [[ opens a command, such as [[volm 0]]
        await run_program(
            "say", *options, "-f", "-", stdin=escaped_text, timeout_s=SPEECH_TIMEOUT_S
        )
    else:
        raise NotifyError("speech is on, but there is no TTS daemon, say or spd-say")
