"""An orchestrator that runs many agents. So far that is Gas Town."""

from typing import Literal

from irrlicht_ipc.models.base import Model


class Worker(Model):
    name: str
    role: str
    """mayor, deacon, boot, dog, witness, refinery, polecat or crew."""
    state: str | None = None
    """In the orchestrator's own words."""
    work_unit: str | None = None
    session_ids: list[str] = []
    """The sessions that work in its directory."""


class Worktree(Model):
    path: str
    workers: list[Worker]


class Codebase(Model):
    """A rig."""

    name: str
    status: str | None
    worktrees: list[Worktree]


class WorkUnit(Model):
    id: str
    codebase: str | None
    worker: str


class Orchestrator(Model):
    adapter: Literal["gastown"] = "gastown"
    root: str
    running: bool
    stale: bool
    """Whether the last query failed, so that this is its previous state."""
    problem: str | None
    updated_at: float | None
    """When it last answered."""
    global_agents: list[Worker]
    codebases: list[Codebase]
    work_units: list[WorkUnit]


class OrchestratorEvent(Model):
    orchestrator: Orchestrator | None
