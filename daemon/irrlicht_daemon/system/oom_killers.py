"""Unprivileged information about Linux's OOM killers, without the journal. Empty on macOS."""

import getopt
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import trio
lazy from jeepney import HeaderFields
lazy from jeepney.bus_messages import message_bus
lazy from jeepney.io.trio import open_dbus_connection

VMSTAT = Path("/proc/vmstat")
CGROUPS = Path("/sys/fs/cgroup")
EARLYOOM_DEFAULT_SHARE = 0.1

_EARLYOOM_OPTIONS = "m:s:M:S:kingN:P:dvr:ph"
_OOMD_SIGNAL = "type='signal',sender='org.freedesktop.oom1',member='Killed'"


class CgroupCounts(NamedTuple):
    """The OOM counters of a cgroup and its descendants, including deleted ones."""

    kills: int
    """The kernel's OOM kills, for a cgroup limit or for the whole machine."""
    limit_hits: int


class EarlyoomThresholds(NamedTuple):
    """earlyoom kills a process when available memory and free swap are both at or below these."""

    memory_bytes: float
    swap_bytes: float


def count_kernel_kills() -> int | None:
    """Return the number of OOM kills since boot. It rises just before the signal is sent."""
    return _parse_counter(_read_bytes(VMSTAT), b"oom_kill")


def list_cgroup_ancestry(cgroup: str) -> list[str]:
    """Return `cgroup` and its ancestors, nearest first."""
    path = PurePosixPath(cgroup)
    return [str(ancestor) for ancestor in (path, *path.parents)] if path.is_absolute() else []


def read_cgroup_counts(cgroup: str) -> CgroupCounts | None:
    """Return the OOM counters of `cgroup`, or None if they are unreadable."""
    events = _read_bytes(Path(f"{CGROUPS}{cgroup}/memory.events"))
    kills, limit_hits = _parse_counter(events, b"oom_kill"), _parse_counter(events, b"oom")
    return None if kills is None or limit_hits is None else CgroupCounts(kills, limit_hits)


def read_memory_limit(cgroup: str) -> int | None:
    """Return the `memory.max` of `cgroup`, or None if it has no limit."""
    limit = _read_bytes(Path(f"{CGROUPS}{cgroup}/memory.max")).strip()
    return int(limit) if limit.isdigit() else None


def parse_earlyoom_thresholds(
    argv: Sequence[str], memory_bytes: int, swap_bytes: int
) -> EarlyoomThresholds | None:
    """Compute earlyoom's thresholds from `argv`. Return None for a dry run or unknown options."""
    short_options = [word for word in argv[1:] if not word.startswith("--")]

    def compute_threshold(percent_flag: str, size_flag: str, total_bytes: int) -> float:
        units = {percent_flag: total_bytes / 100, size_flag: 1024}
        thresholds = [
            float(options[flag].partition(",")[0]) * units[flag]
            for flag in units
            if flag in options
        ]
        return min(thresholds, default=EARLYOOM_DEFAULT_SHARE * total_bytes)

    with suppress(getopt.GetoptError, ValueError):
        options = dict(getopt.gnu_getopt(short_options, _EARLYOOM_OPTIONS)[0])
        if not {"--dryrun", "--dry-run"} & {*argv}:
            return EarlyoomThresholds(
                compute_threshold("-m", "-M", memory_bytes),
                compute_threshold("-s", "-S", swap_bytes),
            )
    return None


async def watch_oomd_kills(on_kill: Callable[[str], None]) -> None:
    """Call `on_kill` with each cgroup that systemd-oomd 252 or later kills, until D-Bus closes."""
    with suppress(OSError, ValueError, trio.BrokenResourceError, trio.EndOfChannel):
        async with await open_dbus_connection("SYSTEM") as bus:
            await bus.send(message_bus.AddMatch(_OOMD_SIGNAL))
            async for message in bus:
                fields = message.header.fields
                # The bus checks the sender only of a broadcast.
                if HeaderFields.destination not in fields:
                    match fields.get(HeaderFields.member), message.body:
                        case "Killed", (str(cgroup), *_):
                            on_kill(cgroup)


def _parse_counter(table: bytes, name: bytes) -> int | None:
    match = re.match(rb"\d+", (b"\n" + table).partition(b"\n%s " % name)[2])
    return int(match[0]) if match else None


def _read_bytes(path: Path) -> bytes:
    with suppress(OSError):
        return path.read_bytes()
    return b""
