"""No command prints the control characters of untrusted text."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from irrlicht_cli.main import COMMANDS
from support import claude
from support import stored_incidents as stored
from support.claude import ClaudeSession

pytestmark = pytest.mark.slow

UNSAFE_TEXT = "odd\x1b]0;x\x07\x1b[2J\x08\x7f\x9b2J\u202e\u2066end"
CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
READ_ONLY_COMMANDS = """
    ls; ls --json; status; status --format waybar; why SESSION; tail SESSION;
    wait SESSION; jump SESSION; close SESSION; usage --by project; usage --by model --json; machine;
    machine --json; alerts; learned; leftovers; audit; audit --json; confirm; remedy; incidents;
    incidents --json; incidents odd; incidents odd --json; incidents odd --markdown; resume;
    resume --json; resume --all; resume --all --json; report odd; report odd --json; config get;
    config get ui.editor; ask waiting; advisor status; doctor; doctor --json; daemon status;
    replay FILE; replay FILE --json; rpc sessions.list; rpc incidents.list; paths
"""


@pytest.fixture
def session(sandbox):
    """A session, an incident and a config that have UNSAFE_TEXT in every text field."""
    lost = stored.make_session(
        project=UNSAFE_TEXT,
        title=UNSAFE_TEXT,
        cwd=UNSAFE_TEXT,
        command=UNSAFE_TEXT,
        lost=True,
        last_seen_at=time.time(),
    )
    incident = stored.make_incident("odd", UNSAFE_TEXT, title=UNSAFE_TEXT, sessions=[lost])
    sandbox.configure(f"[ui]\neditor = {json.dumps(UNSAFE_TEXT)}\n".replace("\x7f", r"\u007f"))
    (sandbox.paths.state / "blackbox.json").write_text(json.dumps({"version": 1, "lost": [lost]}))
    (sandbox.paths.state / "incidents").mkdir()
    (sandbox.paths.state / "incidents/odd.json").write_text(incident.model_dump_json())
    session = ClaudeSession(sandbox, UNSAFE_TEXT).write(
        claude.make_prompt(UNSAFE_TEXT, gitBranch=UNSAFE_TEXT),
        claude.make_title(UNSAFE_TEXT),
        claude.make_tool_use(UNSAFE_TEXT, {"command": UNSAFE_TEXT}),
        claude.make_tool_result(UNSAFE_TEXT),
        claude.make_answer(f"{UNSAFE_TEXT}?", model=UNSAFE_TEXT),
    )
    sandbox.start_daemon()
    session.expect(state="waiting")
    return session


def capture_output(sandbox, *arguments, **env):
    """Return the command's output. It is read as bytes, since text mode hides a carriage return."""
    result = sandbox.run("irrlicht", *arguments, text=False, input=b"", env=sandbox.env | env)
    assert b"Traceback" not in result.stderr
    return (result.stdout + result.stderr).decode()


def test_no_command_prints_control_characters(sandbox, session):
    placeholders = {"SESSION": session.id, "FILE": str(session.path)}
    lines = [
        [placeholders.get(word, word) for word in line.split()]
        for line in READ_ONLY_COMMANDS.split(";")
    ]
    invalid_lines = [
        [name, f"--{UNSAFE_TEXT}"] for name in COMMANDS.keys() - {line[0] for line in lines}
    ]
    invalid_lines += [
        ["paths", "state", UNSAFE_TEXT],
        ["tail", UNSAFE_TEXT],
        ["rpc", UNSAFE_TEXT],
        ["replay", UNSAFE_TEXT],
    ]
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda line: capture_output(sandbox, *line), lines + invalid_lines))
    for line, output in zip(lines + invalid_lines, outputs, strict=True):
        assert not CONTROL_CHARACTER.search(output), line
        assert line in invalid_lines or "Usage:" not in output, line


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_escaped_json_keeps_its_value(sandbox, session, encoding):
    output = capture_output(sandbox, "incidents", "odd", "--json", PYTHONIOENCODING=encoding)
    assert not CONTROL_CHARACTER.search(output)
    assert json.loads(output) == sandbox.call("incidents.get", incident_id="odd")
    assert json.loads(output)["title"] == UNSAFE_TEXT


@pytest.mark.parametrize(
    "line", ["ls --watch", "ls --watch --json", "rpc events.subscribe", "tail --follow SESSION"]
)
def test_streaming_commands_escape_output(session, background_command, line):
    running = background_command(*line.replace("SESSION", session.id).split())
    running.wait_for("odd")
    assert not CONTROL_CHARACTER.search(running.stdout + running.stderr)
