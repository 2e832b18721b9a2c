"""Starts token counting and quota tracking, and serves their socket methods."""

import logging
import sqlite3
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta

import trio

from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import WorkQueue, run_off_loop, wait_for_tick
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.sessions.events import QuotasReported
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.storage import database
from irrlicht_daemon.storage.state_file import StateFile, unwrap_content
from irrlicht_daemon.usage import price_table, spend_limits
from irrlicht_daemon.usage.backfill import Backfill
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.live_counter import LiveCounter
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.quotas import LatestQuotas, QuotaUpdated
from irrlicht_daemon.usage.totals import (
    compute_report,
    find_missing_prices,
    list_requests,
    sum_requests,
)
from irrlicht_ipc import protocol
from irrlicht_ipc.models.gaps import DataGap
from irrlicht_ipc.models.usage import (
    Prices,
    Quota,
    QuotaList,
    RequestList,
    RequestListParams,
    RequestSumParams,
    UsageParams,
    UsageReport,
    UsageRows,
)
from irrlicht_ipc.protocol import ErrorCode, RpcError

EXPIRY_CHECK_S = 5

log = logging.getLogger(__name__)


def start(app: App, sessions: Sessions, agent_dirs: AgentDirs) -> LatestQuotas:
    """Register the usage tasks and methods on `app`, and return the quota store."""
    counter = LiveCounter(app, sessions)
    _load_prices(app, counter)
    backfill = Backfill(app, agent_dirs, counter.recount)
    app.tasks |= {"ledger": counter.run, "backfill": backfill.run}
    _serve_history(app, sessions, backfill, counter)
    return _start_quota_tracking(app)


def _load_prices(app: App, counter: LiveCounter) -> None:
    def load() -> None:
        price_table.load(app.paths.state, app.make_warning_reporter("ledger"))
        counter.recount()

    app.state_loader.call_until_loaded(app.paths.state / "prices.json", load)


def _start_quota_tracking(app: App) -> LatestQuotas:
    quotas = LatestQuotas()
    file = StateFile(
        app.paths.state / "quota.json",
        QuotaList,
        app.make_warning_reporter("quota"),
        [unwrap_content],
    )

    def list_quotas() -> QuotaList:
        return QuotaList(quotas=quotas.list_quotas())

    def apply_reports(reports: Iterable[Quota]) -> None:
        for event in quotas.apply_reports(reports, app.clock()):
            app.bus.publish(event)

    async def run() -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(file.save_on_change, list_quotas, app.bus, QuotaUpdated)
            while True:
                await wait_for_tick(EXPIRY_CHECK_S)
                apply_reports(())

    app.state_loader.load(file, lambda stored: apply_reports(stored.quotas))
    app.tasks["quota"] = run
    app.bus.subscribe(lambda event: apply_reports(event.quotas), QuotasReported)
    app.rpc.serve(protocol.QUOTA_LIST, lambda *_: list_quotas())
    app.rpc.forward(quota_updated=QuotaUpdated)
    app.rpc.add_to_snapshot(quotas=quotas.list_quotas)
    return quotas


def _serve_history(app: App, sessions: Sessions, backfill: Backfill, counter: LiveCounter) -> None:
    query_limiter = trio.CapacityLimiter(1)
    failed_reads = WorkQueue[None]()

    async def run_query[T](query: Callable[[sqlite3.Connection, ModelCatalog], T]) -> T:
        def execute_query() -> T:
            with database.open_database(app.paths.history, LEDGER_SCHEMA) as ledger:
                return query(ledger, ModelCatalog(app.config.models))

        return await run_off_loop(execute_query, limiter=query_limiter)

    async def query_history[T](query: Callable[[sqlite3.Connection, ModelCatalog], T]) -> T:
        try:
            return await run_query(query)
        except Exception as error:
            log.warning("cannot read the history: %r", error)
            failed_reads.add(None)
            message = (
                f"cannot read the history: {error}. The cost is unknown; run `irrlicht doctor`."
            )
            raise RpcError(ErrorCode.FAILED, message) from error

    async def retry_failed_reads() -> None:
        """Raise while the history stays unreadable, so that the supervisor reports a gap.

        The counter does not notice this, because its connection is already open.
        """
        while True:
            await failed_reads.wait()
            await run_query(find_missing_prices)
            failed_reads.drain_nowait()

    async def serve_usage_report(params: UsageParams, *_: Caller) -> UsageReport:
        await counter.flush()
        return await build_usage_report(params)

    async def build_usage_report(params: UsageParams) -> UsageReport:
        today = date.fromtimestamp(app.clock())
        first_day = _get_first_day(params, today)
        since = datetime.combine(first_day, time()).timestamp() if first_day else params.since
        progress = backfill.progress  # read first, so that `complete` applies to the rows
        rows, total = await query_history(
            lambda ledger, catalog: compute_report(
                ledger, params.by, since, catalog, set(params.without)
            )
        )
        usage_report = UsageReport(
            rows=rows,
            total=total,
            backfill=progress,
            since=since,
            today=today.isoformat(),
            first_day=first_day.isoformat() if first_day else None,
        )
        gaps = [gap for gap in app.supervisor.get_gaps() if gap.kind == "cost"]
        return _mark_incomplete(usage_report, gaps) if gaps else usage_report

    async def serve_request_list(params: RequestListParams, _: Caller) -> RequestList:
        return await query_history(lambda ledger, _: list_requests(ledger, params))

    async def serve_request_sum(params: RequestSumParams, _: Caller) -> UsageRows:
        rows = await query_history(
            lambda ledger, catalog: sum_requests(ledger, params.by, params.keys, catalog)
        )
        return UsageRows(rows=rows)

    async def get_prices(*_: object) -> Prices:
        return Prices(
            bundled_version=price_table.get_bundled_version(),
            fetched_at=price_table.get_active_table().fetched_at,
            missing=await query_history(find_missing_prices),
        )

    async def reload_prices(*_: object) -> Prices:
        _load_prices(app, counter)
        return await get_prices()

    async def get_spent_today() -> float:
        return (await build_usage_report(UsageParams(by="day", days=1))).total.priced_usd

    app.tasks["history"] = retry_failed_reads
    app.tasks[spend_limits.TASK_NAME] = spend_limits.SpendLimits(app, sessions, get_spent_today).run
    app.rpc.serve(protocol.USAGE_REPORT, serve_usage_report)
    app.rpc.serve(protocol.USAGE_LIST_REQUESTS, serve_request_list)
    app.rpc.serve(protocol.USAGE_SUM_REQUESTS, serve_request_sum)
    app.rpc.serve(protocol.PRICES_GET, get_prices)
    app.rpc.serve(protocol.PRICES_RELOAD, reload_prices)


def _mark_incomplete(usage_report: UsageReport, gaps: list[DataGap]) -> UsageReport:
    """Return `usage_report` with `gaps`, and with `priced_usd` as each row's only cost."""
    unknown_cost = {"cost_usd": None}
    return usage_report.model_copy(
        update={
            "rows": [row.model_copy(update=unknown_cost) for row in usage_report.rows],
            "total": usage_report.total.model_copy(update=unknown_cost),
            "backfill": usage_report.backfill.model_copy(update={"complete": False}),
            "gaps": gaps,
        }
    )


def _get_first_day(params: UsageParams, today: date) -> date | None:
    if not params.first_day:
        return today - timedelta(days=params.days - 1) if params.days else None
    try:
        return max(date.fromisoformat(params.first_day), date(1970, 1, 2))
    except ValueError as error:
        raise RpcError(ErrorCode.INVALID_PARAMS, f"first_day: {error}") from error
