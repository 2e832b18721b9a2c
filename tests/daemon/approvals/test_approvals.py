"""Answering prompts end to end, with the real approval hook and a real daemon."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Call, Identity
from irrlicht_daemon.approvals.broker import build_answer_buttons
from irrlicht_daemon.approvals.prompt_conversion import build_prompt
from irrlicht_ipc.models.alerts import Notice
from irrlicht_ipc.models.prompts import Prompt
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.approval_hook import ApprovalHook
from support.claude import ClaudeSession, make_prompt, make_tool_result, make_tool_use
from support.hooks import fire_hook, make_payload, run_hook
from support.sandbox import wait_until

WAITING_HOOK = ("--agent", "claude-code", "--approve")
OPTIONS = [{"label": label} for label in ("Red", "Green", "Blue")]
QUESTIONS = [
    {"question": "Walls?", "options": OPTIONS},
    {"question": "Doors?", "options": OPTIONS, "multiSelect": True},
]


@pytest.fixture
def session(daemon):
    session = ClaudeSession(daemon).write(make_prompt())
    session.report("waiting", "permission prompt")
    session.expect(state="waiting")
    return session


def list_prompts(sandbox):
    return sandbox.call("prompts.list")["prompts"]


class PendingPrompt:
    """A waiting hook whose prompt the daemon lists."""

    def __init__(self, session, tool="Bash", tool_input=None, **fields):
        self.sandbox = sandbox = session.sandbox
        previous_prompts = list_prompts(sandbox)
        self._hook = ApprovalHook(session, tool, tool_input or {"command": "make"}, **fields)
        self.hook = self._hook.process
        (self.prompt,) = wait_until(
            lambda: [item for item in list_prompts(sandbox) if item not in previous_prompts]
        )
        self.id = self.prompt["prompt_id"]

    def send_answer(self, **params):
        self.sandbox.call("prompts.answer", prompt_id=self.id, **params)

    def wait_for_decision(self):
        return self._hook.wait_for_decision()


def test_one_concurrent_answer_is_sent(daemon, session):
    command = "echo " + "long " * 20_000
    with daemon.create_client() as client:
        client.subscribe()
        pending = PendingPrompt(session, tool_input={"command": command})
        assert pending.prompt["body"] == command
        with ThreadPoolExecutor() as pool:
            futures = [pool.submit(pending.send_answer, allow=allow) for allow in (True, False) * 2]
        updates = (
            notification.params.prompts
            for notification in client.notifications()
            if notification.method == "prompts_updated"
        )
        assert [len(next(updates)), len(next(updates))] == [1, 0]
    (winner,) = [index for index, item in enumerate(futures) if not item.exception()]
    assert pending.wait_for_decision()["behavior"] == ("allow", "deny")[winner % 2]
    attempt, entry = daemon.call("audit.list")["entries"]
    assert attempt["event"] == "attempted"
    assert (entry["event"], entry["action_id"]) == (("approved", "denied")[winner % 2], pending.id)


def test_prompt_is_removed_when_closed(daemon, session):
    answered = PendingPrompt(session)
    session.report("busy")
    assert answered.wait_for_decision() is None

    session.report("waiting", "permission prompt")
    later = PendingPrompt(session)
    with pytest.raises(RpcError, match="no longer open"):
        answered.send_answer()
    assert list_prompts(daemon) == [later.prompt]
    later.hook.terminate()
    wait_until(lambda: not list_prompts(daemon))

    last = PendingPrompt(session)
    session.exit()
    assert last.wait_for_decision() is None


def test_queued_prompts_close_independently(daemon, session):
    session.write(make_tool_use("Bash", {"command": "make"}, call_id="first"))
    session.expect(question="Bash: make")
    parent_prompt = PendingPrompt(session)
    subagent_prompts = {name: PendingPrompt(session, agent_id=name) for name in ("a", "b")}
    assert [item["subagent_id"] for item in list_prompts(daemon)] == [None, "agent-a", "agent-b"]

    session.write(make_tool_result(call_id="first"))
    assert parent_prompt.wait_for_decision() is None
    fire_hook(daemon, "SubagentStop", session.id, agent_id="a", agent_type="Explore")
    assert subagent_prompts["a"].wait_for_decision() is None
    subagent_prompts["b"].send_answer(allow=False, message="Not now")
    assert subagent_prompts["b"].wait_for_decision() == {"behavior": "deny", "message": "Not now"}


def test_hook_exits_on_oversized_or_hidden_prompt(daemon, session):
    def run_approval_hook(command, **fields):
        fields |= {"tool_name": "Bash", "tool_input": {"command": command}}
        return run_hook(
            daemon, make_payload("PermissionRequest", session.id, **fields), *WAITING_HOOK
        )

    assert run_approval_hook("x" * 2**18) == b""
    assert run_hook(daemon, b"[not json", *WAITING_HOOK) == b""
    session.report("busy")
    assert run_approval_hook("make", agent_id="hidden") == b""


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "hung"])
def test_unresponsive_daemon_yields_no_decision(daemon, session, signal_number):
    pending = PendingPrompt(session)
    daemon.daemon_process.send_signal(signal_number)
    assert pending.wait_for_decision() is None


def test_answer_requires_user_and_audit_log(daemon, session):
    pending = PendingPrompt(session)
    session.run_shell_command(f"irrlicht approve {pending.id} --yes >/dev/null 2>said")
    stderr_path = session.cwd / "said"
    wait_until(lambda: stderr_path.exists() and "inside an agent" in stderr_path.read_text())
    assert [entry["event"] for entry in daemon.call("audit.list")["entries"]] == ["refused"]

    daemon.paths.audit.unlink()
    daemon.paths.audit.mkdir()
    with pytest.raises(RpcError, match="audit log"):
        pending.send_answer()
    daemon.paths.audit.rmdir()
    pending.send_answer(allow=False)
    assert pending.wait_for_decision()["behavior"] == "deny"


def test_cli_answers_oldest_prompt(daemon, session):
    question = PendingPrompt(session, "AskUserQuestion", {"questions": QUESTIONS})
    oldest, newer = (
        PendingPrompt(session, tool_input={"command": "make\x1b[2J"}),
        PendingPrompt(session),
    )
    assert "needs the id" in daemon.run("irrlicht", "approve", "--yes").stderr
    declined = daemon.run("irrlicht", "approve", input="n\n")
    assert (declined.returncode, "make\ufffd[2J" in declined.stdout) == (1, True)
    daemon.run("irrlicht", "approve", input="y\n")
    assert oldest.wait_for_decision() == {"behavior": "allow"}

    for invalid_labels in ([], ["Pink"], ["Red", "Blue"]):
        with pytest.raises(RpcError, match="takes one of"):
            question.send_answer(answers={"Walls?": invalid_labels, "Doors?": ["Red"]})
    daemon.run("irrlicht", "answer", input="1,2\nGreen\n3,1\n")
    answers = {"Walls?": "Green", "Doors?": "Red, Blue"}
    assert question.wait_for_decision()["updatedInput"] == {
        "questions": QUESTIONS,
        "answers": answers,
    }
    assert list_prompts(daemon) == [newer.prompt]


@pytest.mark.parametrize(
    ("tool", "tool_input", "body"),
    [
        ("Bash", {"command": "ls", "description": "Lists", "unsafe": True}, "ls\n\nunsafe: true"),
        (
            "Edit",
            {"file_path": "f", "old_string": "a\nb", "new_string": "a\nc", "replace_all": True},
            "--- f\n+++ f\n@@ no line numbers: the file was not read @@\n a\n-b\n+c\n\n"
            "replace_all: true",
        ),
        ("WebFetch", {"url": "u"}, '{\n  "url": "u"\n}'),
    ],
)
def test_prompt_shows_effective_arguments(tool, tool_input, body):
    request = AGENTS["claude-code"].tools.build_request(Call(tool, tool_input))
    assert build_prompt(request, Identity("claude-code", "s"), 0).body == body


@pytest.mark.parametrize(
    ("command", "displayed", "labels"),
    [
        ("make test", "make test", ["Allow", "Deny"]),
        ("make test\nrm -r src", "make test", []),
        ("login --token=abc123", "login --token=[redacted]", []),
        ("make " + "x" * 70, "make " + "x" * 70, []),
        ("echo \u202etxt.sh", "echo \u202etxt.sh", []),
    ],
)
def test_buttons_require_whole_command(command, displayed, labels):
    open_prompt = Prompt.model_construct(
        digest="d", prompt_id="p", session_id="s", kind="permission", body=command
    )
    notification = Notice(
        key="session:s", level="info", title="", body=f"Bash: {displayed}", session_id="s"
    )
    assert [
        button.label for button in build_answer_buttons(notification, [open_prompt], print)
    ] == labels


def test_cli_rejects_ambiguous_answers(daemon, session):
    numeric = {"question": "Workers?", "options": [{"label": "2"}, {"label": "4"}]}
    question = PendingPrompt(session, "AskUserQuestion", {"questions": [numeric]})
    answer = ("irrlicht", "answer", "--yes", question.id, "--choose")
    assert "one option's label and another's number" in daemon.run(*answer, "2").stderr
    assert "4,000 characters" in daemon.run("irrlicht", "deny", "-m", "x" * 4001).stderr

    blocked_session = ClaudeSession(daemon, "stuck").write(make_prompt())
    blocked_session.report("waiting", "permission prompt")
    blocked_session.expect(need="blocked")
    assert f"irrlicht jump {blocked_session.id}" in daemon.run("irrlicht", "approve").stderr
    assert "Answered 4." in daemon.run(*answer, "4").stdout

    PendingPrompt(session, tool_input={"command": "rm a\u200bb"})
    assert "rm a\\u{200b}b" in daemon.run("irrlicht", "approve", input="n\n").stdout


def list_audit_events(sandbox):
    return [entry["event"] for entry in sandbox.call("audit.list")["entries"]]


def test_digest_mismatch_is_refused(daemon, session):
    pending, other = (
        PendingPrompt(session),
        PendingPrompt(session, tool_input={"command": "make clean"}),
    )
    with pytest.raises(RpcError, match="does not match") as raised:
        pending.send_answer(digest=other.prompt["digest"])
    assert (raised.value.code, len(list_prompts(daemon))) == (ErrorCode.REFUSED, 2)
    pending.send_answer(digest=pending.prompt["digest"])
    assert list_audit_events(daemon) == ["refused", "attempted", "approved"]


def test_ignored_denial_is_superseded(daemon, session):
    session.write(make_tool_use("Bash", {"command": "make"}))
    pending = PendingPrompt(session, applies_decision=False)
    with ThreadPoolExecutor() as pool:
        denial = pool.submit(daemon.run, "irrlicht", "deny", input="y\n")
        assert pending.wait_for_decision()["behavior"] == "deny"
        session.write(make_tool_result())
    result = denial.result()
    assert (result.returncode, "Denied" in result.stdout) == (1, False)
    assert "had no effect" in result.stderr
    assert list_audit_events(daemon) == ["attempted", "superseded"]


def test_queued_prompt_is_withdrawn_when_its_command_starts(daemon, session):
    first = PendingPrompt(session, tool_input={"command": "sleep 60"})
    second = PendingPrompt(session, tool_input={"command": "sleep 6"})
    session.run_shell_command("""bash -c "eval 'sleep 60' < /dev/null && pwd -P" """)
    assert first.wait_for_decision() is None
    assert list_prompts(daemon) == [second.prompt]
