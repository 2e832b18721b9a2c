import sys

import pytest

from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.claude import ClaudeSession, make_answer, make_prompt, make_tool_result, make_tool_use
from support.sandbox import wait_until


def get_call_error(sandbox, method, **params):
    with pytest.raises(RpcError) as raised:
        sandbox.call(method, **params)
    return raised.value.code, str(raised.value)


def test_session_lookup_by_prefix_and_tail(daemon):
    session = ClaudeSession(daemon, process=False)
    session.write(
        make_prompt("Run <b>it</b>"), make_tool_use(), make_tool_result(), make_answer("All pass.")
    )
    session.expect(reason="turn_done")

    def read_tail(**params):
        entries = daemon.call("sessions.tail", session_id=session.id[:8], **params)["entries"]
        return [(entry["role"], entry["text"]) for entry in entries]

    assert read_tail() == [
        ("user", "Run <b>it</b>"),
        ("tool", "Bash: pytest"),
        ("agent", "All pass."),
    ]
    session.write(*(make_prompt(f"Step {number}") for number in range(600)))
    assert read_tail(limit=500) == [("user", f"Step {number}") for number in range(100, 600)]
    assert get_call_error(daemon, "sessions.get", session_id="")[0] == ErrorCode.INVALID_PARAMS
    assert get_call_error(daemon, "sessions.get", session_id="../x")[0] == ErrorCode.NOT_FOUND

    session.path.with_stem(f"{session.id}-2").write_bytes(session.encode(make_prompt()))
    daemon.expect(f"{session.id}-2", state="working")
    assert "2 sessions fit" in get_call_error(daemon, "sessions.get", session_id=session.id[:8])[1]
    assert daemon.call("sessions.get", session_id=session.id)["session_id"] == session.id

    session.path.unlink()
    assert "No such file" in get_call_error(daemon, "sessions.tail", session_id=session.id)[1]
    code, _ = get_call_error(daemon, "sessions.open", session_id=session.id, target="transcript")
    assert code == ErrorCode.NOT_FOUND


@pytest.mark.skipif(sys.platform == "darwin", reason="would open real applications")
def test_open_passes_path_as_one_argument(sandbox):
    output_path = sandbox.root / "seen"
    script = (
        f'printf "%s\\n" "$(pwd -P)" "$@" > {output_path}.new; mv {output_path}.new {output_path}'
    )
    sandbox.install_program("code", script)
    terminal = sandbox.install_program("term", script)
    sandbox.configure("[ui]\nterminal = \"term --title 'two words'\"")
    session = ClaudeSession(sandbox, "it's $(touch x); a b", process=False).write(make_prompt())
    sandbox.start_daemon()
    session.expect(state="working")

    def open_target(target):
        output_path.unlink(missing_ok=True)
        sandbox.call("sessions.open", session_id=session.id, target=target)
        wait_until(output_path.exists)
        return output_path.read_text().splitlines()

    assert open_target("editor") == ["/", str(session.cwd)]
    assert open_target("transcript") == ["/", str(session.path)]
    assert open_target("terminal") == [str(session.cwd), "--title", "two words"]

    terminal.unlink()
    code, message = get_call_error(
        sandbox, "sessions.open", session_id=session.id, target="terminal"
    )
    assert (code, "ui.terminal" in message) == (ErrorCode.FAILED, True)
    session.cwd.rmdir()
    assert (
        "no directory"
        in get_call_error(sandbox, "sessions.open", session_id=session.id, target="editor")[1]
    )
