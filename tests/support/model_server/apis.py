"""The wire formats of Anthropic Messages, OpenAI Responses and Gemini generateContent.

Each class parses a body into `(kind, text)` entries and tool names, and builds a reply as one
response or as events. `PAUSE` marks the position at which a stream with `hold` waits.
"""

import json
import re
import uuid

PAUSE = object()
USER, RESULT, CALL, ANSWER = "user", "result", "call", "answer"


def _generate_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex}"


def _to_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _extract_text(content):
    # Codex hands a subagent its task as `encrypted_content`, just as the model wrote it.
    return "\n".join(b.get("text", b.get("encrypted_content", "")) for b in _to_blocks(content))


def _split_words(text):
    return re.findall(r"\s*\S+\s*", text)


class Anthropic:
    name = "anthropic"

    def iter_entries(self, body):
        for message in body["messages"]:
            blocks = _to_blocks(message["content"])
            if message["role"] == "assistant":
                yield CALL if any(block["type"] == "tool_use" for block in blocks) else ANSWER, ""
            elif message["role"] == "user":
                for block in blocks:
                    if block["type"] == "tool_result":
                        yield RESULT, _extract_text(block.get("content", ""))
                    else:
                        yield USER, block.get("text", "")

    def list_tools(self, body):
        return [tool["name"] for tool in body.get("tools", [])]

    def build_error(self, reply):
        kind = "rate_limit_error" if reply.status == 429 else "api_error"
        return {"type": "error", "error": {"type": kind, "message": reply.text}}

    def build_response(self, model, reply):
        text = [{"type": "text", "text": reply.text}] if reply.text else []
        calls = [
            {
                "type": "tool_use",
                "id": _generate_id("toolu"),
                "name": call.name,
                "input": call.arguments,
            }
            for call in reply.calls
        ]
        return {
            "id": _generate_id("msg"),
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": text + calls,
            "stop_reason": "tool_use" if calls else "end_turn",
            "stop_sequence": None,
            "usage": {
                "input_tokens": reply.usage.input,
                "output_tokens": reply.usage.output,
                "cache_read_input_tokens": reply.usage.cache_read,
                "cache_creation_input_tokens": reply.usage.cache_write,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": reply.usage.cache_write,
                    "ephemeral_1h_input_tokens": 0,
                },
            },
        }

    def iter_events(self, model, reply):
        message = self.build_response(model, reply)
        usage = message["usage"]
        opening = {"content": [], "stop_reason": None, "usage": usage | {"output_tokens": 1}}
        yield {"type": "message_start", "message": message | opening}
        for index, block in enumerate(message["content"]):
            if block["type"] == "text":
                empty = {"text": ""}
                deltas = [
                    {"type": "text_delta", "text": word} for word in _split_words(block["text"])
                ]
            else:
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            for delta in deltas:
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            yield PAUSE
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": usage}
        yield {"type": "message_stop"}


class OpenAI:
    name = "openai"

    def iter_entries(self, body):
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind.endswith("_call"):
                yield CALL, ""
            elif kind.endswith("_call_output"):
                yield RESULT, _extract_text(item["output"])
            elif item.get("role") == "assistant":
                yield ANSWER, ""
            elif item.get("role") == "user" or kind == "agent_message":
                yield USER, _extract_text(item["content"])

    def list_tools(self, body):
        offered = [tool for holder in (body, *body["input"]) for tool in holder.get("tools", [])]
        members = [member for tool in offered for member in tool.get("tools", [tool])]
        return [tool.get("name", tool["type"]) for tool in members]

    def build_error(self, reply):
        kind = "rate_limit_exceeded" if reply.status == 429 else "server_error"
        return {"error": {"type": kind, "code": kind, "message": reply.text}}

    def build_response(self, model, reply):
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        text = {
            "type": "message",
            "id": _generate_id("msg"),
            "role": "assistant",
            "content": content,
        }
        calls = [
            {
                "type": "function_call",
                "id": _generate_id("fc"),
                "call_id": _generate_id("call"),
                "name": call.name,
                "namespace": call.namespace,
                "arguments": json.dumps(call.arguments),
            }
            for call in reply.calls
        ]
        usage = reply.usage
        return {
            "id": _generate_id("resp"),
            "object": "response",
            "status": "completed",
            "model": model,
            "output": ([text] if reply.text else []) + calls,
            "usage": {
                "input_tokens": usage.input + usage.cache_read,
                "input_tokens_details": {"cached_tokens": usage.cache_read},
                "output_tokens": usage.output,
                "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": usage.input + usage.cache_read + usage.output,
            },
        }

    def iter_events(self, model, reply):
        response = self.build_response(model, reply)
        opening = {"status": "in_progress", "output": [], "usage": None}
        yield {"type": "response.created", "response": response | opening}
        for index, item in enumerate(response["output"]):
            position = {"output_index": index}
            if item["type"] == "message":
                empty = item | {"content": []}
                yield {"type": "response.output_item.added", "item": empty, **position}
                part = {"item_id": item["id"], "content_index": 0, **position}
                for word in _split_words(reply.text):
                    yield {"type": "response.output_text.delta", "delta": word, **part}
            yield PAUSE
            yield {"type": "response.output_item.done", "item": item, **position}
        yield {"type": "response.completed", "response": response}


class Gemini:
    name = "gemini"

    def iter_entries(self, body):
        for content in body["contents"]:
            parts = content["parts"]
            if content.get("role") == "model":
                yield CALL if any("functionCall" in part for part in parts) else ANSWER, ""
                continue
            for part in parts:
                if "functionResponse" in part:
                    yield RESULT, json.dumps(part["functionResponse"]["response"])
                else:
                    yield USER, part.get("text", "")

    def list_tools(self, body):
        groups = [tool.get("functionDeclarations", []) for tool in body.get("tools", [])]
        return [function["name"] for group in groups for function in group]

    def build_error(self, reply):
        status = "RESOURCE_EXHAUSTED" if reply.status == 429 else "INTERNAL"
        return {"error": {"code": reply.status, "status": status, "message": reply.text}}

    def build_response(self, model, reply):
        text = [{"text": reply.text}] if reply.text else []
        calls = [{"functionCall": {"name": c.name, "args": c.arguments}} for c in reply.calls]
        usage = reply.usage
        return {
            "responseId": _generate_id("resp"),
            "modelVersion": model,
            "candidates": [self._build_candidate(text + calls) | {"finishReason": "STOP"}],
            "usageMetadata": {
                "promptTokenCount": usage.input + usage.cache_read,
                "cachedContentTokenCount": usage.cache_read,
                "candidatesTokenCount": usage.output,
                "totalTokenCount": usage.input + usage.cache_read + usage.output,
            },
        }

    def iter_events(self, model, reply):
        response = self.build_response(model, reply)
        identity = {key: response[key] for key in ("responseId", "modelVersion")}
        for word in _split_words(reply.text):
            yield {"candidates": [self._build_candidate([{"text": word}])], **identity}
        yield PAUSE
        content = response["candidates"][0]["content"]
        content["parts"] = [part for part in content["parts"] if "text" not in part] or [
            {"text": ""}
        ]
        yield response

    def _build_candidate(self, parts):
        return {"index": 0, "content": {"role": "model", "parts": parts}}


def find_api(path):
    if path.endswith("/messages"):
        return Anthropic()
    if path.endswith("/responses"):
        return OpenAI()
    if path.endswith((":generateContent", ":streamGenerateContent")):
        return Gemini()
    return None


def get_current_turn(entries):
    """Return the user's text and the tool results since the model last ended a turn."""
    messages, results = [], []
    for kind, text in entries:
        if kind == ANSWER:
            messages, results = [], []
        elif kind == USER:
            messages.append(text)
        elif kind == RESULT:
            results.append(text)
    return "\n".join(messages), results
