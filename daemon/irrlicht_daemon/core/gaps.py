"""Maps persistently failing tasks to the data that the user is missing."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from irrlicht_ipc.models.gaps import DataGap


class _GapDefinition(NamedTuple):
    message: str
    task_names: tuple[str, ...]


GAP_DEFINITIONS = frozendict(
    sessions=_GapDefinition(
        "Sessions may be missing or out of date.",
        ("clock", "watcher", "tailer", "locator", "hooks", "terminal", "scanner"),
    ),
    processes=_GapDefinition("Processes are not being tracked.", ("scanner", "leftovers")),
    machine=_GapDefinition("Memory, load and disk are not being monitored.", ("sampler",)),
    protection=_GapDefinition(
        "Limits and automatic actions may not work.",
        ("autopilot", "actions", "paused", "limits", "limit_watch", "oom_scores"),
    ),
    prompts=_GapDefinition("Permission prompts may be missing.", ("server prompts", "dialogs")),
    notifications=_GapDefinition("Notifications may not arrive.", ("notices", "notifier")),
    cost=_GapDefinition(
        "Tokens and cost are not fully counted.", ("ledger", "backfill", "history")
    ),
    quotas=_GapDefinition("Quotas may be out of date.", ("quota",)),
    timeline=_GapDefinition("The timeline is not being recorded.", ("timeline",)),
    incidents=_GapDefinition("Crashes are not being recorded.", ("incidents", "crashes")),
    storage=_GapDefinition("Some stored state cannot be read.", ("storage",)),
    hosts=_GapDefinition("Other machines are not being monitored.", ("hosts",)),
)
"""By the gap's kind, most important first. A task that is not listed causes no gap."""


@dataclass(frozen=True)
class GapsUpdated:
    gaps: list[DataGap]


def find_gaps(failing_tasks: Collection[str]) -> list[DataGap]:
    """Return one gap for each kind of data that depends on a task in `failing_tasks`."""
    return [
        DataGap(kind=kind, message=definition.message)
        for kind, definition in GAP_DEFINITIONS.items()
        if any(name in failing_tasks for name in definition.task_names)
    ]
