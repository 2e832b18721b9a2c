"""The sequence for all that is sent to an agent or a host: audit, send, audit any error."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from irrlicht_ipc.protocol import ErrorCode, RpcError


@dataclass(frozen=True)
class AuditedSend:
    """The audit entries of one request."""

    append_entry: Callable[[str, str | None], Awaitable[bool]]
    """Takes the event and, for an error, its message. Returns whether the entry was written."""
    error_events: Mapping[int, str]
    """The audit event for each error code."""
    default_error_event: str = "failed"

    @asynccontextmanager
    async def audit_attempt(
        self, event: str, *, requires_entry: bool = True
    ) -> AsyncIterator[None]:
        """Audit `event`, run the block, and audit an RpcError that the block raises.

        If the entry cannot be written and `requires_entry` is true, raise RpcError instead of
        running the block.
        """
        is_written = await self.append_entry(event, None)
        if requires_entry and not is_written:
            raise RpcError(ErrorCode.FAILED, "the audit log cannot be written; nothing was sent")
        async with self.audit_errors():
            yield

    @asynccontextmanager
    async def audit_errors(self) -> AsyncIterator[None]:
        """Audit an RpcError that the block raises, and re-raise it."""
        try:
            yield
        except RpcError as error:
            event = self.error_events.get(error.code, self.default_error_event)
            await self.append_entry(event, str(error))
            raise
