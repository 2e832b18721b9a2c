"""Reads Pi's settings and model tables. Only the context windows of a provider are decoded."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from msgspec import Struct, field

from irrlicht_daemon.agents.base import Launch, is_safe_id
from irrlicht_daemon.agents.decoding import Count, Decoder, read_settings
from irrlicht_daemon.agents.session_events import ContextRule, WindowReported
from irrlicht_daemon.system.protected_directories import may_read

_CUSTOM_WINDOW = 128_000
_DEFAULT_RESERVE_TOKENS = 16_384
_TABLES = "node_modules/@earendil-works/pi-ai/dist/providers/data"


class _Reserve(Struct, rename="camel"):
    reserve_tokens: Count | None = None


class _Compaction(_Reserve, rename="camel"):
    enabled: bool | None = None
    model_overrides: dict[str, _Reserve] = {}


class _Settings(Struct, rename="camel"):
    default_model: str | None = None
    session_dir: str | None = None
    compaction: _Compaction = field(default_factory=_Compaction)


class _Model(Struct, rename="camel"):
    id: str = ""
    context_window: Count | None = None


class _Provider(Struct, rename="camel"):
    models: list[_Model] = []
    model_overrides: dict[str, _Model] = {}


class _Custom(Struct):
    providers: dict[str, _Provider] = {}


_decode_settings = Decoder(_Settings, lenient=True)
_decode_custom = Decoder(_Custom, lenient=True)
_decode_store = Decoder(dict[str, _Provider])
_decode_table = Decoder(dict[str, dict[str, _Model]])


@dataclass(frozen=True)
class _Rule(ContextRule):
    provider: str
    windows: Mapping[str, int]
    compactions: tuple[_Compaction, ...]
    """The project's settings, then the user's."""

    def compute_window(
        self, model: str, reported: WindowReported | None, listed: int | None, tokens: int
    ) -> WindowReported | None:
        size = self.windows.get(model)
        if not size and listed and listed >= tokens:
            size = listed
        if not size:
            return None
        switches = (compaction.enabled for compaction in self.compactions)
        is_enabled = next((value for value in switches if value is not None), True)
        if not is_enabled:
            return WindowReported(size)
        model_key = f"{self.provider}/{model}"
        overrides = (compaction.model_overrides.get(model_key) for compaction in self.compactions)
        reserves = (layer.reserve_tokens for layer in (*overrides, *self.compactions) if layer)
        reserve = next(
            (reserve for reserve in reserves if reserve is not None), _DEFAULT_RESERVE_TOKENS
        )
        return WindowReported(size, compacts_at=size - reserve if size > reserve else None)


def read_context_rule(home: Path, launch: Launch, provider: str) -> ContextRule:
    """Read the windows of the models of `provider`, and the session's compaction settings."""
    windows = dict(_read_bundled_windows(launch.variables.get("PATH"), provider))
    store = read_settings(home / "models-store.json", _decode_store) or {}
    for model in store.get(provider, _Provider()).models:
        if model.context_window:
            windows[model.id] = model.context_window
    custom = read_settings(home / "models.json", _decode_custom) or _Custom()
    custom_provider = custom.providers.get(provider, _Provider())
    for model in custom_provider.models:
        windows[model.id] = model.context_window or _CUSTOM_WINDOW
    for name, override in custom_provider.model_overrides.items():
        if override.context_window:
            windows[name] = override.context_window
    compactions = tuple(settings.compaction for settings in _read_layers(home, launch.cwd))
    return _Rule(provider, windows, compactions)


def read_default_model(home: Path) -> str | None:
    return next((settings.default_model for settings in _read_layers(home, None)), None)


def read_session_directory(home: Path, cwd: str | None) -> str | None:
    return next(filter(None, (settings.session_dir for settings in _read_layers(home, cwd))), None)


def _read_layers(home: Path, cwd: str | None) -> list[_Settings]:
    directories = (Path(cwd, ".pi"), home) if cwd and may_read(cwd) else (home,)
    layers = (
        read_settings(directory / "settings.json", _decode_settings) for directory in directories
    )
    return list(filter(None, layers))


def _read_bundled_windows(search_path: str | None, provider: str) -> Mapping[str, int]:
    """Return the windows bundled with the `pi` executable on the session's `search_path`."""
    program = shutil.which("pi", path=search_path) if is_safe_id(provider) else None
    if not program:
        return {}
    for directory in Path(program).resolve().parents:
        with suppress(OSError):
            table = directory / _TABLES / f"{provider}.json"
            return _read_table(table, table.stat().st_ctime_ns)
    return {}


@lru_cache(maxsize=4)
def _read_table(table: Path, changed_at: int) -> Mapping[str, int]:
    """Return the windows in `table` by model id. `changed_at` only invalidates the cache."""
    by_api = read_settings(table, _decode_table) or {}
    models = (model for api_models in by_api.values() for model in api_models.values())
    return {model.id: model.context_window for model in models if model.context_window}
