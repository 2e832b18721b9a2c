"""Converts an agent's request to a prompt that shows all of it, and an answer to a decision."""

import hashlib
import json
import secrets
from pathlib import PurePath

from irrlicht_daemon.agents.diffs import Workspace, format_call_text
from irrlicht_daemon.agents.requests import Decision, FileChange, Patch, Request
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_ipc.models.prompts import Option, Prompt, PromptAnswer, Question


def get_workspace(record: RecordView | None) -> Workspace:
    """Return the directories of `record`. Its project is where it started, unless it has left."""
    if not record or not record.cwd:
        return Workspace(None, None)
    is_inside = record.launch_cwd and PurePath(record.cwd).is_relative_to(record.launch_cwd)
    return Workspace(record.cwd, record.launch_cwd if is_inside else record.cwd)


def build_prompt(request: Request, asker: Identity, at: float) -> Prompt:
    """Build the prompt for `request`, made by `asker` at time `at`, with its content digest."""
    questions = [
        Question(
            question=text,
            options=[
                Option(label=label, description=description) for label, description in options
            ],
            multiple=is_multiple,
        )
        for text, options, is_multiple in request.questions
    ]
    body = "\n".join(question.question for question in questions) or _format_body(request)
    prompt = Prompt(
        prompt_id=secrets.token_hex(6),
        session_id=asker.parent_id or asker.session_id,
        subagent_id=asker.session_id if asker.parent_id else None,
        kind=request.kind,
        tool=request.tool,
        body=body + _format_also_denied(request),
        is_diff=not isinstance(request.subject, str),
        questions=questions,
        asked_at=at,
    )
    content = json.dumps(prompt.model_dump(exclude={"prompt_id", "digest", "asked_at"}))
    return prompt.model_copy(update={"digest": hashlib.sha256(content.encode()).hexdigest()})


def _format_body(request: Request) -> str:
    subject = request.subject
    if not subject:
        return json.dumps(dict(request.extra_arguments), ensure_ascii=False, indent=2)
    if isinstance(subject, FileChange):
        subject = format_call_text(subject, "the file was not read")
    text = subject.diff if isinstance(subject, Patch) else subject
    extra_lines = [
        f"{name}: {json.dumps(value, ensure_ascii=False)}"
        for name, value in request.extra_arguments.items()
        if value is not False
    ]
    return "\n".join([text, "", *extra_lines]) if extra_lines else text


def _format_also_denied(request: Request) -> str:
    if not request.also_denied:
        return ""
    summaries = (json.dumps(summary, ensure_ascii=False) for summary in request.also_denied)
    return "\n\nDenying this also denies:\n" + "\n".join(f"  {summary}" for summary in summaries)


def build_decision(prompt: Prompt, answer: PromptAnswer) -> Decision:
    """Convert `answer` to a decision. Raise ValueError if it does not fit `prompt`."""
    if not answer.allow:
        return Decision(allow=False, message=answer.message)
    unknown_questions = answer.answers.keys() - {question.question for question in prompt.questions}
    if unknown_questions:
        raise ValueError(f"this prompt does not ask {min(unknown_questions)[:80]!r}")
    choices = (
        _validate_choice(question, answer.answers.get(question.question, []))
        for question in prompt.questions
    )
    return Decision(allow=True, choices=tuple(choices))


def _validate_choice(question: Question, selected_labels: list[str]) -> tuple[str, ...]:
    labels = [option.label for option in question.options]
    has_valid_count = len(selected_labels) == 1 or (question.multiple and selected_labels)
    if not has_valid_count or not set(selected_labels) <= set(labels):
        expected_count = "one or more" if question.multiple else "one"
        raise ValueError(f"{question.question!r} takes {expected_count} of: {', '.join(labels)}")
    return tuple(label for label in labels if label in selected_labels)
