"""The default script: the last tag in the prompt chooses the reply."""

import json
import re

from support.model_server.messages import Call, Reply

ANSWER = "All done."
QUESTION = "Shall I go on?"
CHOICE = "Which colour?"
HELD = "Thinking it over."
AFTER_TOOL = "The tool has run."
TITLE = "Scripted title"

_TAG = re.compile(r"(?<!\S)#(say|question|shell|choose|subagent|hold|429|hang)\b(?:\{(.*?)\})?")


def is_title_request(request):
    """Return whether `request` asks for a title. Transcripts omit the usage of those."""
    return not request.tools or "format" in request.body.get("text", {})


def reply_by_tag(request):
    """
    (no tag), #say{TEXT}   a plain answer
    #question              an answer that ends in a question
    #shell{COMMAND}        a call of the agent's shell tool
    #choose                a call of its multiple-choice tool
    #subagent{PROMPT}      a subagent, whose prompt may hold a tag without braces
    #hold                  some text, then an open stream until the test releases it
    #hang                  no response until the test releases it
    #429                   a rate-limit error
    """
    if is_title_request(request):
        return Reply(json.dumps({"title": TITLE}))
    tag, argument = [("say", ""), *_TAG.findall(request.prompt)][-1]
    match tag:
        case "say":
            return Reply(argument or ANSWER)
        case "question":
            return Reply(QUESTION)
        case "hold":
            # Agents draw only the paragraphs that are complete.
            return Reply(f"{HELD}\n\nStill at it.\n\n", hold=True)
        case "hang":
            return Reply(ANSWER, hang=True)
        case "429":
            return Reply("Scripted rate limit", status=429)
    if request.tool_results:
        return Reply(AFTER_TOOL)
    build_call = {
        "shell": _build_shell_call,
        "choose": _build_question_call,
        "subagent": _build_subagent_call,
    }[tag]
    return Reply(calls=[build_call(request, argument)])


def _build_shell_call(request, command):
    if request.api == "openai":
        return Call("exec_command", {"cmd": command})
    name = next(name for name in ("Bash", "bash", "run_shell_command") if name in request.tools)
    return Call(name, {"command": command})


def _build_question_call(request, _):
    return build_choice_call(request.api)


def build_choice_call(api):
    options = [{"label": "Red", "description": "warm"}, {"label": "Blue", "description": "cool"}]
    name, extra = {
        "anthropic": ("AskUserQuestion", {"multiSelect": False}),
        "openai": ("request_user_input", {"id": "colour"}),
        "gemini": ("ask_user", {"type": "choice"}),
    }[api]
    question = {"question": CHOICE, "header": "Colour", "options": options, **extra}
    return Call(name, {"questions": [question]})


def _build_subagent_call(request, prompt):
    if request.api == "openai":
        return Call("spawn_agent", {"task_name": "errand", "message": prompt}, "collaboration")
    arguments = {"description": "Run an errand", "subagent_type": "general-purpose"}
    return Call("Agent", {"prompt": prompt, **arguments})
