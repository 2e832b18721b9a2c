"""A session's process is either proven or guessed, and a guess never counts as a proof."""

import random

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.session_events import Identity, Intent
from irrlicht_daemon.sessions.rules.explanation import explain_state
from support import claude, codex
from support.scenario import TTL_S, Scenario

CWD = "/code/api"


class Thread:
    """A thread in Codex's server: opened early, written at the first prompt, open in no client."""

    def __init__(self, scenario, session_id, process, cwd=CWD, **header):
        self.session = scenario.create_session("codex", session_id, cwd)
        self.process = process
        opened_at = claude.format_timestamp(scenario.now)
        self._unwritten = [codex.make_header(session_id, cwd, timestamp=opened_at, **header)]

    def run_turn(self):
        return self.write(codex.make_prompt()).write(codex.make_answer())

    def write(self, *rows):
        self.session.write(*self._unwritten, *rows)
        self._unwritten = []
        return self

    def expect(self, *, proven):
        self.session.expect(pid=self.process.pid, pid_proven=proven)
        return self


def start_thread(scenario, session_id, *arguments, cwd=CWD):
    process = scenario.launch("codex", CWD, *arguments)
    scenario.wait(3)
    thread = Thread(scenario, session_id, process, cwd)
    scenario.wait(8)
    return thread


def get_proven_processes(scenario):
    registry = scenario.reducer.registry
    processes = {
        name: registry.get_proven_process(record) for name, record in registry.records.items()
    }
    return {name: key for name, key in processes.items() if key}


def test_single_process_is_proven_until_exit(scenario):
    scenario.launch("codex", "/code/web")
    thread = start_thread(scenario, "a").run_turn().expect(proven=True)
    scenario.exit_process(thread.process)
    thread.expect(proven=False)


def test_reverse_prompt_order_keeps_bindings(scenario):
    older, newer = start_thread(scenario, "a"), start_thread(scenario, "b")
    newer.run_turn().expect(proven=False)
    older.run_turn().expect(proven=True)
    newer.expect(proven=True)
    assert scenario.get_session_ids() == {"a", "b"}


def test_possible_replacement_is_ambiguous(scenario):
    older = start_thread(scenario, "a").run_turn()
    newer = start_thread(scenario, "b")
    older.expect(proven=True)
    newer.run_turn().expect(proven=False)
    older.expect(proven=False)
    explanation = explain_state(
        scenario.reducer.get_session("b", scenario.now), scenario.reducer.registry, scenario.now
    )
    assert "a guess" in explanation.clues[0].says
    older.run_turn().expect(proven=True)
    newer.expect(proven=True)


def test_placeholder_is_ambiguous_with_competitor(scenario):
    start_thread(scenario, "a")
    newer = start_thread(scenario, "b")
    assert len(get_proven_processes(scenario)) == 2
    newer.run_turn()
    assert not get_proven_processes(scenario)


@pytest.mark.parametrize("restarts", [False, True])
def test_competitor_exit_proves_nothing(scenario, restarts):
    older, newer = start_thread(scenario, "a"), start_thread(scenario, "b").run_turn()
    scenario.exit_process(older.process)
    if restarts:
        scenario.restart()
    scenario.wait(2 * TTL_S)
    newer.expect(proven=False).run_turn().expect(proven=True)


def test_competitor_expiry_proves_nothing(scenario):
    older, newer = start_thread(scenario, "a").run_turn(), start_thread(scenario, "b").run_turn()
    scenario.exit_process(newer.process)
    scenario.wait(2 * TTL_S)
    assert scenario.get_session_ids() == {"a"}
    older.expect(proven=False).run_turn().expect(proven=True)


def test_proof_survives_restart(scenario):
    older, newer = start_thread(scenario, "a"), start_thread(scenario, "b").run_turn()
    older.run_turn()
    scenario.restart()
    older.expect(proven=True)
    newer.expect(proven=True)


def test_new_thread_inherits_proof(scenario):
    first = start_thread(scenario, "a").run_turn()
    Thread(scenario, "b", first.process).run_turn().expect(proven=True)
    assert scenario.get_session_ids() == {"b"}


def test_launch_thread_corrects_guess(scenario):
    older, newer = start_thread(scenario, "a").run_turn(), start_thread(scenario, "b")
    successor = Thread(scenario, "c", older.process).run_turn()
    newer.run_turn().expect(proven=False)
    successor.expect(proven=False)
    assert scenario.get_session_ids() == {"b", "c"}


def test_transcript_corrects_hook_guess(scenario):
    older, _ = start_thread(scenario, "a"), start_thread(scenario, "b")
    older.session.send_hook("UserPromptSubmit", prompt="Go")
    older.run_turn().expect(proven=True)


@pytest.mark.parametrize(
    ("arguments", "is_proof"),
    [(("resume", "abc"), True), (("fork", "abc"), False), (("look at abc",), False)],
)
def test_only_resume_argument_is_proof(scenario, arguments, is_proof):
    scenario.launch("codex")
    process = scenario.launch("codex", CWD, *arguments)
    Thread(scenario, "abc", process).run_turn().session.expect(pid_proven=is_proof)


def test_worktree_thread_is_get_proven_processes(scenario):
    start_thread(
        scenario, "a", "--worktree", cwd="/home/.codex/worktrees/667f/api"
    ).run_turn().expect(proven=True)
    assert scenario.get_session_ids() == {"a"}


def test_abandoned_thread_is_ignored(scenario):
    abandoned = start_thread(scenario, "a")
    scenario.exit_process(abandoned.process)
    active = start_thread(scenario, "b").run_turn()
    scenario.wait(60)
    abandoned.write()
    active.expect(proven=True)
    assert scenario.get_session_ids() == {"b"}


def test_editor_thread_has_no_process(scenario):
    terminal = start_thread(scenario, "a")
    Thread(scenario, "b", None, originator="codex_vscode").run_turn().session.expect(pid=None)
    terminal.run_turn().expect(proven=True)


def test_viewer_makes_proof_ambiguous(scenario):
    start_thread(scenario, "a").run_turn()
    viewer = scenario.launch("codex", CWD, "agents")
    assert scenario.get_session_ids() == get_proven_processes(scenario).keys() == {"a"}
    Thread(scenario, "b", viewer).run_turn()
    assert not get_proven_processes(scenario)


def test_review_is_subagent(tmp_path):
    header = codex.make_header("r", CWD, source={"subagent": "review"}, parent_thread_id="a")
    assert AGENTS["codex"].identify(tmp_path, claude.encode_records([header])) == Identity(
        "codex", "r", "a"
    )


@pytest.mark.parametrize(
    ("command", "intent"),
    [
        ("codex -C api", Intent(directory="api", is_headless=False)),
        ("codex -m exec --cd=/a", Intent(directory="/a", is_headless=False)),
        ("codex -c key=1 exec -C/a fix", Intent(directory="/a", is_headless=True)),
    ],
)
def test_codex_intent_skips_options(command, intent):
    assert AGENTS["codex"].parse_intent(command.split()) == intent


@pytest.mark.parametrize(
    ("argv", "is_host"),
    [
        (["/bin/claude.exe", "daemon", "run", "--origin", "transient"], True),
        (["claude bg-pty-host", "--bg-pty-host", "/tmp/a.pty.sock"], True),
        (["claude bg-spare", "--bg-spare", "/tmp/a.claim.sock"], False),
        (["claude", "attach", "d8324af5"], False),
        (["claude", "--bg", "Fix it"], False),
        (["other", "daemon", "run"], False),
    ],
)
def test_background_service_is_not_session(argv, is_host):
    agent = AGENTS["claude-code"]
    assert (agent.is_process(argv), agent.host_process.matches(argv)) == (False, is_host)


@pytest.mark.parametrize("seed", range(10))
def test_random_history_proves_no_wrong_process(seed):
    generator = random.Random(seed)
    for _ in range(20):
        scenario = Scenario()
        thread_by_process = {}
        prompted = set()
        for step in range(25):
            name = f"t{step}"
            action = generator.choice(
                ["start", "prompt", "prompt", "prompt", "new", "quit", "other"]
            )
            process = generator.choice(list(thread_by_process)) if thread_by_process else None
            if action == "start" or process is None:
                thread = start_thread(scenario, name)
                thread_by_process[thread.process] = thread
            elif action == "prompt":
                prompted.add(thread_by_process[process].run_turn().session.id)
            elif action == "new":
                scenario.wait(1)
                thread_by_process[process] = Thread(scenario, name, process).run_turn()
                prompted.add(name)
            elif action == "quit":
                scenario.exit_process(thread_by_process.pop(process).process)
            elif generator.random() < 0.5:
                scenario.restart()
            else:
                scenario.wait(2 * TTL_S)
            for session_id, key in get_proven_processes(scenario).items():
                actual_id = thread_by_process[key].session.id
                assert session_id == (actual_id if actual_id in prompted else f"proc-{key.pid}")
