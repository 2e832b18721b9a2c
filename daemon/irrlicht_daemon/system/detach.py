"""A script that starts a program without the state inherited from the daemon's service.

    python -I -S detach.py exec|spawn PROGRAM [ARGUMENT...]

`exec` replaces this process with the program. `spawn` exits once the program has started, so that
it is not the daemon's child. The script imports only the standard library, and starts the program
even if detaching fails.
"""

import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

SCOPE_TIMEOUT_S = 4
POLL_S = 0.01
OOM_SCORES = (0, 100)
"""The default score, then that of `systemd --user`, which is the minimum for its descendants."""
SERVICE_VARIABLES = (
    "INVOCATION_ID",
    "JOURNAL_STREAM",
    "MANAGERPID",
    "MEMORY_PRESSURE_WATCH",
    "MEMORY_PRESSURE_WRITE",
    "SYSTEMD_EXEC_PID",
    "XPC_SERVICE_NAME",
)
CGROUP = Path("/proc/self/cgroup")
OOM_SCORE = Path("/proc/self/oom_score_adj")

_IRRLICHT_UNIT = re.compile(
    r"(?m)/user@\d+\.service/.*/(app-irrlicht[^/\n]*|irrlicht-\w+\.service)$"
)
_START_UNIT = (
    "busctl --user --quiet call org.freedesktop.systemd1 /org/freedesktop/systemd1"
    " org.freedesktop.systemd1.Manager StartTransientUnit ssa(sv)a(sa(sv))"
)


def move_to_new_scope(program: str) -> None:
    """Move this process to a new scope named after `program`, since systemd-oomd kills whole units.

    systemd-run is unsuitable: some versions expand `$` in the arguments, and its failure is
    indistinguishable from the program's.
    """
    if not _IRRLICHT_UNIT.search(CGROUP.read_text(errors="replace")):
        return
    name = re.sub(r"[^a-zA-Z0-9]", "_", Path(program).name)[:40]
    scope = f"app-irrlicht-{name}-{os.urandom(4).hex()}.scope"
    required_properties = [f"PIDs au 1 {os.getpid()}", "CollectMode s inactive-or-failed"]
    deadline = time.monotonic() + SCOPE_TIMEOUT_S
    # In systemd versions without OOMPolicy for scopes, a scope survives an OOM kill anyway.
    for properties in ([*required_properties, "OOMPolicy s continue"], required_properties):
        call = f"{_START_UNIT} {scope} fail {len(properties)} {' '.join(properties)} 0".split()
        remaining_s = deadline - time.monotonic()
        result = subprocess.run(
            call, stdin=subprocess.DEVNULL, capture_output=True, timeout=remaining_s
        )
        if not result.returncode:
            while scope not in CGROUP.read_text(errors="replace") and time.monotonic() < deadline:
                time.sleep(POLL_S)
            return


def reset_oom_score() -> None:
    """Set `oom_score_adj` to the first of `OOM_SCORES` that the kernel permits."""
    for score in OOM_SCORES:
        with suppress(OSError):
            OOM_SCORE.write_text(str(score))
            return


def main(mode: str, *command: str) -> None:
    with suppress(OSError, subprocess.TimeoutExpired):
        move_to_new_scope(command[0])
    reset_oom_score()
    for name in SERVICE_VARIABLES:
        os.environ.pop(name, None)
    # A shell's `&`, nohup and Python ignore signals, which is inherited: Ctrl-C would not work.
    for signal_number in (
        signal.SIGINT,
        signal.SIGQUIT,
        signal.SIGHUP,
        signal.SIGPIPE,
        signal.SIGXFSZ,
    ):
        signal.signal(signal_number, signal.SIG_DFL)
    try:
        if mode == "exec":
            os.execvp(command[0], command)
        subprocess.Popen(command)
    except OSError as error:
        sys.exit(f"{command[0]} did not start: {error.strerror}")


if __name__ == "__main__":
    main(*sys.argv[1:])
