"""The guest runs Irrlicht on the Python that runs the tests."""

import sys


def test_daemon_runs_on_host_python_version(guest):
    version = guest.run_shell(
        f"/proc/{guest.get_daemon_pid()}/exe -c 'import sys; print(sys.version)'"
    )
    assert version == sys.version
