"""Fetches, checks and stores the price table. Only `irrlicht prices refresh` starts this process.

Usage: `price_refresh [URL]`. It prints the number of models.
"""

import json
import re
import sys
import time
from decimal import Decimal
from typing import Any

import httpx2
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices
from genai_prices.update_prices import DEFAULT_UPDATE_URL

from irrlicht_daemon.storage.state_file import MAX_BYTES
from irrlicht_daemon.usage import price_table
from irrlicht_daemon.usage.prices import PRICE_KEYS
from irrlicht_ipc.models.usage import MAX_RATE_USD
from irrlicht_ipc.paths import Paths, make_private_directory

TIMEOUT_S = 30
_PROVIDER_KEYS = ("id", "name", "api_pattern", "model_match", "fallback_model_providers")
_MODEL_KEYS = ("id", "match", "context_window", "prices", "price_variants")


def download(url: str) -> bytes:
    """Return the body at `url`. Raise HTTPError on a bad status, or a size or time overrun."""
    body = bytearray()
    deadline = time.monotonic() + 2 * TIMEOUT_S
    with httpx2.stream("GET", url, timeout=TIMEOUT_S, follow_redirects=True) as response:
        if response.status_code != 200:
            raise httpx2.HTTPError(f"the server returned HTTP status {response.status_code}")
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > MAX_BYTES or time.monotonic() > deadline:
                raise httpx2.HTTPError("the response is too large or too slow")
    return bytes(body)


def parse_price_table(body: bytes) -> tuple[price_table.FetchedPriceTable, int]:
    """Validate the downloaded `body`. Return the table of model vendors, and its model count."""
    published = json.loads(body)
    providers = published["providers"] if isinstance(published, dict) else published
    vendors = []
    for provider in providers:
        if provider.get("model_match"):
            entries = [_select_keys(_MODEL_KEYS, entry) for entry in provider["models"]]
            vendors.append(_select_keys(_PROVIDER_KEYS, provider) | {"models": entries})
    version = price_table.get_bundled_version()
    fetched = price_table.FetchedPriceTable(
        fetched_at=time.time(), package_version=version, providers=vendors
    )
    parsed = fetched.build_snapshot().providers
    models = [model for provider in parsed for model in provider.models]
    if not models:
        raise ValueError("it lists no models")
    _compile_patterns(vendors)
    for model in models:
        _validate_model(model)
    return fetched, len(models)


def _select_keys(keys: tuple[str, ...], table: dict[str, Any]) -> dict[str, Any]:
    return {key: table[key] for key in keys if key in table}


def _compile_patterns(value: object) -> None:
    """Compile every regex in `value` to validate it, since genai-prices compiles them lazily."""
    if isinstance(value, dict):
        re.compile(value.get("regex", ""))
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _compile_patterns(item)


def _validate_model(model: ModelInfo) -> None:
    dated_prices = model.prices
    price_lists = (
        [dated_prices]
        if isinstance(dated_prices, ModelPrice)
        else [entry.prices for entry in dated_prices]
    )
    if not price_lists or (model.context_window or 0) < 0:
        raise ValueError(f"the entry for {model.id} is incomplete")
    for prices in (*price_lists, *(variant.prices for variant in model.price_variants or ())):
        for price in map(vars(prices).get, PRICE_KEYS):
            if not all(0 <= usd <= MAX_RATE_USD for usd in _list_tier_prices(price)):
                raise ValueError(f"a price of {model.id} is out of bounds")


def _list_tier_prices(price: Decimal | TieredPrices | None) -> list[Decimal]:
    if isinstance(price, TieredPrices):
        return [price.base, *(tier.price for tier in price.tiers)]
    return [] if price is None else [price]


def main() -> None:
    url = sys.argv[1] if sys.argv[1:] else DEFAULT_UPDATE_URL
    state_directory = Paths.from_environment().state
    try:
        body = download(url)
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        sys.exit(f"cannot fetch {url}: {error}")
    try:
        fetched, model_count = parse_price_table(body)
    except (ValueError, TypeError, LookupError, AttributeError, RecursionError, re.error) as error:
        sys.exit(f"{url} gave no usable price table: {str(error).splitlines()[0]}")
    try:
        make_private_directory(state_directory)
        price_table.make_state_file(state_directory, print).write(fetched)
    except OSError as error:
        sys.exit(f"cannot store the price table: {error}")
    print(model_count)


if __name__ == "__main__":
    main()
