"""The data that a daemon cannot provide, because one of its core tasks keeps failing."""

from irrlicht_ipc.models.base import Model


class DataGap(Model):
    kind: str
    """What is incomplete, such as `sessions` or `cost`. A later release may add kinds."""
    message: str
    """A sentence for the user. `irrlicht doctor` names the cause."""
    host: str | None = None
    """The host whose daemon is failing. Null for this machine."""


class DataGapList(Model):
    gaps: list[DataGap]
