"""Loads stored state, and retries whatever cannot be read yet."""

from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from irrlicht_daemon.core.backoff import Backoff
from irrlicht_daemon.core.tasks import Supervisor, WorkQueue
from irrlicht_daemon.storage.state_file import StateFile, UnreadableFileError

TASK_NAME = "storage"
MIN_RETRY_INTERVAL_S = 0.1
MAX_RETRY_INTERVAL_S = 5


class StateLoader:
    """Loads state without blocking: a feature starts without the content, and merges it later."""

    def __init__(self, supervisor: Supervisor) -> None:
        self._supervisor = supervisor
        self._failed_loads: dict[Path, tuple[Callable[[], object], str]] = {}
        """By path: the function to call again, and its last error."""
        self._new_failures = WorkQueue[None]()
        self._reported_message: str | None = None

    def load[M: BaseModel](self, file: StateFile[M], merge: Callable[[M], object]) -> None:
        """Call `merge` with the content of `file`, if it has any: now, or once it is readable."""

        def read_and_merge() -> None:
            content = file.read()
            if content is not None:
                merge(content)

        self.call_until_loaded(file.path, read_and_merge)

    def call_until_loaded(self, path: Path, load: Callable[[], object]) -> None:
        """Call `load`, which reads `path`, now and again for as long as it raises OSError."""
        self._attempt_load(path, load)
        if path in self._failed_loads:
            self._new_failures.add(None)
        self._report_health()

    async def run(self) -> None:
        """Retry the failed loads with a backoff."""
        while True:
            if not self._failed_loads:
                await self._new_failures.drain()
            backoff = Backoff(MIN_RETRY_INTERVAL_S, MAX_RETRY_INTERVAL_S)
            while self._failed_loads:
                await backoff.sleep()
                for path, (load, _) in list(self._failed_loads.items()):
                    self._attempt_load(path, load)
                self._report_health()

    def _attempt_load(self, path: Path, load: Callable[[], object]) -> None:
        self._failed_loads.pop(path, None)
        try:
            load()
        except UnreadableFileError as error:
            self._failed_loads[path] = load, str(error)
        except OSError as error:
            self._failed_loads[path] = load, f"cannot read {path}: {error.strerror}"

    def _report_health(self) -> None:
        errors = sorted(error for _, error in self._failed_loads.values())
        message = "; ".join(errors[:5]) or None
        if message != self._reported_message:
            self._reported_message = message
            self._supervisor.set_error(TASK_NAME, message)
            self._supervisor.set_blocker(TASK_NAME, message)
