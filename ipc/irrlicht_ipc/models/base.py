"""The base classes of all socket messages."""

from pydantic import BaseModel, ConfigDict, Field


class Model(BaseModel):
    """A result or notification. Unknown fields are ignored, so old clients read new daemons."""

    model_config = ConfigDict(
        frozen=True,
        defer_build=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class Params(Model):
    """The parameters of a call. An unknown name is an error: it is most likely a misspelling."""

    model_config = ConfigDict(extra="forbid", json_schema_serialization_defaults_required=False)


class Done(Model):
    """The result of a call that has nothing to report."""


class HostParams(Params):
    host: str | None = Field(default=None, exclude_if=lambda name: name is None)
    """The target host, by its name under `[hosts]`. The default is this machine."""
