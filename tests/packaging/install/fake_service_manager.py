"""A fake `systemctl` and `launchctl`. It logs each call, and runs the daemon's service file."""

import os
import plistlib
import shlex
import signal
import subprocess
import sys
from pathlib import Path

root, *arguments = sys.argv[1:]
verb, *operands = [argument for argument in arguments if argument != "--user"]
job_pid_file = Path(root, "job.pid")
job_target_file = Path(root, "job.target")
with Path(root, "calls").open("a") as calls:
    print(*arguments, file=calls)


def start_job(command, environment):
    environment = {"HOME": os.environ["HOME"], **environment}
    child = subprocess.Popen(
        command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    job_pid_file.write_text(str(child.pid))


if Path(root, f"refuse-{verb}").exists():
    sys.exit(f"{verb} is refused")
elif operands and operands[0].startswith("gui/") and Path(root, "no-desktop-login").exists():
    sys.exit("125: Domain does not support specified action")
elif "tray" in "".join(operands).rpartition("/")[2]:
    sys.exit(verb == "print")
elif verb == "print":
    is_domain = operands[0].count("/") == 1
    sys.exit(
        not (is_domain or (job_pid_file.exists() and job_target_file.read_text() == operands[0]))
    )
elif verb == "bootstrap":
    plist = plistlib.loads(Path(operands[1]).read_bytes())
    session_type = "Aqua" if operands[0].startswith("gui/") else "Background"
    if plist.get("LimitLoadToSessionType", "Aqua") != session_type:
        sys.exit("134: Service cannot load in requested session")
    job_target_file.write_text(f"{operands[0]}/{plist['Label']}")
    start_job(plist["ProgramArguments"], plist["EnvironmentVariables"])
elif verb == "start":
    lines = (Path.home() / ".config/systemd/user" / operands[0]).read_text().splitlines()
    unit = dict(line.split("=", 1) for line in lines if "=" in line)
    variables = dict(argument.split("=", 1) for argument in shlex.split(unit["Environment"]))
    start_job(shlex.split(unit["ExecStart"]), variables)
elif verb in ("stop", "bootout") and job_pid_file.exists():
    os.kill(int(job_pid_file.read_text()), signal.SIGTERM)
    job_pid_file.unlink()
