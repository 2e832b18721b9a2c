"""Start and stop the export as the config changes."""

import importlib
import os
from functools import partial

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Telemetry
from irrlicht_daemon.core.tasks import run_in_thread
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.usage.quotas import LatestQuotas
lazy from irrlicht_daemon.integrations.telemetry import export


def start(app: App, sessions: Sessions, guardian: Guardian, quotas: LatestQuotas) -> None:
    async def run(settings: Telemetry) -> None:
        if not settings.enabled:
            app.supervisor.set_error("telemetry", None)
            return
        error_message = _check_environment(settings) or await _import_exporter()
        if error_message:
            app.supervisor.set_error("telemetry", f"nothing is exported: {error_message}")
        else:
            await export.run(app, sessions, guardian, quotas, settings)

    app.tasks["telemetry"] = partial(
        app.settings.run_with_section, lambda config: config.telemetry, run
    )


def _check_environment(settings: Telemetry) -> str | None:
    """Return why the standard OTEL_* variables prevent an export, or None."""

    def get_variable(name: str) -> str:
        return os.environ.get(name, "").strip().lower()

    if get_variable("OTEL_SDK_DISABLED") == "true":
        return "OTEL_SDK_DISABLED is true"
    if get_variable("OTEL_METRICS_EXPORTER") == "none":
        return "OTEL_METRICS_EXPORTER is none"
    protocol = get_variable("OTEL_EXPORTER_OTLP_METRICS_PROTOCOL")
    if (
        protocol or get_variable("OTEL_EXPORTER_OTLP_PROTOCOL")
    ) == "grpc" and not settings.endpoint:
        return "the variables ask for gRPC. Set telemetry.endpoint to the collector's HTTP port"
    return None


async def _import_exporter() -> str | None:
    """Import the exporter in a thread, as it takes up to a second. Return an error or None."""
    try:
        await run_in_thread(
            importlib.import_module, f"{__package__}.export", abandon_on_cancel=True
        )
    except ModuleNotFoundError as error:
        return f"{error.name} is missing. Run `irrlicht extras add otlp`"
    return None
