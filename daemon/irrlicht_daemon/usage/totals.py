"""Sums and prices the ledger's buckets. Prices apply at query time, so changes are retroactive."""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from irrlicht_daemon.sessions.rules.inputs import Totals
from irrlicht_daemon.system.git import build_unique_names
from irrlicht_daemon.usage.counting import SLOT_S
from irrlicht_daemon.usage.prices import RATE_UNITS, ModelCatalog, Rates
from irrlicht_ipc.models.sessions import Usage
from irrlicht_ipc.models.usage import (
    MAX_REQUEST_KEYS,
    Grouping,
    MissingPrice,
    RequestList,
    RequestListParams,
    UsageRow,
)

BUCKET_COLUMNS = """slot, model, band, tier, input, output, cache_read, cache_write, cache_write_1h,
    web_searches, reported_usd"""
EPSILON_USD = 1e-9
"""A smaller amount is rounding residue in a bucket whose requests have moved."""
_NON_EMPTY_SQL = (
    f"input + output + cache_read + cache_write + web_searches + reported_usd > {EPSILON_USD}"
)


@dataclass
class UsageSum:
    """A running sum of tokens and cost."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    priced_usd: float = 0
    first_at: float | None = None
    missing: dict[tuple[str, str], set[str]] = field(default_factory=dict)
    """The rates that were needed and are unknown, by model and tier."""

    @property
    def cost_usd(self) -> float | None:
        return None if self.missing else round(self.priced_usd, 6)

    def add(self, bucket: Sequence[Any], catalog: ModelCatalog) -> None:
        """Add `bucket`, a row of `BUCKET_COLUMNS`, priced by `catalog`.

        The cost that the agent reported is used if a rate is unknown, or the bucket has no tokens.
        """
        (
            slot,
            model,
            band,
            tier,
            input_tokens,
            output,
            cache_read,
            cache_write,
            cache_write_1h,
            searches,
            reported_usd,
        ) = bucket
        self.input += input_tokens
        self.output += output
        self.cache_read += cache_read
        self.cache_write += cache_write
        counts = (
            input_tokens,
            output,
            cache_read,
            cache_write - cache_write_1h,
            cache_write_1h,
            searches,
        )
        rates = catalog.get_rates(model, slot, band, tier)
        usd = 0.0
        unknown_kinds = set[str]()
        for kind, count, rate, unit in zip(Rates._fields, counts, rates, RATE_UNITS, strict=True):
            if rate is not None:
                usd += count * rate / unit
            elif count:
                unknown_kinds.add(kind)
        if reported_usd > EPSILON_USD and (unknown_kinds or not any(counts)):
            usd = reported_usd
        elif unknown_kinds:
            self.missing.setdefault((model, tier), set()).update(unknown_kinds)
        self.priced_usd += usd


def walk_ancestry(database: sqlite3.Connection, session_id: str) -> Iterator[str]:
    """Yield `session_id` and then its ancestors. Subagents can be nested."""
    query = "SELECT parent_id FROM transcripts WHERE session_id = ? AND parent_id IS NOT NULL"
    seen = set[str]()
    row = (session_id,)
    while row and row[0] not in seen:
        seen.add(row[0])
        yield row[0]
        row = database.execute(query, row).fetchone()


def compute_session_totals(
    database: sqlite3.Connection, session_id: str, catalog: ModelCatalog
) -> Totals:
    """Return the tokens and cost of `session_id`, and its cost including subagents."""
    session_tally = UsageSum()
    tree_tally = UsageSum()
    for is_session_itself, *bucket in database.execute(
        "WITH RECURSIVE family (member) AS (SELECT ?1 UNION"
        " SELECT session_id FROM transcripts JOIN family ON parent_id = member)"
        f" SELECT session_id = ?1, {BUCKET_COLUMNS}"
        " FROM transcripts JOIN buckets ON transcript = transcripts.id"
        " WHERE session_id IN family AND +path IS NOT NULL",
        [session_id],
    ):
        if is_session_itself:
            session_tally.add(bucket, catalog)
        tree_tally.add(bucket, catalog)
    tokens = (
        session_tally.input,
        session_tally.output,
        session_tally.cache_read,
        session_tally.cache_write,
    )
    priced_usd = round(session_tally.priced_usd, 6), round(tree_tally.priced_usd, 6)
    return Totals(*tokens, session_tally.cost_usd, tree_tally.cost_usd, *priced_usd)


def find_missing_prices(database: sqlite3.Connection, catalog: ModelCatalog) -> list[MissingPrice]:
    """Return the rates that the counted requests need and `catalog` lacks."""
    total = UsageSum()
    for bucket in database.execute(f"SELECT {BUCKET_COLUMNS} FROM buckets WHERE {_NON_EMPTY_SQL}"):
        total.add(bucket, catalog)
    return [
        MissingPrice(model=model, tier=tier, rates=sorted(rates, key=Rates._fields.index))
        for (model, tier), rates in sorted(total.missing.items())
    ]


_GROUP_KEY_SQL: dict[Grouping, str] = {
    "day": "date(slot, 'unixepoch', 'localtime')",
    "project": "''",
    "branch": "branch",
    "model": "model",
    "session": "session_id",
}


def compute_report(
    database: sqlite3.Connection,
    by: Grouping,
    since: float,
    catalog: ModelCatalog,
    excluded_ids: Set[str] = frozenset(),
) -> tuple[list[UsageRow], UsageRow]:
    """Return the rows since `since`, grouped by `by`, and their total.

    The top-level sessions in `excluded_ids` are left out, with their subagents.
    """
    buckets = database.execute(
        f"SELECT {_GROUP_KEY_SQL[by]}, session_id, project, folder, {BUCKET_COLUMNS}"
        " FROM buckets JOIN transcripts ON transcript = transcripts.id"
        f" WHERE slot > ? AND {_NON_EMPTY_SQL}",
        [since - SLOT_S],
    )
    return _group_buckets(database, buckets, by, catalog, excluded_ids)


def list_requests(database: sqlite3.Connection, params: RequestListParams) -> RequestList:
    """Return the page of the requests of `params.sessions` that follows `params.cursor`."""
    requests = database.execute(
        "WITH RECURSIVE family (member) AS (SELECT value FROM json_each(?1) UNION"
        " SELECT session_id FROM transcripts JOIN family ON parent_id = member)"
        " SELECT key, output FROM requests WHERE key > ?2 AND bucket IN ("
        "  SELECT buckets.id FROM transcripts JOIN buckets ON transcript = transcripts.id"
        "  WHERE session_id IN family AND +slot > ?3"
        " ) ORDER BY key LIMIT ?4",
        [
            json.dumps(params.sessions),
            _parse_key(params.cursor) if params.cursor else -(2**63),
            params.since - SLOT_S,
            MAX_REQUEST_KEYS,
        ],
    )
    output_tokens = {key.to_bytes(8, signed=True).hex(): output for key, output in requests}
    is_full = len(output_tokens) == MAX_REQUEST_KEYS
    cursor = next(reversed(output_tokens)) if is_full else None
    return RequestList(output_tokens=output_tokens, cursor=cursor)


def sum_requests(
    database: sqlite3.Connection, by: Grouping, keys: Iterable[str], catalog: ModelCatalog
) -> list[UsageRow]:
    """Return the rows of a report that has only the requests with these `keys`."""
    buckets = database.execute(
        f"SELECT {_GROUP_KEY_SQL[by]}, session_id, project, folder, slot, model, band, tier,"
        " sum(r.input), sum(r.output), sum(r.cache_read), sum(r.cache_write),"
        " sum(r.cache_write_1h), sum(r.web_searches), sum(r.reported_usd)"
        " FROM requests AS r JOIN buckets ON bucket = buckets.id"
        " JOIN transcripts ON transcript = transcripts.id"
        " WHERE r.key IN (SELECT value FROM json_each(?)) GROUP BY bucket",
        [json.dumps([_parse_key(key) for key in keys])],
    )
    rows, _ = _group_buckets(database, buckets, by, catalog, frozenset())
    return rows


def _parse_key(key: str) -> int:
    return int.from_bytes(bytes.fromhex(key), signed=True)


def _group_buckets(
    database: sqlite3.Connection,
    buckets: Iterable[Sequence[Any]],
    by: Grouping,
    catalog: ModelCatalog,
    excluded_ids: Set[str],
) -> tuple[list[UsageRow], UsageRow]:
    tallies = defaultdict[str, UsageSum](UsageSum)
    total = UsageSum()
    projects: dict[str, str] = {}
    # Projects of all time are included, so that each has the same name in every period.
    projects_query = f"SELECT DISTINCT project, folder FROM buckets WHERE {_NON_EMPTY_SQL}"
    names = {} if by in ("day", "model") else build_unique_names(database.execute(projects_query))
    get_root_id = cache(lambda session_id: [*walk_ancestry(database, session_id)][-1])
    for key, session_id, project_name, directory, *bucket in buckets:
        if excluded_ids and get_root_id(session_id) in excluded_ids:
            continue
        project = names.get((project_name, directory), project_name)
        if by == "session":
            key = get_root_id(key)
            slot = bucket[0]
            tallies[key].first_at = min(tallies[key].first_at or slot, slot)
        elif by in ("project", "branch"):
            key = f"{project}/{key}" if key else project
        tallies[key].add(bucket, catalog)
        total.add(bucket, catalog)
        if by in ("branch", "session"):
            projects.setdefault(key, project)
    rows = [_build_row(key, projects.get(key), tally) for key, tally in tallies.items()]
    return sort_rows(rows, by), _build_row(None, None, total)


def sort_rows(rows: list[UsageRow], by: Grouping) -> list[UsageRow]:
    """Return `rows` sorted by date if `by` is "day", else by descending cost."""
    if by == "day":
        return sorted(rows, key=lambda row: row.key or "")
    return sorted(rows, key=lambda row: (row.priced_usd, row.usage.output), reverse=True)


def _build_row(key: str | None, project: str | None, tally: UsageSum) -> UsageRow:
    return UsageRow(
        key=key or None,
        project=project or None,
        usage=Usage.model_validate(tally, from_attributes=True),
        cost_usd=tally.cost_usd,
        priced_usd=round(tally.priced_usd, 6),
        unpriced_models=sorted({model or "unknown" for model, _ in tally.missing}),
        first_at=tally.first_at,
    )
