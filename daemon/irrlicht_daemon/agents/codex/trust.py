"""Checks hook trust. Codex runs a hook only if `config.toml` contains its trusted hash."""

import hashlib
import json
import re
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Any

from irrlicht_daemon.agents.hook_settings import InstalledHook
from irrlicht_daemon.core.files import read_small_file

_DEFAULT_TIMEOUT_S = 600


def read_config(home: Path) -> dict[str, Any]:
    """Return the parsed `config.toml` in `home`, or an empty dict if it is missing or invalid."""
    with suppress(ValueError, RecursionError):
        return tomllib.loads(read_small_file(home / "config.toml").decode())
    return {}


def will_run(hook: InstalledHook) -> bool:
    """Return whether `hook` is trusted and enabled in the `config.toml` next to its file."""
    event = re.sub(r"(?<=.)(?=[A-Z])", "_", hook.event).lower()
    match read_config(hook.file.parent):
        case {"features": {"hooks": False}}:
            return False
        case {"hooks": {"state": dict(states)}}:
            for file in (hook.file, hook.file.parent.resolve() / hook.file.name):
                match states.get(f"{file}:{event}:{hook.group}:{hook.index}"):
                    case {"trusted_hash": str(trusted), **rest} if trusted == _hash_hook(
                        event, hook
                    ):
                        return rest.get("enabled") is not False
    return False


def _hash_hook(event: str, hook: InstalledHook) -> str:
    """Return the hash of `hook` with its defaults applied, as compact JSON with sorted keys."""
    handler = {"timeout": _DEFAULT_TIMEOUT_S, "async": False, **hook.handler}
    timeout = handler["timeout"]
    if isinstance(timeout, float) and timeout.is_integer():
        handler["timeout"] = int(timeout)  # the installer reads every number as a float
    matcher = {} if hook.matcher is None else {"matcher": hook.matcher}
    identity = {"event_name": event, "hooks": [handler], **matcher}
    text = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"
