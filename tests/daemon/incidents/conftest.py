import os

import pytest
import trio

from daemon.incidents.recorded_machine import RecordedMachine
from irrlicht_daemon.system import crash_records, oom_killers, os_api, shutdown


@pytest.fixture
def boot_ids(monkeypatch):
    """A list whose only item is the simulated machine's boot id."""
    boot_ids = ["first"]

    async def boot_id():
        return boot_ids[0]

    monkeypatch.setattr(os_api, "read_boot_id", boot_id)
    return boot_ids


@pytest.fixture
def new_machine(tmp_path, mock_clock, monkeypatch, boot_ids):
    """A factory for a restarted RecordedMachine, with synchronous disk I/O and an empty journal.

    A test must also request `mock_clock`: pytest-trio finds a clock only among its arguments.
    """

    async def run_inline(function, *arguments, **_):
        await trio.lowlevel.checkpoint()
        return function(*arguments)

    async def list_no_exit_records(since, until):
        return []

    monkeypatch.setattr(trio.to_thread, "run_sync", run_inline)
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.setattr(crash_records, "list_exit_records", list_no_exit_records)
    monkeypatch.setattr(oom_killers, "VMSTAT", tmp_path / "vmstat")
    monkeypatch.setattr(shutdown, "HAS_SYSTEMD", False)
    monkeypatch.setenv("HOME", str(tmp_path))
    return lambda **options: RecordedMachine(tmp_path, mock_clock, **options)
