"""`irrlicht doctor`."""

import json
import platform
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import click

from irrlicht_cli.doctor_checks import CHECKS
from irrlicht_cli.text import escape_unprintable
from irrlicht_ipc import __version__, checks
from irrlicht_ipc.checks import CheckResult

MAX_CONCURRENT_CHECKS = 3
LIBRARIES = ("psutil", "pystray", "pywebview", "trio", "watchfiles")
COLOURS = {"ok": "green", "skip": None, "warn": "yellow", "fail": "red"}


@click.command("doctor")
@click.argument("names", metavar="[CHECK]...", nargs=-1, type=click.Choice(list(CHECKS)))
@click.option("--json", "as_json", is_flag=True, help="Print a report with no private text.")
def doctor_command(names: tuple[str, ...], as_json: bool) -> None:
    """Check every part of Irrlicht, or only the named parts, and say how to fix what fails.

    It shows a test notification, an icon and the popover for a moment. The exit status is 1 if a
    check fails.
    """
    results = []
    for name, result in _run_checks(names or tuple(CHECKS)):
        results.append((name, result))
        if not as_json:
            _print_result(name, result)
    if as_json:
        click.echo(json.dumps(_build_report(results), indent=2))
    if any(result.status == "fail" for _, result in results):
        raise click.exceptions.Exit(1)


def _run_checks(names: tuple[str, ...]) -> Iterator[tuple[str, CheckResult]]:
    """Run the checks in `names` concurrently, and yield their results in that order."""
    with ThreadPoolExecutor(MAX_CONCURRENT_CHECKS) as pool:
        results = pool.map(lambda name: list(checks.run_check(CHECKS[name])), names)
        for name, check_results in zip(names, results, strict=True):
            yield from ((name, result) for result in check_results)


def _print_result(name: str, result: CheckResult) -> None:
    status = f"{result.status:<6}"
    label = f"{name:<{max(map(len, CHECKS)) + 2}}"
    lines = filter(None, (result.summary, result.private, result.fix and f"Fix: {result.fix}"))
    text = textwrap.indent(escape_unprintable("\n".join(lines)), " " * len(status + label))
    click.echo(click.style(status, fg=COLOURS[result.status]) + label + text.lstrip())


def _build_report(results: list[tuple[str, CheckResult]]) -> dict[str, object]:
    """Return the report of `--json`, which omits the `private` text of each result."""
    return {
        "version": __version__,
        "system": f"{platform.system()} {platform.mac_ver()[0]}".strip(),
        "machine": platform.machine(),
        "python": platform.python_version(),
        "libraries": {name: version(name) for name in LIBRARIES},
        "findings": [
            {"check": name, "status": result.status, "summary": result.summary, "fix": result.fix}
            for name, result in results
        ],
    }
