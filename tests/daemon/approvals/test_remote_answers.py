"""How an answer is forwarded to another host, and what is audited here."""

from contextlib import suppress
from types import SimpleNamespace

import pytest

from irrlicht_daemon.agents.requests import Request
from irrlicht_daemon.agents.session_events import Identity
from irrlicht_daemon.approvals.prompt_conversion import build_prompt
from irrlicht_daemon.remote_hosts.routing import Router
from irrlicht_ipc.models.prompts import PromptAnswer
from irrlicht_ipc.protocol import PROMPTS_ANSWER, ErrorCode, RpcError


@pytest.mark.parametrize(
    ("host_digest", "error_code", "expected_event"),
    [
        ("abc", None, "approved"),
        ("abc", ErrorCode.NOT_FOUND, "superseded"),
        ("abc", ErrorCode.UNCONFIRMED, "unconfirmed"),
        ("", None, "sent"),
    ],
)
async def test_forwarded_answer(host_digest, error_code, expected_event):
    prompt = build_prompt(Request("permission", "Shell", "make"), Identity("codex", "s"), 0)
    prompt = prompt.model_copy(update={"digest": host_digest})
    events, forwarded = [], {}

    async def append_audit(_kind, event, *_):
        events.append(event)
        return True

    async def call_host(_method, params):
        forwarded.update(params.model_dump())
        if error_code:
            raise RpcError(error_code, "not applied")

    mirror = SimpleNamespace(get_part=lambda _: [prompt])
    follower = SimpleNamespace(name="box", mirror=mirror, call=call_host)
    router = Router.__new__(Router)
    router._app = SimpleNamespace(audit=SimpleNamespace(append=append_audit))
    answer = PromptAnswer(prompt_id=prompt.prompt_id, digest="abc")
    with suppress(RpcError):
        await router._forward_audited(follower, PROMPTS_ANSWER, answer, "user")
    assert events == ["attempted", expected_event]
    assert ("digest" in forwarded) == bool(host_digest)
