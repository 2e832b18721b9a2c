import pytest

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import NewProcess, ProcessesChanged
from irrlicht_daemon.guardian.rules.consumers import list_consumers
from irrlicht_daemon.guardian.rules.inputs import Kept
from irrlicht_daemon.guardian.rules.process_names import get_program_name
from support.scenario import Scenario
from support.simulation import GB, MB, Machine


def list_leftover_pids(machine):
    return [leftover.pid for leftover in machine.guardian.leftovers.leftovers]


@pytest.mark.parametrize(
    ("command", "launcher", "name"),
    [
        ("node /code/node_modules/.bin/vite", None, "vite"),
        ("node -r esm /mcp/search/dist/index.js", None, "search"),
        ("python3.12 -m pytest", None, "pytest"),
        ("python3 -c pass", None, "python3"),
        ("java -cp lib org.gradle.GradleDaemon", None, "GradleDaemon"),
        ("java -Xmx4g -jar /srv/shop.jar", None, "shop"),
        ("/usr/lib/electron/electron", "obsidian", "obsidian"),
        ("/Applications/Notes.app/Contents/MacOS/Electron", None, "Notes"),
        ("/usr/libexec/gnome-terminal-server", None, "gnome-terminal-server"),
    ],
)
def test_runtime_named_after_script(command, launcher, name):
    machine = Machine()
    process = machine.spawn(command, machine.init, launcher=launcher)
    assert machine.run(1).get_tree_node(process).name == name


def test_memory_summed_by_owner():
    machine = Machine(noise=0)
    machine.spawn("cargo", machine.spawn("bash -c build", machine.agent), 950 * MB)
    machine.spawn("renderer --type=renderer", machine.spawn("slack", machine.init, GB), GB)
    top = list_consumers(machine.run(1).guardian.process_tree, machine.now, limit=2)
    assert [(consumer.name, consumer.memory_bytes, consumer.processes) for consumer in top] == [
        ("slack", 2 * GB, 2),
        (f"proc-{machine.agent.pid}", 1000 * MB, 3),
    ]


def test_session_memory_and_trend():
    machine = Machine(noise=0).run(9)
    machine.spawn("vite", machine.agent, lambda age: 20 * MB + 2 * MB * age)
    assert machine.run(10).reducer.list_sessions(machine.now)[0].metrics.memory_bytes > 70 * MB
    (top, *_) = list_consumers(
        machine.run(90).guardian.process_tree, machine.guardian.process_tree.sampled_at
    )
    assert top.growth_bytes_per_min == pytest.approx(120 * MB, rel=0.1)


def test_leftover_listed_within_eight_seconds():
    machine = Machine(noise=0)
    shell = machine.spawn("bash -c serve", machine.agent)
    server = machine.spawn("node /app/vite.js", shell, 200 * MB, ports=(5173,))
    machine.spawn("esbuild", server, 30 * MB)
    machine.spawn("sleep 600", machine.terminal, MB)
    machine.run(2).kill(shell)
    assert list_leftover_pids(machine.run(20)) == []
    machine.kill(machine.agent)
    (leftover,) = machine.run(8).guardian.leftovers.leftovers
    assert (leftover.pid, leftover.session_id) == (server.pid, f"proc-{machine.agent.pid}")
    assert (leftover.memory_bytes, leftover.processes, leftover.ports) == (230 * MB, 2, [5173])
    assert leftover.evidence == "seen as a child of bash"
    machine.kill(server)
    assert [leftover.name for leftover in machine.run(8).guardian.leftovers.leftovers] == [
        "esbuild"
    ]


def test_exit_within_grace_not_listed():
    machine = Machine()
    server = machine.spawn("mcp-search", machine.agent)
    machine.run(8).kill(machine.agent)
    machine.run(1).kill(server)
    assert "leftovers_updated" not in [method for _, method, _ in machine.run(10).published_events]


@pytest.mark.parametrize(
    "chain",
    [
        [
            ("bash", "-c", "source snapshot.sh && eval 'npm run dev'"),
            ("npm run dev",),
            "sh -c vite",
        ],
        [("zsh", "-l", "-c", "eval 'vite'")],
        ["node /usr/bin/npx vite"],
    ],
)
def test_leftover_named_after_wrapped_program(chain):
    machine = Machine()
    top = parent = machine.spawn(chain[0], machine.agent)
    for command in chain[1:]:
        parent = machine.spawn(command, parent)
    machine.spawn("tee log", parent, 90 * MB)
    machine.spawn(
        "esbuild", machine.spawn("node /app/vite.js", parent, 50 * MB, ports=(5173,)), 99 * MB
    )
    machine.run(2).kill(machine.agent)
    (leftover,) = machine.run(8).guardian.leftovers.leftovers
    assert (leftover.pid, leftover.name, leftover.command) == (top.pid, "vite", "node /app/vite.js")


@pytest.mark.parametrize(
    ("name", "argv", "program"),
    [
        ("MainThread", ["node", "server.js"], "node"),
        ("node-MainThread", ["/opt/node/bin/node", "server.js"], "node"),
        ("2.1.358", ["claude", "--resume"], "claude"),
        ("2.1.358", ["/Users/me/.local/share/claude/versions/2.1.358"], "claude"),
        ("2.1.358", [], "2.1.358"),
    ],
)
def test_program_name_ignores_thread_and_version(name, argv, program):
    assert get_program_name(name, argv) == program


def test_reused_pid_inherits_nothing():
    machine = Machine()
    child = machine.spawn("vite", machine.agent)
    reused_key = ProcessKey(child.pid, child.key.start_time + 5)
    machine.run(1).apply(ProcessesChanged([NewProcess(reused_key, 1, "vite", ("vite",))], []))
    assert machine.get_tree_node(child) is None
    assert machine.guardian.process_tree.get(reused_key).session_id is None


@pytest.mark.parametrize("command", ["tmux", "ssh-agent -s", "codex app-server"])
@pytest.mark.parametrize("late", [False, True])
def test_shared_servers_never_leftovers(command, late):
    machine = Machine()
    agent = machine.spawn("claude", machine.terminal) if late else machine.agent
    machine.spawn("htop", machine.spawn(command, agent))
    child = machine.spawn("vite", agent)
    if late:
        machine.run(2).register_agent(agent)
    machine.run(2).kill(agent)
    assert list_leftover_pids(machine.run(8)) == [child.pid]


def test_keep_survives_restart():
    machine, restarted = Machine(), Machine()
    server = machine.spawn("vite", machine.agent)
    machine.run(2).kill(machine.agent)
    machine.run(8).apply(Kept(server.key, True))
    stored = machine.guardian.leftovers
    assert (list_leftover_pids(machine), [kept.pid for kept in stored.kept]) == ([], [server.pid])

    restarted.spawn("tmux", restarted.spawn("vite", restarted.init))
    restarted.now = machine.now
    restarted.run(1).apply(stored)
    assert restarted.run(10).guardian.leftovers == stored
    restarted.apply(Kept(server.key, False))
    assert list_leftover_pids(restarted) == [server.pid]


def test_idle_sessions_sorted_by_memory():
    machine, scenario = Machine(noise=0, detection={"idle_session_minutes": 1}), Scenario()
    scenario.reducer = machine.reducer
    for name, megabytes, status in (("a", 100, "idle"), ("b", 300, "idle"), ("c", 500, "busy")):
        actor, agent = scenario.create_session(session_id=name), machine.launch_agent()
        actor.process, agent.size = agent.key, megabytes * MB
        actor.report("busy", after_s=0).report(status, after_s=1)
    assert machine.run(50).guardian.leftovers.idle_sessions == []
    idle = machine.run(30).guardian.leftovers.idle_sessions
    listed = [
        (session.session_id, session.memory_bytes)
        for session in idle
        if not session.session_id.startswith("proc")
    ]
    assert listed == [("b", 300 * MB), ("a", 100 * MB)]
