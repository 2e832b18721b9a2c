"""Incident recording: post-mortems, crash detection and session recovery."""
