"""The model price tables: the one bundled in genai-prices, and the one last fetched."""

import runpy
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any
lazy from importlib.metadata import version

from genai_prices.data_snapshot import DataSnapshot
from genai_prices.types import ModelInfo, Provider, _providers_from_raw
from pydantic import field_validator

from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.storage.state_file import StateFile


class FetchedPriceTable(StoredModel):
    """A downloaded price table, as stored in `prices.json`."""

    fetched_at: float
    package_version: Annotated[str, stored_as("beside")]
    """The version of genai-prices that was installed at `fetched_at`."""
    providers: list[dict[str, Any]]
    """In the format that genai-prices publishes."""

    @field_validator("providers")
    @classmethod
    def _validate_providers(cls, providers: list[dict[str, Any]]) -> list[dict[str, Any]]:
        _providers_from_raw(providers)
        return providers

    def build_snapshot(self) -> DataSnapshot:
        return _build_vendor_snapshot(_providers_from_raw(self.providers))


class PriceTable:
    """Look up models in `snapshots`, of which the first has precedence."""

    def __init__(self, snapshots: Sequence[DataSnapshot], fetched_at: float | None = None) -> None:
        self._snapshots = snapshots
        self.fetched_at = fetched_at
        self.find = lru_cache(maxsize=256)(self._find_model)

    def _find_model(self, model: str) -> ModelInfo | None:
        """Return the entry for `model`, also if a gateway or cloud has prefixed its name."""
        for snapshot in self._snapshots:
            for name in (model, model.rpartition("/")[2].rpartition("anthropic.")[2]):
                with suppress(LookupError):
                    return snapshot.find_provider_model(name, None, None, None)[1]
        return None


def _build_vendor_snapshot(providers: list[Provider]) -> DataSnapshot:
    return DataSnapshot(
        [provider for provider in providers if provider.model_match], from_auto_update=False
    )


_BUNDLED_SNAPSHOT = _build_vendor_snapshot(runpy.run_module("genai_prices.data")["providers"])
"""The module is run instead of imported, so that the resellers, 75% of its data, are freed.

This happens at import time, so that later imports reuse the freed memory.
"""

_active_table = PriceTable([_BUNDLED_SNAPSHOT])


def get_active_table() -> PriceTable:
    return _active_table


def make_state_file(
    state_directory: Path, report_warning: Callable[[str], None]
) -> StateFile[FetchedPriceTable]:
    return StateFile(state_directory / "prices.json", FetchedPriceTable, report_warning)


def load(state_directory: Path, report_warning: Callable[[str], None]) -> None:
    """Activate the bundled table and the one stored in `state_directory`.

    The fetched table has precedence until genai-prices is upgraded. Raise OSError, and keep the
    active table, if the file is unreadable.
    """
    global _active_table
    fetched = make_state_file(state_directory, report_warning).read()
    if not fetched:
        _active_table = PriceTable([_BUNDLED_SNAPSHOT])
    elif fetched.package_version == get_bundled_version():
        _active_table = PriceTable(
            [fetched.build_snapshot(), _BUNDLED_SNAPSHOT], fetched.fetched_at
        )
    else:
        _active_table = PriceTable(
            [_BUNDLED_SNAPSHOT, fetched.build_snapshot()], fetched.fetched_at
        )


def get_bundled_version() -> str:
    return version("genai-prices")
