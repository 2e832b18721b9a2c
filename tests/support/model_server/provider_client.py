"""Queries the advisor's providers from the test process, inside a sandbox."""

import json
import os
import sys
import tempfile
from contextlib import suppress
from dataclasses import asdict

import psutil
import pytest

from irrlicht_daemon.advisor.providers.client import PROVIDERS
from irrlicht_daemon.advisor.providers.protocol import ProviderError, ProviderQuery
from irrlicht_ipc.hook import INTERNAL_AGENT_VARIABLE

KEY = "dummy-key-for-the-scripted-model"
INSTRUCTIONS = "You advise on one machine."

_KEYCHAIN = """
import keyring.backend, pathlib
class Keychain(keyring.backend.KeyringBackend):
    priority = 1
    def set_password(self, *_): pass
    def get_password(self, service, name):
        path = pathlib.Path(__file__).with_name(f"{service}.{name}")
        return path.read_text() if path.exists() else None
"""
_QUERY_SCRIPT = """
import json, sys, trio, unittest.mock
from irrlicht_daemon.advisor.providers import client, protocol
question = protocol.ProviderQuery(**json.loads(sys.argv[2]))
trio.run(client.PROVIDERS[sys.argv[1]].send_query, question, unittest.mock.Mock())
"""


class ProviderClient:
    """Queries one provider, and records its callbacks as the listener."""

    def __init__(self, name, sandbox, monkeypatch, **env):
        self.provider, self.sandbox = PROVIDERS[name], sandbox
        self.text_deltas, self.used_tools, self.tool_requests, self.tool_decisions = [], [], [], []
        self.temporary, self.modules = sandbox.root / "tmp", sandbox.root / "modules"
        self.temporary.mkdir(mode=0o700)
        self.write(self.modules / "keychain.py", _KEYCHAIN)
        self.env = sandbox.env | {
            "PYTHONPATH": str(self.modules),
            "PYTHON_KEYRING_BACKEND": "keychain.Keychain",
            "TMPDIR": str(self.temporary),
            "XDG_RUNTIME_DIR": str(sandbox.root),
            **env,
        }
        monkeypatch.setattr(os, "environ", self.env)
        monkeypatch.setattr(tempfile, "tempdir", str(self.temporary))

    def write(self, path, content):
        """Write `content` to `path`, which is relative to the sandbox's home."""
        path = self.sandbox.home / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def store_key(self, key):
        self.write(self.modules / f"irrlicht.{self.provider.name}", key)

    def on_text(self, delta):
        self.text_deltas.append(delta)

    def on_tool(self, name):
        self.used_tools.append(name)

    async def approve_tool(self, tool, arguments):
        self.tool_requests.append((tool, arguments))
        return self.tool_decisions.pop(0)

    def build_question(self, prompt="Why is it slow?", **fields):
        fields = {"model": self.provider.small_model, "timeout_s": 60, "max_cents": 500} | fields
        return ProviderQuery(INSTRUCTIONS, prompt, **fields)

    async def ask(self, *prompt, **fields):
        """Query the provider, and assert that it leaves no process or file behind."""
        try:
            return await self.provider.send_query(self.build_question(*prompt, **fields), self)
        finally:
            assert self.list_leaked_resources() == []

    async def fail(self, *prompt, **fields):
        with pytest.raises(ProviderError) as raised:
            await self.ask(*prompt, **fields)
        return raised.value

    def ask_from_another_process(self):
        question = json.dumps(asdict(self.build_question()))
        argv = [sys.executable, "-c", _QUERY_SCRIPT, self.provider.name, question]
        return self.sandbox.spawn(argv, env=self.env)

    def list_processes(self):
        processes = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if (
                    process.environ()
                    .get(INTERNAL_AGENT_VARIABLE, "")
                    .startswith(str(self.temporary))
                ):
                    processes.append(process)
        return processes

    def list_leaked_resources(self):
        return [*self.list_processes(), *self.temporary.glob("irrlicht-*")]

    def is_exposed(self, secret):
        """Return whether `secret` is in a provider's arguments, environment or files."""
        process_texts = [
            str([process.cmdline(), process.environ()]) for process in self.list_processes()
        ]
        files = [p for p in self.temporary.rglob("*") if p.is_file() and not p.is_symlink()]
        return any(
            secret in text for text in process_texts + [p.read_text("latin-1") for p in files]
        )
