"""Writes the page's types from the socket's models: `python ui/generate_types.py`."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import models_json_schema

from irrlicht_ipc import protocol

TARGET = Path(__file__).with_name("irrlicht_ui") / "generated/api.d.ts"

_HEADING = "// Written by ui/generate_types.py from irrlicht_ipc.protocol. Do not edit.\n"
_SCALARS = {
    "integer": "number",
    "number": "number",
    "string": "string",
    "boolean": "boolean",
    "null": "null",
}

Schema = dict[str, Any]


def generate_declarations() -> str:
    """Return the TypeScript declarations of the socket's methods, notifications and models."""
    methods = [value for value in vars(protocol).values() if isinstance(value, protocol.Method)]
    models = [model for method in methods for model in (method.params, method.result)]
    models += protocol.NOTIFICATIONS.values()
    references, schemas = models_json_schema([(model, "serialization") for model in models])

    def get_type_name(model: type[BaseModel]) -> str:
        return _format_type(references[model, "serialization"])

    interfaces = {name: _format_fields(schema) for name, schema in sorted(schemas["$defs"].items())}
    interfaces["Methods"] = []
    for method in methods:
        params = get_type_name(method.params)
        result = get_type_name(method.result)
        interfaces["Methods"].append(f'"{method.name}": {{ params: {params}; result: {result} }}')
    interfaces["Notifications"] = [
        f"{name}: {get_type_name(model)}" for name, model in protocol.NOTIFICATIONS.items()
    ]
    lines = [_HEADING, "declare namespace Api {"]
    for name, fields in interfaces.items():
        lines += [f"  interface {name} {{", *(f"    {field};" for field in fields), "  }"]
    return "\n".join([*lines, "}\n"])


def _format_fields(model: Schema) -> list[str]:
    return [
        f"{name}{'' if name in model.get('required', ()) else '?'}: {_format_type(schema)}"
        for name, schema in model["properties"].items()
    ]


def _format_type(schema: Schema) -> str:
    match schema:
        case {"$ref": str(reference)}:
            return reference.rpartition("/")[2]
        case {"anyOf": choices}:
            return " | ".join(map(_format_type, choices))
        case {"const": value}:
            return json.dumps(value)
        case {"enum": values}:
            return " | ".join(map(json.dumps, values))
        case {"type": "array"}:
            return f"Array<{_format_type(schema.get('items', {}))}>"
        case {"type": "object", "additionalProperties": dict(values)}:
            return f"Record<string, {_format_type(values)}>"
        case {"type": "object"}:
            return "Record<string, unknown>"
        case {"type": scalar}:
            return _SCALARS[scalar]
    return "unknown"


if __name__ == "__main__":
    TARGET.write_text(generate_declarations())
