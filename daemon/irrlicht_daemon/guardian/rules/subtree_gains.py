"""The search for the smallest subtree of processes that explains a gain in memory or threads.

The search descends from a root to its *main child*, the one whose subtree gained most, for as long
as that child explains enough of the gain. Each caller defines how much is enough.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence

from irrlicht_daemon.guardian.rules.process_tree import Process

MinGainFunction = Callable[[Process, Process], float]
"""Given a parent and its main child, returns the gain that the child must have."""


class SubtreeGains:
    """The gain of each subtree of `processes`, in which every parent precedes its children.

    A process that is missing from `own_gains` has gained nothing. Of siblings with equal gains,
    the first is selected, or the last if `prefer_newest` is set.
    """

    def __init__(
        self,
        processes: Sequence[Process],
        own_gains: Mapping[Process, int],
        *,
        prefer_newest: bool = False,
    ) -> None:
        self._prefer_newest = prefer_newest
        self._children = group_by_parent(processes)
        self.own = {process: own_gains.get(process, 0) for process in processes}
        self.totals = dict(self.own)
        """By process: its own gain plus that of all its descendants."""
        for process in reversed(processes):
            if process.parent in self.totals:
                self.totals[process.parent] += self.totals[process]

    def get_child_gains(self, parent: Process | None) -> dict[Process, int]:
        """Return the total gain of each child of `parent`, or of each root if it is None."""
        return {child: self.totals[child] for child in self._children[parent]}

    def select_largest(self, processes: Iterable[Process]) -> Process | None:
        """Return the one of `processes` with the largest total gain, or None if there is none."""
        ordered = list(processes)
        if self._prefer_newest:
            ordered.reverse()
        return max(ordered, key=self.totals.__getitem__, default=None)

    def find_growth_path(self, root: Process, get_min_gain: MinGainFunction) -> list[Process]:
        """Return the path from `root` down to the root of the smallest subtree that explains it."""
        path = [root]
        while True:
            parent = path[-1]
            child = self.select_largest(self._children[parent])
            if child is None:
                return path
            if not is_gain_explained(
                self.totals[child], self.own[parent], get_min_gain(parent, child)
            ):
                return path
            path.append(child)


def is_gain_explained(child_gain: float, parent_own_gain: float, min_gain: float) -> bool:
    """Return whether the search descends into a main child whose subtree gained `child_gain`."""
    return child_gain >= max(parent_own_gain, min_gain)


def group_by_parent(processes: Iterable[Process]) -> defaultdict[Process | None, list[Process]]:
    """Return the children of each process, in the order of `processes`."""
    children = defaultdict[Process | None, list[Process]](list)
    for process in processes:
        children[process.parent].append(process)
    return children
