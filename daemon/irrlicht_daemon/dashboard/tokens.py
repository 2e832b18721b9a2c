"""The dashboard's access tokens.

Each access level has its own token, because the one for other devices is sent unencrypted.
"""

import hmac
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from pydantic import Field

from irrlicht_daemon.core.stored_model import StoredModel, stored_as
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.models.web import Access

TICKET_VALID_S = 120

_TokenString = Annotated[str, Field(pattern="^[0-9a-f]{48}$")]


class _StoredTokens(StoredModel):
    read_token: Annotated[_TokenString, stored_as("read")]
    figures_token: Annotated[_TokenString, stored_as("figures")]


class Tokens:
    def __init__(self, path: Path, report_warning: Callable[[str], None]) -> None:
        """Load the tokens from `path`, or create new ones if it is corrupt or not private.

        Raise OSError if the file is unreadable.
        """
        self._file = StateFile(path, _StoredTokens, report_warning)
        self._ticket = ""
        self._ticket_expires_at = 0.0
        stored = self._file.read()
        if stored and not path.stat().st_mode & 0o077:
            self._stored = stored
        else:
            self.renew()

    def renew(self) -> None:
        tokens = _StoredTokens(read_token=generate_secret(), figures_token=generate_secret())
        self._file.write(tokens)
        self._stored = tokens
        self._ticket_expires_at = 0

    def get_token(self, access: Access) -> str:
        return self._stored.read_token if access == "read" else self._stored.figures_token

    def issue_ticket(self) -> str:
        """Return a new single-use substitute for the `read` token.

        It is passed on a browser's command line, which every user can read.
        """
        self._ticket = generate_secret()
        self._ticket_expires_at = time.time() + TICKET_VALID_S
        return self._ticket

    def list_valid_secrets(self, access: Access) -> list[str]:
        """Return the secrets that currently grant `access`."""
        is_ticket_valid = access == "read" and time.time() < self._ticket_expires_at
        return (
            [self.get_token(access), self._ticket] if is_ticket_valid else [self.get_token(access)]
        )

    def consume_ticket(self, secret: str) -> None:
        """Invalidate the ticket if it equals `secret`."""
        if secret == self._ticket:
            self._ticket_expires_at = 0


def generate_secret() -> str:
    return secrets.token_hex(24)


def sign(secret: str, text: str) -> str:
    """Return the HMAC-SHA256 of `text` under `secret`, in hexadecimal."""
    return hmac.new(secret.encode(), text.encode(errors="replace"), "sha256").hexdigest()


def is_same_secret(candidate: str, secret: str) -> bool:
    """Compare `candidate` with `secret` in constant time."""
    return secrets.compare_digest(candidate.encode(errors="replace"), secret.encode())
