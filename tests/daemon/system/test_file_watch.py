import sys

import pytest
import trio

from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.system.file_watch import watch_directories


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
async def test_only_missing_directory_creation_is_reported(tmp_path):
    queue, missing_directory = WorkQueue(), tmp_path / "sessions"
    async with trio.open_nursery() as nursery:
        await nursery.start(
            watch_directories, [], [missing_directory], lambda changes: queue.add(*changes), False
        )
        (tmp_path / "cache").mkdir()
        missing_directory.mkdir()
        with trio.fail_after(10):
            assert await queue.drain() == [("added", str(missing_directory))]
        nursery.cancel_scope.cancel()
