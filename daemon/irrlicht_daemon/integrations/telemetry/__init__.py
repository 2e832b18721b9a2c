"""Metrics, exported with OpenTelemetry."""
