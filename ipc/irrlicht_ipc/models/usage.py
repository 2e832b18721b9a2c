"""Spend and quota."""

from typing import Annotated, Literal

from pydantic import Field

from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.sessions import Usage

Grouping = Literal["day", "project", "branch", "model", "session"]

MAX_RATE_USD = 5000
"""The highest accepted price of a million tokens, far above that of any provider."""


MAX_REQUEST_KEYS = 10_000
"""The maximum number of request keys in one call or result."""

RequestKey = Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
"""A hash that is the same on every machine that has the request."""


class UsageParams(Params):
    by: Grouping = "day"
    since: float = 0
    """Rounded down to a quarter hour."""
    days: int | None = Field(default=None, ge=1, le=9999)
    """Overrides `since`: a number of days that ends today, in the daemon's time zone."""
    first_day: str | None = Field(default=None, pattern=r"^\d{4}-\d\d-\d\d$")
    """Overrides `since` and `days`: the first date, in the daemon's time zone."""
    without: list[str] = []
    """Sessions to leave out, with their subagents."""


class RequestListParams(Params):
    sessions: list[str]
    """Each with its subagents."""
    since: float = 0
    cursor: RequestKey | None = None


class RequestList(Model):
    output_tokens: dict[RequestKey, int]
    """The output tokens of each request. A copy that was made in mid-reply has fewer."""
    cursor: RequestKey | None
    """For the next call; null after the last request."""


class RequestSumParams(Params):
    by: Grouping = "day"
    keys: list[RequestKey] = Field(max_length=MAX_REQUEST_KEYS)


class UsageRow(Model):
    key: str | None
    """A local date, a project, `project/branch`, a model, or a session with its subagents."""
    project: str | None = None
    """By branch or session: the project that it belongs to."""
    usage: Usage
    cost_usd: float | None
    """An estimate at API prices; null if any part of it has no known price, or in a gap."""
    priced_usd: float
    """The part that has a price."""
    unpriced_models: list[str]
    first_at: float | None = None
    """By session: the quarter hour of its first request in the period."""


class UsageRows(Model):
    rows: list[UsageRow]


class Backfill(Model):
    """The counting of earlier transcripts. Until it is complete, a report lacks some."""

    complete: bool
    done_bytes: int
    total_bytes: int
    unreadable: list[str] = []
    """Some of the directories and files that could not be read. With any, it is not complete."""


class UsageReport(Model):
    rows: list[UsageRow]
    """By day: in order. Otherwise the most expensive first."""
    total: UsageRow
    backfill: Backfill
    since: float = 0
    """When the period starts."""
    today: str = ""
    """The daemon's date."""
    first_day: str | None = None
    """The date on which the period starts, if it was asked for in days."""
    hosts: list[UsageRow] = []
    """Each other host's part of the total, with its name as the key."""
    missing_hosts: list[str] = []
    """The hosts that did not respond, and so are not counted."""
    gaps: list[DataGap] = []
    """The gaps of the kind `cost`. With any, the report is incomplete and has only lower bounds."""


class MissingPrice(Model):
    model: str
    tier: str
    """Price modifiers, such as `fast` or a region; empty for the standard."""
    rates: list[str]
    """The missing rates, named as in the config."""


class Prices(Model):
    bundled_version: str
    """The version of genai-prices."""
    fetched_at: float | None
    """When the user last fetched its table."""
    missing: list[MissingPrice]


class Quota(Model):
    """As a provider reported it. It is dropped at its reset, and never estimated."""

    adapter: str
    profile: str | None
    """The agent's config directory, since each may have an account of its own."""
    window: Literal["five_hour", "weekly"]
    used_pct: float
    resets_at: float
    reported_at: float


class QuotaList(Model):
    quotas: list[Quota]
