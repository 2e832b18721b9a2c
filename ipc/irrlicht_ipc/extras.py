"""The optional dependencies, and the command that installs them into this environment. Internal."""

import os
import re
import shutil
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

lazy from irrlicht_ipc.gtk_packages import select_pygobject_requirement


class Extra(NamedTuple):
    purpose: str
    size_mb: int
    module: str
    """A module that is importable only if this extra is installed."""


EXTRAS = {
    "advisor": Extra("The chat with Claude", 400, "claude_agent_sdk"),
    "mcp": Extra("`irrlicht mcp`", 30, "mcp"),
    "otlp": Extra("The export to OpenTelemetry", 15, "opentelemetry.exporter"),
    "push": Extra("Notices on your phone", 15, "apprise"),
    "web": Extra("The dashboard", 10, "websockets"),
}
if sys.platform == "linux":
    EXTRAS["gtk"] = Extra("The tray icon and the popover", 3, "gi")


class CannotInstallError(Exception):
    """Extras cannot be installed here. The message is for the user, and has no final period."""


def is_installed(name: str) -> bool:
    module = EXTRAS[name].module
    return bool(find_spec(module.partition(".")[0]) and find_spec(module))


def format_missing_hint(name: str) -> str:
    """Return the message for the missing extra `name`, without a final period."""
    return f"the `{name}` extra is missing. Run `irrlicht extras add {name}`"


def build_install_command(names: list[str]) -> list[str]:
    """Return the pip or uv command that installs the extras in `names`.

    It lists their requirements, since the directory that Irrlicht was installed from may be gone.
    """
    if Path(sys.prefix, "packaged").exists() or not os.access(sys.prefix, os.W_OK):
        raise CannotInstallError("a system package takes no extras; use packaging/setup.sh instead")
    marker_pattern = rf"(; | and )extra == ['\"]({'|'.join(names)})['\"]"
    substitutions = (
        re.subn(marker_pattern, "", line) for line in metadata.requires("irrlicht") or ()
    )
    arguments = [requirement for requirement, match_count in substitutions if match_count]
    if "gtk" in names:
        # pip builds the newest match of a requirement before it reads a second one for that name.
        arguments = [item for item in arguments if not item.lower().startswith("pygobject")]
        arguments.append(select_pygobject_requirement())
    constraints_path = Path(sys.prefix, "constraints.txt")  # written by packaging/setup.sh
    if constraints_path.exists():
        arguments += ["--constraint", str(constraints_path)]
    if find_spec("pip"):
        return [
            sys.executable,
            "-I",
            "-m",
            "pip",
            "install",
            "--disable-pip-version-check",
            *arguments,
        ]
    uv = shutil.which("uv") or shutil.which("uv", path=Path.home() / ".local/bin")
    if uv:
        return [uv, "pip", "install", "--no-config", "--python", sys.executable, *arguments]
    raise CannotInstallError("neither pip nor uv is installed; install one of them")
