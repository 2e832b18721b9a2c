"""Copies the files of release 0.2 into a sandbox, as if they had been written there."""

import hashlib
import json
import re
import sqlite3
import sys
import time
from contextlib import closing
from pathlib import Path

import trio

from irrlicht_daemon.system import os_api
from support.claude import ClaudeSession

SAMPLES = Path(__file__).parent / "0.2/samples"
SAMPLE_ROOT = "/tmp/sample"
SAMPLE_VENV = "/tmp/irrlicht-0.2/venv"
MANIFEST = json.loads((SAMPLES / "daemon/manifest.json").read_text())
ASSIGNED_OOM_SCORE = 997


def copy_sample(sandbox, name, replacements=()):
    """Copy a sample directory, and apply `replacements` to the names and contents of its files."""
    replacements = {SAMPLE_ROOT: str(sandbox.root), SAMPLE_VENV: sys.prefix, **dict(replacements)}
    pattern = re.compile("|".join(map(re.escape, replacements)))

    def replace(text):
        return pattern.sub(lambda match: replacements[match[0]], text)

    for source in (SAMPLES / name).glob("*/**/*"):
        if source.is_dir():
            continue
        target = sandbox.root / replace(str(source.relative_to(SAMPLES / name)))
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if source.suffix == ".sql":
            with closing(sqlite3.connect(target.with_suffix(""))) as connection:
                connection.executescript(source.read_text())
        else:
            target.write_text(replace(source.read_text()))
            target.chmod(0o600)


def copy_install_sample(sandbox, name):
    """Copy an installation. Its files are named and marked with digests of paths."""
    digest_lengths = {
        "state": 12,
        "home/.claude/settings.json": 8,
        "home/.codex/hooks.json": 8,
        "home/.gemini/settings.json": 8,
    }
    replacements = {}
    for path, length in digest_lengths.items():
        old, new = (
            hashlib.sha256(f"{root}/{path}".encode()).hexdigest()[:length]
            for root in (SAMPLE_ROOT, sandbox.root)
        )
        replacements[old] = new
    copy_sample(sandbox, name, replacements)


class DaemonSample:
    """The `daemon` sample, with a running process in the place of each process that it names."""

    def __init__(self, sandbox):
        self.session = ClaudeSession(sandbox, "shop")
        self.pids = {"agent": self.session.process.pid}
        for role in ("paused", "leftover", "kept", "score_100", "score_200"):
            self.pids[role] = sandbox.spawn(["sleep", "600"]).pid
        self.clock_offset_s = MANIFEST["stored_at"] - time.time()

        replacements = {
            MANIFEST["boot_id"]: trio.run(os_api.read_boot_id),
            MANIFEST["session_id"]: self.session.id,
        }
        for role, (old_pid, old_birth) in MANIFEST["processes"].items():
            pid, birth = os_api.read_stat(self.pids[role]).key
            for template in ("[{},{}]", '"pid":{},"pid_birth":{}'):
                replacements[template.format(old_pid, old_birth)] = template.format(pid, birth)
            if role == "score_100":
                replacements[f'"first_birth":{old_birth}'] = f'"first_birth":{birth}'
        copy_sample(sandbox, "daemon", replacements)
        self.session.report("idle")
        sandbox.configure(sandbox.paths.config.read_text().partition("[web]")[0])

    def raise_oom_scores(self):
        """Give the two processes the score that the sample says was assigned to them."""
        for path in self._list_oom_score_files():
            path.write_text(str(ASSIGNED_OOM_SCORE))

    def read_oom_scores(self):
        return [int(path.read_text()) for path in self._list_oom_score_files()]

    def _list_oom_score_files(self):
        roles = ("score_100", "score_200")
        return [Path(f"/proc/{self.pids[role]}/oom_score_adj") for role in roles]


def list_leftover_pids(sandbox):
    """Return the pids of the leftovers, and of those that the user keeps."""
    listed = sandbox.call("leftovers.list")
    return tuple(sorted(entry["pid"] for entry in listed[key]) for key in ("leftovers", "kept"))


def read_spend_notifications(client, last_key):
    """Return the keys of the spend notifications that `client` receives, up to `last_key`."""
    keys = []
    for message in client.raw_notifications():
        if message["method"] == "notice_posted":
            keys.append(message["params"]["notice"]["key"])
            if keys[-1] == last_key:
                break
    return [key for key in keys if key.startswith("spend:")]
