"""Session states from Codex's transcripts, hooks and screen."""

import json
from collections import Counter

import pytest

from irrlicht_daemon.agents import reading
from irrlicht_daemon.agents.registry import AGENTS
from support import claude, codex

CODEX = AGENTS["codex"]
ASYNC_QUESTION = {"questions": [{"title": "Which store?", "options": ["Redis", "SQLite"]}]}


@pytest.fixture
def thread(scenario):
    return scenario.start_session("codex").write(
        codex.make_header("s1", "/code/api"), codex.make_prompt()
    )


def make_settings_record(**values):
    return codex.make_event("thread_settings_applied", thread_settings=values)


def ask_async_question(thread):
    call = {
        "name": "request_user_input_async",
        "arguments": json.dumps(ASYNC_QUESTION),
        "call_id": "call",
    }
    thread.write(codex.make_record("response_item", None, type="function_call", **call))
    return thread.write(codex.make_tool_result(), codex.make_tool_use(), codex.make_tool_result())


@pytest.mark.parametrize(
    ("reviewer", "policy", "state"),
    [
        ("auto_review", "on-request", "working"),
        ("guardian_subagent", {"granular": {}}, "working"),
        ("auto_review", "untrusted", "waiting"),
        ("user", "on-request", "waiting"),
    ],
)
def test_automatic_review_does_not_wait(thread, reviewer, policy, state):
    thread.write(
        make_settings_record(approvals_reviewer=reviewer, approval_policy=policy),
        codex.make_tool_use(),
    )
    thread.send_hook("PermissionRequest", tool_name="Bash", tool_input={"command": "pytest"})
    thread.expect(state)


def test_reviewer_reported_after_hook(thread):
    settings_record = make_settings_record(approvals_reviewer="auto_review") | {
        "timestamp": claude.format_timestamp(thread.scenario.now)
    }
    thread.send_hook("PermissionRequest", tool_name="Bash", tool_input={"command": "pytest"})
    thread.write_verbatim(settings_record).expect("working", "tool")


def test_answer_ends_turn_before_0_100(scenario):
    thread = scenario.start_session("codex").write(
        codex.make_header("s1", "/code/api", cli_version="0.99.0")
    )
    answer, _ = codex.make_answer()
    commentary = answer | {"payload": answer["payload"] | {"phase": "commentary"}}
    thread.write(codex.make_event("user_message", message="Go"), commentary).expect("working")
    thread.write(answer).expect("finished", "turn_done")
    thread.write(codex.make_prompt(), answer).expect("working")  # resumed by a newer version


@pytest.mark.parametrize("source", [{"subagent": {"other": "guardian"}}, {"internal": "guardian"}])
@pytest.mark.parametrize("link", ["parent_thread_id", "session_id"])
def test_review_thread_has_parent(source, link):
    header = codex.make_header("review", "/code/api", source=source)
    header["payload"][link] = "s1"
    assert CODEX.identify(None, json.dumps(header).encode()).parent_id == "s1"


def test_async_question_waits_after_turn(thread):
    ask_async_question(thread).expect("working")
    thread.write(codex.make_answer()).send_hook("Stop", after_s=0.1, last_assistant_message="Done.")
    thread.expect("waiting", "question", question="Which store?")
    thread.write(codex.make_prompt("Redis"), codex.make_answer()).expect("finished", "turn_done")


def test_answered_async_question_is_cleared(thread):
    ask_async_question(thread).write(codex.make_prompt("Redis")[-1], codex.make_answer()).expect(
        "finished"
    )


def test_rollback_clears_question(thread):
    thread.write(codex.make_answer("Shall I go on?")).expect("waiting")
    thread.write(codex.make_event("thread_rolled_back", num_turns=1)).expect("finished")


def test_replaced_turn_is_not_interrupted(thread):
    thread.write(codex.make_event("turn_aborted", reason="replaced")).expect("working")
    thread.write(codex.make_event("turn_complete")).expect("finished", "turn_done")


@pytest.mark.parametrize(
    ("script", "tool"),
    [
        (r'await tools.exec_command({cmd: "echo \"a b\""})', 'exec: echo "a b"'),
        ("tools.exec_command({tty: true, 'cmd':'a'}); tools.exec_command({cmd:`b`})", "exec: a; b"),
        ("text(1 + 1)", "exec: text(1 + 1)"),
    ],
)
def test_script_summary_lists_commands(thread, script, tool):
    call = {"type": "custom_tool_call", "name": "exec", "input": script, "call_id": "call"}
    thread.write(codex.make_record("response_item", None, **call)).expect(tool=tool)


def test_context_percentage_matches_codex(thread):
    thread.write(codex.make_token_count(153_000)).expect(tokens_in=153_000, context_used_pct=57.2)
    thread.write(codex.make_token_count(11_000)).expect(context_used_pct=0)


def test_metadata_records_are_not_unknown():
    kinds = ["dynamic_tools_updated", "inter_agent_communication", "realtime_item"]
    kinds += ["retained_context", "security_risk_score", "newer"]
    skipped = Counter()
    reading.parse_records(
        CODEX,
        claude.encode_records(codex.make_record(kind, None) for kind in kinds).splitlines(),
        skipped,
    )
    assert skipped["codex"] == 1


def test_retry_requires_status_line():
    status = "◦ Reconnecting... 1/5 (3s • esc to interrupt)\n  └ High demand.\n"
    input_box = (
        f"{'─' * 40}\n› Ask Codex to do anything\n{'─' * 40}\n  GPT · ~/api\n  ? for shortcuts"
    )
    assert CODEX.screen.patterns.classify_screen("", status + input_box) == "retry"
    assert (
        CODEX.screen.patterns.classify_screen(
            "", f"{status}◦ Working (4s • esc to interrupt)\n{input_box}"
        )
        == "input"
    )
