import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from irrlicht_daemon.actions import plans
from irrlicht_daemon.config.live import LiveConfig
from irrlicht_daemon.guardian.rules import process_names
from irrlicht_daemon.guardian.rules.growth_attribution import build_stop_request
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.protocol import RpcError
from support.simulation import MB, Machine

AGENT, SHELL, HOSTS = "claude", "zsh", ("codex app-server", "claude daemon run")
PLAIN = ("tmux", "make", "node /bin/search-mcp", "bash -c tool", "pytest", "ssh-agent")

trees = st.lists(
    st.tuples(
        st.integers(0, 99),
        st.sampled_from((AGENT, SHELL, *HOSTS, *PLAIN, *PLAIN)),
        st.sampled_from((0, 0, 15, 60)),
        st.booleans(),
    ),
    min_size=4,
    max_size=24,
)


def plan_target_keys(machine, request, proposer="user"):
    settings = LiveConfig(None, machine.guardian.config, None)
    context = plans.PlanContext(
        machine.guardian.process_tree, machine.sessions, settings, machine.now, None, None
    )
    try:
        return {process.key for process in plans.build_plan(context, request, proposer).targets}
    except RpcError:
        return set()


def build_machine(tree):
    """Return a machine that runs `tree`, and the command of each of its processes."""
    machine = Machine(detection={"hoard_count": 2})
    commands = dict(
        zip(machine.processes.values(), ("systemd", "kitty", SHELL, AGENT), strict=True)
    )
    for index, command, rate_mb, detached in tree:
        parent = list(commands)[index % len(commands)]
        process = machine.spawn(
            command, parent, lambda age, rate=rate_mb: rate * MB * age, detached=detached
        )
        commands[machine.register_agent(process) if command == AGENT else process] = command
        machine.run(index % 2)
    return machine.run(8), commands


def iter_ancestry(machine, process):
    """Yield `process` and each ancestor whose exit would also end it."""
    by_pid = {other.pid: other for other in machine.processes.values()}
    while process:
        yield process
        is_service = process.detached and machine.get_tree_node(process).is_shared
        process = (
            None
            if is_service or process is machine.init
            else by_pid.get(process.ppid, machine.init)
        )


@settings(max_examples=150)
@given(trees, st.booleans())
def test_suggestions_never_stop_essential_processes(tree, an_agent_ends):
    machine, commands = build_machine(tree)
    if an_agent_ends:
        machine.kill(machine.agent)
        machine.run(8)
    essential = [
        other for other in machine.processes.values() if commands[other] in (AGENT, SHELL, *HOSTS)
    ]
    forbidden_keys = {
        ancestor.key for process in essential for ancestor in iter_ancestry(machine, process)
    }
    process_tree = machine.guardian.process_tree

    suggested = [
        (alert.suggestion, alert.pid) for _, alert in machine.list_raised() if alert.suggestion
    ]
    suggested += [
        (group.suggestion, group.suggestion.pid) for group in machine.guardian.leftovers.hoards
    ]
    for node in process_tree.processes.values():
        request = build_stop_request(process_tree, node)
        if request:
            suggested.append((request, request.pid))
    for request, offender_pid in suggested:
        targets = plan_target_keys(machine, request)
        assert not targets & forbidden_keys
        for key in targets:
            assert offender_pid in [
                ancestor.pid for ancestor in iter_ancestry(machine, machine.processes[key])
            ]
    assert not plan_target_keys(machine, ActionRequest(kind="clean_leftovers")) & forbidden_keys

    for process in machine.processes.values():
        request = ActionRequest(kind="stop_process", pid=process.pid)
        assert not plan_target_keys(machine, request, proposer="advisor") & forbidden_keys
        others = [
            other for other in essential if other is not process and other.ppid != process.pid
        ]
        assert not plan_target_keys(machine, request) & {
            ancestor.key for other in others for ancestor in iter_ancestry(machine, other)
        }


@pytest.mark.parametrize("rates_mb", [(12, 12, 12, 12), (20, 20), (90, 30, 30)])
def test_each_session_has_its_offender(rates_mb):
    machine = Machine()
    tmux = machine.spawn("tmux", machine.init)
    machine.spawn("sleep 600", machine.spawn("bash", tmux))
    agents = [
        machine.register_agent(machine.spawn("claude", machine.spawn("bash", tmux)))
        for _ in rates_mb
    ]
    machine.run(10)
    growing = [
        machine.spawn("pytest", agent, lambda age, rate=rate: rate * MB * age)
        for agent, rate in zip(agents, rates_mb, strict=True)
    ]
    alerts = sorted(machine.run(30).list_alerts(), key=lambda alert: alert.pid)
    assert [alert.session_id for alert in alerts] == [f"proc-{agent.pid}" for agent in agents]
    assert [plan_target_keys(machine, alert.suggestion) for alert in alerts] == [
        {process.key} for process in growing
    ]


def test_idle_sibling_excluded_from_swarm():
    machine = Machine()
    machine.spawn("bash -c serve", machine.agent, 200 * MB)
    machine.run(200)
    jobs = {
        machine.spawn(f"bash -c job{index}", machine.agent, lambda age: 12 * MB * age).key
        for index in range(5)
    }
    (alert,) = machine.run(30).list_alerts()
    assert alert.message.startswith("a swarm of 5 bash")
    assert plan_target_keys(machine, alert.suggestion) == jobs


def test_agent_swarm_has_no_suggestion():
    machine = Machine()
    script = machine.spawn("bash fan-out.sh", machine.terminal)
    for _ in range(30):
        machine.register_agent(machine.spawn("claude", script, 80 * MB))
        machine.run(1)
    (alert,) = machine.list_alerts()
    assert alert.message.startswith("a swarm of ")
    assert alert.suggestion is None


def test_stop_excludes_detached_server():
    machine = Machine()
    tool_shell = machine.spawn("bash", machine.agent)
    machine.register_agent(
        machine.spawn("claude", machine.spawn("claude daemon run", machine.agent, detached=True))
    )
    request = ActionRequest(kind="stop_process", pid=machine.agent.pid)
    assert plan_target_keys(machine.run(2), request) == {machine.agent.key, tool_shell.key}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("-zsh", True),
        ("bash --init-file /editor/integration.sh", True),
        ("bash -o pipefail build.sh", False),
        ("bash -lc make", False),
    ],
)
def test_interactive_shell_detection(command, expected):
    argv = command.split()
    assert process_names.is_interactive_shell(argv[0].lstrip("-"), argv) == expected
