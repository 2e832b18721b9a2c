"""Identifies the process and the file that are filling a volume."""

from collections import defaultdict
from collections.abc import Callable
from typing import NamedTuple

from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.samples import OpenFile, ProcessesSampled
from irrlicht_daemon.guardian.rules.growth_series import Series
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree

WINDOW_S = 10
"""Writes come in bursts, so a single scan may observe none."""
MIN_WRITER_FRACTION = 0.3
"""The fraction of the volume's fill rate that a writer must account for."""


class Writer(NamedTuple):
    process: Process
    file: str | None


class WriteTracker:
    """Tracks the bytes written by each process and the size of each open file."""

    def __init__(self) -> None:
        self._written: dict[ProcessKey, Series] = {}
        self._sizes: dict[tuple[ProcessKey, str], Series] = {}
        self._files: dict[tuple[ProcessKey, str], OpenFile] = {}

    def apply_samples(self, event: ProcessesSampled) -> None:
        written = defaultdict(Series, self._written)
        sizes = defaultdict(Series, self._sizes)
        self._written, self._sizes = {}, {}
        for sample in event.samples:
            if sample.written_bytes:
                self._written[sample.key] = written[sample.key]
                written[sample.key].add(event.at, sample.written_bytes)
        self._files = {(file.process_key, file.path): file for file in event.files}
        for file_key, file in self._files.items():
            self._sizes[file_key] = sizes[file_key]
            sizes[file_key].add(event.at, file.size_bytes)

    def find_file_writer(
        self, tree: ProcessTree, is_candidate: Callable[[OpenFile], bool], bytes_per_s: float
    ) -> Writer | None:
        """Return the fastest-growing candidate file with its busiest holder, or None.

        A shell that holds the file has only passed the descriptor on. `bytes_per_s` is the volume's
        fill rate.
        """
        rates = {
            file_key: self._sizes[file_key].get_rate(tree.sampled_at, WINDOW_S)
            for file_key, file in self._files.items()
            if is_candidate(file)
        }
        fastest = max(rates, key=rates.__getitem__, default=None)
        if not fastest or rates[fastest] < MIN_WRITER_FRACTION * bytes_per_s:
            return None
        path = fastest[1]
        holders = (tree.get(key) for key, open_path in self._files if open_path == path)
        process = next(filter(None, holders), None)
        return Writer(process, path) if process else None

    def find_disk_writer(self, tree: ProcessTree, bytes_per_s: float) -> Writer | None:
        """Return the process that writes most, for one that writes many short-lived files."""
        rates = {}
        for key, series in self._written.items():
            process = tree.get(key)
            if process:
                rates[process] = series.get_rate(tree.sampled_at, WINDOW_S)
        busiest = max(rates, key=rates.__getitem__, default=None)
        is_main = busiest and rates[busiest] >= MIN_WRITER_FRACTION * bytes_per_s
        return Writer(busiest, None) if busiest and is_main else None
