"""One usage report of all hosts, in which a request that several of them have counts once.

1. Every machine lists its sessions. Of identical copies of a session, the first is kept.
2. Sessions on two machines can share requests if they have the same id or, as a resumed copy has,
   the same start. These are left out of each machine's report, and their requests are listed.
3. Each of those requests is assigned to one machine, which adds it up.

Release 0.2 cannot list requests. If it has a copy of a session, the largest copy is kept.
"""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import batched
from typing import Any

import trio

from irrlicht_daemon.remote_hosts.host_client import HostClient
from irrlicht_daemon.server.rpc import Caller, Dispatcher
from irrlicht_daemon.usage.totals import sort_rows
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.sessions import Usage
from irrlicht_ipc.models.usage import (
    MAX_REQUEST_KEYS,
    Grouping,
    RequestListParams,
    RequestSumParams,
    UsageParams,
    UsageReport,
    UsageRow,
)
from irrlicht_ipc.protocol import Method, RpcError

STEP_TIMEOUT_S = 3


@dataclass(eq=False)
class _Machine:
    """One machine's part of a report."""

    client: HostClient | None
    """None for this machine."""
    rpc: Dispatcher
    caller: Caller
    since: float
    sessions: dict[str, UsageRow] = field(default_factory=dict)
    duplicate_ids: set[str] = field(default_factory=set)
    """Sessions that another machine counts."""
    overlapping_ids: set[str] = field(default_factory=set)
    """Sessions that are counted request by request."""
    output_tokens: dict[str, int] = field(default_factory=dict)
    """Of the requests of `overlapping_ids`, by key."""
    report: UsageReport = field(init=False)

    async def call[R: Model](self, method: Method[Any, R], params: Params) -> R:
        if self.client:
            return await self.client.call(method, params)
        return await self.rpc.call_local(method, params, self.caller)

    async def list_sessions(self, without: list[str]) -> None:
        params = UsageParams(by="session", since=self.since, without=without)
        report = await self.call(protocol.USAGE_REPORT, params)
        self.sessions = {row.key: row for row in report.rows if row.key}

    async def list_requests(self) -> None:
        params = RequestListParams(sessions=sorted(self.overlapping_ids), since=self.since)
        while params.sessions:
            page = await self.call(protocol.USAGE_LIST_REQUESTS, params)
            self.output_tokens |= page.output_tokens
            if not page.cursor:
                return
            params = params.model_copy(update={"cursor": page.cursor})

    async def fetch_report(self, params: UsageParams, local_report: UsageReport) -> None:
        """Set `report`. `local_report` is this machine's report with nothing left out."""
        excluded_ids = self.duplicate_ids | self.overlapping_ids
        report = local_report
        if self.client or excluded_ids:
            without = [*params.without, *excluded_ids]
            remainder = UsageParams(by=params.by, since=self.since, without=without)
            report = await self.call(protocol.USAGE_REPORT, remainder)
        added_rows: list[UsageRow] = []
        for keys in batched(self.output_tokens, MAX_REQUEST_KEYS, strict=False):
            assigned = RequestSumParams(by=params.by, keys=list(keys))
            added_rows += (await self.call(protocol.USAGE_SUM_REQUESTS, assigned)).rows
        if report.gaps:
            added_rows = [row.model_copy(update={"cost_usd": None}) for row in added_rows]
        total = _sum_rows(None, [report.total, *added_rows])
        self.report = report.model_copy(update={"rows": report.rows + added_rows, "total": total})


async def build_combined_report(
    rpc: Dispatcher, params: UsageParams, caller: Caller, clients: Sequence[HostClient]
) -> UsageReport:
    """Return the report of this machine and of the `clients` that answer in time."""
    local_report = await rpc.call_local(protocol.USAGE_REPORT, params, caller)
    machines = [_Machine(client, rpc, caller, local_report.since) for client in (None, *clients)]
    machines = await _run_step(machines, partial(_Machine.list_sessions, without=params.without))
    while True:
        _mark_duplicates(machines)
        _mark_overlaps(machines)
        responsive = await _run_step(machines, _Machine.list_requests)
        _assign_requests(responsive)
        fetch_report = partial(_Machine.fetch_report, params=params, local_report=local_report)
        responsive = await _run_step(responsive, fetch_report)
        if responsive == machines:
            return _merge_reports(local_report, params.by, machines, clients)
        # A host has failed, and the others may have left requests to it.
        machines = [
            _Machine(machine.client, rpc, caller, local_report.since, machine.sessions)
            for machine in responsive
        ]


async def _run_step(
    machines: Sequence[_Machine], step: Callable[[_Machine], Awaitable[None]]
) -> list[_Machine]:
    """Run `step` on `machines`, and return those that completed it. The first must complete it."""
    local, *hosts = machines
    await step(local)
    completed = set[_Machine]()

    async def run_on_host(host: _Machine) -> None:
        with suppress(RpcError), trio.move_on_after(STEP_TIMEOUT_S):
            await step(host)
            completed.add(host)

    async with trio.open_nursery() as nursery:
        for host in hosts:
            nursery.start_soon(run_on_host, host)
    return [local, *(host for host in hosts if host in completed)]


def _mark_duplicates(machines: Sequence[_Machine]) -> None:
    copies_by_id = defaultdict[str, dict[_Machine, UsageRow]](dict)
    for machine in machines:
        for session_id, row in machine.sessions.items():
            copies_by_id[session_id][machine] = row
    for session_id, copies in copies_by_id.items():
        if len(copies) == 1:
            continue
        has_old_release = any(row.first_at is None for row in copies.values())
        distinct_usages: list[Usage] = []
        for machine, row in sorted(copies.items(), key=lambda copy: -_count_tokens(copy[1])):
            if row.usage in distinct_usages or (distinct_usages and has_old_release):
                machine.duplicate_ids.add(session_id)
            else:
                distinct_usages.append(row.usage)


def _mark_overlaps(machines: Sequence[_Machine]) -> None:
    groups = defaultdict[str | float, list[tuple[_Machine, str]]](list)
    for machine in machines:
        for session_id, row in machine.sessions.items():
            if row.first_at is not None and session_id not in machine.duplicate_ids:
                groups[session_id].append((machine, session_id))
                groups[row.first_at].append((machine, session_id))
    for group in groups.values():
        if len({machine for machine, _ in group}) > 1:
            for machine, session_id in group:
                machine.overlapping_ids.add(session_id)


def _assign_requests(machines: Sequence[_Machine]) -> None:
    """Keep each request only in the `output_tokens` of the first machine that has all of it."""
    owners: dict[str, _Machine] = {}
    for machine in machines:
        for key, output in list(machine.output_tokens.items()):
            owner = owners.setdefault(key, machine)
            if output > owner.output_tokens[key]:
                del owner.output_tokens[key]
                owners[key] = machine
            elif owner is not machine:
                del machine.output_tokens[key]


def _merge_reports(
    local_report: UsageReport,
    by: Grouping,
    machines: Sequence[_Machine],
    clients: Sequence[HostClient],
) -> UsageReport:
    rows_by_key = defaultdict[str | None, list[UsageRow]](list)
    for machine in machines:
        for row in machine.report.rows:
            if machine.client and by not in ("day", "model"):
                rows_by_key[f"{row.key or 'unknown'}@{machine.client.name}"].append(row)
            else:
                rows_by_key[row.key].append(row)
    reports = [machine.report for machine in machines]
    host_totals = {
        machine.client.name: machine.report.total for machine in machines if machine.client
    }
    is_complete = all(report.backfill.complete for report in (local_report, *reports))
    return local_report.model_copy(
        update={
            "rows": sort_rows([_sum_rows(key, rows) for key, rows in rows_by_key.items()], by),
            "total": _sum_rows(None, [report.total for report in reports]),
            "backfill": local_report.backfill.model_copy(update={"complete": is_complete}),
            "hosts": [_sum_rows(name, [total]) for name, total in host_totals.items()],
            "missing_hosts": [host.name for host in clients if host.name not in host_totals],
            "gaps": [gap for report in reports for gap in report.gaps],
        }
    )


def _count_tokens(row: UsageRow) -> int:
    return sum(getattr(row.usage, kind) for kind in Usage.model_fields)


def _sum_rows(key: str | None, rows: Sequence[UsageRow]) -> UsageRow:
    tokens = {kind: sum(getattr(row.usage, kind) for row in rows) for kind in Usage.model_fields}
    priced_usd = round(sum(row.priced_usd for row in rows), 6)
    return UsageRow(
        key=key,
        project=rows[0].project,
        usage=Usage(**tokens),
        cost_usd=None if any(row.cost_usd is None for row in rows) else priced_usd,
        priced_usd=priced_usd,
        unpriced_models=sorted({model for row in rows for model in row.unpriced_models}),
        first_at=rows[0].first_at,
    )
