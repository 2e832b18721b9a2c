"""Finds the installed version of a program from nearby files, without running the program."""

import importlib.metadata
import json
import os
import plistlib
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from xml.parsers.expat import ExpatError

from irrlicht_daemon.core.files import read_small_file

QUERY_TIMEOUT_S = 3

_VERSION_DIRECTORY = re.compile(r"/([^/]+)/versions/v?(\d[^/]*)|/Cellar/([^/]+)/(\d[^/]*)/")
_RUNTIMES = {"pyenv": "python", "rbenv": "ruby", "nodenv": "node", "goenv": "go"}
"""The runtime of each version manager, whose directories are named after its versions."""
_READ_ERRORS = (OSError, ValueError, LookupError, TypeError, ExpatError, subprocess.SubprocessError)


def list_installed_versions(application: str, argv: Sequence[str]) -> list[str]:
    """Return "name version" for the program of `argv`, and for its script if it is a runtime."""
    if not argv:
        return []
    program = shutil.which(argv[0]) or argv[0]
    script = next((argument for argument in argv[1:] if not argument.startswith("-")), "")
    versions: list[str] = []
    # Any other argument is an input file, whose package must not appear in the report.
    for argument in (script, program) if application in script else (program,):
        if argument.startswith("/"):
            versions += _find_version(Path(os.path.realpath(argument)))
    with suppress(*_READ_ERRORS):
        versions[:0] = _list_python_versions(application, Path(program))
    return list(dict.fromkeys(versions))


def _find_version(path: Path) -> list[str]:
    for read_version in (
        _read_bundle_version,
        _read_npm_version,
        _parse_directory_version,
        _query_debian_version,
    ):
        with suppress(*_READ_ERRORS):
            description = read_version(path)
            if description:
                return [description]
    return []


def _read_bundle_version(path: Path) -> str | None:
    bundle = next((parent for parent in reversed(path.parents) if parent.suffix == ".app"), None)
    if not bundle:
        return None
    metadata = plistlib.loads(read_small_file(bundle / "Contents/Info.plist"))
    return f"{bundle.stem} {metadata['CFBundleShortVersionString']}"


def _read_npm_version(path: Path) -> str | None:
    """Read the version of an installed package or Electron application, never a user's project."""
    package = re.match(r".*/node_modules/(@[^/]+/)?[^/]+", str(path))
    directory = Path(package[0]) if package else path.parent / "resources/app"
    metadata = json.loads(read_small_file(directory / "package.json"))
    return f"{metadata['name']} {metadata['version']}"


def _parse_directory_version(path: Path) -> str | None:
    match = _VERSION_DIRECTORY.search(str(path))
    if not match:
        return None
    owner, version = filter(None, match.groups())
    owner = owner.lstrip(".")
    return f"{_RUNTIMES.get(owner, owner)} {version}"


def _query_debian_version(path: Path) -> str | None:
    def run_query(*arguments: str) -> str:
        command = ["dpkg-query", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=QUERY_TIMEOUT_S)
        return result.stdout

    if re.search(r"[*?\[\\]", str(path)):  # dpkg would take it for a pattern
        return None
    # With a merged /usr, dpkg may know /usr/bin/x only as /bin/x.
    owners = run_query("--search", str(path), str(path).removeprefix("/usr"))
    owner = re.search(r"(?m)^([a-z0-9][a-z0-9+.-]+)(:\w+)?: /", owners)
    if not owner:
        return None
    return run_query("--show", "--showformat=${Package} ${Version}\n", owner[1]).partition("\n")[0]


def _list_python_versions(application: str, program: Path) -> Iterator[str]:
    """Yield the version of `application` in the environment of `program`, a possible symlink.

    The link is not resolved, because that would leave the virtual environment.
    """
    if program.is_absolute() and program.name.startswith("python"):
        directories = [str(p) for p in program.parent.parent.glob("lib/python*/site-packages")]
        for package in importlib.metadata.distributions(name=application, path=directories):
            yield f"{package.name} {package.version}"
