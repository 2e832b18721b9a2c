"""The rule table's order of evaluation, and the trace that `irrlicht why` prints."""

from irrlicht_daemon.agents.session_events import Identity, Status, ToolSignature
from irrlicht_daemon.sessions.rules.inputs import ChildProcess, ProcessState
from irrlicht_daemon.sessions.rules.record import Record
from irrlicht_daemon.sessions.rules.state_rules import RULE_TABLE, resolve_state
from irrlicht_daemon.sessions.rules.turn import Turn
from irrlicht_ipc.reasons import Reason


def make_waiting_record():
    record = Record(Identity("codex", "s"), 0, 0)
    call = ToolSignature("Bash", "make test")
    record.evidence.hook = Turn(
        "waiting", Reason.PERMISSION, "Run it?", since=5, at=5, requested_call=call
    )
    return record


def resolve_with_trace(record):
    trace = []
    resolved = resolve_state(record, [], 6, trace)
    return resolved, [f"{match.stage}.{match.name}" for match in trace]


def test_later_stage_overrides_earlier():
    record = make_waiting_record()
    record.evidence.status = Status("working", Reason.PROMPT, 6)

    resolved, rule_names = resolve_with_trace(record)

    assert (resolved.state, resolved.reason) == ("working", Reason.TOOL)
    assert rule_names == ["turn.use_newer_hook", "status_file.use_working_status"]


def test_exit_skips_later_stages():
    record = make_waiting_record()
    record.evidence.ended_at = 6

    resolved, rule_names = resolve_with_trace(record)

    assert resolved.reason == Reason.EXITED
    assert rule_names == ["exit.report_exit"]


def test_approval_ignores_display_text():
    record = make_waiting_record()
    record.evidence.process_state = ProcessState((ChildProcess(5.5, frozenset({"make"})),))

    resolved, rule_names = resolve_with_trace(record)

    assert (resolved.state, resolved.is_guess) == ("working", False)
    assert rule_names[-1] == "process.detect_approved_command"


def test_rule_descriptions_are_one_line():
    for stage in RULE_TABLE:
        for rule in stage.rules:
            assert len((rule.__doc__ or "").splitlines()) == 1, rule.__name__
