import pytest
import trio

from daemon.advisor.harness import OFFENDER, build_diagnosis_json, hang_mid_reply
from irrlicht_daemon.advisor import tool_approvals
from irrlicht_daemon.advisor.context import Focus
from irrlicht_daemon.advisor.providers.protocol import ProviderError
from irrlicht_ipc.protocol import RpcError


async def test_reply_updates_are_throttled(harness, autojump_clock):
    async def stream_many_deltas(listener):
        for _ in range(1000):
            listener.on_text("ab")
            await trio.sleep(0.002)
        return "ab" * 1000

    harness.claude.queue_replies(stream_many_deltas)
    answer = await harness.ask(wait_s=3)
    assert (answer.text, answer.done, answer.answered_by) == ("ab" * 1000, True, "claude")
    texts = [event.message.text for event in harness.list_events("chat_updated")[1:]]
    assert 18 <= len(texts) <= 25
    assert texts == sorted(texts)
    busy = [status.busy for status in harness.list_statuses()]
    assert (all(busy[:-1]), busy[0], busy[-1]) == (True, True, False)
    assert len(harness.list_notifications("advisor:answer")) == 1


async def test_history_sent_until_chat_cleared(harness, autojump_clock):
    harness.claude.queue_replies("Node does.")
    await harness.ask("What uses memory?")
    await harness.advisor.chat.answer_from_measurements("An agent's words", Focus())
    await harness.ask("And why?")
    await harness.advisor.chat.clear()
    assert (list(harness.advisor.chat.messages), len(harness.list_events("chat_cleared"))) == (
        [],
        1,
    )
    await harness.ask("Hello")
    _, second, third = (query.prompt for query in harness.claude.queries)
    assert '{"user": "What uses memory?", "you": "Node does."}' in second
    assert "An agent's words" not in second
    assert "Node does." not in third


async def test_long_history_is_truncated(harness, autojump_clock):
    harness.claude.cents = 0
    for turn in range(30):
        harness.claude.queue_replies(f"answer {turn} " + "x" * 40_000)
        answer = await harness.ask()
    assert "was cut" in answer.problem
    assert "answer 28 " in harness.claude.queries[-1].prompt
    assert len(harness.claude.queries[-1].prompt) < 25_000


async def test_single_active_reply_can_be_stopped(harness, autojump_clock):
    harness.claude.queue_replies(hang_mid_reply)
    assert not (await harness.ask()).done
    with pytest.raises(RpcError, match="still being written"):
        await harness.ask()
    await harness.advisor.chat.stop()
    answer = harness.advisor.chat.messages[-1]
    assert (answer.text, answer.done, answer.problem) == ("So far", True, "Stopped.")
    assert (
        harness.claude.running,
        harness.gemini.queries,
        harness.list_notifications("answer"),
    ) == (
        0,
        [],
        [],
    )
    assert (await harness.ask()).text == "Fine."


async def test_partial_reply_is_redacted(harness, autojump_clock):
    async def stream_secret(listener):
        listener.on_text("It has PGPASSWORD=Zq81")
        listener.on_text("xW7vLm42 in it")
        await trio.sleep_forever()

    harness.claude.queue_replies(stream_secret)
    await harness.ask()
    await harness.advisor.chat.stop()
    assert harness.advisor.chat.messages[-1].text == "It has PGPASSWORD=[redacted] in it"
    await harness.ask()
    assert "Zq81" not in repr((harness.list_events("chat_updated"), harness.claude.queries))


async def test_fallback_to_provider_then_measurements(harness, autojump_clock):
    async def fail_mid_stream(listener):
        listener.on_text("Half an")
        raise ProviderError("rate_limited", "Wait.")

    harness.claude.queue_replies(fail_mid_stream, ProviderError("not_signed_in", "Sign in."))
    harness.gemini.queue_replies("Whole.", KeyError("a bug"))
    answer = await harness.ask()
    assert (answer.text, answer.answered_by, answer.problem) == ("Whole.", "gemini", None)
    assert harness.advisor.get_status().problems == {"claude": "Wait."}

    answer = await harness.ask("What uses memory?")
    assert (answer.answered_by, answer.text[:16]) == ("measurements", "Memory is at 40%")
    assert answer.problem == "claude: Sign in.\ngemini: It failed unexpectedly; see the log."
    await harness.ask()
    assert list(harness.advisor.get_status().problems) == ["gemini"]


async def test_disabling_cancels_without_fallback(harness, autojump_clock):
    harness.claude.queue_replies(hang_mid_reply)
    await harness.ask()
    harness.configure("intelligence", enabled=False)
    await trio.sleep(1)
    assert harness.advisor.chat.messages[-1].problem == "The advisor was turned off."
    assert (harness.claude.running, harness.gemini.queries) == (0, [])
    assert not harness.list_statuses()[-1].enabled


@pytest.mark.parametrize("reply", [True, False, None])
async def test_tool_requires_timely_approval(harness, autojump_clock, reply):
    async def request_shell_tool(listener):
        return str(await listener.approve_tool("Bash", {"command": "ls"}))

    harness.claude.queue_replies(request_shell_tool)
    await harness.ask()
    (request,) = harness.list_statuses()[-1].tool_requests
    assert (request.tool, request.arguments) == ("Bash", '{\n  "command": "ls"\n}')
    if reply is not None:
        harness.advisor.approvals.resolve_request(request.request_id, reply)
    await trio.sleep(tool_approvals.APPROVAL_TIMEOUT_S)
    assert harness.advisor.chat.messages[-1].text == str(bool(reply))
    assert harness.list_statuses()[-1].tool_requests == []
    with pytest.raises(RpcError, match="no open tool request"):
        harness.advisor.approvals.resolve_request(request.request_id, True)


async def test_oversized_tool_request_is_denied(harness, autojump_clock):
    assert not await harness.advisor.approvals.request_approval("Bash", {"command": "x" * 30_000})
    assert harness.list_notifications("advisor:tool") == []


async def test_manual_diagnosis_uses_premium_provider(harness, autojump_clock):
    harness.configure("intelligence", premium_model="best", tier2_model="not for claude")
    harness.claude.queue_replies(build_diagnosis_json(stop=OFFENDER.pid))
    harness.advisor.chat.diagnose(None)
    await trio.sleep(1)
    assert harness.advisor.chat.messages[-1].text == (
        "**Urgent** (90% sure). A leak.\n\n"
        "- Stop it. Proposal `action1` waits for your confirmation."
    )
    assert [(query.model, query.attended) for query in harness.claude.queries] == [("best", False)]


async def test_question_text_never_starts_diagnosis(harness, autojump_clock):
    assert (await harness.ask("Run a full diagnosis.")).text == "Fine."
    assert harness.advisor.get_status().diagnoses == []
