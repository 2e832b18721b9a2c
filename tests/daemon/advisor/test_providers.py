"""How the worker handles a faulty Gemini CLI, simulated by a shell script."""

import json
import subprocess
import sys

import pytest
import trio

from support.model_server.provider_client import ProviderClient
from support.sandbox import wait_until_async

TEXT_EVENT = json.dumps({"type": "message", "role": "assistant", "content": "Fine."})
RESULT_EVENT = json.dumps({"type": "result", "status": "success", "stats": {"total_tokens": 7}})
IGNORES_SIGTERM_SCRIPT = (
    f"trap '' TERM; (sleep 300 &); env -i sleep 301 & echo '{TEXT_EVENT}'; wait"
)


@pytest.fixture
def gemini(sandbox, monkeypatch):
    return ProviderClient("gemini", sandbox, monkeypatch)


def test_daemon_imports_no_sdk_or_keyring():
    code = "import sys, irrlicht_daemon.advisor.providers.client; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"claude_agent_sdk", "keyring", "mcp"}.isdisjoint(modules)


async def test_not_installed(sandbox, gemini):
    gemini.env["PATH"] = str(sandbox.root / "bin")
    error = await gemini.fail()
    assert error.kind == "not_installed"
    assert "npm install" in str(error)


async def test_works_without_keyring_and_ignores_banners(sandbox, gemini):
    gemini.write(gemini.modules / "keyring.py", "raise ModuleNotFoundError")
    sandbox.install_program(
        "gemini", f"echo 'An update is out'; echo '{TEXT_EVENT}'; echo '{RESULT_EVENT}'"
    )
    answer = await gemini.ask()
    assert (answer.text, answer.tokens) == ("Fine.", 7)


@pytest.mark.parametrize(
    "script",
    [
        "echo '<html>'",
        f"echo '{TEXT_EVENT}'",
        f"echo '{RESULT_EVENT}'",
        f"yes '{TEXT_EVENT}'",
        "cat /dev/zero",
    ],
    ids=["no JSON", "no end", "no text", "endless text", "endless line"],
)
async def test_malformed_answer_is_rejected(sandbox, gemini, script):
    sandbox.install_program("gemini", script)
    assert (await gemini.fail()).kind == "malformed"


async def test_crash_output_omits_api_key(sandbox, gemini):
    gemini.store_key("hunter2")
    sandbox.install_program("gemini", "echo cannot use $(cut -d= -f2 .gemini/.env) >&2; exit 3")
    assert "status 3: “cannot use [redacted]”" in str(await gemini.fail())


async def test_invalid_settings_error_names_file(sandbox, gemini):
    sandbox.install_program("gemini", "exit 0")
    assert str(gemini.write(".gemini/settings.json", "{")) in str(await gemini.fail())


@pytest.mark.parametrize("stop_cause", ["cancelled", "worker killed"])
async def test_detached_and_sigterm_ignoring_children_killed(sandbox, gemini, stop_cause):
    sandbox.install_program("gemini", IGNORES_SIGTERM_SCRIPT)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(gemini.ask if stop_cause == "cancelled" else gemini.fail)
        await wait_until_async(lambda: gemini.text_deltas, timeout_s=60)
        [worker] = [process for process in gemini.list_processes() if "-P" in process.cmdline()]
        tree = worker.children(recursive=True)
        if stop_cause == "cancelled":
            nursery.cancel_scope.cancel()
        else:
            worker.kill()
    assert len(tree) == 2
    assert [child for child in tree if child.is_running() and child.status() != "zombie"] == []
