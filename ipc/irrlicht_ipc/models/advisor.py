"""The advisor: an AI that explains and suggests. It is off until the user turns it on."""

from typing import Literal

from irrlicht_ipc.models.base import Model, Params


class Budget(Model):
    """The advisor's usage since the last daily reset."""

    level: Literal["ok", "warning", "paused"]
    spent_cents: float
    limit_cents: float
    free_requests: int
    free_requests_limit: int
    resets_at: float


class ToolRequest(Model):
    """The AI's request for a tool that is not one of Irrlicht's read-only ones."""

    request_id: str
    tool: str
    arguments: str
    """The complete arguments, as indented JSON."""
    expires_at: float
    """When the request is denied if it has no answer."""


class Suggestion(Model):
    kind: Literal["notify", "suggest_action", "stop_process", "reboot"]
    text: str
    action_id: str | None = None
    """The proposal created from this suggestion, which awaits the user's confirmation."""


class Diagnosis(Model):
    tier: Literal[1, 2]
    verdict: Literal["normal_high_usage", "investigate", "urgent", "critical"]
    confidence: float
    """From 0 to 1, as reported by the model."""
    reason: str
    """In tier 2, the root cause."""
    suggestions: list[Suggestion] = []
    alert_id: str | None
    provider: str
    at: float


class AdvisorStatus(Model):
    enabled: bool
    busy: bool
    budget: Budget
    tool_requests: list[ToolRequest]
    diagnoses: list[Diagnosis]
    """The last few, the latest first."""
    problems: dict[str, str]
    """By provider: why its last call failed, and what to do."""


class Disclosure(Model):
    """What turning the advisor on would send, and to whom."""

    recipients: list[str]
    summary: list[str]
    sample: str
    """The exact context that would be sent with a question now."""


class ToolAnswer(Params):
    request_id: str
    allow: bool


class DiagnoseParams(Params):
    alert_id: str | None = None
