"""Lists the public interface, one item per line, for comparison with earlier releases.

To record a release:  PYTHONPATH=tests python -m compat.interface tests/compat/VERSION
"""

import importlib
import inspect
import json
import sys
from pathlib import Path

import click

import irrlicht_ipc
from irrlicht_cli.main import COMMANDS
from irrlicht_daemon.config import Config
from irrlicht_ipc import client, protocol
from support.sandbox import temporary_sandbox

CLIENT_METHODS = (
    "call",
    "raw_call",
    "subscribe",
    "notifications",
    "status",
    "sessions",
    "session",
    "health",
)


def iter_socket_lines(openrpc):
    for method in openrpc["methods"]:
        name, schemas = method["name"], openrpc["components"]["schemas"]
        yield f"method {name}"
        for param in method["params"]:
            yield from _iter_schema_lines(f"{name} param {param['name']}", param["schema"], schemas)
        if "result" in method:
            yield from _iter_schema_lines(f"{name} result", method["result"]["schema"], schemas)


def get_required_params(openrpc):
    """Return the required parameters by method. Notifications, with no result, are omitted."""
    return {
        method["name"]: {param["name"] for param in method["params"] if param["required"]}
        for method in openrpc["methods"]
        if "result" in method
    }


def iter_other_lines():
    for name, (module, _) in COMMANDS.items():
        commands = importlib.import_module(f"irrlicht_cli.commands.{module}")
        yield from _iter_command_lines(f"irrlicht {name}", getattr(commands, f"{name}_command"))
    schema = Config.model_json_schema()
    yield from _iter_schema_lines("config", schema, schema["$defs"])
    yield from _iter_python_api_lines()


def _iter_schema_lines(path, schema, schemas):
    if reference := schema.get("$ref"):
        schema = schemas[reference.rpartition("/")[2]]
    for choice in schema.get("anyOf", ()):
        yield from _iter_schema_lines(path, choice, schemas)
    if "type" in schema:
        yield from (f"{path}: {kind}" for kind in schema.get("enum", [schema["type"]]))
    for key, ending in (("items", "[]"), ("additionalProperties", ".*")):
        if isinstance(schema.get(key), dict):
            yield from _iter_schema_lines(path + ending, schema[key], schemas)
    for name, field in schema.get("properties", {}).items():
        yield from _iter_schema_lines(f"{path}.{name}", field, schemas)


def _iter_command_lines(path, command):
    yield path
    for option in (param for param in command.params if isinstance(param, click.Option)):
        yield from (f"{path} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _iter_command_lines(f"{path} {name}", subcommand)


def _iter_python_api_lines():
    for name in irrlicht_ipc.__all__:
        yield from (
            f"{m.__name__}.{name}" for m in (irrlicht_ipc, client, protocol) if hasattr(m, name)
        )
    for name in CLIENT_METHODS:
        _, *parameters = inspect.signature(getattr(client.Client, name)).parameters
        yield f"irrlicht_ipc.client.Client.{name}({', '.join(parameters)})"
    for name, member in vars(protocol).items():
        if isinstance(member, protocol.Method):
            yield f"irrlicht_ipc.protocol.{name}"


if __name__ == "__main__":
    directory = Path(sys.argv[1])
    with temporary_sandbox() as sandbox:
        sandbox.start_daemon()
        (directory / "openrpc.json").write_text(json.dumps(sandbox.call("rpc.discover")) + "\n")
    (directory / "interface.txt").write_text("\n".join([*sorted(set(iter_other_lines())), ""]))
