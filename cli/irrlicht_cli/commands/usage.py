"""`irrlicht usage`: the history of tokens and cost, and the quotas."""

import json
import re
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import get_args

import click
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from irrlicht_cli.connection import connect, get_agent_labels
from irrlicht_cli.output import make_cell, make_table, print_blocks
from irrlicht_cli.session_table import shorten_session_id
from irrlicht_cli.text import format_clock_time, format_percent, to_single_line
from irrlicht_ipc import protocol
from irrlicht_ipc.formatting import describe_gaps, format_cost, format_duration
from irrlicht_ipc.models.usage import Grouping, Quota, UsageParams, UsageReport, UsageRow

WINDOWS = {"five_hour": "five-hour", "weekly": "weekly"}


def parse_period(text: str) -> UsageParams:
    """Parse `--since`: a date, `today`, or a number of days that ends today, such as `7d`.

    The daemon determines when a day starts.
    """
    match = re.fullmatch(r"([1-9]\d{0,3})d", "1d" if text == "today" else text)
    if match:
        return UsageParams(days=int(match[1]))
    try:
        return UsageParams(first_day=date.fromisoformat(text).isoformat())
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a date (2026-03-01), a number of days (7d) or `today`."
        ) from None


@click.command("usage")
@click.option(
    "--by",
    type=click.Choice(get_args(Grouping)),
    default="day",
    show_default=True,
    help="Group the usage by this.",
)
@click.option(
    "--since",
    type=parse_period,
    metavar="DATE|7d|today",
    help="Start at this day, in the daemon's time zone. 7d is today and the six days before.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report and the quotas as JSON.")
def usage_command(by: Grouping, since: UsageParams | None, as_json: bool) -> None:
    """Show tokens and their estimated cost at API prices, then the current quotas."""
    params = (since or UsageParams()).model_copy(update={"by": by})
    with connect() as client:
        report = client.call(protocol.USAGE_REPORT, params)
        quotas = client.call(protocol.QUOTA_LIST)
        labels = get_agent_labels(client)
        settings = client.call(protocol.CONFIG_GET)
    if as_json:
        click.echo(json.dumps(report.model_dump() | quotas.model_dump(), indent=2))
        return
    costs = bool(settings.config["ui"]["show_costs"])
    print_blocks(Group(*render_usage_report(report, by, costs=costs)))
    if quotas.quotas:
        click.echo()
        print_blocks(render_quotas(quotas.quotas, labels, time.time()))


def render_usage_report(
    report: UsageReport, by: Grouping, *, costs: bool
) -> Iterator[RenderableType]:
    """Yield the usage table of `report` and its warnings. Show costs only if `costs` is true."""
    since = f" since {report.first_day}" if report.first_day else ""
    if report.rows:
        note = " Costs are an estimate at API prices." if costs else ""
        yield Text(f"Tokens by {by}{since}.{note}\n")
        yield _render_usage_table(report, by, costs=costs)
    elif report.gaps:
        yield Text(f"The usage{since} is unknown.")
    else:
        yield Text(f"No usage is recorded{since}.")
    if report.gaps:
        warning = describe_gaps(gap.message for gap in report.gaps)
        yield Text(f"\n{to_single_line(warning)}", "yellow")
    if report.missing_hosts:
        yield Text(
            f"\nNot counted, because the host did not respond: {', '.join(report.missing_hosts)}",
            "yellow",
        )
    backfill = report.backfill
    if backfill.unreadable:
        names = ", ".join(map(to_single_line, backfill.unreadable))
        yield Text(f"\nNot counted, because it cannot be read: {names}", "yellow")
    elif not backfill.complete and not report.gaps:
        progress = ""
        if backfill.total_bytes:
            progress = f" ({100 * backfill.done_bytes // backfill.total_bytes}% done)"
        yield Text(f"\nEarlier transcripts are still being counted{progress}.", "yellow")
    if costs and report.total.unpriced_models:
        yield _render_price_hint(report.total.unpriced_models)


def render_quotas(quotas: Sequence[Quota], labels: Mapping[str, str], now: float) -> Table:
    table = make_table("*QUOTA", "WINDOW", ">USED", "RESETS", "REPORTED")
    account_counts = Counter(
        adapter for adapter, _ in {(quota.adapter, quota.profile) for quota in quotas}
    )
    for quota in quotas:
        name = labels.get(quota.adapter, quota.adapter)
        if account_counts[quota.adapter] > 1 and quota.profile:
            name += f" ({quota.profile})"
        table.add_row(
            make_cell(name),
            WINDOWS[quota.window],
            format_percent(quota.used_pct),
            (
                f"in {format_duration(quota.resets_at - now)},"
                f" {format_clock_time(quota.resets_at, '%a %H:%M')}"
            ),
            f"{format_duration(now - quota.reported_at)} ago",
        )
    return table


def _render_usage_table(report: UsageReport, by: Grouping, *, costs: bool) -> Table:
    headings = [f"*{by.upper()}", ">INPUT", ">OUTPUT", ">CACHE RD", ">CACHE WR"]
    if costs:
        headings.append(">COST")
    table = make_table(*headings)

    def add_row(label: str, row: UsageRow, style: str = "") -> None:
        usage = row.usage
        counts = map(
            _format_token_count, (usage.input, usage.output, usage.cache_read, usage.cache_write)
        )
        cells = list(counts)
        if costs:
            cells.append(
                format_cost(row.cost_usd if report.backfill.complete else None, row.priced_usd)
            )
        table.add_row(make_cell(label), *cells, style=style)

    for row in report.rows:
        label = row.key or "unknown"
        if by == "session":
            similar_ids = [
                other.key for other in report.rows if other.key and other.key[:8] == label[:8]
            ]
            label = f"{shorten_session_id(label, similar_ids)} {row.project or ''}"
        add_row(label, row)
    add_row("Total", report.total, "bold")
    for row in report.hosts:
        add_row(f"  on {row.key}", row, "dim")
    return table


def _format_token_count(count: int) -> str:
    for unit, factor in (("B", 10**9), ("M", 10**6), ("K", 10**3)):
        if count >= factor * 0.99995:  # So that 999,999 is not rounded to 1000.0K.
            return f"{count / factor:.1f}{unit}"
    return str(count)


def _render_price_hint(models: Sequence[str]) -> Text:
    return Text(
        f"\nA price is missing for {', '.join(map(to_single_line, models))}.\n"
        "`irrlicht prices refresh` fetches current prices; `irrlicht prices` lists the gaps."
    )
