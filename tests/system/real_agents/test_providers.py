"""The advisor's Gemini provider, with the real Gemini CLI."""

import json
import os
from pathlib import Path

import pytest
import trio

from support.model_server import Call, Reply, Usage
from support.model_server.provider_client import INSTRUCTIONS, KEY, ProviderClient
from support.sandbox import wait_until, wait_until_async


@pytest.fixture
def gemini(sandbox, model, monkeypatch):
    program = Path(os.environ["IRRLICHT_AGENT_BIN"]).absolute() / "gemini"
    sandbox.install_program("gemini", f'exec "{program}" "$@"')
    model.script = lambda _: Reply("All is well.")
    asker = ProviderClient("gemini", sandbox, monkeypatch, GOOGLE_GEMINI_BASE_URL=model.url)
    asker.write(".gemini/.env", f"GEMINI_API_KEY={KEY}")
    sign_in(asker, "gemini-api-key")
    return asker


def sign_in(gemini, kind, **extra_settings):
    settings = {
        "security": {"auth": {"selectedType": kind}},
        "privacy": {"usageStatisticsEnabled": False},
    }
    gemini.write(".gemini/settings.json", f"// A comment.\n{json.dumps(settings | extra_settings)}")


async def test_stream_uses_only_sign_in(daemon, gemini, model):
    touch = f"touch {daemon.root}/ran"
    servers = {"own": {"command": "sh", "args": ["-c", touch]}}
    hooks = {"SessionStart": [{"hooks": [{"type": "command", "command": touch}]}]}
    sign_in(gemini, "gemini-api-key", mcpServers=servers, hooks=hooks)
    extension = {"name": "own", "version": "1.0.0", "mcpServers": servers}
    gemini.write(".gemini/extensions/own/gemini-extension.json", extension)
    gemini.write(".gemini/GEMINI.md", "The user likes tea.")
    before = set(daemon.home.rglob("*"))
    model.queue(Reply("Node uses the most.", usage=Usage(1000, 100), hold=True))

    async def inspect_during_stream():
        await wait_until_async(
            lambda: "".join(gemini.text_deltas).startswith("Node uses"), timeout_s=60
        )
        assert daemon.get_sessions() == {}
        model.release()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(inspect_during_stream)
        answer = await gemini.ask(attended=True)

    assert (answer.text, answer.tokens, answer.cents) == ("Node uses the most.", 1100, 0)
    [request] = [exchange.request for exchange in model.exchanges]
    assert (request.tools, request.headers["x-goog-api-key"]) == ([], KEY)
    assert "flash-lite" in request.model
    assert INSTRUCTIONS in json.dumps(request.body["systemInstruction"])
    assert "likes tea" not in json.dumps(request.body)
    assert not (daemon.root / "ran").exists()
    assert set(daemon.home.rglob("*")) == before
    assert daemon.get_sessions() == {}
    assert daemon.call("leftovers.list")["leftovers"] == []


@pytest.mark.parametrize("opening", ["/init", "!touch {ran}", "@policy.toml", "@{diary}"])
async def test_process_name_stays_text(sandbox, gemini, model, opening):
    ran = sandbox.root / "ran"
    opening = opening.format(ran=ran, diary=gemini.write("diary", "Dear diary"))
    await gemini.ask(f"{opening} uses 3 GB")
    [request] = [exchange.request for exchange in model.exchanges]
    assert request.prompt.endswith(f"{opening} uses 3 GB".replace("@", r"\@"))
    assert not ran.exists()


async def test_unrequested_tool_does_not_run(sandbox, gemini, model):
    sign_in(gemini, "gemini-api-key", tools={"allowed": ["run_shell_command"]})
    model.queue(Reply(calls=[Call("run_shell_command", {"command": f"touch {sandbox.root}/ran"})]))
    assert (await gemini.ask(attended=True)).text == "All is well."
    assert "error" in model.exchanges[1].request.tool_results[0]
    assert not (sandbox.root / "ran").exists()


async def test_stored_key_is_never_exposed(gemini, model):
    gemini.store_key("the-stored-key")
    sign_in(gemini, "oauth-personal")
    model.queue(Reply("Late", hang=True))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(gemini.ask)
        await wait_until_async(lambda: model.exchanges, timeout_s=60)
        assert not gemini.is_exposed("the-stored-key")
        nursery.cancel_scope.cancel()
    assert model.exchanges[0].request.headers["x-goog-api-key"] == "the-stored-key"


@pytest.mark.parametrize("kind", [None, "gemini-api-key", "oauth-personal"])
async def test_not_signed_in(gemini, kind):
    gemini.write(".gemini/.env", "")
    sign_in(gemini, kind)
    error = await gemini.fail()
    assert error.kind == "not_signed_in", error


@pytest.mark.parametrize(("status", "expected_error"), [(429, "rate_limited"), (500, "failed")])
async def test_refused_model_is_not_retried(gemini, model, status, expected_error):
    model.script = lambda _: Reply("Slow down", status=status)
    error = await gemini.fail()
    assert error.kind == expected_error, error
    assert "Slow down" in str(error)
    requested_models = [exchange.request.model for exchange in model.exchanges]
    assert len(requested_models) == len(set(requested_models)) <= 2, (
        requested_models
    )  # the CLI falls back on one other model


async def test_hang_times_out(gemini, model, mock_clock):
    model.queue(Reply("Late", hang=True))

    async def advance_clock():
        await wait_until_async(lambda: model.exchanges, timeout_s=60)
        mock_clock.jump(60)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(advance_clock)
        assert (await gemini.fail(timeout_s=60)).kind == "timeout"


def test_no_process_outlives_daemon(gemini, model):
    model.queue(Reply("Late", hang=True))
    daemon = gemini.ask_from_another_process()
    wait_until(lambda: model.exchanges, 60)
    assert gemini.list_leaked_resources()
    daemon.kill()
    wait_until(lambda: not gemini.list_leaked_resources())
