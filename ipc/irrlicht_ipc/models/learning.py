"""What the guardian has learned about this machine and its user."""

from typing import Literal

from irrlicht_ipc.models.base import Model, Params


class Baseline(Model):
    kind: Literal["application", "memory", "load"]
    application: str | None
    normal: float
    """Bytes for an application, percent for memory. 90% of the calm hours are below it."""
    warns_at: float
    """In the same unit."""
    hours: int
    """The number of calm hours that it is computed from."""
    description: str


class Preference(Model):
    kind: str
    """The kind of the alerts that it applies to."""
    subject: str | None
    """The program or application, unless it is about the whole machine."""
    quiet_up_to: float | None
    """Null until there are enough dismissals."""
    description: str


class Pattern(Model):
    names: list[str]
    """The applications, and the projects with an agent in them, that ran together."""
    hours_together: int
    pressed_together: int
    hours_otherwise: int
    pressed_otherwise: int
    description: str
    suggestion: str


class Learned(Model):
    hours: int
    """The number of recorded hours in the last 30 days."""
    note: str | None
    """Why little or nothing has been learned yet."""
    baselines: list[Baseline]
    preferences: list[Preference]
    patterns: list[Pattern]


class ForgetParams(Params):
    what: Literal["all", "baselines", "preferences"] = "all"
    """Patterns are reset with the baselines, since both are computed from the hourly records."""
    name: str | None = None
    """Only what concerns this application or program, or `memory` or `load`."""


class AcceptParams(Params):
    alert_id: str
