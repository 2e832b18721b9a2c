"""Faults that make a real daemon's tasks fail, for as long as a flag file exists."""

from support.sandbox import wait_until

CAUSE = "injected fault"
SQLITE = ("sqlite3", "connect")
PROCESS_SCAN = ("irrlicht_daemon.sessions.collectors.process_scanner:ProcessScanner", "scan")
RECOVERY_TIMEOUT_S = 90
"""The longest backoff, and then the time for which the task must run."""

_SITECUSTOMIZE = """
import os, pkgutil

owner = pkgutil.resolve_name({owner!r})
original = getattr(owner, {attribute!r})

def call_unless_broken(*args, **kwargs):
    if os.path.exists({flag!r}):
        raise TypeError({cause!r})
    return original(*args, **kwargs)

setattr(owner, {attribute!r}, call_unless_broken)
"""


def start_faulty_daemon(sandbox, fault, *, broken=True):
    """Start a daemon in which the function `fault` raises while the returned flag file exists."""
    directory = sandbox.root / "fault"
    directory.mkdir()
    flag = directory / "broken"
    owner, attribute = fault
    source = _SITECUSTOMIZE.format(owner=owner, attribute=attribute, flag=str(flag), cause=CAUSE)
    (directory / "sitecustomize.py").write_text(source)
    if broken:
        flag.touch()
    sandbox.env["PYTHONPATH"] = str(directory)
    sandbox.start_daemon()
    del sandbox.env["PYTHONPATH"]
    return flag


def wait_for_gaps(sandbox, *kinds):
    """Wait until the daemon reports gaps of these `kinds`, or no gap if `kinds` is empty."""

    def has_expected_gaps():
        reported = {gap["kind"] for gap in sandbox.call("gaps.list")["gaps"]}
        return reported.issuperset(kinds) if kinds else not reported

    wait_until(has_expected_gaps, RECOVERY_TIMEOUT_S, interval_s=0.1)
