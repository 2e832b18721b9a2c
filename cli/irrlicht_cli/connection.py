"""Connects to the daemon's socket, and converts its errors to messages for the user."""

from collections.abc import Iterator
from contextlib import contextmanager

import click
from pydantic import ValidationError

from irrlicht_cli.text import to_single_line
from irrlicht_ipc.client import Client, DaemonUnavailableError
from irrlicht_ipc.protocol import AGENTS_LIST, ErrorCode, RpcError


@contextmanager
def connect(timeout_s: float = 10) -> Iterator[Client]:
    """Yield a connected client. Raise its connection and RPC errors as ClickException."""
    try:
        with Client(timeout_s=timeout_s) as client:
            yield client
    except DaemonUnavailableError as error:
        subcommand = "restart" if isinstance(error.__cause__, TimeoutError) else "start"
        hint = f"Run `irrlicht daemon {subcommand}`."
        raise click.ClickException(f"{to_single_line(str(error))}\n{hint}") from error
    except RpcError as error:
        is_daemon_outdated = error.code == ErrorCode.METHOD_NOT_FOUND
        hint = "\nAfter an upgrade, run `irrlicht --restart`." if is_daemon_outdated else ""
        raise click.ClickException(to_single_line(str(error)) + hint) from error
    except ValidationError as error:
        raise click.ClickException(
            "the daemon's response does not match this version. Run `irrlicht daemon restart`."
        ) from error


def get_agent_labels(client: Client) -> dict[str, str]:
    """Return the display name of each agent, by adapter name."""
    return {agent.name: agent.label for agent in client.call(AGENTS_LIST).agents}
