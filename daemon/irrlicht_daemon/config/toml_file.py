"""Reads the config file, explains how to fix its errors, and edits single keys in it."""

import re
import stat
import tomllib
from pathlib import Path
from typing import Any, get_args, get_origin
lazy import difflib

from pydantic import ValidationError
from pydantic_core import ErrorDetails
lazy import tomlkit

from irrlicht_daemon.config.schema import Config, Section
from irrlicht_daemon.core.files import MAX_SMALL_BYTES, get_file_size, open_regular_file
from irrlicht_ipc.paths import write_atomically
from irrlicht_ipc.redaction import redact_urls

_TYPE_HINTS = {
    "bool_type": " Write true or false, without quotes.",
    "float_type": " Write it without quotes or a unit.",
    "int_type": " Write it without quotes or a unit.",
    "list_type": " Put it in square brackets.",
}
"""By pydantic error type: the hint for a string in place of another type."""


class ConfigError(Exception):
    """An invalid config. `value_errors` omit the path, for display beside a form's field."""

    def __init__(self, message: str, value_errors: list[str] | None = None) -> None:
        super().__init__(message)
        self.value_errors = value_errors or []


def load(path: Path) -> Config:
    """Return the config in the file `path`. Raise ConfigError if it is invalid."""
    return parse(read(path), path)


def read(path: Path) -> str:
    """Return the text of `path`, or "" if it is missing. Raise ConfigError if it is unreadable."""
    try:
        with open_regular_file(path) as file:
            if get_file_size(file) > MAX_SMALL_BYTES:
                raise ConfigError(f"{path} is larger than the limit of 1 MiB")
            return file.read().decode("utf-8-sig")
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror or 'not a regular file'}") from error
    except UnicodeDecodeError as error:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def parse(text: str, path: Path) -> Config:
    """Parse and validate `text`. `path` appears only in the message of a ConfigError."""
    try:
        return Config.model_validate(tomllib.loads(text))
    except ValidationError as error:
        messages = (f"{path}: {_format_validation_error(details)}" for details in error.errors())
        value_errors = [_describe_value_error(details) for details in error.errors()]
        raise ConfigError("\n".join(messages), value_errors) from error
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}{_format_error_line(text, str(error))}"
        ) from error


def _format_error_line(text: str, parser_message: str) -> str:
    """Quote the line at which the parser stopped, since `parser_message` names no key."""
    match = re.search(r"at line (\d+)", parser_message)
    if not match:
        return ""
    line = text.split("\n")[int(match[1]) - 1].replace("\xa0", "<no-break space>").strip()
    hint = '\nWrite text in "straight quotes", numbers as 80 or 2.5, switches as true or false.'
    is_value = "=" in line and not parser_message.startswith("Cannot overwrite")
    return f"\n    {redact_urls(line)[:200]}{hint if is_value else ''}"


def _format_validation_error(details: ErrorDetails) -> str:
    location = [part for part in details["loc"] if isinstance(part, str)]
    key = ".".join(location)
    value = details["input"]
    if details["type"] == "extra_forbidden" and location[0] == "models" and isinstance(value, dict):
        return f'a name with a dot needs quotes: [models."{".".join(location[1:])}"].'
    if details["type"] == "extra_forbidden":
        return f"{key} is not a setting. {_suggest_key(location)}"
    if details["type"] == "value_error":
        subject = f"[{key}]" if isinstance(value, dict) else key
        return f"in {subject}, {details['ctx']['error']}."
    if details["type"] in ("model_type", "dict_type"):
        return f"{key} should be a table. Write it as [{key}], with its keys below."
    requirement = details["msg"].removeprefix("Input ")
    hint = _TYPE_HINTS.get(details["type"], "") if isinstance(value, str) else ""
    return f"{key} {requirement}, not {redact_urls(repr(value))}.{hint}"


def _describe_value_error(details: ErrorDetails) -> str:
    """Describe why a value is invalid, without naming its file or, where possible, its key."""
    error_type = details["type"]
    value = details["input"]
    if error_type == "value_error":
        return f"{details['ctx']['error']}."
    if error_type in ("extra_forbidden", "model_type", "dict_type"):
        return _format_validation_error(details)
    requirement = details["msg"].removeprefix("Input ")
    if error_type == "greater_than_equal":
        requirement = f"should be at least {details['ctx']['ge']:g}"
    elif error_type == "less_than_equal":
        requirement = f"should be at most {details['ctx']['le']:g}"
    has_unit = error_type in ("int_type", "float_type") and isinstance(value, str)
    hint = " Leave out the unit." if has_unit else ""
    return f"it {requirement}, not {redact_urls(repr(value))}.{hint}"


def _suggest_key(location: list[str]) -> str:
    *sections, name = location
    table: object = Config
    for part in sections:
        is_mapping = get_origin(table) is dict
        table = get_args(table)[1] if is_mapping else _get_field_types(table)[part]
    for section, annotation in _get_field_types(Config).items():
        if name in _get_field_types(annotation):
            return f"It belongs under [{section}]."
    similar_keys = difflib.get_close_matches(name.lower(), _get_field_types(table), n=1)
    if similar_keys:
        return f"Did you mean {similar_keys[0]}?"
    return f"Remove it, or use one of: {', '.join(_get_field_types(table))}."


def _get_field_types(table: object) -> dict[str, object]:
    if isinstance(table, type) and issubclass(table, Section):
        return {key: field.annotation for key, field in table.model_fields.items()}
    return {}


def render_change(path: Path, key: str, value: object) -> str:
    """Return the text of `path` with `key` set to `value`, or removed if `value` is None.

    Comments and key order are preserved. Raise ConfigError if the result is not a valid config.
    """
    text = read(path)
    try:
        parse(text, path)  # a file that is already invalid must be fixed manually
    except ConfigError as error:
        error.value_errors = []  # They are not about `value`.
        raise
    section, _, remainder = key.partition(".")
    subsection, _, name = remainder.rpartition(".")  # a model name may contain dots
    if subsection.startswith(('"', "'")):
        subsection = _unquote_key(subsection)
    if not section or not name or ("." in remainder and not subsection):
        raise ConfigError(f"{key!r} is not a setting. Write it as section.key, like ui.editor.")
    document = tomlkit.parse(text)
    table: Any = document
    try:
        for part in filter(None, (section, subsection)):
            is_super_table = part == section and bool(subsection or isinstance(value, dict))
            table = table.setdefault(part, tomlkit.table(is_super_table=is_super_table))
        if value is None:
            table.pop(name, None)
        else:
            table[name] = value
    except (TypeError, ValueError, AttributeError) as error:
        raise ConfigError(f"{key} cannot be {redact_urls(repr(value))}.") from error
    new_text = tomlkit.dumps(document)
    parse(new_text, path)
    return new_text


def _unquote_key(part: str) -> str:
    try:
        [(name, value)] = tomllib.loads(f"{part} = 0").items()
        if value == 0:
            return name
    except ValueError:
        pass
    raise ConfigError(f'{part} is not a name. Write it like models."gpt-5.4".input.')


def write_setting(path: Path, key: str, value: object) -> None:
    """Set `key` to `value` in the file `path`, atomically. Raise ConfigError on failure."""
    text = render_change(path, key, value)
    real_path = path.resolve()  # it may be a symlink into a dotfiles repository
    try:
        real_path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        mode = stat.S_IMODE(real_path.stat().st_mode) if real_path.exists() else 0o600
        write_atomically(real_path, text.encode(), mode)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from error
