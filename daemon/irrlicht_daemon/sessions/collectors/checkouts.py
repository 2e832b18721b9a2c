"""Keep each session's project and branch up to date."""

from dataclasses import replace
from itertools import islice

import trio

from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop
from irrlicht_daemon.sessions.events import (
    SessionChanged,
)
from irrlicht_daemon.sessions.rules.inputs import CheckoutRead
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system.git import build_unique_names, resolve_checkout

REFRESH_INTERVAL_S = 10
IDLE_BATCH_SIZE = 20
"""The number of directories without recent activity that are read in each refresh."""


async def run(tracker: Tracker) -> None:
    """Read the git checkout of each session's directory: when it is new, and periodically."""
    published_checkouts = tracker.reducer.checkouts
    new_directories = WorkQueue[str]()

    def on_session_changed(change: SessionChanged) -> None:
        cwd = change.session.cwd
        if cwd and cwd not in published_checkouts:
            new_directories.add(cwd)

    with tracker.app.bus.subscribe_temporarily(on_session_changed, SessionChanged):
        directories: list[str] = []
        cache: dict[str, Checkout] = {}  # the least recently read first
        while True:
            records = tracker.registry.records.values()
            launch_cwds = {record.cwd: record.launch_cwd for record in records if record.cwd}
            directories = directories or _list_due_directories(tracker, cache)
            batch = {cwd: launch_cwds[cwd] for cwd in directories if cwd in launch_cwds}
            cache = {cwd: checkout for cwd, checkout in cache.items() if cwd not in batch}
            # In a thread, since a project may be on a network file system.
            cache |= await run_off_loop(_read_checkouts, batch)
            cache = {cwd: checkout for cwd, checkout in cache.items() if cwd in launch_cwds}
            names = build_unique_names((entry.project, entry.directory) for entry in cache.values())
            for cwd, checkout in cache.items():
                renamed = replace(checkout, project=names[checkout.project, checkout.directory])
                if published_checkouts.get(cwd) != renamed:
                    tracker.apply(CheckoutRead(cwd, renamed))
            directories = []
            with trio.move_on_at(int(trio.current_time()) + REFRESH_INTERVAL_S):
                directories = await new_directories.drain()


def _list_due_directories(tracker: Tracker, cache: dict[str, Checkout]) -> list[str]:
    """Return the active and uncached directories, and the least recently read ones of `cache`."""
    active_since = tracker.app.clock() - 2 * REFRESH_INTERVAL_S
    active_directories = [
        record.cwd
        for record in tracker.registry.records.values()
        if record.cwd and (record.active_at > active_since or record.cwd not in cache)
    ]
    return [*active_directories, *islice(cache, IDLE_BATCH_SIZE)]


def _read_checkouts(launch_cwds: dict[str, str | None]) -> dict[str, Checkout]:
    return {cwd: resolve_checkout(cwd, launch_cwd) for cwd, launch_cwd in launch_cwds.items()}
