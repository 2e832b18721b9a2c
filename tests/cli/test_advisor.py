"""`irrlicht ask` and `advisor`, with a real daemon, the real Claude SDK and a fake model."""

import json
import signal

import pytest

from support import claude
from support.claude import ClaudeSession
from support.model_server import Call, ModelServer, Reply
from support.panes import needs_tmux
from support.terminal import Tmux

FAKE_KEYCHAIN_SOURCE = """
import keyring.backend, pathlib
class Keychain(keyring.backend.KeyringBackend):
    priority = 1
    def file(self, service, name): return pathlib.Path(__file__).with_name(f"{service}.{name}")
    def set_password(self, service, name, key): self.file(service, name).write_text(key)
    def delete_password(self, service, name): self.file(service, name).unlink()
    def get_password(self, service, name):
        return self.file(service, name).read_text() if self.file(service, name).exists() else None
"""


@pytest.fixture
def keychain(sandbox):
    """The directory of a fake keychain backend."""
    directory = sandbox.root / "keychain"
    directory.mkdir()
    (directory / "keychain.py").write_text(FAKE_KEYCHAIN_SOURCE)
    sandbox.env |= {"PYTHONPATH": str(directory), "PYTHON_KEYRING_BACKEND": "keychain.Keychain"}
    return directory


@pytest.fixture
def model(sandbox, keychain):
    """The model behind a daemon whose advisor is on."""
    with ModelServer(lambda _: Reply("All is well.")) as server:
        sandbox.env |= {
            "ANTHROPIC_API_KEY": "dummy-key-for-the-scripted-model",
            "ANTHROPIC_BASE_URL": server.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MAX_RETRIES": "0",
            "CLAUDE_CONFIG_DIR": f"{sandbox.home}/.claude",
        }
        sandbox.configure('[intelligence]\nenabled = true\nprimary_provider = "claude"\n')
        sandbox.start_daemon()
        yield server


@pytest.fixture
def terminal(sandbox):
    """A function that starts `irrlicht` in a tmux pane."""
    tmux = Tmux(sandbox)
    yield lambda *arguments: tmux.open(["irrlicht", *arguments], sandbox.home, sandbox.env)
    tmux.close()


def test_disabled_advisor_answers_from_measurements(daemon, irrlicht):
    result = irrlicht("ask", input="What uses memory?\n\n/new\nWho needs me?\n")
    assert "GB" in result.stdout
    assert "irrlicht advisor on" in result.stderr
    assert result.stderr.count("From measurements, no AI") == 2
    assert daemon.call("chat.history")["messages"][0]["text"] == "Who needs me?"
    for arguments, cause in {
        ("ask", "x" * 8001): "at most 8000 characters",
        ("ask", "why", "--session", "nope"): "nope",
        ("advisor", "diagnose"): "irrlicht advisor on",
    }.items():
        result = irrlicht(*arguments)
        assert result.returncode != 0
        assert cause in result.stderr


def test_enabling_requires_disclosure_and_consent(daemon, irrlicht):
    declined = irrlicht("advisor", "on", "--sample", input="\n")
    assert declined.returncode == 1
    assert declined.stdout.index("Anthropic") < declined.stdout.index("Turn the advisor on?")
    assert "What it would send now" in declined.stdout
    assert not daemon.call("advisor.status")["enabled"]
    irrlicht("advisor", "on", input="y\n")
    assert "is on.\nPaid use: 0.0 of 50 cents" in irrlicht("advisor", "status").stdout
    irrlicht("advisor", "off")
    assert json.loads(irrlicht("advisor", "status", "--json").stdout)["enabled"] is False


@pytest.mark.slow
def test_answer_streams_until_interrupted(sandbox, model, background_command):
    session = ClaudeSession(sandbox).write(claude.make_prompt("Mend the gutter"))
    sandbox.expect(session.id, state="working")
    model.queue(Reply("Node \x1b]0;title\x07 leaks.", hold=True))
    ask = background_command("ask", "Why", "so?", "--session", session.id[:8])
    ask.wait_for("leaks.")
    ask.process.send_signal(signal.SIGINT)
    assert ask.process.wait(30) == 130
    assert ask.stdout == "Node \ufffd]0;title\ufffd leaks.\n"
    assert "Mend the gutter" in model.exchanges[0].request.prompt
    assert sandbox.call("chat.history")["messages"][-1]["done"]


@needs_tmux
@pytest.mark.slow
def test_each_tool_call_needs_confirmation(sandbox, model, terminal):
    denied, allowed = sandbox.root / "denied", sandbox.root / "allowed"
    calls = [Call("Bash", {"command": f"touch {path} # \u200b"}) for path in (denied, allowed)]
    model.queue(*(Reply(calls=[call]) for call in calls))
    ask = terminal("ask")
    ask.wait_for(r"(?m)^>")
    ask.submit("Look around")
    ask.wait_for(rf"(?s)touch {denied} # \\u200b.*Allow it once")
    ask.press("Enter")
    ask.wait_for(rf"(?s)touch {allowed}.*Allow it once")
    ask.press("y", "Enter")
    ask.wait_for(r"All is well.\s+Answered by Claude.\s+>")
    assert (denied.exists(), allowed.exists()) == (False, True)
    ask.press("C-d")
    ask.wait_for_exit()


@pytest.mark.slow
def test_tool_denied_without_terminal(sandbox, model, irrlicht):
    model.queue(Reply(calls=[Call("Bash", {"command": f"touch {sandbox.root}/made"})]))
    result = irrlicht("ask", "Look around", input="y\n")
    assert (result.returncode, result.stdout) == (0, "All is well.\n")
    assert "no terminal to ask on" in result.stderr
    assert not (sandbox.root / "made").exists()


@pytest.mark.slow
def test_failed_diagnosis_is_reported(model, irrlicht):
    model.script = lambda _: Reply("Scripted rate limit", status=429)
    result = irrlicht("advisor", "diagnose")
    assert result.returncode == 1
    assert "GB" in result.stdout
    assert "limit" in result.stderr
    assert "Problem with claude" in irrlicht("advisor", "status").stdout


@needs_tmux
@pytest.mark.slow
def test_key_is_stored_without_echo(sandbox, keychain, irrlicht, terminal):
    key_file = keychain / "irrlicht.claude"
    refused = irrlicht("advisor", "key", "set", "claude", "s3cret")
    assert refused.returncode == 2
    assert "s3cret" not in refused.stderr
    assert "empty" in irrlicht("advisor", "key", "set", "claude", input="\n").stderr
    assert not key_file.exists()

    pane = terminal("advisor", "key", "set", "claude")
    pane.wait_for("API key for claude")
    pane.press("s3cret", "Enter")
    pane.wait_for_exit()
    assert "s3cret" not in pane.capture_screen()
    assert key_file.read_text() == "s3cret"
    assert "removed" in irrlicht("advisor", "key", "remove", "claude").stdout
    assert not key_file.exists()

    sandbox.env["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    assert "no keychain" in irrlicht("advisor", "key", "set", "gemini", input="k\n").stderr
