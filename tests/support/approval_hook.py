"""Runs the real approval hook as Claude Code does, and records its decision."""

import json
import subprocess
import threading
import uuid

from support import claude
from support.hooks import make_payload
from support.sandbox import WAIT_TIMEOUT_S


class ApprovalHook:
    def __init__(self, session, tool_name, tool_input, *, applies_decision=True, **fields):
        self._session = session
        self._call = tool_name, tool_input
        self._agent_id = fields.get("agent_id")
        self._decision = None
        argv = ["irrlicht-hook", "--agent", "claude-code", "--approve"]
        self.process = session.sandbox.spawn(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        fields |= {"tool_name": tool_name, "tool_input": tool_input}
        self.process.stdin.write(make_payload("PermissionRequest", session.id, **fields))
        self.process.stdin.close()
        self._reader = threading.Thread(target=self._read, args=[applies_decision], daemon=True)
        self._reader.start()

    def wait_for_decision(self):
        assert self.process.wait(WAIT_TIMEOUT_S) == 0
        self._reader.join()
        return self._decision

    def _read(self, applies_decision):
        output = self.process.stdout.read()
        if not output:
            return
        self._decision = json.loads(output)["hookSpecificOutput"]["decision"]
        if applies_decision:
            call_id = uuid.uuid4().hex
            self._write_records(
                claude.make_tool_use(*self._call, call_id=call_id),
                claude.make_hook_decision(self._decision["behavior"], call_id=call_id),
            )

    def _write_records(self, *records):
        if not self._agent_id:
            self._session.write(*records)
            return
        path = self._session.path.with_suffix("") / f"subagents/agent-{self._agent_id}.jsonl"
        path.parent.mkdir(parents=True, exist_ok=True)
        fields = {"agentId": self._agent_id, "isSidechain": True}
        path.write_bytes(self._session.encode(*(record | fields for record in records)))
