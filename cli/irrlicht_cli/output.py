"""Prints a result as JSON, or as tables whose cells are never parsed as rich markup."""

from collections.abc import Iterable

import click
from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from irrlicht_cli.text import to_single_line
from irrlicht_ipc.formatting import format_size
from irrlicht_ipc.models.base import Model

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def format_growth_rate(amount_bytes: int, time_unit: str) -> str:
    """Format `amount_bytes` per `time_unit` with its sign, or as "steady" below 1 MB."""
    sign = "+" if amount_bytes > 0 else "-"
    return (
        f"{sign}{format_size(abs(amount_bytes))}/{time_unit}"
        if abs(amount_bytes) >= 2**20
        else "steady"
    )


def make_cell(text: str, style: str = "") -> Text:
    """Return a cell for untrusted `text`. rich would parse a bare string as markup."""
    return Text(to_single_line(text), style)


def make_truncated_cell(text: str, style: str = "") -> Text:
    """Return a cell for untrusted `text` that is truncated instead of wrapped."""
    return Text(to_single_line(text), style, no_wrap=True, overflow="ellipsis")


def format_pid(pid: int | None, host: str | None) -> str:
    """Format `pid` as an argument of `irrlicht stop`, where a bare number is a local process."""
    return f"{pid}@{host}" if host else str(pid)


def make_table(*headings: str) -> Table:
    """Return a borderless table with a column for each of `headings`.

    The prefix `>` aligns a column to the right. The prefix `*` lets it wrap to fit the others.
    """
    table = Table(box=None, pad_edge=False, header_style="dim")
    for heading in headings:
        table.add_column(
            heading.lstrip(">*"),
            justify="right" if heading.startswith(">") else "left",
            no_wrap=not heading.startswith("*"),
            overflow="fold",
        )
    return table


def print_blocks(*blocks: RenderableType) -> None:
    """Print `blocks`, separated by empty lines."""
    console = Console(highlight=False)
    for index, block in enumerate(blocks):
        console.line(bool(index))
        console.print(block)


def print_result(result: Model, as_json: bool, blocks: Iterable[RenderableType]) -> None:
    """Print `result` as JSON if `as_json` is true, and `blocks` otherwise."""
    if as_json:
        click.echo(result.model_dump_json(indent=2))
    else:
        print_blocks(*blocks)
