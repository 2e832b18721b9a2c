import pytest

from irrlicht_daemon.guardian.rules.inputs import Dismissed, Snoozed
from support.simulation import MB, Machine

SERVER = "node /bin/docs-mcp"
WRAPPED = [("npm exec docs-mcp",), "sh -c docs-mcp", SERVER]


def spawn_copies(machine, parent, chain, count=8):
    roots = []
    for _ in range(count):
        inner = machine.spawn(chain[0], parent, 10 * MB)
        roots.append(inner)
        for command in chain[1:]:
            inner = machine.spawn(command, inner, 10 * MB)
    return roots


def list_groups(machine):
    return [(group.name, group.count) for group in machine.guardian.leftovers.hoards]


@pytest.mark.parametrize("chain", [[SERVER], WRAPPED], ids=["plain", "wrapped"])
@pytest.mark.parametrize(
    ("parent_command", "is_in_session"),
    [(None, True), ("codex mcp-server", True), ("codex app-server", False), ("editor", False)],
)
def test_duplicates_alert_once_under_any_parent(parent_command, is_in_session, chain):
    machine = Machine(noise=0)
    parent = (
        machine.spawn(parent_command, machine.agent if is_in_session else machine.init)
        if parent_command
        else machine.agent
    )
    spawn_copies(machine, parent, chain, 7)
    assert list_groups(machine.run(60)) == []
    spawn_copies(machine, parent, chain, 1)
    assert not machine.run(20).list_notifications()

    (group,), (alert,) = machine.run(100).guardian.leftovers.hoards, machine.list_alerts()
    assert (group.name, group.count, group.memory_bytes) == ("docs-mcp", 8, 80 * MB * len(chain))
    assert group.session_id == (f"proc-{machine.agent.pid}" if is_in_session else "")
    assert (alert.kind, alert.level, alert.suggestion) == ("hoard", "warning", group.suggestion)
    assert (alert.suggestion.pid, alert.suggestion.name) == (parent.pid, "docs-mcp")
    assert "keeps 8 copies of docs-mcp" in alert.message
    assert len(machine.list_notifications()) == 1


def test_idle_commands_count_after_min_age():
    machine = Machine()
    copies = [
        machine.spawn(f"node /app/vite.js --port {5170 + index}", machine.agent)
        for index in range(9)
    ]
    other = machine.spawn("node /app/vite.js build", machine.agent)
    assert list_groups(machine.run(20)) == []
    assert list_groups(machine.run(30)) == [("vite", 9)]
    assert machine.list_alerts()[0].suggestion.value == [other.pid]
    for copy in copies:
        machine.kill(copy)
    assert not machine.run(30).list_alerts()


@pytest.mark.parametrize(
    ("ancestors", "worker"),
    [
        (["bash -c make", "make -j"], "cc /code/docs-mcp/a.c"),
        (["bash -c tests", "python -m pytest"], "/code/docs-mcp/.venv/bin/python -u -c work"),
        (["bash -c batch"], "curl localhost"),
        (["node /bin/docs-mcp"], "node /bin/docs-mcp"),
        (["chrome"], "chrome --type=renderer"),
        ([], "zsh"),
        ([], "claude"),
    ],
)
def test_workers_helpers_and_shells_ignored(ancestors, worker):
    machine = Machine()
    for parent in (machine.agent, machine.terminal):
        for command in ancestors:
            parent = machine.spawn(command, parent)
        spawn_copies(machine, parent, [worker], 20)
    assert list_groups(machine.run(120)) == []
    assert not machine.list_alerts()


def test_parallel_commands_ignored():
    machine = Machine()
    for word in "abcdefghij":
        machine.spawn(f"git fetch {word}", machine.spawn(("bash", "-c", "eval …"), machine.agent))
        machine.spawn("rg needle", machine.agent, lifetime_s=20)
    assert "hoards=[Hoard" not in str(machine.run(120).published_events)


def test_busy_copies_ignored(monkeypatch):
    machine = Machine()
    for shard in range(10):
        machine.spawn(f"pytest --shard {shard}", machine.agent)
    sample_idle = machine.sample_processes

    def sample_busy():
        event = sample_idle()
        event.samples[:] = [sample._replace(cpu_s=machine.now / 5) for sample in event.samples]
        return event

    monkeypatch.setattr(machine, "sample_processes", sample_busy)
    assert list_groups(machine.run(120)) == []


def test_one_copy_per_session_allowed():
    machine = Machine()
    server = machine.spawn("codex app-server", machine.init)
    clients = [machine.register_agent(machine.spawn("codex", machine.terminal)) for _ in range(9)]
    spawn_copies(machine, server, [SERVER], 9)
    assert list_groups(machine.run(60)) == []
    machine.kill(clients[0])
    assert list_groups(machine.run(10)) == [("docs-mcp", 9)]


def test_snooze_and_accept_duplicates():
    machine = Machine(noise=0)
    spawn_copies(machine, machine.agent, [SERVER])
    (alert,) = machine.run(60).list_alerts()
    machine.apply(Snoozed(alert.alert_id, machine.now + 900))
    assert len(machine.run(890).list_notifications()) == 1
    assert len(machine.run(30).list_notifications()) == 2

    assert alert.can_be_normal
    machine.apply(Dismissed(alert.alert_id, "accepted"))
    assert [alert.level for alert in machine.run(900).list_alerts()] == ["watching"]
    spawn_copies(machine, machine.agent, [SERVER])
    assert len(machine.run(20).list_notifications()) == 3
