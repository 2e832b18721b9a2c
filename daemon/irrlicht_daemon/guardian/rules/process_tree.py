"""The tree of all processes, each attributed to a session or an application.

Ancestry is recorded while the parent is alive, because the kernel discards it on the parent's exit.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from irrlicht_daemon.agents.registry import SERVER_PROCESS_NAMES
from irrlicht_daemon.config import Config
from irrlicht_daemon.core.process import INIT_PID, ProcessKey
from irrlicht_daemon.core.samples import NewProcess, ProcessesChanged, ProcessesSampled, Role
from irrlicht_daemon.guardian.rules import process_names
from irrlicht_daemon.guardian.rules.growth_series import Series
from irrlicht_ipc.redaction import redact, redact_arguments

SIGNIFICANT_CHILD_FRACTION = 0.02
MAX_ARGUMENTS = 40
MAX_ARGUMENT_LENGTH = 300


@dataclass(eq=False)
class Origin:
    """An agent process, retained for as long as any of its descendants is alive."""

    agent: ProcessKey | None
    session_id: str
    session_name: str
    ended_at: float | None = None
    memory: Series = field(default_factory=Series)
    disambiguator: str | None = None
    """Set only while another session has the same name."""

    @property
    def label(self) -> str:
        return (
            f"{self.session_name} ({self.disambiguator})"
            if self.disambiguator
            else self.session_name
        )


@dataclass(eq=False, slots=True)
class Process:
    """A node of the `ProcessTree`."""

    key: ProcessKey
    parent: Process | None
    """If the real parent has exited, the nearest live ancestor in the same session."""
    program: str = ""
    name: str = ""
    application: str = ""
    argv: tuple[str, ...] = ()
    """With secrets redacted."""
    role: Role | None = None
    is_detached: bool = False
    has_terminal: bool = True
    origin: Origin | None = None
    origin_evidence: str = ""
    """The reason why it is attributed to `origin`."""
    is_wrapper: bool = False
    wrapped: Process | None = None
    """For an outermost wrapper: the process that it runs and is named after."""
    first_sampled_at: float | None = None
    is_irrlicht: bool = False
    is_shared: bool = False
    """Whether it serves all sessions, regardless of which one started it."""
    is_foreign: bool = False
    kept: bool = False
    stopping: bool = False
    paused: bool = False
    cgroup: str = ""
    """The cgroup v2 path, as of the last full scan in which the process was active."""

    memory_bytes: int = 0
    tree_bytes: int = 0
    cpu_s: float | None = None
    cpu_pct: float = 0
    threads: int = 1
    child_ended_at: float = 0
    """When a child with a significant fraction of the subtree's memory last exited."""
    ports: tuple[int, ...] = ()
    own_series: Series = field(default_factory=Series)
    tree_series: Series = field(default_factory=Series)

    @property
    def session_id(self) -> str | None:
        return self.origin.session_id if self.origin else None

    @property
    def is_agent(self) -> bool:
        """Whether it is an agent, or the worker of an agent that is only a launcher."""
        agent = self.origin.agent if self.origin else None
        launcher = self.parent if self.parent and self.parent.key == agent else None
        return self.key == agent or (launcher is not None and launcher.name == self.name)

    @property
    def runs_sessions(self) -> bool:
        """Whether it is an agent, with or without a session, or an agent's server."""
        return self.is_agent or self.role is not None or self.program in SERVER_PROCESS_NAMES

    @property
    def is_leftover_root(self) -> bool:
        """Whether it is the root of a subtree whose session has ended."""
        origin = self.origin
        if not origin or origin.ended_at is None or self.key == origin.agent:
            return False
        return not (self.parent and self.parent.origin is origin)

    def is_named(self, names: Iterable[str]) -> bool:
        """Return whether its program or display name equals one of `names`, ignoring case."""
        own_names = {self.program.casefold(), self.name.casefold()}
        return any(name.casefold() in own_names for name in names)

    def iter_ancestors(self) -> Iterator[Process]:
        process = self.parent
        while process:
            yield process
            process = process.parent


class ProcessTree:
    def __init__(self) -> None:
        self.processes: dict[int, Process] = {}
        """By pid. A parent always precedes its children."""
        self.origins: dict[ProcessKey, Origin] = {}
        """The origins of the running agents."""
        self.sampled_at = 0.0

    def get(self, key: ProcessKey) -> Process | None:
        process = self.processes.get(key.pid)
        return process if process and process.key == key else None

    def list_subtree(self, *roots: Process) -> list[Process]:
        """Return `roots` and all their descendants, parents first."""
        members = dict.fromkeys(roots)
        for process in self.processes.values():
            if process.parent in members:
                members[process] = None
        return list(members)

    def apply_changes(self, event: ProcessesChanged, config: Config) -> set[Process]:
        """Add and remove the processes in `event`. Return those that have exited."""
        exited = set(filter(None, map(self.get, event.removed)))
        if exited:
            self._remove(exited)
        for new_process in sorted(event.added, key=lambda process: process.key[::-1]):
            self._add(new_process, config)
        return exited

    def add_agent(self, origin: Origin, agent: ProcessKey) -> None:
        """Register `origin`, and assign `agent` and its existing descendants to it."""
        self.origins[agent] = origin
        root = self.get(agent)
        if root and not root.is_irrlicht:
            self.assign(root, origin)

    def assign(self, root: Process, origin: Origin) -> None:
        """Assign the subtree of `root` to `origin`, except shared servers, agents and Irrlicht."""
        previous_origin = root.origin
        members = {root}
        for process in self.processes.values():
            is_excluded = (
                process.is_shared or process.is_irrlicht or process.origin is not previous_origin
            )
            if process.parent in members and not is_excluded:
                members.add(process)
        for process in members:
            process.origin = origin

    def claim(self, orphan: Process, origin: Origin, evidence: str) -> None:
        """Assign `orphan` to `origin`, and reparent it to the agent if that is running."""
        self.assign(orphan, origin)
        orphan.origin_evidence = evidence
        agent = self.get(origin.agent) if origin.agent else None
        if agent:
            order = list(self.processes)
            if order.index(agent.key.pid) < order.index(orphan.key.pid):
                orphan.parent = agent

    def apply_samples(self, event: ProcessesSampled) -> None:
        """Update each process's metrics and subtree totals from `event`."""
        previous_at = self.sampled_at
        self.sampled_at = event.at
        span_s = max(event.at - previous_at, 0.01)
        for key, memory_bytes, cpu_s, _, cgroup, threads in event.samples:
            process = self.get(key)
            if not process:
                continue
            if process.cpu_s is not None:
                process.cpu_pct = 100 * (cpu_s - process.cpu_s) / span_s
            elif 0 < previous_at < event.at:  # A new process starts at 0, as in its parent's total.
                process.own_series.add(previous_at, 0)
                process.tree_series.add(previous_at, 0)
            process.memory_bytes = memory_bytes
            process.cpu_s = cpu_s
            process.cgroup = cgroup
            process.threads = threads
            process.first_sampled_at = process.first_sampled_at or event.at
            process.own_series.add(event.at, memory_bytes)
        for key, ports in event.ports.items():
            process = self.get(key)
            if process:
                process.ports = tuple(ports)
        for process in self.processes.values():
            process.tree_bytes = process.memory_bytes
        for process in reversed(self.processes.values()):
            process.tree_series.add(event.at, process.tree_bytes)
            if process.parent:
                process.parent.tree_bytes += process.tree_bytes
        self._rename_wrappers()

    def clear_series(self) -> None:
        for process in self.processes.values():
            process.own_series.clear()
            process.tree_series.clear()
        for origin in self.origins.values():
            origin.memory.clear()

    def _rename_wrappers(self) -> None:
        """Name each outermost wrapper after the program that it runs.

        For example, `bash -c "eval 'npm run dev'"` becomes vite. A wrapper of several jobs keeps
        its name.
        """
        children = defaultdict[Process, list[Process]](list)
        wrappers = []
        for process in self.processes.values():
            if process.is_wrapper and not process.runs_sessions:
                wrappers.append(process)
            if process.parent and process.parent.is_wrapper:
                children[process.parent].append(process)
        for wrapper in wrappers:
            inner = wrapper
            is_leftover = wrapper.is_leftover_root
            if is_leftover or not (wrapper.parent and wrapper.parent.is_wrapper):
                while (inner_children := children.get(inner)) and (
                    is_leftover or len(inner_children) == 1
                ):
                    inner = max(
                        inner_children, key=lambda child: (bool(child.ports), child.tree_bytes)
                    )
            wrapped = None if inner is wrapper or inner.runs_sessions or inner.is_shared else inner
            if wrapped or wrapper.wrapped:
                own_name = process_names.get_display_name(wrapper.program, wrapper.argv, None)
                wrapper.wrapped = wrapped
                wrapper.name = wrapped.name if wrapped else own_name

    def _remove(self, exited: set[Process]) -> None:
        for process in exited:
            del self.processes[process.key.pid]
            parent = process.parent
            if parent and process.tree_bytes > SIGNIFICANT_CHILD_FRACTION * parent.tree_bytes:
                parent.child_ended_at = self.sampled_at
        for process in self.processes.values():
            if process.parent in exited:
                candidates = (
                    ancestor
                    for ancestor in process.iter_ancestors()
                    if ancestor not in exited and ancestor.origin is process.origin
                )
                new_parent = next(candidates, None) if process.origin else None
                process.parent = new_parent or self.processes.get(INIT_PID)

    def _add(self, new_process: NewProcess, config: Config) -> None:
        key = new_process.key
        argv = redact_arguments(new_process.argv[:MAX_ARGUMENTS])
        if argv[-2:] == ("", ""):  # Padding left over from overwriting the process title.
            argv = tuple(filter(None, argv))
        process = self.get(key)
        if not process:
            previous = self.processes.get(key.pid)
            if previous:
                self._remove({previous})
            process = self.processes[key.pid] = Process(key, self.processes.get(new_process.ppid))
        parent = process.parent
        process.argv = tuple(argument[:MAX_ARGUMENT_LENGTH] for argument in argv)
        process.program = process_names.get_program_name(redact(new_process.name), argv)
        process.name = process_names.get_display_name(process.program, argv, new_process.launcher)
        process.is_wrapper = process_names.is_wrapper(process.program, argv)
        process.wrapped = None
        helped_parent = parent if parent and process_names.is_helper(argv) else None
        process.application = (
            helped_parent.application
            if helped_parent
            else process_names.get_bundle_name(argv) or process.name
        )
        process.is_foreign, process.is_detached = new_process.is_other_user, new_process.is_detached
        process.role, process.has_terminal = new_process.role, new_process.has_terminal
        process.is_irrlicht = process_names.is_irrlicht(argv) or bool(parent and parent.is_irrlicht)
        process.is_shared = (
            process.is_named(config.detection.shared_servers) or process.role == "host"
        )

        if process.is_irrlicht:
            process.origin, process.application = None, "Irrlicht"
        elif key in self.origins:
            process.origin = self.origins[key]
        elif process.is_shared:
            process.origin = None
        elif not process.origin and parent and parent.origin:
            process.origin, process.origin_evidence = (
                parent.origin,
                f"seen as a child of {parent.name}",
            )


def is_protected(process: Process, config: Config) -> bool:
    """Return whether `process` is protected from automatic actions.

    Protection covers an application's helpers, but not the programs that it starts.
    """
    names = config.safety.protected_processes
    return (
        process.is_agent
        or process.role is not None
        or process.is_shared
        or process.is_named(names)
        or process.application.casefold() in map(str.casefold, names)
        or process.is_named(config.detection.shared_servers)
        or process_names.is_interactive_shell(process.program, process.argv)
    )
