"""Monitors the machine's resources and raises alerts before they are exhausted."""
