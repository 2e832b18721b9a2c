"""The project and branch that a directory belongs to."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Checkout:
    project: str
    branch: str | None
    directory: str = ""
    """The project's directory: the main worktree, or a bare repository."""
