"""Runs the real `irrlicht-hook` as an agent does."""

import json


def run_hook(sandbox, content, *arguments, **env):
    """Run the hook with `content` on stdin, assert that it succeeds, and return its stdout."""
    result = sandbox.run(
        "irrlicht-hook", *arguments, input=content, text=False, env=sandbox.env | env
    )
    assert (result.returncode, result.stderr) == (0, b"")
    return result.stdout


def make_payload(event, session_id="s1", **fields):
    return json.dumps({"hook_event_name": event, "session_id": session_id, **fields}).encode()


def fire_hook(sandbox, event, session_id="s1", *, env=None, **fields):
    """Send the hook event `event`, and assert that the hook prints nothing."""
    assert run_hook(sandbox, make_payload(event, session_id, **fields), **env or {}) == b""
