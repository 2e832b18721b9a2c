"""A reply reaches a real agent's model exactly, or is refused."""

import pytest

from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.sandbox import wait_until
from system.real_agents.clis import Pi
from system.real_agents.test_more_agents import wait_for_view

EXACT_TEXTS = {
    "backslash": "Grüße \u2764\ufe0f \U0001f469\u200d\U0001f4bb ends in \\",
    "lines": "first  \n\n\n\n\xa0!touch x\n  /help\nlast",
    "long": " ".join(f"word{number}" for number in range(1800)),
}


def start_session(daemon, cli):
    session_id = cli.run_turn(cli.start(), "first")
    daemon.expect(session_id, state="finished", last_words="Answered first.", pid_proven=True)
    return session_id


def test_invisible_prefix_runs_no_command_in_pi(daemon, tmux, model):
    cli = Pi(tmux, model)
    session_id = start_session(daemon, cli)
    for prefix in ("\ufeff", "\u200b", "\xa0", "\u2028", "\u3000", "\n\ufeff", "\ufeff\n", "a\t"):
        with pytest.raises(RpcError, match="its input box") as caught:
            daemon.call("sessions.reply", session_id=session_id, text=f"{prefix}!touch x")
        assert caught.value.code == ErrorCode.REFUSED
    daemon.call("sessions.reply", session_id=session_id, text="second #say{Answered second.}")
    daemon.expect(session_id, state="finished", last_words="Answered second.")
    assert not (cli.cwd / "x").exists()


def test_reply_arrives_exactly(daemon, cli, model):
    session_id = start_session(daemon, cli)
    for name, body in EXACT_TEXTS.items():
        text = f"see #say{{Got {name}.}} {body}"
        daemon.call("sessions.reply", session_id=session_id, text=text)
        daemon.expect(session_id, state="finished", last_words=f"Got {name}.")
        assert model.list_turns()[-1].request.prompt.endswith(text)
    assert not (cli.cwd / "x").exists()


def test_first_message_of_a_session_is_confirmed(daemon, cli, model):
    cli.start()
    session_id = wait_for_view(daemon, state="finished")["session_id"]
    daemon.call("sessions.reply", session_id=session_id, text="hello")
    wait_until(model.list_turns)
