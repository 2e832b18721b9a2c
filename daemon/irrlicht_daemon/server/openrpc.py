"""Generates the OpenRPC document of the socket API from the models."""

from collections.abc import Sequence
from typing import Any

from pydantic.json_schema import JsonSchemaMode, models_json_schema

from irrlicht_ipc import __version__
from irrlicht_ipc.models.daemon import OpenRpcDocument
from irrlicht_ipc.protocol import NOTIFICATIONS, Method


def build_document(methods: Sequence[Method[Any, Any]]) -> OpenRpcDocument:
    """Return the OpenRPC document that describes `methods` and all notifications."""
    # A serialization schema also requires computed fields and fields that have a default.
    models: list[tuple[Any, JsonSchemaMode]] = [(method.params, "validation") for method in methods]
    models += [(method.result, "serialization") for method in methods]
    models += [(model, "serialization") for model in NOTIFICATIONS.values()]
    references, definitions = models_json_schema(
        models, ref_template="#/components/schemas/{model}"
    )
    schemas = definitions["$defs"]

    def describe_params(model: Any, mode: JsonSchemaMode) -> list[dict[str, Any]]:
        schema = schemas[references[model, mode]["$ref"].rpartition("/")[2]]
        return [
            {"name": name, "required": name in schema.get("required", ()), "schema": field}
            for name, field in schema["properties"].items()
        ]

    calls = [
        {
            "name": method.name,
            "summary": method.summary,
            "paramStructure": "by-name",
            "params": describe_params(method.params, "validation"),
            "result": {"name": "result", "schema": references[method.result, "serialization"]},
        }
        for method in methods
    ]
    # OpenRPC describes a notification as a method with no result.
    notifications = [
        {
            "name": name,
            "summary": "Sent to subscribers.",
            "params": describe_params(model, "serialization"),
        }
        for name, model in NOTIFICATIONS.items()
    ]
    return OpenRpcDocument(
        openrpc="1.3.2",
        info={"title": "Irrlicht", "version": __version__},
        methods=calls + notifications,
        components={"schemas": schemas},
    )
