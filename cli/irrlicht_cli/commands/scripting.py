"""`irrlicht rpc`, `paths`, `completion` and `mcp`, which shells and other programs call.

A shell runs `completion` at each start, so heavy modules are imported lazily.
"""

import json

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from irrlicht_ipc.paths import Paths
lazy from irrlicht_cli import mcp_server
lazy from irrlicht_cli.connection import connect
lazy from irrlicht_ipc import extras

PATH_NAMES = ("config", "state", "socket", "instances", "history", "logs")
SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}


def _parse_params(_ctx: click.Context, _param: click.Parameter, text: str) -> dict[str, object]:
    try:
        params = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.BadParameter(f"not JSON: {error}") from error
    if not isinstance(params, dict):
        raise click.BadParameter('not a JSON object, such as \'{"session_id": "3f2a"}\'')
    return params


@click.command("rpc")
@click.argument("method")
@click.argument("params", metavar="[PARAMS_JSON]", default="{}", callback=_parse_params)
def rpc_command(method: str, params: dict[str, object]) -> None:
    """Call one method of the daemon's socket and print its result as JSON.

    `rpc.discover` describes every method. `events.subscribe` prints the current state on one line,
    then one line for each notification.
    """
    with connect() as client:
        result = client.raw_call(method, params)
        if method != "events.subscribe":
            click.echo(json.dumps(result, indent=2))
            return
        click.echo(json.dumps(result))
        for notification in client.raw_notifications():
            click.echo(json.dumps(notification))


@click.command("paths")
@click.argument("name", type=click.Choice(PATH_NAMES), required=False)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON object instead.")
def paths_command(name: str | None, as_json: bool) -> None:
    """Print the paths of Irrlicht's files, or only the path of the named one.

    IRRLICHT_HOME moves all of them into one directory.
    """
    paths = Paths.from_environment()
    paths_by_name = {key: str(getattr(paths, key)) for key in ([name] if name else PATH_NAMES)}
    if as_json:
        click.echo(json.dumps(paths_by_name, indent=2))
    elif name:
        click.echo(paths_by_name[name])
    else:
        click.echo("\n".join(f"{key:<11}{path}" for key, path in paths_by_name.items()))


@click.command("completion")
@click.argument("shell", type=click.Choice(list(SHELLS)))
@click.pass_context
def completion_command(ctx: click.Context, shell: str) -> None:
    """Print the script that completes commands, options and session ids.

    \b
    bash, in ~/.bashrc:    eval "$(irrlicht completion bash)"
    zsh, in ~/.zshrc:      eval "$(irrlicht completion zsh)"
    fish, in config.fish:  irrlicht completion fish | source
    """
    root = ctx.find_root().command
    click.echo(SHELLS[shell](root, {}, "irrlicht", "_IRRLICHT_COMPLETE").source())


@click.command("mcp")
def mcp_command() -> None:
    """Serve Irrlicht's view of the machine to an agent, over MCP on standard input and output.

    The tools only read, except `suggest_kill`, which makes a proposal for you to confirm.

    \b
    claude mcp add --scope user irrlicht -- irrlicht mcp
    """
    if not extras.is_installed("mcp"):
        raise click.ClickException(f"{extras.format_missing_hint('mcp')}.")
    mcp_server.server.run()
