"""`irrlicht config` and `push`. The daemon validates and writes every change."""

import json
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import click

from irrlicht_cli import confirmation
from irrlicht_cli.commands.extras import offer_extra
from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.daemon import SettingParams, requires_confirmation
from irrlicht_ipc.paths import Paths
from irrlicht_ipc.protocol import CONFIG_GET, CONFIG_SET, NOTIFICATIONS_PUSH

PUSH_TIMEOUT_S = 60
EXTRAS_BY_KEY = {
    "intelligence.enabled": "advisor",
    "notification.push_urls": "push",
    "telemetry.enabled": "otlp",
    "web.enabled": "web",
}

yes_option = click.option("--yes", is_flag=True, help="Change a safety setting without asking.")


@click.group("config")
def config_command() -> None:
    """Read and change settings. Changes apply at once, and keep the file's comments."""


@config_command.command("path")
def show_path() -> None:
    """Print the path of the config file."""
    click.echo(Paths.from_environment().config)


@config_command.command("get")
@click.argument("key", default="")
def get_setting(key: str) -> None:
    """Print the value of KEY, or every setting in the section KEY.

    Without KEY, print all settings.
    """
    with connect() as client:
        settings = client.call(CONFIG_GET)
    if settings.error:
        click.echo(
            f"The file's last edit was not applied. {escape_unprintable(settings.error)}", err=True
        )
    values = dict(_flatten_table(settings.config))
    key = re.sub(r"""^(\w+\.)(["'])(.*)\2""", r"\1\3", key)  # models."NAME".input
    section_keys = [name for name in values if not key or name.startswith(f"{key}.")]
    if key in values:
        value = values[key]
        click.echo(escape_unprintable(value) if isinstance(value, str) else json.dumps(value))
    elif section_keys:
        click.echo(
            escape_unprintable(
                "\n".join(f"{name} = {json.dumps(values[name])}" for name in section_keys)
            )
        )
    elif key not in settings.config:
        raise click.ClickException(f"{key} is not a setting. `irrlicht config get` lists them.")


@config_command.command("set", context_settings={"ignore_unknown_options": True})
@click.argument("key")
@click.argument("value")
@yes_option
def set_setting(key: str, value: str, yes: bool) -> None:
    """Set KEY to VALUE, which is read as TOML (80, true, ["a", "b"]) or else as plain text."""
    parsed: object = value
    with suppress(ValueError, TypeError):  # TypeError: a date or time, which no setting takes
        parsed = json.loads(json.dumps(tomllib.loads(f"value = {value}")["value"], allow_nan=False))
    if parsed and key in EXTRAS_BY_KEY:
        offer_extra(EXTRAS_BY_KEY[key], yes=yes)
    _change_setting(key, parsed, yes)


@config_command.command("unset")
@click.argument("key")
@yes_option
def unset_setting(key: str, yes: bool) -> None:
    """Reset KEY to its default."""
    _change_setting(key, None, yes)


@click.command("push")
def push_command() -> None:
    """Send a test notification to each URL in notification.push_urls.

    \b
    irrlicht config set notification.push_urls '["ntfy://my-secret-topic"]'
    """
    with connect(PUSH_TIMEOUT_S) as client:
        client.call(NOTIFICATIONS_PUSH)
    click.echo("Sent.")


def _change_setting(key: str, value: object, yes: bool) -> None:
    with connect() as client:
        if requires_confirmation(key):
            confirmation.propose_and_confirm(
                client, ActionRequest(kind="change_setting", name=key, value=value), yes=yes
            )
        else:
            client.call(CONFIG_SET, SettingParams(key=key, value=value))


def _flatten_table(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each leaf of `table`."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _flatten_table(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value
