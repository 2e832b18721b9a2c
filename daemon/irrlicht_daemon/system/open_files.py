"""Finds the open files of the most active writers. It is used only while a volume is filling up."""

import heapq
from collections import deque
from collections.abc import Sequence

from irrlicht_daemon.core.process import ProcessKey, ProcessStat
from irrlicht_daemon.core.samples import OpenFile
from irrlicht_daemon.system import os_api

MAX_WRITERS = 6
MAX_FILES_PER_WRITER = 20
COMPARISON_WINDOW_SCANS = 10


class FileMeter:
    def __init__(self) -> None:
        self._output_history = deque[dict[ProcessKey, int]](maxlen=COMPARISON_WINDOW_SCANS)

    def measure(self, stats: Sequence[ProcessStat]) -> list[OpenFile]:
        """Return the largest open files of the most active writers in `stats`, most active first.

        An empty `stats` only advances the comparison window.
        """
        output = {stat.key: os_api.read_output_bytes(stat.key.pid) or 0 for stat in stats}
        baseline = next(filter(None, self._output_history), {})
        self._output_history.append(output)
        deltas = {key: amount - baseline.get(key, 0) for key, amount in output.items()}
        return [
            file
            for key in heapq.nlargest(MAX_WRITERS, filter(deltas.get, deltas), deltas.__getitem__)
            for file in heapq.nlargest(
                MAX_FILES_PER_WRITER, os_api.list_written_files(key), lambda file: file.size_bytes
            )
        ]
