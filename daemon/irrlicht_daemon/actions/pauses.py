"""Pauses and continues processes. A pause lasts until it is undone, even across restarts."""

import signal
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Annotated

import trio

from irrlicht_daemon.actions.boot_file import BootFile, BootScopedModel
from irrlicht_daemon.app import App
from irrlicht_daemon.core.process import ProcessKey
from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import format_count
from irrlicht_daemon.guardian.events import HealthUpdated
from irrlicht_daemon.guardian.rules.inputs import Paused
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.controls import containment
from irrlicht_ipc.models.actions import ActionRequest, Cause, Pause, PauseList

MAX_ROUNDS = 20
"""Limits the rounds that catch newly forked processes. Each round stops one generation."""
SIGSTOP_TIMEOUT_S = 0.5
POLL_INTERVAL_S = 0.01


@dataclass(frozen=True)
class PausesUpdated:
    pauses: PauseList


class PauseEntry(StoredModel):
    """The processes that one action has paused."""

    subject: str
    cause: Cause
    since: float
    keys: tuple[ProcessKey, ...] = ()
    """Parents first."""

    def with_keys(self, keys: Iterable[ProcessKey]) -> PauseEntry:
        return self.model_copy(update={"keys": tuple(keys)})


class _StoredPauses(BootScopedModel):
    entries: Annotated[tuple[PauseEntry, ...], stored_as("held")] = ()


class PauseManager:
    """Tracks the paused processes in `paused.json`."""

    def __init__(self, app: App, process_tree: ProcessTree, boot_id: str | None) -> None:
        self._app = app
        self._process_tree = process_tree
        self._file = BootFile(app, app.paths.state / "paused.json", _StoredPauses, boot_id)
        self.entries: list[PauseEntry] = []
        self._published = PauseList()
        self._seen_running: set[ProcessKey] = set()
        self._lock = trio.Lock()
        self._file.load(self._merge_stored)

    def _merge_stored(self, stored: _StoredPauses) -> None:
        """Add the stored pauses to those made since the start. `reconcile` publishes them."""
        known_keys = self.get_keys()
        entries = (
            entry.with_keys(key for key in entry.keys if key not in known_keys)
            for entry in stored.entries
        )
        self.entries = [*(entry for entry in entries if entry.keys), *self.entries]

    def get_keys(self) -> frozenset[ProcessKey]:
        return frozenset(key for entry in self.entries for key in entry.keys)

    def list_members(self, entry: PauseEntry) -> list[Process]:
        """Return the processes of `entry` that are still in the process tree."""
        return list(filter(None, map(self._process_tree.get, entry.keys)))

    def list_pauses(self) -> PauseList:
        return PauseList(paused=list(filter(None, map(self.describe, self.entries))))

    def describe(self, entry: PauseEntry) -> Pause | None:
        """Return the socket model of `entry`, or None if all its processes have exited."""
        members = self.list_members(entry)
        if not members:
            return None
        pid, birth = members[0].key
        return Pause(
            pid=pid,
            pid_birth=birth,
            name=members[0].name,
            subject=entry.subject,
            session_id=members[0].session_id,
            cause=entry.cause,
            since=entry.since,
            processes=len(members),
            memory_bytes=sum(process.memory_bytes for process in members),
            unpause=ActionRequest(kind="unpause_process", pid=pid, pid_birth=birth),
            stop=ActionRequest(kind="stop_paused", pid=pid, pid_birth=birth),
        )

    async def run(self) -> None:
        """Call `reconcile` at the start, and after each health update while anything is paused."""
        wakeups = WorkQueue[None]()
        wakeups.add(None)
        with self._app.bus.subscribe_temporarily(
            lambda _: wakeups.add(None) if self.entries else None, HealthUpdated
        ):
            while True:
                await wakeups.drain()
                await self.reconcile()

    async def pause(
        self, find_targets: Callable[[], list[ProcessKey]], subject: str, cause: Cause
    ) -> tuple[bool, str]:
        """Send SIGSTOP to the result of `find_targets` until it returns no new process.

        `find_targets` must return parents first, so that they neither observe a child stopping nor
        replace it. Return `(succeeded, outcome_message)`.
        """
        async with self._lock:
            already_paused = self.get_keys()
            selected: dict[ProcessKey, None] = {}
            new_entry = PauseEntry(subject=subject, cause=cause, since=self._app.clock())
            for _ in range(MAX_ROUNDS):
                # Skip a process that another program has stopped, so as not to continue it.
                new_keys = [
                    key
                    for key in find_targets()
                    if key not in selected
                    and (key in already_paused or not os_api.read_job_state(key.pid).is_stopped)
                ]
                if not new_keys:
                    break
                selected |= dict.fromkeys(new_keys)
                other_entries = (
                    entry.with_keys(key for key in entry.keys if key not in selected)
                    for entry in self.entries
                )
                # Save first, so that a crash leaves no stopped process unrecorded.
                self._set_entries([*other_entries, new_entry.with_keys(selected)])
                await _suspend(new_keys)
            else:
                return (
                    False,
                    f"Paused {format_count(len(selected), 'process')}, but more keep coming.",
                )
        paused_count = sum(map(os_api.is_alive, selected))
        if not paused_count:
            return False, "Nothing was paused: it has ended, or is stopped already."
        return True, f"Paused {format_count(paused_count, 'process')}."

    async def unpause(self, keys: list[ProcessKey]) -> tuple[bool, str]:
        """Send SIGCONT to those of `keys` that Irrlicht paused.

        Return `(succeeded, outcome_message)`.
        """
        async with self._lock:
            paused_keys = self.get_keys()
            live_keys = [key for key in keys if key in paused_keys and os_api.is_alive(key)]
            for key in reversed(live_keys):
                os_api.send_signal(key, signal.SIGCONT)
            self._remove_keys(set(keys))
        if not live_keys:
            return False, "It has ended, or been continued, since the preview."
        return True, f"Continued {format_count(len(live_keys), 'process')}."

    async def reconcile(self) -> None:
        """Remove the processes that have exited, or that another program has continued."""
        async with self._lock:
            live_keys = set(filter(os_api.is_alive, self.get_keys()))
            running = {key for key in live_keys if containment.is_running(key.pid)}
            # Require two consecutive checks, since a process's threads do not stop at once.
            continued = running & self._seen_running
            self._seen_running = running
            stale_keys = self.get_keys() - live_keys | continued
            continued_entries = [
                entry
                for entry in self.entries
                if continued & set(entry.keys) and stale_keys.issuperset(entry.keys)
            ]
            self._remove_keys(stale_keys)
        for entry in continued_entries:
            message = f"{entry.subject} was continued from outside Irrlicht."
            await self._app.audit.append("pause_process", "continued", "guardian", message, {})

    def _remove_keys(self, keys: set[ProcessKey] | frozenset[ProcessKey]) -> None:
        self._set_entries(
            entry.with_keys(key for key in entry.keys if key not in keys) for entry in self.entries
        )

    def _set_entries(self, entries: Iterable[PauseEntry]) -> None:
        self.entries = [entry for entry in entries if entry.keys]
        self._file.save(_StoredPauses(entries=tuple(self.entries)))
        pause_list = self.list_pauses()
        if pause_list != self._published:
            self._published = pause_list
            self._app.bus.publish(Paused(self.get_keys()))
            self._app.bus.publish(PausesUpdated(pause_list))


async def _suspend(keys: list[ProcessKey]) -> None:
    """Send SIGSTOP to `keys` and wait until they stop, since a fork in progress still completes."""
    for key in keys:
        os_api.send_signal(key, signal.SIGSTOP)
    with trio.move_on_after(SIGSTOP_TIMEOUT_S):
        while keys := [  # noqa: ASYNC110
            key
            for key in keys
            if os_api.is_alive(key) and not os_api.read_job_state(key.pid).is_stopped
        ]:
            await trio.sleep(POLL_INTERVAL_S)
