"""Resolve a session's state from its evidence, with one ordered table of rules."""

# Theory of operation
# ===================
#
# Six sources describe a session, and none of them is both complete and timely:
#
#   transcript   Every step of a turn. Most agents omit permission requests from it.
#   hooks        Every step, including permission requests, but not their approval. Hooks run
#                concurrently, so they can arrive late or out of order.
#   server       The current state of one session, without the details.
#   status file  The current state of a session and its subagents together, without the details.
#   terminal     What only the screen shows: dialogs, retries and background commands.
#   process      Exit and suspension, and child processes, which show that a command has started.
#
# `Record` holds the latest value from each source; `turn.py` reduces the events of the transcript
# and of the hooks to one `Turn` each. This module combines the values. It keeps no state and reads
# no clock, so the result depends only on the records and on `now`.
#
# `RULE_TABLE`, at the end of the rules, is the complete procedure. It is a sequence of stages, each
# with a selector and an ordered list of rules:
#
#   1. The selector collects the stage's input. If it returns None, the stage is skipped.
#   2. The rules are tried in order. A rule returns None if it does not apply.
#   3. The first rule that returns a state ends the stage. That state is `current` in the next one.
#
# So an earlier rule has priority within a stage, and a later stage can override an earlier one. A
# rule named `keep_...` returns `current`, which prevents the remaining rules of its stage from
# overriding it. The exit stage is the exception to step 3: its result is final.
#
#   session:   exit -> turn -> server -> subagents -> status file -> terminal -> process -> final
#   subagent:          turn -> server -> parent    ---------------> terminal -> process
#                      `------- what the agent reports ---------'
#
# A rule whose result expires sets `valid_until`, and the publisher resolves the session again at
# that time. `irrlicht why` prints the rule that matched in each stage.
#
# To handle a new case, write one rule and insert it into the table. Do not adjust the result
# afterwards in a caller.

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from irrlicht_daemon.agents.session_events import Status, ToolSignature, ToolStarted
from irrlicht_daemon.sessions.rules import by_process
from irrlicht_daemon.sessions.rules.inputs import ProcessState
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_daemon.sessions.rules.turn import Turn
from irrlicht_ipc.models.sessions import Evidence, State
from irrlicht_ipc.reasons import Reason

LAUNCH_PROMPT_TIMEOUT_S = 2.0
"""A prompt from the command line is reported within this time after the launch."""
TRANSCRIPT_GROWTH_WINDOW_S = 5.0
"""Without other evidence, a transcript that grew this recently belongs to a starting session."""
FINAL_RECORD_TIMEOUT_S = 0.6
"""The record that ends a turn can follow the status file by 0.2 s, or by more under load."""
HOOK_DELAY_S = 1.0
"""A hook's timestamp is its start time, which can be this long after the event that it reports."""
HOOK_CONFIRMATION_TIMEOUT_S = 3.0
"""A turn that a hook announces reaches the other sources within this time."""
NEXT_RECORD_TIMEOUT_S = 0.3
"""The longest interval between two transcript records that an agent writes together."""
RETRY_TIMEOUT_S = 300.0
"""A retry that produces neither a reply nor another error within this time was cancelled."""
SUBAGENT_RESULT_TIMEOUT_S = 5.0
"""A parent starts the turn that takes a finished subagent's result within this time."""
CALL_START_TIMEOUT_S = 1.5
"""An approved call ends, or its process is found, within this time."""

_AUTHORITATIVE_SOURCES = ("status_file", "server")
"""These report both permission requests and their approval."""


class ResolvedState(NamedTuple):
    """A session's state, with the source that determined it."""

    state: State
    reason: Reason
    evidence: Evidence
    since: float
    detail: str | None = None
    """The question, the tool or the error, according to `state`."""
    valid_until: float = math.inf
    """When to resolve the state again, even without new evidence."""
    is_guess: bool = False
    requested_call: ToolSignature | None = None
    """The call that a permission request from a hook or the transcript is about."""

    def attribute_to(self, source: Evidence) -> ResolvedState:
        """Return this state with `source` as its evidence. This is faster than `_replace`."""
        return ResolvedState(self.state, self.reason, source, *self[3:])


class _Context:
    """The arguments of one resolution.

    `process_owner` is the session whose process runs this one: `record` itself, or a subagent's
    parent if that is known.
    """

    __slots__ = ("hook", "now", "process_owner", "record", "subagents", "transcript")

    def __init__(
        self,
        record: RecordView,
        now: float,
        subagents: Sequence[RecordView],
        process_owner: RecordView | None,
    ) -> None:
        self.record = record
        self.now = now
        self.subagents = subagents
        self.process_owner = process_owner
        self.hook = record.evidence.hook
        self.transcript = record.evidence.transcript


def is_mid_turn(resolved: ResolvedState, record: RecordView) -> bool:
    """Return whether a turn has begun and not ended, be it running, suspended or at a dialog.

    A question or a plan in a turn's last message comes after the turn, as a background command
    does. The start-up and its dialogs come before the first turn.
    """
    if resolved.state == "finished":
        return False
    if resolved.reason in (Reason.STARTING, Reason.STARTUP, Reason.BACKGROUND):
        return False
    if resolved.state == "working" or resolved.reason in (Reason.PERMISSION, Reason.SUSPENDED):
        return True
    if record.evidence.hook.blocked or record.evidence.transcript.blocked:
        return True
    reports = record.evidence.status, record.evidence.live.get("server")
    return any(report and report.state == "waiting" and not report.has_dialog for report in reports)


def is_screen_current(screen_status: Status, record: RecordView) -> bool:
    """Return whether no later event has outdated `screen_status`.

    Only an event that closes prompts outdates a dialog. Any event outdates another status.
    """
    captured_at = screen_status.at
    if screen_status.state == "waiting":
        return (
            captured_at >= record.evidence.hook.settled_at
            and captured_at >= record.evidence.transcript.settled_at
        )
    return captured_at >= record.evidence.hook.at and captured_at >= record.evidence.transcript.at


def find_unconfirmed_call(record: RecordView) -> ToolStarted | None:
    """Return an open call that may be waiting for permission with no hook to report it."""
    if record.evidence.hook.at or record.headless:
        return None
    return next((tool for tool in record.evidence.transcript.open_tools if tool.may_ask), None)


# Stage "exit": the session's process has exited.


@dataclass(slots=True)
class _ExitInput:
    ended_at: float
    server_status: Status | None


def _select_exit(context: _Context, _current: ResolvedState) -> _ExitInput | None:
    record = context.record
    if record.evidence.ended_at is None:
        return None
    return _ExitInput(record.evidence.ended_at, record.evidence.live.get("server"))


def _continue_on_server(inputs: _ExitInput) -> ResolvedState | None:
    """A turn that was running on the server continues there after its client exits."""
    status = inputs.server_status
    if status and status.state == "working" and status.at <= inputs.ended_at:
        return ResolvedState("working", Reason.BACKGROUND, "server", status.at)
    return None


def _report_exit(inputs: _ExitInput) -> ResolvedState:
    """A session is finished once its process exits or a hook reports its end."""
    return ResolvedState("finished", Reason.EXITED, "process", inputs.ended_at)


# Stage "turn": choose between the hooks and the transcript. One rule always matches.


def _select_turns(context: _Context, _current: ResolvedState) -> _Context:
    return context


def _convert_turn(turn: Turn, source: Evidence, valid_until: float = math.inf) -> ResolvedState:
    return ResolvedState(
        turn.state,
        turn.reason,
        source,
        turn.since,
        turn.detail,
        valid_until,
        False,
        turn.requested_call,
    )


def _report_new_session(inputs: _Context) -> ResolvedState | None:
    """A session with no turn is new, or starting while its transcript grows without a process."""
    if inputs.hook.at or inputs.transcript.at:
        return None
    record = inputs.record
    if not record.path:
        return ResolvedState("finished", Reason.NEW, "process", record.first_seen)
    deadline = record.active_at + TRANSCRIPT_GROWTH_WINDOW_S
    if not record.binding.process and inputs.now < deadline:
        return ResolvedState(
            "working", Reason.STARTING, "transcript", record.first_seen, valid_until=deadline
        )
    return ResolvedState("finished", Reason.NEW, "transcript", record.first_seen)


def _await_next_record(inputs: _Context) -> ResolvedState | None:
    """A turn whose end is provisional keeps working until the next record is overdue."""
    transcript = inputs.transcript
    if not transcript.may_continue:
        return None
    deadline = transcript.at + NEXT_RECORD_TIMEOUT_S
    if inputs.now >= deadline:
        return None
    since = inputs.record.evidence.prompted_at or transcript.at
    return ResolvedState("working", Reason.PROMPT, "transcript", since, valid_until=deadline)


def _await_retry(inputs: _Context) -> ResolvedState | None:
    """A failed request counts as being retried until a timeout, and then as an error."""
    transcript = inputs.transcript
    if transcript.failure is None:
        return None
    deadline = transcript.at + RETRY_TIMEOUT_S
    if inputs.now < deadline:
        return _convert_turn(transcript, "transcript", deadline)
    message = transcript.failure or None
    return ResolvedState("finished", Reason.ERROR, "transcript", transcript.at, message)


def _await_launch_prompt(inputs: _Context) -> ResolvedState | None:
    """A launched agent is starting until its first prompt arrives or is overdue."""
    hook, transcript = inputs.hook, inputs.transcript
    if hook.at < transcript.at or hook.reason != Reason.STARTING:
        return None
    if transcript.state == "working" and hook.at - transcript.at < LAUNCH_PROMPT_TIMEOUT_S:
        return _convert_turn(transcript, "transcript")
    deadline = hook.at + LAUNCH_PROMPT_TIMEOUT_S
    if inputs.now < deadline:
        return _convert_turn(hook, "hook", deadline)
    return ResolvedState("finished", Reason.NEW, "hook", hook.at)


def _use_open_hook_prompt(inputs: _Context) -> ResolvedState | None:
    """A prompt that a hook reported stays open while the transcript shows its call as open."""
    hook = inputs.hook
    if hook.state != "waiting" or not hook.blocked:
        return None
    if any(tool.call_id == hook.asking_call_id for tool in inputs.transcript.open_tools):
        return _convert_turn(hook, "hook")
    return None


def _use_newer_transcript(inputs: _Context) -> ResolvedState | None:
    """The transcript decides if no hook is newer than its last relevant record."""
    hook, transcript = inputs.hook, inputs.transcript
    transcript_at = transcript.settled_at if hook.blocked else transcript.at
    if hook.at <= transcript_at:
        return _convert_turn(transcript, "transcript")
    return None


def _is_hook_just_after_turn(inputs: _Context) -> bool:
    transcript = inputs.transcript
    return transcript.state != "working" and inputs.hook.at - transcript.at < HOOK_DELAY_S


def _use_transcript_ending(inputs: _Context) -> ResolvedState | None:
    """When both report the end of a turn, the transcript says how it ended."""
    if inputs.hook.reason != Reason.TURN_DONE or inputs.transcript.blocked:
        return None
    if _is_hook_just_after_turn(inputs):
        return _convert_turn(inputs.transcript, "transcript")
    return None


def _await_prompt_confirmation(inputs: _Context) -> ResolvedState | None:
    """A prompt hook just after a turn may be late, so it expires unless the transcript follows."""
    if inputs.hook.reason != Reason.PROMPT or not _is_hook_just_after_turn(inputs):
        return None
    deadline = inputs.hook.at + HOOK_CONFIRMATION_TIMEOUT_S
    if inputs.now < deadline:
        return _convert_turn(inputs.hook, "hook", deadline)
    return _convert_turn(inputs.transcript, "transcript")


def _use_newer_hook(inputs: _Context) -> ResolvedState:
    """The last hook decides, because it is newer than the transcript."""
    return _convert_turn(inputs.hook, "hook")


# Stages "server" and "status_file": the agent's own status decides the state. The hooks and the
# transcript supply the reason where they agree with it. One rule always matches.


@dataclass(slots=True)
class _StatusInput:
    current: ResolvedState
    record: RecordView
    status: Status
    source: Evidence
    now: float


def _select_server_status(context: _Context, current: ResolvedState) -> _StatusInput | None:
    status = context.record.evidence.live.get("server")
    if status is None:
        return None
    return _StatusInput(current, context.record, status, "server", context.now)


def _select_status_file(context: _Context, current: ResolvedState) -> _StatusInput | None:
    status = context.record.evidence.status
    if status is None:
        return None
    return _StatusInput(current, context.record, status, "status_file", context.now)


def _convert_status(
    inputs: _StatusInput, reason: Reason | None = None, detail: str | None = None
) -> ResolvedState:
    """Return the agent's status as a state. `reason` and `detail` replace the status's own."""
    status = inputs.status
    return ResolvedState(
        status.state, reason or status.reason, inputs.source, status.at, detail or status.detail
    )


def _keep_offered_plan(inputs: _StatusInput) -> ResolvedState | None:
    """The client offers a plan after the turn, when the server is already idle."""
    if inputs.status.state == "finished" and inputs.current.reason == Reason.PLAN:
        return inputs.current
    return None


def _keep_state_behind_dialog(inputs: _StatusInput) -> ResolvedState | None:
    """An unidentified dialog counts as a request only if it interrupts the agent's own turn."""
    current, status = inputs.current, inputs.status
    if not status.has_dialog:
        return None
    is_own_turn = is_mid_turn(current, inputs.record) and current.reason != Reason.SUBAGENTS
    if current.state == "waiting" or (status.state == "waiting" and not is_own_turn):
        return current
    return None


def _report_background_command(inputs: _StatusInput) -> ResolvedState | None:
    """A background command is reported unless there is a question or a working subagent."""
    if inputs.status.reason != Reason.BACKGROUND:
        return None
    if inputs.current.reason in (Reason.QUESTION, Reason.SUBAGENTS):
        return inputs.current.attribute_to(inputs.source)
    return _convert_status(inputs)


def _confirm_state(inputs: _StatusInput) -> ResolvedState | None:
    """The agent's status agrees with the state so far, whose reason is more specific."""
    if inputs.current.state == inputs.status.state:
        return inputs.current.attribute_to(inputs.source)
    return None


def _use_waiting_status(inputs: _StatusInput) -> ResolvedState | None:
    """The agent's status says that it is waiting, by default about the running tool."""
    if inputs.status.state != "waiting":
        return None
    running_tool = inputs.current.detail if inputs.current.state == "working" else None
    return _convert_status(inputs, detail=inputs.status.detail or running_tool)


def _use_working_status(inputs: _StatusInput) -> ResolvedState | None:
    """The agent's status says that it is working, so any permission request was approved."""
    if inputs.status.state != "working":
        return None
    current = inputs.current
    if current.state == "waiting" and current.reason == Reason.PERMISSION:
        return ResolvedState(
            "working", Reason.TOOL, inputs.source, inputs.status.at, current.detail
        )
    return _convert_status(inputs)


# In the remaining status rules, the status is "finished" and the current state is not.


def _confirm_closing_question(inputs: _StatusInput) -> ResolvedState | None:
    """An idle agent whose last message asks a question is waiting for the answer."""
    current = inputs.current
    if current.state == "waiting" and current.reason == Reason.QUESTION:
        return current.attribute_to(inputs.source)
    return None


def _end_launch(inputs: _StatusInput) -> ResolvedState | None:
    """An agent that is idle after its launch has had no prompt."""
    if inputs.current.reason == Reason.STARTING:
        return _convert_status(inputs, Reason.NEW)
    return None


def _end_subagent_work(inputs: _StatusInput) -> ResolvedState | None:
    """An idle agent has no working subagents."""
    if inputs.current.reason == Reason.SUBAGENTS:
        return _convert_status(inputs)
    return None


def _keep_newer_transcript(inputs: _StatusInput) -> ResolvedState | None:
    """A state that began in the transcript after the idle status replaces that status."""
    current = inputs.current
    if current.evidence == "transcript" and current.since > inputs.status.at:
        return current
    return None


def _await_status_update(inputs: _StatusInput) -> ResolvedState | None:
    """A hook after the idle status may be late, so it expires unless the status follows."""
    current = inputs.current
    if current.since <= inputs.status.at:
        return None
    deadline = current.since + HOOK_CONFIRMATION_TIMEOUT_S
    if inputs.now < deadline:
        return current._replace(valid_until=deadline)
    return _convert_status(inputs)


def _await_final_record(inputs: _StatusInput) -> ResolvedState | None:
    """The state is unchanged until the record that says how the turn ended is overdue."""
    deadline = inputs.status.at + FINAL_RECORD_TIMEOUT_S
    if inputs.now < deadline:
        return inputs.current._replace(valid_until=deadline)
    return None


def _infer_interruption(inputs: _StatusInput) -> ResolvedState:
    """An agent that became idle without recording the end of its turn was interrupted."""
    return _convert_status(inputs, Reason.INTERRUPTED)


# Stage "subagents": a session's state includes that of its subagents.


@dataclass(slots=True)
class _SubagentsInput:
    current: ResolvedState
    record: RecordView
    subagent_states: dict[str, ResolvedState]
    """By session id."""
    now: float


def _select_subagents(context: _Context, current: ResolvedState) -> _SubagentsInput | None:
    record, now = context.record, context.now
    if not context.subagents and not record.evidence.subagents_started:
        return None
    subagent_states = {}
    for subagent in context.subagents:
        subagent_context = _Context(subagent, now, (), record)
        subagent_states[subagent.id] = _run_stages(_REPORTED_SUBAGENT_STAGES, subagent_context)
    return _SubagentsInput(current, record, subagent_states, now)


def _use_waiting_subagent(inputs: _SubagentsInput) -> ResolvedState | None:
    """A session is waiting if one of its subagents is."""
    if inputs.current.state == "waiting":
        return None
    for subagent_state in inputs.subagent_states.values():
        if subagent_state.state == "waiting":
            return subagent_state
    return None


def _use_working_subagent(inputs: _SubagentsInput) -> ResolvedState | None:
    """A session whose turn is done is still working while one of its subagents is."""
    if inputs.current.reason != Reason.TURN_DONE:
        return None
    for subagent_state in inputs.subagent_states.values():
        if subagent_state.state == "working":
            return inputs.current._replace(
                state="working", reason=Reason.SUBAGENTS, detail=subagent_state.detail
            )
    return None


def _await_subagent_results(inputs: _SubagentsInput) -> ResolvedState | None:
    """A session whose turn is done is still working until its subagents' results are overdue."""
    if inputs.current.reason != Reason.TURN_DONE:
        return None
    deadline = 0.0
    for subagent_id in inputs.record.evidence.subagents_started:
        subagent_state = inputs.subagent_states.get(subagent_id)
        finished_at = subagent_state.since if subagent_state else math.inf
        deadline = max(deadline, finished_at + SUBAGENT_RESULT_TIMEOUT_S)
    if inputs.now >= deadline:
        return None
    return inputs.current._replace(state="working", reason=Reason.SUBAGENTS, valid_until=deadline)


# Stage "parent": a subagent's transcript can stop mid-turn, so its parent's evidence overrides it.


@dataclass(slots=True)
class _ParentInput:
    current: ResolvedState
    record: RecordView
    parent: RecordView | None


def _select_parent(context: _Context, current: ResolvedState) -> _ParentInput | None:
    if current.state == "finished":
        return None
    return _ParentInput(current, context.record, context.process_owner)


def _end_with_question_to_parent(inputs: _ParentInput) -> ResolvedState | None:
    """A subagent's question is addressed to its parent, so its turn is done."""
    current = inputs.current
    if current.state == "waiting" and current.reason == Reason.QUESTION:
        return current._replace(state="finished", reason=Reason.TURN_DONE, detail=None)
    return None


def _end_with_parent_exit(inputs: _ParentInput) -> ResolvedState | None:
    """A subagent exits with its parent."""
    parent = inputs.parent
    if parent and parent.evidence.ended_at is not None:
        return ResolvedState("finished", Reason.EXITED, "process", parent.evidence.ended_at)
    return None


def _end_with_delivered_result(inputs: _ParentInput) -> ResolvedState | None:
    """A subagent is done once its parent has recorded its end."""
    if inputs.parent is None:
        return None
    ended_at = inputs.parent.evidence.subagents_ended.get(inputs.record.id, 0)
    if ended_at >= inputs.record.turn_at:
        return ResolvedState("finished", Reason.TURN_DONE, "transcript", ended_at)
    return None


def _end_with_idle_parent(inputs: _ParentInput) -> ResolvedState | None:
    """A subagent was interrupted if its parent became idle after its last event."""
    status = inputs.parent.evidence.status if inputs.parent else None
    if status and status.state == "finished" and status.at >= inputs.record.turn_at:
        return ResolvedState("finished", Reason.INTERRUPTED, "status_file", status.at)
    return None


def _resume_with_working_parent(inputs: _ParentInput) -> ResolvedState | None:
    """A subagent's request was approved if its parent's status says that it is working."""
    current = inputs.current
    status = inputs.parent.evidence.status if inputs.parent else None
    if status and status.state == "working" and current.state == "waiting":
        return ResolvedState("working", Reason.TOOL, "status_file", current.since, current.detail)
    return None


# Stage "terminal": the screen adds what the agent does not report.


@dataclass(slots=True)
class _ScreenInput:
    current: ResolvedState
    process_owner: RecordView
    screen_status: Status
    is_screen_current: bool


def _select_screen(context: _Context, current: ResolvedState) -> _ScreenInput | None:
    owner = context.process_owner
    screen_status = owner.evidence.live.get("terminal") if owner else None
    if owner is None or screen_status is None or not _is_observable(context, current):
        return None
    return _ScreenInput(current, owner, screen_status, is_screen_current(screen_status, owner))


def _is_observable(context: _Context, current: ResolvedState) -> bool:
    """Return whether the terminal and the child processes are evidence about `current`.

    A subagent shares its parent's, which are evidence only about its permission requests.
    """
    return context.process_owner is context.record or current.reason == Reason.PERMISSION


def _convert_screen(inputs: _ScreenInput) -> ResolvedState:
    status = inputs.screen_status
    return ResolvedState(status.state, status.reason, "terminal", status.at)


def _use_screen_background_command(inputs: _ScreenInput) -> ResolvedState | None:
    """A background command that the screen showed continues after the turn."""
    current = inputs.current
    if inputs.screen_status.reason == Reason.BACKGROUND and current.reason == Reason.TURN_DONE:
        return ResolvedState("working", Reason.BACKGROUND, "terminal", current.since)
    return None


def _extend_screen_retry(inputs: _ScreenInput) -> ResolvedState | None:
    """A retry that the screen showed continues while the end of the turn is provisional."""
    if inputs.is_screen_current or inputs.screen_status.reason != Reason.RETRYING:
        return None
    if inputs.current.state == "working" and inputs.process_owner.evidence.transcript.may_continue:
        return inputs.current._replace(reason=Reason.RETRYING)
    return None


def _keep_state_after_screen(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen is ignored, because the turn has advanced since it was captured."""
    return None if inputs.is_screen_current else inputs.current


def _use_screen_startup_dialog(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen shows a start-up dialog."""
    if inputs.screen_status.reason == Reason.STARTUP:
        return _convert_screen(inputs)
    return None


_RETRY_TRANSITIONS = frozenset(
    {
        # (current reason, reason on the screen)
        (Reason.PROMPT, Reason.RETRYING),
        (Reason.RETRYING, Reason.PROMPT),
        (Reason.RETRYING, Reason.INTERRUPTED),
        (Reason.ERROR, Reason.INTERRUPTED),
    }
)


def _use_screen_retry(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen shows that a retry has started, succeeded or been cancelled."""
    if (inputs.current.reason, inputs.screen_status.reason) in _RETRY_TRANSITIONS:
        return _convert_screen(inputs)
    return None


def _use_screen_plan_dismissal(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen shows that the plan's dialog was dismissed."""
    if inputs.current.reason == Reason.PLAN and inputs.screen_status.reason == Reason.TURN_DONE:
        return _convert_screen(inputs)
    return None


def _keep_authoritative_status(inputs: _ScreenInput) -> ResolvedState | None:
    """The status file and the server outrank the screen on permissions and interruptions."""
    return inputs.current if inputs.current.evidence in _AUTHORITATIVE_SOURCES else None


def _use_screen_interruption(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen shows that the turn was interrupted."""
    if inputs.screen_status.reason != Reason.INTERRUPTED:
        return None
    if inputs.current.reason in (Reason.PROMPT, Reason.TOOL, Reason.PERMISSION):
        return _convert_screen(inputs)
    return None


def _use_screen_permission_dialog(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen shows a permission dialog for the running tool."""
    if inputs.screen_status.reason == Reason.PERMISSION and inputs.current.state == "working":
        return _convert_screen(inputs)._replace(detail=inputs.current.detail)
    return None


def _use_screen_answer(inputs: _ScreenInput) -> ResolvedState | None:
    """The screen no longer shows the dialog that blocked the turn, so it was answered."""
    current, status = inputs.current, inputs.screen_status
    if status.reason not in (Reason.TOOL, Reason.BACKGROUND):
        return None
    if current.reason not in (Reason.PERMISSION, Reason.QUESTION):
        return None
    if current.since <= status.at and is_mid_turn(current, inputs.process_owner):
        return _convert_screen(inputs)._replace(reason=Reason.TOOL, detail=current.detail)
    return None


# Stage "process": without an authoritative status or a current screen, infer permission requests
# and their approval from the agent's child processes.

_INFERABLE_REASONS = frozenset({Reason.NEW, Reason.PERMISSION, Reason.TOOL})
"""The process is evidence only about a state with one of these reasons."""


@dataclass(slots=True)
class _ProcessInput:
    current: ResolvedState
    process_owner: RecordView
    process_state: ProcessState
    has_screen: bool
    now: float

    @property
    def requested_at(self) -> float:
        """When the current permission request was made."""
        return max(self.current.since, self.process_owner.evidence.hook.at)


def _select_process(context: _Context, current: ResolvedState) -> _ProcessInput | None:
    owner = context.process_owner
    if owner is None or current.reason not in _INFERABLE_REASONS:
        return None
    process_state = owner.evidence.process_state
    if process_state is None or current.evidence in _AUTHORITATIVE_SOURCES:
        return None
    if not _is_observable(context, current):
        return None
    screen_status = owner.evidence.live.get("terminal")
    if screen_status and is_screen_current(screen_status, owner):
        return None
    return _ProcessInput(current, owner, process_state, screen_status is not None, context.now)


def _guess_startup_dialog(inputs: _ProcessInput) -> ResolvedState | None:
    """A new agent whose status file is overdue is probably at a start-up dialog."""
    current = inputs.current
    if inputs.process_state.is_startup_stalled and current.reason == Reason.NEW:
        return ResolvedState("waiting", Reason.STARTUP, "process", current.since, is_guess=True)
    return None


def _detect_approved_command(inputs: _ProcessInput) -> ResolvedState | None:
    """A permission request was approved if a new child process runs its command."""
    current = inputs.current
    if current.reason != Reason.PERMISSION:
        return None
    if by_process.is_call_running(
        inputs.process_state.children, current.requested_call, inputs.requested_at
    ):
        return ResolvedState("working", Reason.TOOL, "process", inputs.requested_at, current.detail)
    return None


def _guess_approval(inputs: _ProcessInput) -> ResolvedState | None:
    """A permission request stays open until a new child process suggests that it was approved."""
    current = inputs.current
    if current.reason != Reason.PERMISSION:
        return None
    deadline = by_process.compute_busy_time(inputs.process_state.children, inputs.requested_at)
    if inputs.now < deadline:
        return current._replace(valid_until=min(current.valid_until, deadline))
    return ResolvedState(
        "working", Reason.TOOL, "process", inputs.requested_at, current.detail, is_guess=True
    )


def _guess_permission_request(inputs: _ProcessInput) -> ResolvedState | None:
    """An open call that starts no process within a timeout is probably waiting for permission."""
    if inputs.has_screen or inputs.current.reason != Reason.TOOL:
        return None
    owner, children = inputs.process_owner, inputs.process_state.children
    call = find_unconfirmed_call(owner)
    if call is None:
        return None
    called_at = owner.evidence.transcript.at
    if any(child.started_at > called_at - by_process.TIMESTAMP_TOLERANCE_S for child in children):
        return None
    if by_process.is_call_running(children, call.signature, owner.evidence.prompted_at):
        return None
    deadline = called_at + CALL_START_TIMEOUT_S
    if inputs.now < deadline:
        return inputs.current._replace(valid_until=deadline)
    return ResolvedState(
        "waiting", Reason.PERMISSION, "process", called_at, call.summary, is_guess=True
    )


# Stage "final": whether the user can or must act, whichever source decided the state.


@dataclass(slots=True)
class _FinalInput:
    current: ResolvedState
    record: RecordView
    suspended_at: float | None


def _select_final(context: _Context, current: ResolvedState) -> _FinalInput | None:
    process_state = context.record.evidence.process_state
    suspended_at = process_state.suspended_at if process_state else None
    if not suspended_at and current.reason != Reason.BACKGROUND:
        return None
    return _FinalInput(current, context.record, suspended_at)


def _report_suspension(inputs: _FinalInput) -> ResolvedState | None:
    """An agent that is suspended mid-turn is waiting for the user to continue it."""
    if inputs.suspended_at and is_mid_turn(inputs.current, inputs.record):
        return ResolvedState("waiting", Reason.SUSPENDED, "process", inputs.suspended_at)
    return None


def _finish_beside_background_command(inputs: _FinalInput) -> ResolvedState | None:
    """An agent accepts prompts while a background command runs, so it counts as finished."""
    if inputs.current.reason == Reason.BACKGROUND:
        return inputs.current._replace(state="finished")
    return None


# The table

type Rule[Input] = Callable[[Input], ResolvedState | None]


@dataclass(frozen=True, slots=True)
class Stage[Input]:
    """An ordered list of rules that share an input. The first rule that matches ends the stage."""

    name: str
    select_input: Callable[[_Context, ResolvedState], Input | None]
    rules: tuple[Rule[Input], ...]
    only_for: Literal["session", "subagent"] | None = None
    is_observed: bool = False
    """It uses what the daemon observes, and not only what the agent reports."""
    is_conclusive: bool = False
    """A match skips all later stages."""


_STATUS_RULES: tuple[Rule[_StatusInput], ...] = (
    _keep_state_behind_dialog,
    _report_background_command,
    _confirm_state,
    _use_waiting_status,
    _use_working_status,
    _confirm_closing_question,
    _end_launch,
    _end_subagent_work,
    _keep_newer_transcript,
    _await_status_update,
    _await_final_record,
    _infer_interruption,
)

RULE_TABLE: tuple[Stage[Any], ...] = (
    Stage[_ExitInput](
        "exit",
        _select_exit,
        (_continue_on_server, _report_exit),
        only_for="session",
        is_observed=True,
        is_conclusive=True,
    ),
    Stage[_Context](
        "turn",
        _select_turns,
        (
            _report_new_session,
            _await_next_record,
            _await_retry,
            _await_launch_prompt,
            _use_open_hook_prompt,
            _use_newer_transcript,
            _use_transcript_ending,
            _await_prompt_confirmation,
            _use_newer_hook,
        ),
    ),
    Stage[_StatusInput]("server", _select_server_status, (_keep_offered_plan, *_STATUS_RULES)),
    Stage[_SubagentsInput](
        "subagents",
        _select_subagents,
        (_use_waiting_subagent, _use_working_subagent, _await_subagent_results),
        only_for="session",
    ),
    Stage[_ParentInput](
        "parent",
        _select_parent,
        (
            _end_with_question_to_parent,
            _end_with_parent_exit,
            _end_with_delivered_result,
            _end_with_idle_parent,
            _resume_with_working_parent,
        ),
        only_for="subagent",
    ),
    Stage[_StatusInput]("status_file", _select_status_file, _STATUS_RULES, only_for="session"),
    Stage[_ScreenInput](
        "terminal",
        _select_screen,
        (
            _use_screen_background_command,
            _extend_screen_retry,
            _keep_state_after_screen,
            _use_screen_startup_dialog,
            _use_screen_retry,
            _use_screen_plan_dismissal,
            _keep_authoritative_status,
            _use_screen_interruption,
            _use_screen_permission_dialog,
            _use_screen_answer,
        ),
        is_observed=True,
    ),
    Stage[_ProcessInput](
        "process",
        _select_process,
        (
            _guess_startup_dialog,
            _detect_approved_command,
            _guess_approval,
            _guess_permission_request,
        ),
        is_observed=True,
    ),
    Stage[_FinalInput](
        "final",
        _select_final,
        (_report_suspension, _finish_beside_background_command),
        only_for="session",
        is_observed=True,
    ),
)

_SESSION_STAGES = tuple(stage for stage in RULE_TABLE if stage.only_for != "subagent")
_SUBAGENT_STAGES = tuple(stage for stage in RULE_TABLE if stage.only_for != "session")
_REPORTED_SESSION_STAGES = tuple(stage for stage in _SESSION_STAGES if not stage.is_observed)
_REPORTED_SUBAGENT_STAGES = tuple(stage for stage in _SUBAGENT_STAGES if not stage.is_observed)

_INITIAL_STATE = ResolvedState("finished", Reason.NEW, "process", 0)
"""The exit and turn stages ignore it, and one of them always replaces it."""


class RuleMatch(NamedTuple):
    """The rule that matched in one stage."""

    stage: str
    name: str
    description: str


def _run_stages(
    stages: Sequence[Stage[Any]], context: _Context, trace: list[RuleMatch] | None = None
) -> ResolvedState:
    current = _INITIAL_STATE
    for stage in stages:
        inputs = stage.select_input(context, current)
        if inputs is None:
            continue
        for rule in stage.rules:
            result = rule(inputs)
            if result is None:
                continue
            if trace is not None:
                trace.append(RuleMatch(stage.name, rule.__name__.lstrip("_"), rule.__doc__ or ""))
            if stage.is_conclusive:
                return result
            current = result
            break
    return current


def resolve_state(
    record: RecordView,
    subagents: Sequence[RecordView],
    now: float,
    trace: list[RuleMatch] | None = None,
) -> ResolvedState:
    """Return a top-level session's state, and append the rules that matched to `trace`."""
    return _run_stages(_SESSION_STAGES, _Context(record, now, subagents, record), trace)


def resolve_subagent_state(
    record: RecordView, parent: RecordView | None, now: float, trace: list[RuleMatch] | None = None
) -> ResolvedState:
    """Return a subagent's state, and append the rules that matched to `trace`."""
    context = _Context(record, now, (), parent)
    return _run_stages(_SUBAGENT_STAGES, context, trace)


def resolve_reported_state(
    record: RecordView, subagents: Sequence[RecordView], now: float
) -> ResolvedState:
    """Return the state that the agent itself reports, ignoring its terminal and its process."""
    return _run_stages(_REPORTED_SESSION_STAGES, _Context(record, now, subagents, record))
