"""Derives Claude Code's context window from its settings, as its `/context` command shows it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from irrlicht_daemon.agents.base import Launch
from irrlicht_daemon.agents.decoding import Decoder, read_settings
from irrlicht_daemon.agents.session_events import ContextRule, WindowReported
from irrlicht_daemon.system.protected_directories import may_read

VARIABLES = (
    "ANTHROPIC_MODEL",
    "CLAUDE_AUTOCOMPACT_PCT_OVERRIDE",
    "CLAUDE_CODE_AUTO_COMPACT_WINDOW",
    "CLAUDE_CODE_DISABLE_1M_CONTEXT",
    "CLAUDE_CODE_MAX_CONTEXT_TOKENS",
    "DISABLE_AUTO_COMPACT",
    "DISABLE_COMPACT",
)

_MIN_WINDOW = 100_000
_STANDARD_WINDOW = 200_000
_AUTO_WINDOW = 400_000
_LARGE_WINDOW = 1_000_000
_SUMMARY_RESERVE_TOKENS = 20_000
_MARGIN_TOKENS = 13_000
_LARGE_SINCE = (4, 7)
_MANAGED_SETTINGS_PATHS = (
    Path("/etc/claude-code/managed-settings.json"),
    Path("/Library/Application Support/ClaudeCode/managed-settings.json"),
)
_MODEL = re.compile(r"claude-(?:([a-z]+)-)?(\d{1,2})(?:[-.](\d{1,2}))?(?!\d)")


class _ModelSettings(Struct, rename="camel"):
    auto_compact_window: int | str | None = None


class _Settings(_ModelSettings, rename="camel"):
    auto_compact_enabled: bool | None = None
    model: str | None = None
    model_settings: dict[str, _ModelSettings] = {}
    env: dict[str, object] = {}


_decode_settings = Decoder(_Settings, lenient=True)


@dataclass(frozen=True)
class _Rule(ContextRule):
    settings: tuple[_Settings, ...]
    """In descending order of precedence."""
    variables: Mapping[str, str]
    requested_model: str
    """The model name that the user configured. Transcripts omit its `[1m]` suffix."""

    def compute_window(
        self, model: str, reported: WindowReported | None, listed: int | None, tokens: int
    ) -> WindowReported | None:
        size = reported.tokens if reported else self._get_model_window(model, listed, tokens)
        if not size or (size < tokens and not reported):
            return None
        if not self._is_compaction_enabled():
            return WindowReported(size)
        threshold_pct = _parse_number(self.variables.get("CLAUDE_AUTOCOMPACT_PCT_OVERRIDE"))
        is_auto = size == _LARGE_WINDOW and _has_large_window(model) and not threshold_pct
        limit = self._get_configured_window(model) or (_AUTO_WINDOW if is_auto else size)
        if tokens <= limit:  # otherwise an unknown setting has raised the limit
            size = min(size, limit)
        compacts_at = size - _SUMMARY_RESERVE_TOKENS - _MARGIN_TOKENS
        if threshold_pct:
            compacts_at = min(
                compacts_at, int((size - _SUMMARY_RESERVE_TOKENS) * threshold_pct / 100)
            )
        return WindowReported(size, compacts_at=compacts_at if compacts_at > 0 else None)

    def _get_model_window(self, model: str, listed: int | None, tokens: int) -> int | None:
        match = _MODEL.search(model)
        if not match:
            return (
                int(_parse_number(self.variables.get("CLAUDE_CODE_MAX_CONTEXT_TOKENS"))) or listed
            )
        if listed not in (None, _STANDARD_WINDOW, _LARGE_WINDOW):
            return listed
        if self._is_set("CLAUDE_CODE_DISABLE_1M_CONTEXT"):
            return _STANDARD_WINDOW
        is_requested = (
            self.requested_model.endswith("[1m]") and (match[1] or "?") in self.requested_model
        )
        exceeds_standard = listed == _LARGE_WINDOW and tokens > _STANDARD_WINDOW
        return (
            _LARGE_WINDOW
            if _has_large_window(model) or is_requested or exceeds_standard
            else _STANDARD_WINDOW
        )

    def _is_compaction_enabled(self) -> bool:
        values = (settings.auto_compact_enabled for settings in self.settings)
        is_enabled = next((value for value in values if value is not None), True)
        switches = ("DISABLE_AUTO_COMPACT", "DISABLE_COMPACT")
        return is_enabled and not any(map(self._is_set, switches))

    def _get_configured_window(self, model: str) -> int | None:
        """Return the configured window, or None. `auto` gives None, and overrides later files."""
        size = _parse_number(self.variables.get("CLAUDE_CODE_AUTO_COMPACT_WINDOW"))
        if size:
            return max(_MIN_WINDOW, int(size))
        for settings in self.settings:
            overrides = (
                override
                for name, override in settings.model_settings.items()
                if _is_same_model(name, model)
            )
            for candidate in (*overrides, settings):
                if candidate.auto_compact_window is not None:
                    size = _parse_number(str(candidate.auto_compact_window))
                    return int(size) if size >= _MIN_WINDOW else None
        return None

    def _is_set(self, variable: str) -> bool:
        return self.variables.get(variable, "").lower() in ("1", "true", "yes", "on")


def read_rule(home: Path, launch: Launch) -> ContextRule:
    """Read the managed, project and user settings of the session started with `launch`."""
    paths = list(_MANAGED_SETTINGS_PATHS)
    if launch.cwd and may_read(launch.cwd):
        paths.append(Path(launch.cwd, ".claude", "settings.local.json"))
        paths.append(Path(launch.cwd, ".claude", "settings.json"))
    paths.append(home / "settings.json")
    layers = list(filter(None, (read_settings(path, _decode_settings) for path in paths)))
    variables = dict(launch.variables)
    for settings in reversed(layers):
        variables |= {name: str(settings.env[name]) for name in VARIABLES if name in settings.env}
        settings.env = {}  # it may contain API keys
    models = [launch.get_option("--model"), variables.get("ANTHROPIC_MODEL")]
    models += (settings.model for settings in layers)
    return _Rule(tuple(layers), variables, next(filter(None, models), "").lower())


def _has_large_window(model: str) -> bool:
    """Return whether `model` has the large window by default."""
    match = _MODEL.search(model)
    return match is not None and (int(match[2]), int(match[3] or 0)) >= _LARGE_SINCE


def _is_same_model(name: str, model: str) -> bool:
    """Return whether `name` denotes `model`, including its dated, Bedrock and Vertex ids."""
    name_match, model_match = _MODEL.search(name), _MODEL.search(model)
    return (
        name_match.groups() == model_match.groups() if name_match and model_match else name == model
    )


def _parse_number(text: str | None) -> float:
    """Parse a number such as `250000`, `300k` or `1m`. Return 0 if `text` is invalid."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d{1,9})?)([km]?)", (text or "").strip().lower())
    return float(match[1]) * {"": 1, "k": 1000, "m": 1_000_000}[match[2]] if match else 0
