"""Measures how well a card matched an agent's screen. docs/testing.md has the method."""

from dataclasses import dataclass
from itertools import groupby, pairwise

PERIOD_S = 0.5
# Screen and card cannot change at the same instant, and samples cannot tell which came first
# within one period. A more distant sample, as on a busy machine, gives no tolerance.
NEIGHBOUR_S = 1.5 * PERIOD_S

# For each state of the screen, the matching cards as "look/reason".
CARDS = {
    "start-up dialog": {"waiting/startup"},
    "ready": {"ready/new"},
    "working": {"working/prompt", "working/tool", "working/subagents"},
    "retrying": {"working/retrying"},
    "background shell": {"working/background"},
    "permission": {"waiting/permission"},
    "question": {"waiting/question"},
    "dialog in mid-turn": {"waiting/permission", "waiting/question"},
    "plan": {"waiting/plan"},
    "suspended": {"waiting/suspended"},
    "done": {"finished/turn_done"},
    "interrupted": {"finished/interrupted"},
    "failed": {"error/error"},
    "killed": {"error/exited"},
    "quit": {"exited/exited"},
}


@dataclass(frozen=True)
class Sample:
    at: float
    step: str
    screen: str | None  # a key of CARDS, or None while the agent loads or closes
    card: str

    def matches_screen(self, other):
        """Return whether this sample's card matches the screen of `other`."""
        return self.card in CARDS.get(other.screen, ())


@dataclass(frozen=True)
class Disagreement:
    samples: tuple[Sample, ...]
    length_s: float
    counted_s: float  # without the samples that match an adjacent screen

    def __str__(self):
        pairs = groupby(f"screen {item.screen}, card {item.card}" for item in self.samples)
        first = self.samples[0]
        description = "; ".join(pair for pair, _ in pairs)
        return f"{self.length_s:4.1f} s from {first.at:5.1f} s, {first.step}: {description}"


class Agreement:
    def __init__(self, samples):
        self._samples = samples
        self._lengths_s = [later.at - item.at for item, later in pairwise(samples)] + [PERIOD_S]
        compared = [i for i, item in enumerate(samples) if item.screen]
        self.compared_s = sum(self._lengths_s[i] for i in compared)
        runs = groupby(range(len(samples)), self._is_mismatch)
        self.disagreements = [
            self._build_disagreement(list(run)) for differs, run in runs if differs
        ]

    @property
    def share(self):
        return self._compute_share_without(sum(item.counted_s for item in self.disagreements))

    @property
    def same_instant_share(self):
        return self._compute_share_without(sum(item.length_s for item in self.disagreements))

    @property
    def longest_s(self):
        return max((item.length_s for item in self.disagreements), default=0)

    def _compute_share_without(self, lost_s):
        return 1 - lost_s / self.compared_s if self.compared_s else 0

    def _is_mismatch(self, index):
        sample = self._samples[index]
        return bool(sample.screen) and not sample.matches_screen(sample)

    def _is_within_tolerance(self, index):
        sample = self._samples[index]
        return any(
            abs(other.at - sample.at) <= NEIGHBOUR_S and sample.matches_screen(other)
            for other in self._samples[max(index - 1, 0) : index + 2]
        )

    def _build_disagreement(self, run):
        return Disagreement(
            tuple(self._samples[i] for i in run),
            sum(self._lengths_s[i] for i in run),
            sum(self._lengths_s[i] for i in run if not self._is_within_tolerance(i)),
        )
