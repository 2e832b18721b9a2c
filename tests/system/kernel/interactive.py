"""Implements `run start`, `sh`, `log` and `stop`, on one persistent guest per checkout."""

import hashlib
import shutil
import sys

from system.kernel import event_log, images
from system.kernel.qemu import Machine

SCRIPT_TIMEOUT_S = 900


def main(command, *arguments):
    directory = (
        images.CACHE / f"persistent-{hashlib.sha256(bytes(images.REPOSITORY)).hexdigest()[:12]}"
    )
    machine = Machine(directory)
    if command in ("start", "stop") and directory.exists():
        machine.stop()
        shutil.rmtree(directory, ignore_errors=True)  # qemu removes its sockets concurrently
    if command == "start":
        image = images.prepare_images()["installed"]
        directory.mkdir()
        machine.start(image, detach=True)
    elif command != "stop" and not directory.exists():
        return "No guest is running. Start one with `tests/system/kernel/run start`."
    elif command == "log":
        machine.read_log()
        print(event_log.format_entries(machine.entries), end="")
    elif command == "sh":
        script = " ".join(arguments) or sys.stdin.read()
        response = machine.send_request("run_shell", SCRIPT_TIMEOUT_S, script=f"set +e\n{script}")
        print(response["output"], end="")
        return response["status"]
    return 0


sys.exit(main(*sys.argv[1:]))
