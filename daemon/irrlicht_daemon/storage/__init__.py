"""Persistence: state files, databases and the audit log."""
