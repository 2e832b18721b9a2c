"""The periodic OTLP export. Every export has cumulative totals, so a failed one is not queued.

The OpenTelemetry SDK runs no background thread here, and sees only the points passed to it.
"""

import logging
import math
import os
import platform
import re
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import trio
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.metrics import CallbackOptions, Observation
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import MetricExportResult, PeriodicExportingMetricReader
from opentelemetry.sdk.resources import OTELResourceDetector, Resource

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Telemetry
from irrlicht_daemon.core.tasks import run_in_thread
from irrlicht_daemon.core.text import format_duration, truncate_text
from irrlicht_daemon.guardian.events import AlertRaised
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.integrations.telemetry import metrics
from irrlicht_daemon.integrations.telemetry.metrics import Instrument, Point
from irrlicht_daemon.sessions.events import SessionChanged
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.storage.database import HistoryError
from irrlicht_daemon.usage.prices import ModelCatalog
from irrlicht_daemon.usage.quotas import LatestQuotas
from irrlicht_ipc import __version__
from irrlicht_ipc.redaction import REDACTION_MARKER, redact

INTERVAL_S = 60
MIN_INTERVAL_S = 1
TIMEOUT_S = 10
MAX_TIMEOUT_S = 30
"""A cap, since the specification's timeout is in milliseconds and this SDK reads seconds."""
METRICS_PATH = "/v1/metrics"
MAX_ERROR_CHARS = 200

log = logging.getLogger(__name__)

# Silence the SDK, which logs every retry, and logs a malformed header including its secret.
_sdk_log = logging.getLogger("opentelemetry")
_sdk_log.propagate = False
_sdk_log.addHandler(logging.NullHandler())


async def run(
    app: App, sessions: Sessions, guardian: Guardian, quotas: LatestQuotas, settings: Telemetry
) -> None:
    """Export the metrics at the interval in `settings` until cancelled."""
    interval_s = (
        settings.interval_seconds or _read_positive_number("OTEL_METRIC_EXPORT_INTERVAL") / 1000
    )
    interval_s = max(MIN_INTERVAL_S, interval_s or INTERVAL_S)
    timeout_s = _read_positive_number(
        "OTEL_EXPORTER_OTLP_METRICS_TIMEOUT", "OTEL_EXPORTER_OTLP_TIMEOUT"
    )
    timeout_s = min(MAX_TIMEOUT_S, timeout_s or TIMEOUT_S)
    counters = metrics.EventCounters(sessions.list_sessions(), guardian)
    usage_counters = metrics.UsageCounters(app.paths.history)
    first_error: str | None = None

    def report_status(error_message: str | None) -> None:
        """Set the task's error. The first one is kept until a success, as the SDK's text varies."""
        nonlocal first_error
        if error_message:
            first_error = first_error or error_message
            app.supervisor.set_error("telemetry", f"nothing is exported: {first_error}")
        else:
            first_error = None
            app.supervisor.set_error("telemetry", None)

    async def report_if_slow() -> None:
        """Report a slowly streamed response, which evades the SDK's timeout and holds a thread."""
        await trio.sleep(2 * timeout_s)
        report_status(f"no response within {format_duration(2 * timeout_s)}")

    with app.bus.subscribe_temporarily(counters.on_event, SessionChanged, AlertRaised):
        sender = await run_in_thread(Sender, settings.endpoint, timeout_s, abandon_on_cancel=True)
        with closing(sender):
            while True:
                started_at = trio.current_time()
                catalog = ModelCatalog(app.config.models)
                # The ledger's task reports its errors. The previous totals remain valid.
                with suppress(sqlite3.Error, OSError, HistoryError):
                    await run_in_thread(
                        usage_counters.update, app.clock(), catalog, abandon_on_cancel=True
                    )
                points = (
                    *metrics.iter_current_points(
                        sessions.list_sessions(), quotas.list_quotas(), guardian.health, app.clock()
                    ),
                    *counters.iter_points(),
                    *usage_counters.iter_points(),
                )
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(report_if_slow)
                    report_status(await run_in_thread(sender.send, points, abandon_on_cancel=True))
                    nursery.cancel_scope.cancel()
                await trio.sleep_until(started_at + interval_s)


def _read_positive_number(*variables: str) -> float:
    """Return the value of the first of `variables` that is a positive number, or 0."""
    for name in filter(os.environ.get, variables):
        with suppress(ValueError):
            number = float(os.environ[name])
            if 0 < number < math.inf:
                return number
        log.warning("%s is ignored: %r is not a positive number", name, os.environ[name])
    return 0


class _Exporter(OTLPMetricExporter):
    """An exporter that records its last result, which the metric reader does not expose."""

    delivered = False

    def export(self, *arguments: Any, **options: Any) -> MetricExportResult:
        result = super().export(*arguments, **options)
        self.delivered = result is MetricExportResult.SUCCESS
        return result


class Sender:
    """A wrapper around the SDK. The constructor and `send` block."""

    def __init__(self, endpoint: str | None, timeout_s: float) -> None:
        self._points: tuple[Point, ...] = ()
        url = endpoint and endpoint.rstrip("/").removesuffix(METRICS_PATH) + METRICS_PATH
        with _capture_sdk_log() as log_records:
            self._exporter = _Exporter(url, timeout=timeout_s)
            self._reader = PeriodicExportingMetricReader(self._exporter, math.inf)
            self._provider = MeterProvider(
                [self._reader], _build_resource(), shutdown_on_exit=False
            )
        for record in log_records:
            log.warning(
                "in the OTEL_ variables: %s", re.sub("%[rs]", REDACTION_MARKER, str(record.msg))
            )
        meter = self._provider.get_meter("irrlicht", __version__)
        factories: dict[str, Callable[..., object]] = {
            "counter": meter.create_observable_counter,
            "updowncounter": meter.create_observable_up_down_counter,
            "gauge": meter.create_observable_gauge,
        }
        for instrument in Instrument:
            name, kind, unit, description = instrument.value
            factories[kind](name, [partial(self._observe, instrument)], unit, description)

    def send(self, points: tuple[Point, ...]) -> str | None:
        """Export `points`. Return an error message, or None on success."""
        self._points = points
        self._exporter.delivered = False
        with _capture_sdk_log() as log_records:
            self._reader.collect()
        return None if self._exporter.delivered else _format_error(log_records)

    def close(self) -> None:
        """Cancel the retries of a running export, without waiting for it."""
        self._provider.shutdown()

    def _observe(self, instrument: Instrument, _: CallbackOptions) -> list[Observation]:
        points = (point for point in self._points if point.instrument is instrument)
        return [Observation(point.value, dict(point.labels)) for point in points]


def _build_resource() -> Resource:
    """Build the resource with a stable instance id. A random one would start new series."""
    hostname = platform.node()
    defaults = {
        "service.name": "irrlicht",
        "service.version": __version__,
        "service.instance.id": str(
            uuid.uuid5(uuid.NAMESPACE_URL, f"file://{hostname}{Path.home()}")
        ),
        "host.name": hostname,
        "os.type": platform.system().lower(),
    }
    return Resource.create({**defaults, **OTELResourceDetector().detect().attributes})


@contextmanager
def _capture_sdk_log() -> Iterator[list[logging.LogRecord]]:
    """Collect the SDK's log records from this thread, which are its only error reports."""
    records: list[logging.LogRecord] = []
    thread_id = threading.get_ident()

    class Collector(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            if record.thread == thread_id:
                records.append(record)

    collector = Collector()
    _sdk_log.addHandler(collector)
    try:
        yield records
    finally:
        _sdk_log.removeHandler(collector)


def _format_error(log_records: list[logging.LogRecord]) -> str:
    """Return the message of the first record, reducing a connection error to its root cause."""
    message = log_records[0].getMessage() if log_records else "the SDK logged no error"
    match = re.search(r"host='(.+?)', port=(\d+).*\[Errno -?\d+\] ([^'\")]+)", message)
    if match:
        message = "{}:{}: {}".format(*match.groups())
    return truncate_text(redact(message), MAX_ERROR_CHARS)
