"""Query Gas Town through its `gt` command."""

import os
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec

from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.system import programs
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc.redaction import redact, redact_json

TIMEOUT_S = 10.0
NO_RIGS_OUTPUT = b"No rigs configured."
"""The output of `rig list` for an empty town, even with `--json`."""
INSTALL_DIRECTORIES = (".local/bin", "go/bin")
"""Where Gas Town's Makefile and `go install` put `gt`, relative to the home directory."""


class Rig(msgspec.Struct, frozen=True):
    name: str
    status: str = ""
    witness: str = ""
    refinery: str = ""


class Polecat(msgspec.Struct, frozen=True):
    rig: str
    name: str
    state: str = ""
    issue: str = ""


class Dog(msgspec.Struct, frozen=True):
    name: str
    state: str = ""
    work: str = ""


class Boot(msgspec.Struct, frozen=True):
    running: bool


@dataclass(frozen=True)
class QueryResults:
    """The most recent result of each `gt` query."""

    rigs: tuple[Rig, ...] = ()
    polecats: tuple[Polecat, ...] = ()
    dogs: tuple[Dog, ...] = ()
    boot: Boot | None = None


async def query_town(root: Path, previous: QueryResults) -> tuple[QueryResults, str | None]:
    """Run the `gt` queries in the town at `root`. Return the results and an error message or None.

    The first failure stops the sequence. The remaining queries keep their values from `previous`.
    """
    results = previous
    try:
        output = await _run_gt(root, "rig list")
        if output.startswith(NO_RIGS_OUTPUT):
            results = QueryResults(boot=previous.boot)  # `dog list` fails if there are no rigs
        else:
            results = replace(results, rigs=_decode_output("rig list", output, tuple[Rig, ...]))
            results = replace(
                results, polecats=await _query(root, "polecat list --all", tuple[Polecat, ...])
            )
            results = replace(results, dogs=await _query(root, "dog list", tuple[Dog, ...]))
        return replace(results, boot=await _query(root, "boot status", Boot)), None
    except ProgramError as error:
        return results, str(error)


async def _query[T](root: Path, subcommand: str, result_type: type[T]) -> T:
    return _decode_output(subcommand, await _run_gt(root, subcommand), result_type)


def _decode_output[T](subcommand: str, output: bytes, result_type: type[T]) -> T:
    try:
        return msgspec.convert(redact_json(msgspec.json.decode(output)), result_type)
    except msgspec.ValidationError as error:
        raise ProgramError(f"`gt {subcommand}` gave an unexpected answer: {error}") from error
    except (ValueError, RecursionError) as error:
        first_line = get_first_line(redact(output.decode(errors="replace"))) or "nothing"
        raise ProgramError(f"`gt {subcommand}` printed no JSON, but {first_line!r}") from error


async def _run_gt(root: Path, subcommand: str) -> bytes:
    directories = [str(Path.home() / directory) for directory in INSTALL_DIRECTORIES]
    program = programs.find("gt", *directories)
    if not program:
        raise ProgramError("`gt` is not on the daemon's PATH")
    env = {**os.environ, "PATH": programs.build_search_path(*directories), "PWD": str(root)}
    env.pop("GT_SESSION", None)  # otherwise each call counts as that worker's heartbeat
    command = [program, *subcommand.split(), "--json"]
    name = f"`gt {subcommand}`"
    status, output, stderr = await programs.run(command, TIMEOUT_S, name, env, cwd=root)
    if status:
        # stderr has warnings before the error, and the usage text after it.
        warnings, _, cause = stderr.partition("Error: ")
        raise ProgramError(
            f"{name} failed: {get_first_line(cause or warnings) or f'status {status}'}"
        )
    return output
