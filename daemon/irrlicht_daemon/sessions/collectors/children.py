"""Index each agent's workers and commands, from the process scanner's events."""

from collections import defaultdict
from collections.abc import Collection, Iterator

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import ProcessesChanged
from irrlicht_daemon.sessions.rules.by_process import extract_words
from irrlicht_daemon.sessions.rules.inputs import ChildProcess
from irrlicht_daemon.system import os_api

MAX_COMMAND_CHARS = 4000


class ChildProcessIndex:
    """Maps each process in `agents`, a live collection, to its child processes."""

    def __init__(self, agents: Collection[ProcessKey]) -> None:
        self._agents = agents
        self._agent_by_child: dict[ProcessKey, ProcessKey] = {}
        self._children_by_agent: defaultdict[ProcessKey, dict[ProcessKey, ChildProcess | None]] = (
            defaultdict(dict)
        )
        """None marks a worker: the actual agent, if the first process is only its launcher."""

    def list_workers(self, agent: ProcessKey) -> list[ProcessKey]:
        """Return the children of `agent` that are agent processes themselves."""
        return [
            key for key, child in self._children_by_agent.get(agent, {}).items() if child is None
        ]

    def list_commands(self, agent: ProcessKey) -> tuple[ChildProcess, ...]:
        """Return the children of `agent` that are not workers."""
        return tuple(filter(None, self._children_by_agent.get(agent, {}).values()))

    def apply_change(self, change: ProcessesChanged) -> Iterator[ProcessKey]:
        """Apply `change`, and yield each agent whose children have changed."""
        for key in change.removed:
            agent = self._agent_by_child.pop(key, None)
            if agent:
                del self._children_by_agent[agent][key]
                if not self._children_by_agent[agent]:
                    del self._children_by_agent[agent]
                yield agent
        if not change.added:
            return
        agent_by_pid = {
            key.pid: owner for owner in self._agents for key in (owner, *self.list_workers(owner))
        }
        for process in change.added:
            key = process.key
            agent = (
                self._agent_by_child.get(key)
                or agent_by_pid.get(process.ppid)
                or process.claimed_agent
            )
            if not agent or process.role == "host":
                continue
            self._agent_by_child[key] = agent
            if process.role == "agent" and not process.claimed_agent:
                self._children_by_agent[agent][key] = None
                agent_by_pid[key.pid] = agent
            else:
                words = extract_words(" ".join(process.argv)[:MAX_COMMAND_CHARS])
                self._children_by_agent[agent][key] = ChildProcess(
                    os_api.get_start_time(key), words
                )
            yield agent
