"""Session states without hooks: from the transcript, the status file and the process."""

import itertools
import time

import pytest

from support import claude, codex, gemini, pi
from support.claude import make_answer, make_prompt, make_tool_result, make_tool_use
from support.sandbox import wait_until
from support.scenario import TTL_S

RECORD_BUILDERS = {"claude-code": claude, "codex": codex, "pi": pi, "gemini-cli": gemini}
for_each_agent = pytest.mark.parametrize("agent", RECORD_BUILDERS)


@for_each_agent
def test_slow_tool_stays_working(scenario, agent):
    builder = RECORD_BUILDERS[agent]
    session = scenario.start_session(agent)
    session.send_hook("Unrelated").write(builder.make_prompt("Fix it\nplease"))
    session.expect("working", "prompt", title="Fix it", confidence="low", msgs_per_min=1)
    session.write(builder.make_tool_use())
    scenario.wait(TTL_S / 2)
    assert scenario.reducer.get_session("s1", scenario.now).tool.endswith(": pytest")
    session.write(builder.make_answer())
    scenario.wait(1)
    session.expect("finished", "turn_done", tool=None, model=builder.MODEL)
    assert session.list_published_states() == ["working", "finished"]


@for_each_agent
def test_closing_question_waits(scenario, agent):
    builder = RECORD_BUILDERS[agent]
    session = scenario.create_session(agent)
    session.write(builder.make_prompt()).write(
        builder.make_answer("It is fixed. **Shall I commit?**")
    )
    scenario.wait(1)
    session.expect("waiting", "question", question="Shall I commit?")
    session.write(builder.make_prompt()).write(builder.make_answer("Why? Because it was late."))
    scenario.wait(1)
    session.expect("finished", question=None)


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        ("claude-code", make_prompt("[Request interrupted by user]")),
        (
            "claude-code",
            [make_tool_result("No"), make_prompt("[Request interrupted by user for tool use]")],
        ),
        ("codex", codex.make_event("turn_aborted")),
        ("pi", pi.make_reply([], "aborted")),
        ("gemini-cli", gemini.make_record("info", "Request cancelled.")),
        ("gemini-cli", gemini.make_tool_use(status="cancelled")),
    ],
)
def test_interruption_ends_turn(scenario, agent, record):
    session = scenario.create_session(agent).write(
        RECORD_BUILDERS[agent].make_prompt(), RECORD_BUILDERS[agent].make_tool_use()
    )
    session.write(record).expect("finished", "interrupted", tool=None)


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        (
            "claude-code",
            make_answer("[API Error: 429]", model="<synthetic>", isApiErrorMessage=True),
        ),
        ("codex", codex.make_event("task_complete", error={"message": "[API Error: 429]"})),
        ("pi", pi.make_reply([], "error", errorMessage="[API Error: 429]")),
        ("gemini-cli", gemini.make_record("error", "[API Error: 429]")),
    ],
)
def test_provider_error_fails_turn(scenario, agent, record):
    session = scenario.create_session(agent).write(
        RECORD_BUILDERS[agent].make_prompt(), RECORD_BUILDERS[agent].make_tool_use()
    )
    session.write(record)
    scenario.wait(1)
    session.expect("finished", "error", error="[API Error: 429]")
    session.expect(model=RECORD_BUILDERS[agent].MODEL)


def test_retry_is_working(scenario):
    session = (
        scenario.create_session()
        .write(make_prompt())
        .write(claude.make_record("system", subtype="api_error"))
    )
    session.expect("working", "retrying").write(make_answer()).expect("finished", "turn_done")


@pytest.mark.parametrize(
    ("agent", "record"),
    [
        ("claude-code", make_prompt("<bash-input>ls</bash-input>")),
        ("claude-code", make_prompt("<command-name>/model</command-name>")),
        ("claude-code", make_prompt("<local-command-stdout>Set</local-command-stdout>")),
        ("claude-code", make_prompt("Context usage", isMeta=True)),
        ("claude-code", make_prompt("Summary", isCompactSummary=True)),
        ("claude-code", {**make_prompt(), "type": "api-request-blob"}),
        ("pi", pi.make_message("bashExecution", command="ls")),
        ("gemini-cli", gemini.make_prompt("I ran the following shell command:\nls")),
        ("gemini-cli", {"$set": {"summary": "Written by another session"}}),
    ],
)
def test_local_commands_start_no_turn(scenario, agent, record):
    session = (
        scenario.create_session(agent)
        .write(RECORD_BUILDERS[agent].make_prompt())
        .write(RECORD_BUILDERS[agent].make_answer())
    )
    session.write(record)
    assert session.list_published_states() == ["working", "finished"]


def test_skill_starts_turn(scenario):
    text = "<command-message>greet</command-message>\n<command-name>/greet</command-name>"
    scenario.create_session().write(make_prompt(text)).expect("working", title="/greet")


def test_interactive_tools_wait_for_result(scenario):
    ask = make_tool_use("AskUserQuestion", {"questions": [{"question": "Which?"}]}, call_id="ask")
    session = (
        scenario.create_session()
        .write(make_prompt(), make_tool_use(), ask)
        .write(make_tool_result())
    )
    session.expect("waiting", "question", question="Which?")
    session.write(make_tool_result(call_id="ask")).expect("working")
    session.write(make_tool_use("ExitPlanMode")).expect("waiting", "plan")


def test_session_without_process_expires(scenario):
    session = scenario.create_session().write(claude.make_title("Only a title")).expect("working")
    scenario.wait(5)
    session.expect("finished").write(make_prompt())
    scenario.wait(TTL_S - 1)
    session.expect("working")
    scenario.wait(1)
    assert not scenario.get_session_ids()


def test_status_file_reports_prompt_and_approval(scenario):
    session = scenario.start_session().report("busy").write(make_prompt(), make_tool_use())
    session.report("waiting", "permission prompt")
    session.expect("waiting", "permission", question="Bash: pytest", confidence="high")
    session.report("busy").expect("working", "tool", tool="Bash: pytest")


def test_status_file_reports_early_interruption(scenario):
    session = scenario.start_session().report("busy").write(make_prompt()).report("idle")
    scenario.wait(1)
    session.expect("finished", "interrupted", evidence="status_file")


def test_late_final_record_publishes_once(scenario):
    session = scenario.start_session().report("busy").write(make_prompt()).report("idle")
    session.write(make_answer("Go on?"), after_s=0.2)
    scenario.wait(60)
    assert session.list_published_states() == ["working", "waiting"]


def test_status_time_defaults_to_mtime(scenario):
    scenario.start_session().report("busy", statusUpdatedAt=0).expect(
        "working", state_since=scenario.now
    )


def test_suspend_changes_no_state(scenario):
    busy = scenario.start_session(session_id="busy", cwd="/a").write(make_prompt(), make_tool_use())
    waiting = scenario.start_session(session_id="asking", cwd="/b").write(
        make_prompt(), make_answer("Go on?")
    )
    done = scenario.start_session(session_id="done", cwd="/c").write(make_prompt(), make_answer())
    scenario.now += 86_400
    changed_sessions = [change.session for change in scenario.reducer.advance_time(scenario.now)]
    assert {session.session_id for session in changed_sessions if session.idle} == {"done"}
    busy.expect("working")
    waiting.expect("waiting")
    done.expect("finished", "turn_done")


def test_deferred_records_flush_before_status(daemon):
    session = claude.ClaudeSession(daemon).write(claude.make_prompt())
    for number in range(3):
        session.write(
            claude.make_tool_result(), claude.make_tool_use(arguments={"command": f"make {number}"})
        )
        session.expect(tool=f"Bash: make {number}")
    with daemon.create_client() as client:
        client.subscribe()
        session.write(
            claude.make_tool_result(), claude.make_tool_use(arguments={"command": "make deploy"})
        )
        session.report("waiting", "permission prompt")
        views = (
            notification.params.session
            for notification in client.notifications()
            if notification.method == "session_updated"
        )
        assert next(view for view in views if view.question).question == "Bash: make deploy"


def test_view_updates_during_continuous_calls(daemon):
    session = claude.ClaudeSession(daemon).write(claude.make_prompt())
    commands = (f"make {number}" for number in itertools.count())
    observed_tools = set()

    def call_tool_and_check():
        session.write(
            claude.make_tool_result(), claude.make_tool_use(arguments={"command": next(commands)})
        )
        observed_tools.add(daemon.get_sessions().get(session.id, {}).get("tool"))
        return len(observed_tools - {None}) > 3

    wait_until(call_tool_and_check)


def test_completed_call_is_not_guessed_prompt(daemon):
    directory = daemon.home / ".gemini/tmp/api"
    cwd = daemon.root / "api"
    (directory / "chats").mkdir(parents=True)
    (directory / ".project_root").write_text(str(cwd))
    process = daemon.start_agent(["gemini"], cwd)

    def write(*records):
        with (directory / "chats/session-1-s1.jsonl").open("ab") as transcript:
            transcript.write(claude.encode_records(records))

    write(gemini.make_header("s1"), gemini.make_prompt())
    daemon.expect("s1", reason="prompt", pid=process.pid)
    with daemon.create_client() as client:
        client.subscribe()
        for number in range(3):
            # A future timestamp is clamped to the time of reading, so the call never looks slow.
            write(gemini.make_tool_use(f"make {number}", time.time() + 60))
            daemon.expect("s1", tool=f"run_shell_command: make {number}")
            write(gemini.make_tool_use(f"make {number}", status="success"))
            daemon.expect("s1", reason="prompt")
        write(gemini.make_answer())
        views = (
            notification.params.session
            for notification in client.notifications()
            if notification.method == "session_updated"
        )
        assert next(view for view in views if view.state != "working").reason == "turn_done"
