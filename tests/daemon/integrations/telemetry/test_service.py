import os
import sys

import pytest
import trio

from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.integrations.telemetry import service
from support.components import Components
from support.sandbox import WAIT_TIMEOUT_S


@pytest.fixture
async def set_export_enabled(sandbox, collector, nursery, monkeypatch):
    """A function that enables or disables the export, and returns the next reported errors."""
    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
    parts = Components(directory=sandbox.root)
    reports = WorkQueue()
    monkeypatch.setattr(
        parts.app.supervisor, "set_error", lambda _, error_message: reports.add(error_message)
    )
    service.start(parts.app, parts.sessions, parts.guardian, parts.quotas)
    nursery.start_soon(parts.app.tasks["telemetry"])
    await reports.drain()

    async def set_enabled(enabled):
        parts.configure(telemetry={"enabled": enabled})
        with trio.fail_after(WAIT_TIMEOUT_S):
            return await reports.drain()

    return set_enabled


@pytest.mark.parametrize(
    ("name", "value", "expected_error"),
    [
        ("OTEL_SDK_DISABLED", "TRUE", "OTEL_SDK_DISABLED is true"),
        ("OTEL_METRICS_EXPORTER", "none", "OTEL_METRICS_EXPORTER is none"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc", "gRPC"),
    ],
)
async def test_environment_can_disable_export(
    set_export_enabled, collector, monkeypatch, name, value, expected_error
):
    monkeypatch.setenv(name, value)
    assert expected_error in (await set_export_enabled(True))[0]
    assert await set_export_enabled(False) == [None]
    assert collector.exports == []


async def test_missing_extra_is_reported(set_export_enabled, monkeypatch):
    monkeypatch.delitem(sys.modules, f"{service.__package__}.export", raising=False)
    monkeypatch.setitem(sys.modules, "opentelemetry.metrics", None)
    assert "extras add otlp" in (await set_export_enabled(True))[0]


async def test_disabling_clears_export_error(set_export_enabled, collector):
    collector.response = 401
    assert "401" in (await set_export_enabled(True))[0]
    assert await set_export_enabled(False) == [None]
