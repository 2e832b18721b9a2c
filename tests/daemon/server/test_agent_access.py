"""A process inside an agent calls every method of a real daemon."""

import json
import sys

from daemon.server.access_matrix import ACCESS_MATRIX
from irrlicht_ipc.protocol import METHODS, ErrorCode
from support.claude import ClaudeSession, make_prompt
from support.sandbox import temporary_sandbox, wait_until
from support.ssh import wait_for_link

CALLER_SCRIPT = """
import json, pathlib, sys
from irrlicht_ipc import Client, RpcError

def call(method, params):
    with Client() as client:
        try:
            client.raw_call(method, params)
        except RpcError as error:
            return error.code, str(error)
    return None, None

def count_refusals():
    with Client() as client:
        entries = client.raw_call("audit.list")["entries"]
    return sum(entry["event"] == "refused" for entry in entries)

path, results = pathlib.Path(sys.argv[1]), {}
for method, params in json.loads(path.read_text()).items():
    previous_count = count_refusals()
    results[method] = [*call(method, params), count_refusals() > previous_count]
path.write_text(json.dumps(results))
path.rename(path.with_suffix(".done"))
"""
SAMPLE_PARAMS = {
    "extras.get": {"name": "advisor"},
    "extras.add": {"name": "advisor"},
    "sessions.open": {"target": "transcript"},
    "usage.sum_requests": {"keys": []},
    "actions.propose": {"kind": "pause_process", "pid": 2**22},
}
SAMPLE_VALUES = {str: "x", float: 1, int: 1, bool: True, list[str]: ["x"]}


def build_params(method_name, ids):
    """Return valid parameters for the method, with those of `ids` that it takes."""
    fields = METHODS[method_name].params.model_fields
    required = {name: field for name, field in fields.items() if field.is_required()}
    params = {name: SAMPLE_VALUES.get(field.annotation, {}) for name, field in required.items()}
    params |= {name: value for name, value in ids.items() if name in fields}
    params |= SAMPLE_PARAMS.get(method_name, {})
    METHODS[method_name].params.model_validate(params)  # or the call would end before the check
    return params


def probe_access(sandbox, session, method_names, ids):
    """Call each method from inside `session`. Return `anyone`, `person` or `audited` for each."""
    calls = {name: build_params(name, ids) for name in {*method_names, "config.set"}}
    script, calls_path = sandbox.root / "caller.py", sandbox.root / "calls.json"
    script.write_text(CALLER_SCRIPT)
    calls_path.write_text(json.dumps(calls))
    session.run_shell_command(f"{sys.executable} {script} {calls_path}")
    results_path = calls_path.with_suffix(".done")
    wait_until(results_path.exists, timeout_s=60)
    results = json.loads(results_path.read_text())
    denial = results["config.set"][:2]
    assert denial[0] == ErrorCode.REFUSED
    access = {}
    for name in method_names:
        code, message, is_audited = results[name]
        if [code, message] != denial:
            access[name] = "anyone"
        else:
            access[name] = "audited" if is_audited else "person"
    return access


def test_local_calls(daemon):
    session = ClaudeSession(daemon).write(make_prompt())
    session.expect(pid_proven=True)
    target = daemon.spawn(["sleep", "99"])
    proposal = daemon.call("actions.propose", kind="pause_process", pid=target.pid)
    # Cancelling would remove the proposal, and an answer needs an open prompt.
    excluded = ("actions.cancel", "prompts.answer")
    expected = {name: row.local for name, row in ACCESS_MATRIX.items() if name not in excluded}
    ids = {"session_id": session.id, "action_id": proposal["action_id"]}
    assert probe_access(daemon, session, expected, ids) == expected


def test_forwarded_calls(sandbox):
    with temporary_sandbox() as remote:
        remote_session = ClaudeSession(remote).write(make_prompt())
        remote.start_daemon()
        command = ["env", f"HOME={remote.home}", f"IRRLICHT_HOME={remote.paths.state}"]
        sandbox.configure(f"[hosts.box]\ncommand = {json.dumps(command)}\n")
        sandbox.start_daemon()
        wait_for_link(sandbox, "box")
        session = ClaudeSession(sandbox).write(make_prompt())
        session.expect(pid_proven=True)
        sandbox.expect(f"{remote_session.id}@box", pid_proven=True)
        ids = {f"{kind}_id": "x@box" for kind in ("alert", "action", "prompt", "incident")}
        ids |= {"session_id": f"{remote_session.id}@box", "host": "box"}
        expected = {
            name: row.forwarded
            for name, row in ACCESS_MATRIX.items()
            if row.forwarded not in ("local", "nobody")
        }
        assert probe_access(sandbox, session, expected, ids) == expected
