"""`irrlicht web`."""

import socket
import webbrowser

import click

from irrlicht_cli import confirmation, programs
from irrlicht_cli.commands.extras import offer_extra
from irrlicht_cli.connection import connect
from irrlicht_cli.text import to_single_line
from irrlicht_ipc import protocol
from irrlicht_ipc.client import Client
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.models.web import WebLinks
from irrlicht_ipc.paths import Paths


@click.command("web")
@click.option("--off", is_flag=True, help="Stop serving the dashboard.")
@click.option("--port", type=click.IntRange(1, 65535), metavar="PORT", help="Use this port.")
@click.option(
    "--address",
    metavar="IPV4",
    help=(
        "Also serve states and metrics on this address. Use 0.0.0.0 for"
        " all addresses, or 127.0.0.1 for this machine only."
    ),
)
@click.option("--renew", is_flag=True, help="Create new tokens, which invalidates the old links.")
@click.option("--no-open", is_flag=True, help="Only print the link.")
def web_command(
    off: bool, port: int | None, address: str | None, renew: bool, no_open: bool
) -> None:
    """Serve the dashboard, and open it in a browser.

    It stays on, and keeps its port and address, until you change them.
    """
    if not off:
        offer_extra("web")
    programs.make_daemon_program(Paths.from_environment()).start()
    with connect() as client:
        # This call fails for an agent, before the agent can leave an open proposal.
        client.call(protocol.WEB_LINKS)
        web_config = client.call(protocol.CONFIG_GET).config["web"]
        for key, value in {"port": port, "address": address, "enabled": not off}.items():
            if value not in (None, web_config[key]):
                _change_setting(client, f"web.{key}", value)
        links = client.call(protocol.WEB_RENEW if renew else protocol.WEB_LINKS)
    if off:
        click.echo("The dashboard is off.")
        return
    has_browser = programs.can_open_browser()
    _print_links(links, port or web_config["port"], has_browser)
    if links.once and has_browser and not no_open:
        webbrowser.open(links.once)
    if links.problems:
        raise click.ClickException("\n".join(map(to_single_line, links.problems)))


def _change_setting(client: Client, key: str, value: object) -> None:
    """Set `key` to `value` without a prompt, since the command line states the change."""
    request = ActionRequest(kind="change_setting", name=key, value=value)
    action = confirmation.run_without_confirmation(client, request)
    if action.status != "done":
        raise click.ClickException(to_single_line(action.outcome or f"{key} is not changed yet"))


def _print_links(links: WebLinks, port: int, has_browser: bool) -> None:
    """Print the local link to stdout, for `$(irrlicht web --no-open)`, and the rest to stderr."""
    if not links.local:
        return
    click.echo(links.local)
    notes = ["Keep this link to yourself: it shows your conversations."]
    if not has_browser:
        tunnel = f"ssh -N -L {port}:127.0.0.1:{port} {to_single_line(socket.gethostname())}"
        notes += ["", "To open it on another computer, first run there:", f"  {tunnel}"]
    if links.network:
        notes += ["", "States and metrics for other devices, unencrypted:"]
        notes += [f"  {link}" for link in links.network]
    click.echo("\n".join([*notes, "", "`irrlicht web --off` turns it off."]), err=True)
