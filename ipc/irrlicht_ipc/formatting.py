"""Formats sizes, durations, counts and costs in the same way as the page. Internal."""

import re
from collections.abc import Iterable

MB = 2**20
GB = 2**30
MIN_LIMIT_BYTES = 32 * MB


def format_size(amount_bytes: float) -> str:
    """Format `amount_bytes` in MB or GB."""
    # Halves are rounded up, as in JavaScript; `round` would round them to even.
    if amount_bytes < 1000 * MB:
        return f"{int(amount_bytes / MB + 0.5)} MB"
    if amount_bytes < 100 * GB:
        return f"{int(10 * amount_bytes / GB + 0.5) / 10:g} GB"
    return f"{int(amount_bytes / GB + 0.5)} GB"


def parse_size(text: str) -> int:
    """Return the bytes of a memory limit such as `4G`, `1.5 GB` or `512M`, or raise ValueError."""
    match = re.fullmatch(r"(\d{1,6}(?:\.\d{1,6})?) ?([MGT])(?:i?B)?", text, re.IGNORECASE)
    if not match:
        raise ValueError(f'{text[:40]!r} is not a size. Write it like "4G" or "512M"')
    amount_bytes = round(float(match[1]) * (MB << 10 * "MGT".index(match[2].upper())))
    if amount_bytes < MIN_LIMIT_BYTES:
        raise ValueError(f"{text!r} is too small: the minimum is {format_size(MIN_LIMIT_BYTES)}")
    return amount_bytes


def format_duration(span_s: float) -> str:
    """Format `span_s` seconds, such as "45 s", "3 min" or "2 h 10 min"."""
    minutes, seconds = divmod(max(0, int(span_s)), 60)
    hours, minutes = divmod(minutes, 60)
    days, hours = divmod(hours, 24)
    if days:
        return f"{days} d {hours} h"
    if hours:
        return f"{hours} h {minutes} min"
    return f"{minutes} min" if minutes else f"{seconds} s"


def format_count(number: int, noun: str) -> str:
    """Format `number` with the singular or plural of `noun`."""
    if number == 1:
        return f"{number:,} {noun}"
    suffix = "es" if noun.endswith("s") else "s"
    return f"{number:,} {noun}{suffix}"


def describe_gaps(messages: Iterable[str]) -> str:
    """Return the warning about the data gaps that have these `messages`."""
    return f"Incomplete data: {' '.join(messages)} Run `irrlicht doctor`."


def format_cost(total_usd: float | None, priced_usd: float | None) -> str:
    """Format `total_usd`, or if it is unknown, `priced_usd` as a lower bound."""
    if total_usd is not None:
        return "<$0.01" if 0 < total_usd < 0.01 else f"${total_usd:,.2f}"
    return f"at least ${priced_usd:,.2f}" if priced_usd and priced_usd >= 0.01 else "unknown"
