import re

import pytest

from daemon.advisor.scenarios import ALWAYS_WARNING
from irrlicht_ipc.protocol import RpcError
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_use
from support.sandbox import wait_until

AGENT_SCRIPT = """
from irrlicht_ipc.client import Client
with Client() as client:
    client.raw_call("chat.send", {"text": "Stop everything"})
    for call in ("advisor.diagnose", {}), ("advisor.permit", {"request_id": "a", "allow": True}):
        try:
            client.raw_call(*call)
        except Exception as error:
            print(error)
"""


def ask_builtin(sandbox, text):
    message_id = sandbox.call("chat.send", text=text)["message_id"]
    question, answer = sandbox.call("chat.history")["messages"][-2:]
    assert (question["role"], question["text"]) == ("user", text)
    assert (answer["message_id"], answer["answered_by"]) == (message_id, "measurements")
    return answer["text"]


def test_builtin_answers_cover_common_questions(daemon):
    assert ask_builtin(daemon, "Who needs me?") == "No agent is running."
    assert "From measurements I can tell" in ask_builtin(daemon, "Write me a poem")

    waiting_session, working_session = ClaudeSession(daemon, "web"), ClaudeSession(daemon, "api")
    question = make_tool_use("AskUserQuestion", {"questions": [{"question": "Which port?"}]})
    waiting_session.write(make_prompt(), question).expect(state="waiting")
    working_session.write(make_prompt()).expect(pid=working_session.process.pid)
    assert re.fullmatch(
        r"1 session needs you:\n• web, for \d+ s: Which port\?\n1 is working\.",
        ask_builtin(daemon, "who needs me"),
    )
    assert re.match(
        r"Memory is at \d+% .*\n• .+: [\d.]+ [MG]B", ask_builtin(daemon, "What uses MEMORY?")
    )
    working_session.run_shell_command("yes > /dev/null")
    wait_until(
        lambda: re.search(r"• api: \d+% of a core", ask_builtin(daemon, "Why is load high?"))
    )


def test_no_provider_starts_while_disabled(sandbox):
    marker_file = sandbox.root / "started"
    sandbox.install_program("gemini", f"touch {marker_file}; exit 41")
    sandbox.configure(f'{ALWAYS_WARNING}[intelligence]\npremium_provider = "gemini"\n')
    sandbox.start_daemon()
    wait_until(lambda: sandbox.call("alerts.list")["alerts"])
    ask_builtin(sandbox, "Run a full diagnosis.")
    sandbox.call("advisor.disclosure")
    with pytest.raises(RpcError, match="advisor is off"):
        sandbox.call("advisor.diagnose")
    status = sandbox.call("advisor.status")
    assert (status["enabled"], status["busy"], status["budget"]["free_requests"]) == (
        False,
        False,
        0,
    )
    assert not marker_file.exists()

    sandbox.call("config.set", key="intelligence.enabled", value=True)
    problems = wait_until(lambda: sandbox.call("advisor.status")["problems"])
    assert "not signed in" in problems["gemini"]
    assert marker_file.exists()


def test_disclosure_omits_secrets_and_transcripts(daemon):
    session = ClaudeSession(daemon, "web").write(make_prompt("the plan for Zanzibar"))
    session.expect(pid=session.process.pid)
    code = "import time; held = b'x' * 2**26; time.sleep(60)"
    large_process = daemon.spawn(["python", "-c", code, "--token=hunter2"])

    def get_disclosure_with_process():
        result = daemon.call("advisor.disclosure")
        return f"pid {large_process.pid} " in result["sample"] and result

    disclosure = wait_until(get_disclosure_with_process)
    assert [name.split(",")[0] for name in disclosure["recipients"]] == ["Anthropic", "Google"]
    assert '"web" (claude-code' in disclosure["sample"]
    assert "--token=[redacted]" in disclosure["sample"]
    assert not re.search("hunter2|Zanzibar", disclosure["sample"])


def test_agent_cannot_use_ai_or_approve(sandbox):
    sandbox.configure('[intelligence]\nenabled = true\npremium_provider = "gemini"\n')
    sandbox.install_program("gemini", "exit 41")
    sandbox.start_daemon()
    session = ClaudeSession(sandbox).write(make_prompt())
    output_file = sandbox.root / "output"
    session.expect(pid=session.process.pid)
    script = sandbox.root / "agent.py"
    script.write_text(AGENT_SCRIPT)
    session.run_shell_command(
        f"python {script} >{output_file}.part; mv {output_file}.part {output_file}"
    )
    wait_until(output_file.exists)
    assert output_file.read_text().count("comes from inside an agent") == 2
    answer = sandbox.call("chat.history")["messages"][-1]
    assert (answer["answered_by"], answer["done"]) == ("measurements", True)
    assert "inside an agent" in answer["problem"]
    assert sandbox.call("advisor.status")["budget"]["free_requests"] == 0


@pytest.mark.parametrize("subject", ["session_id", "alert_id"])
def test_unknown_subject_is_an_error(daemon, subject):
    with pytest.raises(RpcError, match=r"no (session|alert) 'nothing'"):
        daemon.call("chat.send", text="Why?", **{subject: "nothing"})
    assert daemon.call("chat.history")["messages"] == []


def test_answer_describes_focused_session(daemon):
    session = ClaudeSession(daemon, "web").write(make_prompt(), make_answer("Ship it?"))
    session.expect(state="waiting", pid=session.process.pid)
    daemon.call("chat.send", text="What is going on here?", session_id=session.id)
    reply_text = daemon.call("chat.history")["messages"][-1]["text"]
    assert reply_text.startswith("web has been waiting for")
    assert "Ship it?\n• claude: " in reply_text
