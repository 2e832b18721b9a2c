"""Drafts of bug reports for an application's maintainers."""
