"""Full-text search of sessions. Results are fetched in steps, the newest sessions first."""

from pydantic import Field

from irrlicht_ipc.models.base import Model, Params


class SearchParams(Params):
    words: str = Field(min_length=1, max_length=500)
    """All must occur in the conversation, in any case and order."""
    cursor: str | None = None
    """The `cursor` of the previous step."""


class Hit(Model):
    session_id: str
    adapter: str
    project: str | None
    branch: str | None
    cwd: str | None
    title: str | None
    at: float
    """When it was last written."""
    excerpt: str
    """A line around one of the words."""
    is_running: bool
    resume_command: str | None
    """The shell command that resumes the session."""


class SearchStep(Model):
    hits: list[Hit]
    """The hits of this step only."""
    scanned_bytes: int
    total_bytes: int
    cursor: str | None
    """For the next step; null at the end."""
