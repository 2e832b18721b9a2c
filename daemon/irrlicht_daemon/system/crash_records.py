"""Reads the OS's records of killed and crashed processes: the journal and macOS crash reports.

They are read with the user's privileges. Unreadable records are skipped.
"""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from irrlicht_daemon.core.files import open_regular_file
from irrlicht_daemon.core.process import decode_os_string
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.system import programs
from irrlicht_ipc.models.incidents import CrashRecord, Killer
from irrlicht_ipc.redaction import redact, strip_command_line

TIMEOUT_S = 3
MAX_REPORTS = 10
MAX_REPORT_BYTES = 2**21
MAX_TEXT = 2000
MAX_FRAMES = 12

_COREDUMP_ID = "fc2e22bc6ee647b6b90729ab34a250b1"
_OOMD_KILL_ID = "d989611b15e44c9dbf31e3c81256e4ed"
"""Logged by the unit's manager, so the entry for a user unit is in the user's journal."""
_JOURNAL_MATCHES = (
    f"_TRANSPORT=kernel + MESSAGE_ID={_COREDUMP_ID} + MESSAGE_ID={_OOMD_KILL_ID}"
    " + SYSLOG_IDENTIFIER=earlyoom"
).split()
_VICTIM = r": Killed process (?P<pid>\d+) (?:\((?P<name>.*?)\) )?"
_JOURNAL_PATTERNS: tuple[tuple[str, Killer | None, str], ...] = (
    ("The kernel's OOM killer", "limit", rf"Memory cgroup out of memory{_VICTIM}"),
    ("The kernel's OOM killer", "kernel", rf"(?i).*out of memory.*{_VICTIM}"),
    ("earlyoom", "earlyoom", r"sending SIG\w+ to process (?P<pid>\d+) "),
    ("systemd", "systemd-oomd", r"(?P<unit>\S+): systemd-oomd killed "),
    ("The kernel", None, r".*\[(?P<pid>\d+)\]:? (?:segfault at|general protection|trap )"),
    (
        "systemd-coredump",
        None,
        r"Process (?P<pid>\d+) \(.*\) of user \d+ (?:dumped|terminated abn)",
    ),
)


class ExitRecord(NamedTuple):
    """A process exit that the OS recorded."""

    pid: int | None
    """None where a whole unit was killed."""
    killer: Killer | None
    """None for a crash."""
    record: CrashRecord
    at: float | None = None
    name: str | None = None
    resident_bytes: int = 0
    unit: str | None = None


async def list_exit_records(since: float, until: float) -> list[ExitRecord]:
    """Return the exits that the OS recorded between the timestamps `since` and `until`."""
    return [
        *await _read_journal(since, until),
        *await run_off_loop(_read_crash_reports, since, until),
    ]


async def _read_journal(since: float, until: float) -> list[ExitRecord]:
    """Query the journal.

    `--lines` is not used: it keeps the first entries, and the kernel lists every task before the
    one that it kills.
    """
    time_options = f"--since=@{math.floor(since)}", f"--until=@{math.ceil(until)}"
    output_options = "--output=json", "--output-fields=MESSAGE", "--all"
    command = [
        "journalctl",
        "--quiet",
        "--no-pager",
        *time_options,
        *output_options,
        *_JOURNAL_MATCHES,
    ]
    with suppress(programs.ProgramError):
        result = await programs.run(command, TIMEOUT_S, tail_bytes=programs.MAX_OUTPUT_BYTES)
        return [
            exit_record
            for line in result.output.splitlines()
            for exit_record in _parse_journal_entry(line)
        ]
    return []


def _parse_journal_entry(line: bytes) -> Iterator[ExitRecord]:
    with suppress(ValueError, LookupError, TypeError):
        entry = json.loads(line)
        message = entry["MESSAGE"]
        at = int(entry.get("__REALTIME_TIMESTAMP", 0)) / 1e6 or None
        for source, killer, pattern in _JOURNAL_PATTERNS:
            match = re.match(pattern, message[:MAX_TEXT])
            if match:
                record = _build_crash_record(source, message)
                groups = match.groupdict()
                pid = int(groups["pid"]) if "pid" in groups else None
                name = redact(decode_os_string(groups.get("name") or "")) or None
                yield ExitRecord(
                    pid, killer, record, at, name, _parse_rss_bytes(record.text), groups.get("unit")
                )
                return


def _parse_rss_bytes(text: str) -> int:
    """Return the resident bytes in `text`. Neither the kernel nor earlyoom includes swap."""
    kilobytes = map(int, re.findall(r"(?:anon|shmem)-rss:(\d+)kB", text))
    return 2**10 * sum(kilobytes) + 2**20 * sum(map(int, re.findall(r"VmRSS (\d+) MiB", text)))


def _read_crash_reports(since: float, until: float) -> list[ExitRecord]:
    recent = []
    for library in (Path.home() / "Library", Path("/Library")):
        with suppress(OSError):
            for path in (library / "Logs/DiagnosticReports").glob("*.ips"):
                written_at = path.lstat().st_mtime
                if since <= written_at <= until:
                    recent.append((written_at, path))
    return [
        exit_record
        for _, path in sorted(recent)[-MAX_REPORTS:]
        for exit_record in _parse_crash_report(path)
    ]


def _parse_crash_report(path: Path) -> Iterator[ExitRecord]:
    """Parse a report that follows a one-line JSON header. Hangs and similar reports are skipped."""
    with suppress(OSError, ValueError, RecursionError), open_regular_file(path) as file:
        match json.loads(file.read(MAX_REPORT_BYTES).partition(b"\n")[2]):
            case {
                "pid": int(pid),
                "exception": {"type": str(exception_type)} as exception,
            } as report:
                cause = (
                    f"{report.get('procName')} ({pid}): {exception_type}"
                    f" {exception.get('signal', '')}"
                )
                if not report.get("isSimulated") and not report.get("isNonFatal"):
                    text = "\n".join([cause, *_iter_stack_frames(report)])
                    yield ExitRecord(pid, None, _build_crash_record(path.name, text))
            case {"processes": list(processes), "memoryStatus": _}:
                for process in processes:
                    match process:
                        case {"pid": int(pid), "name": name, "reason": str(reason)}:
                            text = f"{name} ({pid}) was killed by jetsam: {reason}"
                            yield ExitRecord(pid, "jetsam", _build_crash_record(path.name, text))


def _iter_stack_frames(report: dict[str, object]) -> Iterator[str]:
    threads = report.get("threads")
    if not isinstance(threads, list):
        return
    for thread in threads:
        match thread:
            case {"triggered": True, "frames": list(frames)}:
                for frame in frames[:MAX_FRAMES]:
                    match frame:
                        case {"symbol": str(symbol)}:
                            yield f"  {symbol}"


def _build_crash_record(source: str, text: str) -> CrashRecord:
    sanitized = (
        truncate_text(redact(strip_command_line(text)), MAX_TEXT).encode(errors="replace").decode()
    )
    return CrashRecord(source=source.encode(errors="replace").decode(), text=sanitized)
