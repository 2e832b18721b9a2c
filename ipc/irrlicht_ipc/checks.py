"""Runs the checks of `irrlicht doctor`, in the CLI, the daemon or the tray. Internal."""

import json
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

REPORT_BUG = "Report this as a bug, with the output of `irrlicht doctor --json`."


@dataclass(frozen=True)
class CheckResult:
    """One finding of a check.

    `summary` and `fix` go into bug reports, so they must contain only fixed text and numbers.
    """

    status: Literal["ok", "skip", "warn", "fail"]
    summary: str
    fix: str | None = None
    private: str | None = None
    """Paths and the messages of other programs. It is shown only in the terminal."""


Check = Callable[[], Iterable[CheckResult]]


def run_check(check: Check) -> Iterator[CheckResult]:
    """Yield the results of `check`. If it raises, yield a failure after the results so far."""
    try:
        yield from check()
    except Exception as error:
        frames = traceback.walk_tb(error.__traceback__)
        locations = [
            f"{frame.f_globals.get('__name__')}:{line_number}" for frame, line_number in frames
        ]
        summary = f"{type(error).__name__} at {' > '.join(locations[1:][-3:])}"
        yield CheckResult("fail", summary, REPORT_BUG, repr(error))


def run_requested_check(namespace: Mapping[str, Any]) -> None:
    """Run the function `check_<sys.argv[1]>` of `namespace`, and print one JSON line per result."""
    for result in run_check(namespace[f"check_{sys.argv[1]}"]):
        print(json.dumps(asdict(result)), flush=True)
