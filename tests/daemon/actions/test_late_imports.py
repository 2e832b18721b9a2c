"""An import can fail when memory or descriptors run out, so no action may need one."""

import shutil
import signal
import sys

import pytest

from daemon.actions.steps import confirm_action, is_paused, propose_action, write_script
from support.desktop import Desktop, needs_desktop
from support.notifications import Dunst
from support.sandbox import wait_until

CONFIG = """
general.check_interval_seconds = 2
detection = {process_watchlist = ["hog"], process_memory_threshold_mb = 30}
"""
HOG = "import time; ballast = b'x' * 60 * 2**20; time.sleep(120)"
DAEMON_WITH_FAILING_IMPORTS = """
import os, runpy, sys

class FailingFinder:
    def find_spec(self, name, path=None, target=None):
        if os.path.exists(sys.argv[1]):
            with open(sys.argv[1], "a") as log:
                print(name, file=log)
            raise MemoryError

sys.meta_path.insert(0, FailingFinder())
runpy.run_module("irrlicht_daemon", run_name="__main__")
"""


@needs_desktop
@pytest.mark.skipif(not shutil.which("dunst"), reason="needs dunst")
def test_alert_pause_and_stop_import_nothing(sandbox):
    Desktop(sandbox)
    dunst = Dunst(sandbox)
    sandbox.configure(CONFIG)
    import_log = sandbox.root / "imports"
    sandbox.start_daemon([sys.executable, "-c", DAEMON_WITH_FAILING_IMPORTS, import_log])
    import_log.touch()

    hog = sandbox.spawn(write_script(sandbox, "hog", HOG))
    try:
        wait_until(dunst.count_displayed)
        confirm_action(sandbox, propose_action(sandbox, "pause_process", pid=hog.pid))
        assert is_paused(hog.pid)
        confirm_action(sandbox, propose_action(sandbox, pid=hog.pid))
        assert hog.wait(10) == -signal.SIGTERM
    finally:
        assert import_log.read_text() == ""
