"""Records of Copilot CLI, Kimi Code and Qwen Code, each with the session's expected reason."""

MAKE_ARGUMENTS = {"command": "make"}


def make_copilot_record(kind, agent=None, **data):
    return {"type": kind, "data": data, "id": kind, "timestamp": "", "agentId": agent}


def make_kimi_record(kind, /, **fields):
    return {"type": kind, **fields}


def make_kimi_step(kind, **event):
    return make_kimi_record("context.append_loop_event", event={"type": kind, **event})


def make_qwen_record(kind, *parts, **fields):
    return {"type": kind, "uuid": "u", "timestamp": "", "message": {"parts": parts}, **fields}


def make_qwen_event(name, **fields):
    return make_qwen_record(
        "system", systemPayload={"uiEvent": {"event.name": f"qwen-code.{name}", **fields}}
    )


COPILOT_PERMISSION_REQUEST = {"kind": "shell", "fullCommandText": "make"}
COPILOT_USAGE = {"model": "m", "inputTokens": 60, "outputTokens": 5, "cacheReadTokens": 50}
KIMI_USAGE = {"inputOther": 10, "output": 5, "inputCacheRead": 50}
KIMI_PERMISSION_REQUEST = {"toolCallId": "c", "toolName": "Bash", "display": MAKE_ARGUMENTS}
QWEN_USAGE = {"input_token_count": 60, "output_token_count": 5, "cached_content_token_count": 50}
TRANSCRIPT_STEPS = {
    "copilot": [
        (make_copilot_record("user.message", content="Go"), "prompt"),
        (make_copilot_record("session.usage_record", usage=COPILOT_USAGE), "prompt"),
        (
            make_copilot_record(
                "tool.execution_start", toolCallId="c", toolName="bash", arguments=MAKE_ARGUMENTS
            ),
            "tool",
        ),
        (
            make_copilot_record(
                "permission.requested", requestId="r", permissionRequest=COPILOT_PERMISSION_REQUEST
            ),
            "permission",
        ),
        (make_copilot_record("permission.completed", requestId="r"), "tool"),
        (make_copilot_record("assistant.message", "subagent", content="Mine is done."), "tool"),
        (make_copilot_record("assistant.message", content="Shall I go on?"), "question"),
        (make_copilot_record("user.message", content="Go"), "prompt"),
        (make_copilot_record("abort"), "interrupted"),
        (make_copilot_record("session.error", message="No"), "error"),
    ],
    "kimi": [
        (make_kimi_record("turn.prompt", input=[{"type": "text", "text": "Go"}]), "prompt"),
        (make_kimi_record("llm.request", kind="loop", model="m"), "prompt"),
        (
            make_kimi_record("usage.record", model="an alias", usage=KIMI_USAGE, time=1.8e12),
            "prompt",
        ),
        (
            make_kimi_record(
                "interaction.request", id="r", kind="approval", request=KIMI_PERMISSION_REQUEST
            ),
            "permission",
        ),
        (make_kimi_record("interaction.resolved", id="r"), "tool"),
        (make_kimi_step("tool.result", toolCallId="c"), "prompt"),
        (make_kimi_record("turn.step.retrying"), "retrying"),
        (make_kimi_step("content.part", part={"type": "text", "text": "Shall I go on?"}), "prompt"),
        (make_kimi_record("turn.ended", reason="completed"), "question"),
        (make_kimi_record("turn.ended", reason="failed", error={"message": "No"}), "error"),
    ],
    "qwen": [
        (make_qwen_record("user", {"text": "Go"}), "prompt"),
        (
            make_qwen_record(
                "assistant", {"functionCall": {"id": "c", "name": "glob", "args": {}}}
            ),
            "tool",
        ),
        (
            make_qwen_record("tool_result", toolCallResult={"callId": "c", "status": "success"}),
            "prompt",
        ),
        (make_qwen_event("api_response", model="m", **QWEN_USAGE), "prompt"),
        (make_qwen_record("assistant", {"text": "Shall I go on?"}), "question"),
        (make_qwen_event("api_error", subagent_name="errand", error_message="No"), "question"),
        (make_qwen_record("user", {"text": "Go"}), "prompt"),
        (make_qwen_record("assistant", {"text": "Cut sh"}), "interrupted"),
        (make_qwen_event("api_error", status_code=401, error_message="No"), "error"),
    ],
}
