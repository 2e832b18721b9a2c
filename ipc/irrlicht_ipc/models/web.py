"""The browser dashboard."""

from typing import Literal

from irrlicht_ipc.models.base import Model

Access = Literal["read", "figures"]


class WebLinks(Model):
    """The dashboard's URLs. Each contains a token that grants access to anyone who has it."""

    local: str | None
    """For this machine or an SSH tunnel. Null while nothing listens there."""
    once: str | None
    """Like `local`, but valid for one use within two minutes, so it can go on a command line."""
    network: list[str]
    """For other devices. They show only states and metrics."""
    problems: list[str]


class WebChallenge(Model):
    """As `web.challenge`, to a client that offers a nonce in place of a token."""

    nonce: str
    proofs: list[str]
    """One for each secret that the client may have."""


class WebWelcome(Model):
    """The first notification to a client that is authenticated, as `web.welcome`."""

    access: Access
    version: str
    token: str
    """The token for the next connection. After a challenge, it is valid only for challenges."""
    reload_key: str | None = None
    """After a challenge: a secret that may be stored, since it expires when the port closes."""
