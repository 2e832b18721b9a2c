"""The Claude provider. It runs in the worker, so that the daemon never loads the 64 MB SDK."""

import json
import os
import re
import shlex
import sys
from collections import deque
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import claude_agent_sdk as sdk
import msgspec
import trio

from irrlicht_daemon.advisor.providers import protocol
from irrlicht_daemon.advisor.providers.protocol import ProviderError
from irrlicht_daemon.advisor.providers.worker import KEYRING_SERVICE, ProviderCall
from irrlicht_daemon.core.tasks import run_in_thread

BUILT_IN_TOOLS = ["Bash", "Glob", "Grep", "Read", "ToolSearch"]
"""The minimum for inspecting the machine. Each tool's schema adds cost to every request."""
MAX_TURNS = 30
MAX_MESSAGE_BYTES = 2**24

_IRRLICHT_TOOL_PATTERN = re.compile(r"mcp__irrlicht__[a-z]+(_[a-z]+)*")
_PYTHON_MODULE_COMMAND = [sys.executable, "-P", "-m"]
_TOKEN_KINDS = ("inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens")
_OVER_BUDGET_MESSAGE = (
    "Claude stopped at the spending limit. Raise the advisor's budget, or ask for less."
)


class _Project(msgspec.Struct):
    trusted: bool = msgspec.field(default=False, name="hasTrustDialogAccepted")


class _ClaudeJson(msgspec.Struct):
    projects: dict[str, _Project] = {}


async def run_query(call: ProviderCall) -> protocol.Finished:
    """Stream Claude's answer to `call`, and return its usage. Raise ProviderError on failure."""
    if call.query.max_cents <= 0:
        raise ProviderError("failed", _OVER_BUDGET_MESSAGE)
    if call.api_key:  # these variables would override the stored key
        os.environ.pop("ANTHROPIC_API_KEY", None)
        os.environ.pop("ANTHROPIC_AUTH_TOKEN", None)
    stderr_lines = deque[str](maxlen=2)
    options = (
        _build_chat_options(call, _build_base_options(call))
        if call.query.attended
        else _build_base_options(call)
    )
    options.stderr = stderr_lines.append
    is_query_sent = False
    try:
        async with sdk.ClaudeSDKClient(options) as client:
            trio.lowlevel.spawn_system_task(_forward_interrupt, call, client)
            is_query_sent = True
            await client.query(call.query.prompt)
            result, error = await _stream_response(call, client)
    except sdk.CLINotFoundError as cause:
        hint = "The Claude Agent SDK cannot find Claude Code. Install it, or reinstall the SDK."
        raise ProviderError("not_installed", hint) from cause
    except sdk.ClaudeSDKError as cause:
        hint = (
            f"Claude Code failed: {call.quote_output(' '.join(stderr_lines) or str(cause))} "
            "Try `claude -p hello` in a terminal."
        )
        raise ProviderError("failed", hint, is_cut_off=is_query_sent) from cause
    cents = (result.total_cost_usd or 0) * 100
    is_answer_complete = (
        result.subtype == "error_max_budget_usd" and result.stop_reason == "end_turn"
    )
    if result.is_error and not is_answer_complete:
        raise _build_provider_error(call, result, error, cents)
    usages: list[Any] = list((result.model_usage or {}).values())
    tokens = sum(usage.get(kind, 0) for usage in usages for kind in _TOKEN_KINDS)
    return protocol.Finished(tokens, cents)


async def _forward_interrupt(call: ProviderCall, client: sdk.ClaudeSDKClient) -> None:
    await run_in_thread(call.interrupted.wait, abandon_on_cancel=True)
    with suppress(Exception):  # the turn has already ended
        await client.interrupt()


async def _stream_response(
    call: ProviderCall, client: sdk.ClaudeSDKClient
) -> tuple[sdk.ResultMessage, str | None]:
    """Forward text to the daemon. Return the result and the type of the last API error."""
    result = None
    error = None
    separator = ""
    is_streamed = False
    async for message in client.receive_response():
        match message:
            case sdk.StreamEvent(event={"delta": {"type": "text_delta", "text": str(text)}}):
                call.send_event(protocol.Text(text if is_streamed else separator + text))
                is_streamed = True
            case sdk.AssistantMessage(error=None, content=blocks):
                text = "".join(block.text for block in blocks if isinstance(block, sdk.TextBlock))
                if text and not is_streamed:  # a failed stream is retried without streaming
                    call.send_event(protocol.Text(separator + text))
                if text:
                    separator = "\n\n"
                is_streamed = False
            case sdk.AssistantMessage():
                error = message.error
            case sdk.ResultMessage():
                result = message
    if not result:
        raise sdk.ClaudeSDKError("the process exited without a result message")
    return result, error


def _build_base_options(call: ProviderCall) -> sdk.ClaudeAgentOptions:
    """Return options with no tools, MCP servers, hooks or user settings."""
    instructions = call.directory / "instructions.md"
    instructions.write_text(call.query.instructions)
    working_directory = call.directory / "work"
    working_directory.mkdir()
    # A user's hook could approve a tool without the user, or report a finished session.
    settings: dict[str, object] = {"disableAllHooks": True}
    if call.api_key:
        settings["apiKeyHelper"] = shlex.join(
            [*_PYTHON_MODULE_COMMAND, "keyring", "get", KEYRING_SERVICE, "claude"]
        )
    return sdk.ClaudeAgentOptions(
        model=call.query.model,
        system_prompt={"type": "file", "path": str(instructions)},
        verbatim_prompts=True,
        cwd=working_directory,
        tools=[],
        setting_sources=[],
        strict_mcp_config=True,
        settings=json.dumps(settings),
        permission_mode="default",
        max_turns=MAX_TURNS,
        max_budget_usd=call.query.max_cents / 100,
        max_buffer_size=MAX_MESSAGE_BYTES,
        include_partial_messages=True,
        extra_args={"no-session-persistence": None},
        env={
            "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1",
            "CLAUDE_CODE_MAX_RETRIES": os.environ.get("CLAUDE_CODE_MAX_RETRIES", "2"),
            "CLAUDE_CODE_TMPDIR": str(call.directory),
        },
    )


def _build_chat_options(
    call: ProviderCall, base_options: sdk.ClaudeAgentOptions
) -> sdk.ClaudeAgentOptions:
    """Return `base_options` with the user's settings, and tools that require approval."""

    async def force_permission_check(*_: object) -> sdk.HookJSONOutput:
        """Force `decide_permission`, which an allow rule or a project read would bypass."""
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", "permissionDecision": "ask"}}

    async def decide_permission(
        tool: str, arguments: dict[str, Any], _: object
    ) -> sdk.PermissionResult:
        if not _IRRLICHT_TOOL_PATTERN.fullmatch(tool) and not await call.request_approval(
            tool, arguments
        ):
            return sdk.PermissionResultDeny(message="The user did not allow this. Do without it.")
        call.send_event(protocol.ToolUsed(tool.removeprefix("mcp__irrlicht__")))
        return sdk.PermissionResultAllow()

    server: Any = {
        "command": sys.executable,
        "args": [*_PYTHON_MODULE_COMMAND[1:], "irrlicht_cli", "mcp"],
        "alwaysLoad": True,
    }
    options = replace(
        base_options,
        tools=BUILT_IN_TOOLS,
        setting_sources=["user"],
        strict_mcp_config=False,
        mcp_servers={"irrlicht": server},
        hooks={"PreToolUse": [sdk.HookMatcher(hooks=[force_permission_check])]},
        can_use_tool=decide_permission,
    )
    project = Path(call.query.cwd) if call.query.cwd else None
    if project and project.is_dir():
        options.cwd = project
        if _is_trusted(project):
            options.setting_sources = ["user", "project", "local"]
    return options


def _is_trusted(project: Path) -> bool:
    """Return whether the user has accepted Claude Code's trust dialog for `project`.

    The SDK skips that dialog, and a project's settings can run commands.
    """
    path = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home(), ".claude.json")
    try:
        projects = msgspec.json.decode(path.read_bytes(), type=_ClaudeJson).projects
    except OSError, msgspec.DecodeError:
        return False
    for directory in (project, *project.parents):
        if projects.get(str(directory), _Project()).trusted:
            return True
        if (directory / ".git").exists():  # a parent's trust does not extend to a repository
            break
    return False


def _build_provider_error(
    call: ProviderCall, result: sdk.ResultMessage, error: str | None, cents: float
) -> ProviderError:
    detail = call.quote_output(result.result or " ".join(result.errors or [result.subtype]))
    if error == "authentication_failed":
        remedy = (
            "Store a valid key with `keyring set irrlicht claude`."
            if call.api_key
            else "Run `claude` in a terminal and enter /login."
        )
        return ProviderError("not_signed_in", f"Claude is not signed in. {remedy}", cents)
    if error == "rate_limit":
        hint = f"Claude's rate limit is reached: {detail} Wait, then ask again."
        return ProviderError("rate_limited", hint, cents)
    if result.subtype == "error_max_budget_usd":
        return ProviderError("failed", _OVER_BUDGET_MESSAGE, cents)
    remedy = "Check your plan or credit." if error == "billing_error" else "Ask again later."
    return ProviderError("failed", f"Claude failed: {detail} {remedy}", cents)
