"""A real daemon whose wall clock a test can set."""

import sys

_LAUNCHER = """
import os, runpy, sys, time
true_time = time.time
time.time = lambda: true_time() + float(os.readlink(sys.argv[1]))
runpy.run_module("irrlicht_daemon")
"""


def start_daemon_with_clock(sandbox, offset_s=0):
    """Start the daemon, and return a function that sets its clock's offset in seconds."""
    offset, temporary_link = sandbox.root / "offset", sandbox.root / "next-offset"

    def set_offset(offset_s):
        temporary_link.symlink_to(str(offset_s))
        temporary_link.replace(offset)

    set_offset(offset_s)
    sandbox.start_daemon([sys.executable, "-c", _LAUNCHER, offset])
    return set_offset
