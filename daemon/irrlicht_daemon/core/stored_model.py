"""Separates the keys of a stored file from the attribute names of its model."""

from pydantic import BaseModel, ConfigDict, Field


class StoredModel(BaseModel):
    """Base class of the models that are stored in files and are not part of the socket API.

    Unknown keys are ignored on load, so a changed key loses data without an error. To rename an
    attribute, keep its key with `stored_as`. A nested NamedTuple is stored as an array: its fields
    can be renamed, but not reordered. tests/compat/stored_formats.txt lists every format.
    """

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)


class FrozenStoredModel(StoredModel):
    """An immutable `StoredModel`."""

    model_config = ConfigDict(frozen=True, defer_build=True)


def stored_as(key: str) -> object:
    """Return the `Annotated` metadata that stores an attribute of a `StoredModel` under `key`."""
    return Field(alias=key)
