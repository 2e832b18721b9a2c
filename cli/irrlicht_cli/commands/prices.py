"""`irrlicht prices`: lists the missing prices, and refreshes or sets prices."""

import json
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import click

from irrlicht_cli.connection import connect
from irrlicht_cli.text import format_clock_time, to_single_line
from irrlicht_ipc import protocol
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.models.daemon import SettingParams
from irrlicht_ipc.models.usage import MAX_RATE_USD, MissingPrice, Prices

RATES = {
    "input": "a million input tokens that were not cached",
    "output": "a million output tokens",
    "cache_read": "a million tokens read from the cache",
    "cache_write": "a million tokens written to the cache",
    "cache_write_1h": "a million tokens written to the one-hour cache",
    "web_searches": "a thousand web searches",
}
REQUIRED_RATES = ("input", "output", "cache_read")
MIN_RATE_USD = 0.001
"""A lower rate is probably the price of a single token, which many price tables list."""


@click.group("prices", invoke_without_command=True)
@click.option("--json", "as_json", is_flag=True, help="Print the list as JSON.")
@click.pass_context
def prices_command(ctx: click.Context, as_json: bool) -> None:
    """List the models that were used and have no price. A new price also applies to past usage."""
    if ctx.invoked_subcommand is None:
        with connect() as client:
            prices = client.call(protocol.PRICES_GET)
        click.echo(
            prices.model_dump_json(indent=2) if as_json else "\n".join(_format_prices(prices))
        )


@prices_command.command("refresh")
@click.option("--url", metavar="URL", help="Download the table from this mirror.")
def refresh_prices(url: str | None) -> None:
    """Download the current price table of genai-prices. Irrlicht never downloads it on its own."""
    module = "irrlicht_daemon.usage.price_refresh"
    command = [sys.executable, "-P", "-m", module, *filter(None, [url])]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode:
        cause = to_single_line(result.stderr.strip().rpartition("\n")[2])
        raise click.ClickException(f"{cause}\nThe prices stay as they were.")
    click.echo(f"Stored the prices of {result.stdout.strip()} models.")
    with suppress(DaemonUnavailableError), Client() as client:  # else it loads them at startup
        try:
            click.echo("\n".join(_format_missing_prices(client.call(protocol.PRICES_RELOAD))))
        except protocol.RpcError as error:
            raise click.ClickException("to use them, run `irrlicht daemon restart`.") from error


def _parse_rate(text: str) -> float:
    with suppress(ValueError):
        usd = float(text)
        if usd == 0 or MIN_RATE_USD <= usd <= MAX_RATE_USD:
            return usd
    raise click.BadParameter(
        f"{text!r} is not 0 or a number from {MIN_RATE_USD} to {MAX_RATE_USD}. "
        "Give US dollars for a million tokens, or for a thousand searches."
    )


def _format_option(rate: str) -> str:
    return f"--{rate.replace('_', '-')}"


def _add_rate_options(command: Callable[..., None]) -> Callable[..., None]:
    for rate, unit in reversed(RATES.items()):
        settings: dict[str, Any] = {
            "type": _parse_rate,
            "metavar": "USD",
            "required": rate in REQUIRED_RATES,
        }
        command = click.option(_format_option(rate), help=f"Set the price of {unit}.", **settings)(
            command
        )
    return command


@prices_command.command("set")
@click.argument("model")
@click.option(
    "--tier", default="", help="Set the prices only for this tier, such as fast or priority."
)
@_add_rate_options
@click.option("--force", is_flag=True, help="Accept rates that look swapped.")
def set_prices(model: str, tier: str, force: bool, **rates: float | None) -> None:
    """Set the prices of the models whose names start with MODEL.

    You must give every rate that is missing for MODEL. `irrlicht prices` lists them.
    """
    usd_by_rate = {rate: usd for rate, usd in rates.items() if usd is not None}
    tier = " ".join(sorted(tier.lower().split()))
    if not model.strip():
        raise click.UsageError("MODEL must not be empty.")
    if not force and not usd_by_rate["cache_read"] <= usd_by_rate["input"] <= usd_by_rate["output"]:
        raise click.UsageError(
            "a cache read usually costs less than input, and input less than output. "
            "If these rates are right, add --force."
        )
    with connect() as client:
        missing = client.call(protocol.PRICES_GET).missing
        matching = [
            price for price in missing if price.model.startswith(model) and price.tier == tier
        ]
        needed_rates = {rate for price in matching for rate in price.rates}
        omitted_rates = [rate for rate in RATES if rate in needed_rates and rate not in usd_by_rate]
        if omitted_rates:
            options = " and ".join(map(_format_option, omitted_rates))
            raise click.UsageError(
                f"{to_single_line(model)} was also billed at other rates. Add {options}."
            )
        name = f"{model} {tier}".strip()
        for rate, usd in usd_by_rate.items():
            key = f"models.{json.dumps(name, ensure_ascii=False)}.{rate}"
            client.call(protocol.CONFIG_SET, SettingParams(key=key, value=usd))
        click.echo(f"Models whose names start with {_format_model(model, tier)} now cost:")
        for rate, unit in RATES.items():
            if rate in usd_by_rate:
                click.echo(f"  ${usd_by_rate[rate]:g} for {unit}")
        click.echo("\n".join(_format_missing_prices(client.call(protocol.PRICES_GET))))


def _format_prices(prices: Prices) -> Iterator[str]:
    fetch_date = prices.fetched_at and format_clock_time(prices.fetched_at, "%Y-%m-%d")
    yield f"Prices are from genai-prices {prices.bundled_version}" + (
        f" and the table fetched on {fetch_date}." if fetch_date else "."
    )
    yield from _format_missing_prices(prices)


def _format_missing_prices(prices: Prices) -> Iterator[str]:
    if not prices.missing:
        yield "All that was counted has a price."
        return
    yield "\nNo price is known for:"
    for price in prices.missing:
        yield (
            f"  {_format_model(price.model, price.tier)}:"
            f" {', '.join(price.rates).replace('_', ' ')}"
        )
    yield "\n`irrlicht prices refresh` fetches the current table. Or name the rates yourself:"
    yield from (f"  {_format_set_command(price)}" for price in prices.missing if price.model)


def _format_model(model: str, tier: str) -> str:
    return to_single_line((model or "an unnamed model") + (f" ({tier})" if tier else ""))


def _format_set_command(missing: MissingPrice) -> str:
    tier = ["--tier", missing.tier] if missing.tier else []
    rates = (
        f"{_format_option(rate)} USD" for rate in RATES if rate in (*REQUIRED_RATES, *missing.rates)
    )
    return to_single_line(
        f"irrlicht prices set {shlex.join([missing.model, *tier])} {' '.join(rates)}"
    )
