"""A town on disk, and a fake `gt` whose output follows the source of Gas Town 1.0.1.

The fake is a shell script that prints prepared files, because four Python startups would be slow.
"""

import json
import os

NO_RIGS = "No rigs configured.\n\nAdd one with: gt rig add <name> <git-url>\n"
TIMESTAMP = "2026-04-30T09:02:38.123456789-04:00"

SCRIPT = """
here={here}
echo "$* in $(pwd -P) as ${{GT_SESSION:-nobody}}" >> "$here/calls"
if [ ! -d mayor ]; then echo "Error: not in a Gas Town workspace" >&2; exit 1; fi
case "$*" in
  "rig list --json" | "polecat list --all --json" | "dog list --json" | "boot status --json") ;;
  *) echo "Error: unknown command \\"$1\\" for \\"gt\\"" >&2; exit 1 ;;
esac
if [ -e "$here/$1.sh" ]; then . "$here/$1.sh"; fi
if [ "$1" = dog ] && [ ! -e mayor/rigs.json ]; then
  echo "Error: loading rigs config: config file not found" >&2; exit 1
fi
cat "$here/$1"
"""


def make_rig(name, status="operational", witness="running", refinery="stopped"):
    counts = {"beads_prefix": name[:2], "polecats": 0, "crew": 0}
    return {"name": name, "status": status, "witness": witness, "refinery": refinery, **counts}


def make_polecat(rig_name, name, state="working", issue=None):
    fields = {"rig": rig_name, "name": name, "state": state, "session_running": state == "working"}
    return fields | ({"issue": issue} if issue else {})


def make_dog(name, work=None):
    fields = {"name": name, "state": "working" if work else "idle", "last_active": TIMESTAMP}
    return fields | ({"work": work, "work_started_at": TIMESTAMP} if work else {})


class FakeTown:
    def __init__(self, sandbox, root=None):
        self.root = root or sandbox.home / "gt"
        self._output_directory = sandbox.root / "gt-answers"
        self._output_directory.mkdir(exist_ok=True)
        (self._output_directory / "calls").touch()
        _write_atomically(self.root / "mayor/town.json", json.dumps({"type": "town", "version": 2}))
        self.set_workers()
        self.program = sandbox.install_program("gt", SCRIPT.format(here=self._output_directory))

    def set_workers(self, rigs=(), polecats=(), dogs=()):
        """Set the output of the `gt` queries."""
        boot = {
            "boot_dir": str(self.root / "deacon/dogs/boot"),
            "last_status": {},
            **dict.fromkeys(["running", "session_alive", "degraded"], False),
        }
        for name, output in {"polecat": polecats, "dog": dogs, "boot": boot}.items():
            _write_atomically(self._output_directory / name, json.dumps(output, indent=2))
        if rigs:
            registry = {"version": 1, "rigs": {entry["name"]: {} for entry in rigs}}
            _write_atomically(self.root / "mayor/rigs.json", json.dumps(registry))
        _write_atomically(
            self._output_directory / "rig", json.dumps(rigs, indent=2) if rigs else NO_RIGS
        )

    def write_heartbeat(self, pid=None, running=True, count=1):
        """Write the state file of the town's daemon."""
        times = {"started_at": TIMESTAMP, "last_heartbeat": TIMESTAMP, "heartbeat_count": count}
        state = {"running": running, "pid": pid or os.getpid(), **times}
        _write_atomically(self.root / "daemon/state.json", json.dumps(state))

    def inject_script(self, command, script):
        """Make `gt` run the shell `script` before it prints the output of `command`."""
        _write_atomically(self._output_directory / f"{command}.sh", script)

    def read_calls(self):
        return (self._output_directory / "calls").read_text().splitlines()


def _write_atomically(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    temp_path = path.with_name(f"{path.name}.tmp")
    temp_path.write_text(text)
    temp_path.replace(path)
