"""Context windows and prices, from the user's overrides and then from genai-prices."""

from bisect import bisect_right
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices.types import ModelInfo, TieredPrices

from irrlicht_daemon.config import ModelSettings
from irrlicht_daemon.usage import price_table
from irrlicht_daemon.usage.counting import CONTEXT_BANDS
from irrlicht_daemon.usage.price_table import PriceTable


class Rates(NamedTuple):
    """US dollars per million tokens, or per thousand searches. None means unknown."""

    input: float | None = None
    output: float | None = None
    cache_read: float | None = None
    cache_write: float | None = None
    cache_write_1h: float | None = None
    web_searches: float | None = None


RATE_UNITS = (1e6, 1e6, 1e6, 1e6, 1e6, 1e3)
PRICE_KEYS = (*(f"{kind}_mtok" for kind in Rates._fields[:-1]), "web_searches_kcount")
"""The genai-prices keys. These and the units are in the field order of `Rates`."""

_NO_OVERRIDE = ModelSettings()
_TIER_ALIASES = {"fast": "priority", "priority": "fast"}
"""OpenAI uses both names for one service tier."""


class ModelCatalog:
    """Look up a model's context window and rates. `overrides` is the `[models]` config."""

    def __init__(self, overrides: Mapping[str, ModelSettings]) -> None:
        self._overrides = overrides
        self._table = price_table.get_active_table()

    def get_context_window(self, model: str) -> int | None:
        """Return the context window of `model` in tokens, or None if it is unknown."""
        override = self._find_override(model)
        listed = self._table.find(model)
        return override.context_window or (listed.context_window if listed else None)

    def get_rates(self, model: str, at: int, band: int, tier: str) -> Rates:
        """Return the rates of `model` in `tier` at time `at`, for a context larger than `band`.

        A missing rate has no fallback: a cache read never gets the input rate, nor a tier the
        standard rate.
        """
        listed = _get_listed_rates(self._table, model, at, band, tier)
        override = self._find_override(model, tier)
        if override is _NO_OVERRIDE:
            return listed
        override_rates = {kind: getattr(override, kind) for kind in Rates._fields}
        return listed._replace(
            **{kind: usd for kind, usd in override_rates.items() if usd is not None}
        )

    def _find_override(self, model: str, tier: str = "") -> ModelSettings:
        """Return the override with the longest name that is a prefix of `model`.

        One entry thus covers all dated versions. A tier has its own entries, such as `gpt-5
        priority`.
        """
        suffix = f" {tier}" if tier else ""
        names = (
            name
            for name in self._overrides
            if name.endswith(suffix) and model.startswith(name.removesuffix(suffix))
        )
        name = max(names, key=len, default=None)
        return _NO_OVERRIDE if name is None else self._overrides[name]


@lru_cache(maxsize=1024)
def _get_listed_rates(table: PriceTable, model: str, at: int, band: int, tier: str) -> Rates:
    info = table.find(model)
    if info is None:
        return Rates()
    timestamp = datetime.fromtimestamp(at, UTC)
    prices = vars(info.get_prices(timestamp))
    if tier:  # a tier changes token prices, but not the search fee
        prices = {PRICE_KEYS[-1]: prices.get(PRICE_KEYS[-1])} | _get_tier_prices(
            info, timestamp, tier
        )
    return Rates(*(_get_band_price(prices.get(key), band) for key in PRICE_KEYS))


def _get_tier_prices(
    info: ModelInfo, timestamp: datetime, tier: str
) -> dict[str, Decimal | TieredPrices]:
    """Return the prices that `info` lists for `tier` at `timestamp`.

    `get_prices` is unsuitable: it fills gaps with standard rates, and ignores an unknown tier.
    """
    active_variants = [
        variant
        for variant in info.price_variants or ()
        if not variant.constraint or variant.constraint.active(timestamp)
    ]
    matching_variants = [
        variant for variant in active_variants if sorted(variant.when.values()) == tier.split()
    ]
    if not matching_variants:
        matching_variants = [
            variant
            for variant in active_variants
            if variant.when == {"service_tier": _TIER_ALIASES.get(tier)}
        ]
    return {
        key: price
        for variant in reversed(matching_variants)  # the first has precedence
        for key, price in vars(variant.prices).items()
        if price is not None
    }


def _get_band_price(price: Decimal | TieredPrices | None, band: int) -> float | None:
    if not isinstance(price, TieredPrices):
        return None if price is None else float(price)
    for step in price.tiers:
        if step.start > band and CONTEXT_BANDS[bisect_right(CONTEXT_BANDS, step.start) - 1] == band:
            return None  # the table has a threshold inside this band, so the rate is unknown
    applicable_prices = [step.price for step in price.tiers if step.start <= band]
    return float(applicable_prices[-1] if applicable_prices else price.base)
