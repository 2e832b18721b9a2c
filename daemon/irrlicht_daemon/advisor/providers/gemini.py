"""The Gemini provider: the user's Gemini CLI in headless mode. It runs in the worker.

The CLI gets a temporary home that shares only the credentials. It therefore loads no MCP server,
extension, hook or GEMINI.md, and its transcript is deleted with the directory.
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import Any

import msgspec
import trio

from irrlicht_daemon.advisor.providers import protocol
from irrlicht_daemon.advisor.providers.protocol import LineReader, ProviderError
from irrlicht_daemon.advisor.providers.worker import ProviderCall
from irrlicht_daemon.core.files import read_small_file

EXIT_NOT_SIGNED_IN = 41
EXIT_RATE_LIMITED = 429 % 256
PIPE_BYTES = 2**14
"""The pipe capacity that every supported system guarantees."""

_CREDENTIAL_FILES = (
    "gemini-credentials.json",
    "google_accounts.json",
    "installation_id",
    "oauth_creds.json",
)
_BASE_SETTINGS = {
    "context": {"includeDirectoryTree": False},
    "experimental": {"enableAgents": False},
    # By default the CLI retries a 429 nine times, over several minutes.
    "general": {"enableAutoUpdate": False, "maxAttempts": 1},
    "hooksConfig": {"enabled": False},
    "skills": {"enabled": False},
    "tools": {"core": []},
}
# These options also override the system-wide settings, which apply under any home directory.
_ISOLATION_OPTIONS = (
    "--extensions=none",
    "--allowed-mcp-server-names=none",
    "--policy=policy.toml",
)
_POLICY = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'
_STRING_OR_COMMENT = re.compile(r'("(?:\\.|[^"\\])*")|//[^\n]*|/\*.*?\*/', re.DOTALL)


class _Error(msgspec.Struct):
    message: str = ""


class _Stats(msgspec.Struct):
    total_tokens: int = 0


class _Event(msgspec.Struct):
    type: str
    role: str = ""
    content: str = ""
    status: str = ""
    message: str = ""
    error: _Error | None = None
    stats: _Stats = msgspec.field(default_factory=_Stats)


async def run_query(call: ProviderCall) -> protocol.Finished:
    """Stream Gemini's answer to `call`, and return its usage. Raise ProviderError on failure."""
    program = shutil.which("gemini")
    if not program:
        hint = (
            "The Gemini CLI is not on the daemon's PATH. Run `npm install -g @google/gemini-cli`, "
            "then `irrlicht daemon restart`."
        )
        raise ProviderError("not_installed", hint)
    process = await _start_cli(call, program)
    assert process.stdout
    result = None
    error_text = ""
    async for line in LineReader(process.stdout):
        try:
            event = msgspec.json.decode(line, type=_Event)
        except msgspec.DecodeError:
            continue  # output of a launcher, or an update message
        if event.type == "message" and event.role == "assistant":
            call.send_event(protocol.Text(event.content))
        elif event.type == "result":
            result = event
        if event.error:
            error_text = event.error.message
        elif event.message:
            error_text = event.message
    exit_status = await process.wait()
    if result and result.status == "success":
        return protocol.Finished(result.stats.total_tokens, cents=0)
    raise _build_provider_error(
        call, exit_status, error_text or _read_last_error_lines(call.directory / "stderr")
    )


async def _start_cli(call: ProviderCall, program: str) -> trio.Process:
    config_directory = call.directory / ".gemini"
    working_directory = call.directory / "work"
    user_directory = Path(os.environ.get("GEMINI_CLI_HOME") or Path.home(), ".gemini")
    (working_directory / ".gemini").mkdir(parents=True)
    config_directory.mkdir()
    for name in _CREDENTIAL_FILES:
        if (user_directory / name).exists():
            (config_directory / name).symlink_to(user_directory / name)
    (config_directory / "settings.json").write_text(
        json.dumps(_build_settings(user_directory, bool(call.api_key)))
    )
    (config_directory / "system.md").write_text(call.query.instructions)
    (working_directory / "policy.toml").write_text(_POLICY)
    (call.directory / "stdin").write_text(_escape_prompt(call.query.prompt))
    env_fd = _open_env_pipe(user_directory, call.api_key)
    (working_directory / ".gemini/.env").symlink_to(f"/dev/fd/{env_fd}")
    env = {
        **os.environ,
        "GEMINI_CLI_HOME": str(call.directory),
        "GEMINI_CLI_NO_RELAUNCH": "true",  # one Node process, not two
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
        "GEMINI_SANDBOX": "false",
        "GEMINI_SYSTEM_MD": str(config_directory / "system.md"),
        "NO_BROWSER": "true",
        "TMPDIR": str(call.directory),  # its error reports contain the prompt
    }
    if call.api_key:
        env.pop("GEMINI_API_KEY", None)
    with (
        (call.directory / "stdin").open() as stdin,
        (call.directory / "stderr").open("w") as stderr,
    ):
        return await trio.lowlevel.open_process(
            [
                program,
                "--output-format=stream-json",
                f"--model={call.query.model}",
                *_ISOLATION_OPTIONS,
            ],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=stderr,
            cwd=working_directory,
            env=env,
            pass_fds=[env_fd],
        )


def _escape_prompt(prompt: str) -> str:
    """Escape `prompt`: the CLI treats a leading `/` as a command and `@path` as an attachment."""
    return "Message:\n" + prompt.replace("@", r"\@")


def _build_settings(user_directory: Path, has_key: bool) -> dict[str, Any]:
    path = user_directory / "settings.json"
    text = _STRING_OR_COMMENT.sub(
        lambda match: match[1] or "", read_small_file(path).decode(errors="replace")
    )
    try:
        user_settings = msgspec.json.decode(text.strip() or "{}", type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise ProviderError("failed", f"Repair {path}: {error}.") from error
    auth = (
        {"selectedType": "gemini-api-key"}
        if has_key
        else user_settings.get("security", {}).get("auth", {})
    )
    return {
        **_BASE_SETTINGS,
        "security": {"auth": auth},
        "privacy": user_settings.get("privacy", {}),
    }


def _open_env_pipe(user_directory: Path, api_key: str | None) -> int:
    """Return the read end of a pipe that serves as `.env`, so that no secret is written to disk.

    It contains the user's `.env`, which may hold credentials, followed by `api_key`.
    """
    content = read_small_file(user_directory / ".env") or read_small_file(
        user_directory.parent / ".env"
    )
    key = f"\nGEMINI_API_KEY={api_key}\n".encode() if api_key else b""
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as pipe:
        pipe.write(content[: PIPE_BYTES - len(key)] + key)
    return reader


def _read_last_error_lines(stderr: Path) -> str:
    lines = read_small_file(stderr).decode(errors="replace").splitlines()
    return " ".join([line for line in lines if line and not line[0].isspace()][-2:])


def _build_provider_error(call: ProviderCall, exit_status: int, error_text: str) -> ProviderError:
    if exit_status in (EXIT_NOT_SIGNED_IN, 401 % 256) or "API key not valid" in error_text:
        remedy = (
            "Store a valid key with `keyring set irrlicht gemini`."
            if call.api_key
            else "Run `gemini` once in a terminal and sign in."
        )
        return ProviderError("not_signed_in", f"Gemini is not signed in. {remedy}")
    if exit_status == EXIT_RATE_LIMITED:
        hint = (
            f"Gemini's rate limit is reached: {call.quote_output(error_text)} Wait, then ask again."
        )
        return ProviderError("rate_limited", hint)
    if exit_status == 0:
        hint = "The Gemini CLI gave no readable answer. Ask again; if it recurs, update the CLI."
        return ProviderError("malformed", hint)
    hint = (
        f"The Gemini CLI failed with status {exit_status}: {call.quote_output(error_text)} "
        "Try `gemini -p hello` in a terminal."
    )
    return ProviderError("failed", hint)
