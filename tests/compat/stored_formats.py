"""Describes every stored format, with one line for each key, tuple index, type and enum value.

To add new lines to stored_formats.txt, run `python tests/compat/stored_formats.py`. It never
removes a line: a line that no longer applies means that users have data which is no longer read.
"""

import ast
from contextlib import closing
from pathlib import Path

import irrlicht_daemon
from irrlicht_daemon.actions.limits import _StoredLimits
from irrlicht_daemon.actions.oom_scores import _StoredScores
from irrlicht_daemon.actions.pauses import _StoredPauses
from irrlicht_daemon.advisor.budget import Spending
from irrlicht_daemon.dashboard.tokens import _StoredTokens
from irrlicht_daemon.guardian.learning.observations import Observations
from irrlicht_daemon.guardian.snooze_file import _StoredSnoozes
from irrlicht_daemon.guardian.tracer import _StoredLeftovers
from irrlicht_daemon.incidents.last_shutdown import BlackBox
from irrlicht_daemon.integrations.graphiti.outbox import _Queue
from irrlicht_daemon.sessions.session_files import _Retired
from irrlicht_daemon.sessions.timeline.tables import SCHEMA as TIMELINE_SCHEMA
from irrlicht_daemon.storage import database
from irrlicht_daemon.storage.secret_migration import _Marker
from irrlicht_daemon.usage.counting import LEDGER_SCHEMA
from irrlicht_daemon.usage.price_table import FetchedPriceTable
from irrlicht_daemon.usage.spend_limits import _NotifiedLimits
from irrlicht_install.backups import _Receipt
from irrlicht_ipc import protocol
from irrlicht_ipc.models.actions import AuditEntry
from irrlicht_ipc.models.incidents import Incident
from irrlicht_ipc.models.sessions import Session
from irrlicht_ipc.models.usage import QuotaList

FORMAT_LIST = Path(__file__).with_suffix(".txt")
DAEMON_SOURCE = Path(irrlicht_daemon.__file__).parent
MEMO_VARIABLE = "memo"
"""The name of the dict that is stored as JSON in the `memo` column of history.db."""

STATE_FILE_MODELS = {
    "blackbox.json": BlackBox,
    "budget.json": Spending,
    "graphiti/queue.json": _Queue,
    "incidents/*.json": Incident,
    "instances/*.json": Session,
    "learning.json": Observations,
    "leftovers.json": _StoredLeftovers,
    "limits.json": _StoredLimits,
    "oom_scores.json": _StoredScores,
    "paused.json": _StoredPauses,
    "prices.json": FetchedPriceTable,
    "quota.json": QuotaList,
    "redaction.json": _Marker,
    "retired.json": _Retired,
    "snoozes.json": _StoredSnoozes,
    "spend.json": _NotifiedLimits,
    "web-token.json": _StoredTokens,
}
RECORD_MODELS = {
    "audit.jsonl": AuditEntry,
    "settings-backups/*.receipt": _Receipt,
    "spool/*.json": protocol.HOOKS_DELIVER.params,
}
"""The formats that have one record per line, and are not written by `StateFile`."""
DATABASE_SCHEMAS = {"history.db": LEDGER_SCHEMA, "timeline.db": TIMELINE_SCHEMA}


def describe_formats(mode="validation"):
    """Return the lines for all formats, as read, or as written if `mode` is "serialization"."""
    lines = set(_describe_memo())
    for pattern, model in (STATE_FILE_MODELS | RECORD_MODELS).items():
        schema = model.model_json_schema(mode=mode)
        lines.update(_describe_schema(f"{pattern} $", schema, schema.get("$defs", {})))
    for name, schema in DATABASE_SCHEMAS.items():
        with closing(database.connect(None, schema)) as connection:
            for table, columns in list_columns(connection).items():
                lines.update(f"{name} {table}[{i}] {column}" for i, column in enumerate(columns))
    return lines


def read_format_list():
    return set(FORMAT_LIST.read_text().splitlines())


def list_columns(connection):
    """Return the column names of each table, in order."""
    tables = connection.execute("SELECT name FROM sqlite_schema WHERE type = 'table'").fetchall()
    query = "SELECT name FROM pragma_table_info(?)"
    return {table: [name for (name,) in connection.execute(query, [table])] for (table,) in tables}


def iterate_source_nodes(*words):
    """Yield every syntax node of the daemon's source files that contain one of `words`."""
    for path in DAEMON_SOURCE.rglob("*.py"):
        source = path.read_text()
        if any(word in source for word in words):
            yield from ast.walk(ast.parse(source))


def _describe_schema(path, schema, definitions):
    if "$ref" in schema:
        schema = definitions[schema["$ref"].rpartition("/")[2]]
    children = [(path, option) for option in schema.get("anyOf", [])]
    children += [(f"{path}.{key}", child) for key, child in schema.get("properties", {}).items()]
    children += [(f"{path}[{i}]", child) for i, child in enumerate(schema.get("prefixItems", []))]
    if "items" in schema:
        children.append((f"{path}[]", schema["items"]))
    if isinstance(schema.get("additionalProperties"), dict):
        children.append((f"{path}.*", schema["additionalProperties"]))

    for child_path, child in children:
        yield from _describe_schema(child_path, child, definitions)
    values = [schema["const"]] if "const" in schema else schema.get("enum", [])
    for value in values:
        yield f"{path} = {value}"
    if not children and not values:
        yield f"{path} {schema.get('type', 'any')}"


def _describe_memo():
    for node in iterate_source_nodes(f"{MEMO_VARIABLE}[", f"{MEMO_VARIABLE}."):
        match node:
            case ast.Subscript(ast.Name(variable), ast.Constant(key)) | ast.Call(
                ast.Attribute(ast.Name(variable)), [ast.Constant(key), *_]
            ) if variable == MEMO_VARIABLE:
                yield f"history.db transcripts.memo {key}"


if __name__ == "__main__":
    FORMAT_LIST.write_text("\n".join(sorted(read_format_list() | describe_formats())) + "\n")
