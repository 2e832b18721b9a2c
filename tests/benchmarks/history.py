"""The initial usage count of a large history, compared with ccusage on the same files."""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

from benchmarks.measurements import Measurement, check_limit, check_scaling
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions.collectors.agent_dirs import Root
from irrlicht_daemon.sessions.search import Search
from irrlicht_daemon.storage import database
from irrlicht_daemon.usage import prices
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.totals import compute_report

RUNS = 3
MODELS = ("claude-opus-4-6", "claude-sonnet-4-5-20250929", "claude-haiku-4-5-20251001")
COLUMNS = {
    "input": "inputTokens",
    "output": "outputTokens",
    "cache_read": "cacheReadTokens",
    "cache_write": "cacheCreationTokens",
}


class HistoryGenerator:
    """Writes Claude Code transcripts: a record per reply block, and tool output of varied size."""

    def __init__(self, projects):
        self.projects = projects
        self.tokens = Counter()
        self.requests = self.size_bytes = 0
        self._random = random.Random(1)
        self._at = 1_780_000_000.0
        self._sample_text = (
            Path(argparse.__file__).read_text() * 3
        )  # has quotes and newlines to escape

    def grow_to(self, size_bytes):
        while self.size_bytes < size_bytes:
            self._add_session()

    def _add_session(self):
        session_id, project = self._generate_id(), f"project{self._random.randrange(12)}"
        common_fields = {"isSidechain": False, "userType": "external", "cwd": f"/code/{project}"}
        common_fields |= {"sessionId": session_id, "version": "2.1.0", "gitBranch": "main"}
        directory = self.projects / f"-code-{project}"
        self._write(
            directory / f"{session_id}.jsonl", common_fields, self._generate_size(120, 2000)
        )
        for _ in range(self._random.choice((0, 0, 1, 3))):
            agent_id = self._generate_id()[:8]
            path = directory / session_id / f"subagents/agent-{agent_id}.jsonl"
            self._write(path, common_fields | {"isSidechain": True, "agentId": agent_id}, 15)

    def _write(self, path, common_fields, requests):
        path.parent.mkdir(parents=True, exist_ok=True)
        parent, model = None, self._random.choice(MODELS)
        with path.open("w") as file:
            for step in range(requests):
                for record in self._generate_exchange(model, step):
                    self._at += self._random.uniform(0, 10)
                    timestamp = datetime.fromtimestamp(self._at, UTC).isoformat(
                        timespec="milliseconds"
                    )
                    full_record = {
                        "parentUuid": parent,
                        **common_fields,
                        **record,
                        "uuid": (parent := self._generate_id()),
                    }
                    full_record["timestamp"] = timestamp.replace("+00:00", "Z")
                    # ccusage misses rows that have a space after the colon.
                    self.size_bytes += file.write(
                        json.dumps(full_record, separators=(",", ":")) + "\n"
                    )

    def _generate_exchange(self, model, step):
        if step % 8 == 0:
            yield {"type": "user", "message": {"role": "user", "content": self._generate_text(150)}}
        name, randint = self._generate_id().replace("-", ""), self._random.randint
        input_tokens, output, cache_write_tokens = (
            randint(1, 20),
            randint(40, 2000),
            randint(0, 4000),
        )
        cache_read_tokens = 15_000 + step % 150 * 1100
        self.tokens.update(
            input=input_tokens,
            output=output,
            cache_read=cache_read_tokens,
            cache_write=cache_write_tokens,
        )
        self.requests += 1
        command = {"command": self._generate_text(120)}
        blocks = [
            {"type": "thinking", "thinking": self._generate_text(300), "signature": name * 12},
            {"type": "text", "text": self._generate_text(150)},
            {"type": "tool_use", "id": f"toolu_{name}", "name": "Bash", "input": command},
        ][randint(0, 2) :]
        for block in blocks:
            usage = {
                "input_tokens": input_tokens,
                "cache_creation_input_tokens": cache_write_tokens,
                "cache_read_input_tokens": cache_read_tokens,
                "cache_creation": {
                    "ephemeral_5m_input_tokens": 0,
                    "ephemeral_1h_input_tokens": cache_write_tokens,
                },
                "output_tokens": output if block is blocks[-1] else 8,
                "service_tier": "standard",
            }
            message = {"model": model, "id": f"msg_{name}", "type": "message", "role": "assistant"}
            message |= {"content": [block], "stop_reason": "tool_use", "usage": usage}
            yield {"message": message, "requestId": f"req_{name}", "type": "assistant"}
        text = self._generate_text(800)
        result = {"tool_use_id": f"toolu_{name}", "type": "tool_result", "content": text}
        yield {
            "type": "user",
            "message": {"role": "user", "content": [result]},
            "toolUseResult": {"stdout": text, "stderr": "", "interrupted": False},
        }

    def _generate_id(self):
        return str(uuid.UUID(int=self._random.getrandbits(128), version=4))

    def _generate_size(self, median, limit):
        return min(limit, 1 + int(median * self._random.lognormvariate(0, 1.3)))

    def _generate_text(self, median):
        start = self._random.randrange(len(self._sample_text) // 2)
        return self._sample_text[start : start + self._generate_size(median, 100_000)]


class RunResult(NamedTuple):
    cpu_s: float
    wall_s: float
    stdout: bytes


def run_timed(argv, env, stdin_data=b""):
    started_at = time.monotonic()
    with subprocess.Popen(argv, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdin.write(stdin_data)
        child.stdin.close()
        stdout = child.stdout.read()
        _, status, resource_usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{argv[0]} failed")
    return RunResult(
        resource_usage.ru_utime + resource_usage.ru_stime, time.monotonic() - started_at, stdout
    )


def get_median_run(runs):
    return sorted(runs)[len(runs) // 2]


def measure_search_s(history, query, *, until_hit=False):
    started_at = time.monotonic()
    search = Search(query, [Root(AGENTS["claude-code"], history.projects, 0, False)])
    while not (search.run_step() and until_hit) and not search.is_finished:
        pass
    return time.monotonic() - started_at


def measure_history():
    with tempfile.TemporaryDirectory() as home:
        history = HistoryGenerator(Path(home, ".claude/projects"))
        env = {"HOME": home, "PATH": os.environ["PATH"], "CLAUDE_CONFIG_DIR": f"{home}/.claude"}
        path = Path(home, "history.db")

        def count_usage():
            path.unlink(missing_ok=True)
            roots = json.dumps([["claude-code", str(history.projects)]]).encode()
            return run_timed(
                [sys.executable, "-m", "irrlicht_daemon.usage.worker", path], env, roots
            )

        history.grow_to(10**8)
        small_run = get_median_run([count_usage() for _ in range(RUNS)])
        history.grow_to(10**9)
        ccusage = ["ccusage", "claude", "daily", "--json", "--offline"]
        pairs = [(count_usage(), run_timed(ccusage, env)) for _ in range(RUNS)]
        with database.open_database(path, LEDGER_SCHEMA) as ledger:
            counted_tokens = compute_report(ledger, "day", 0, prices.ModelCatalog({}))[
                1
            ].usage.model_dump()
        first_hit_s = measure_search_s(history, "argument parser", until_hit=True)
        full_search_s = measure_search_s(history, "a-word-that-nobody-wrote")

    irrlicht_run, ccusage_run = map(get_median_run, zip(*pairs, strict=True))
    cpu_ratio = irrlicht_run.cpu_s / ccusage_run.cpu_s
    measured = (
        f"{irrlicht_run.cpu_s:.1f} s of CPU in {irrlicht_run.wall_s:.1f} s, "
        f"{cpu_ratio:.2f} of ccusage's"
    )
    target, is_met = (
        "0.8, and no slower",
        cpu_ratio <= 0.8 and irrlicht_run.wall_s <= ccusage_run.wall_s,
    )
    yield Measurement(f"1 GB of history, {history.requests:,} requests", measured, target, is_met)
    yield Measurement(
        "ccusage, the same", f"{ccusage_run.cpu_s:.1f} s of CPU in {ccusage_run.wall_s:.1f} s"
    )
    totals = json.loads(ccusage_run.stdout)["totals"]
    are_equal = (
        counted_tokens
        == history.tokens
        == {column: totals[name] for column, name in COLUMNS.items()}
    )
    workload = "Token totals: ours, ccusage's and those written"
    yield Measurement(workload, "equal" if are_equal else "different", "equal", are_equal)
    yield check_scaling(
        "CPU time, 100 MB and 1 GB of history", small_run.cpu_s, irrlicht_run.cpu_s, " s"
    )
    yield check_limit("Search in that 1 GB: the first hits", first_hit_s, 1, " s", 2)
    yield check_limit("Search in that 1 GB: a word that is nowhere", full_search_s, 5, " s", 1)
