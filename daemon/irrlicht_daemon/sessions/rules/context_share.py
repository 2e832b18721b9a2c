"""Compute a session's context usage as its agent shows it, and whether compaction is near."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from irrlicht_daemon.agents.session_events import (
    ContextPercentReported,
    ContextRule,
    WindowReported,
)

NEAR_PCT = 80
"""Compaction is near from this percentage of the context window on."""
NEAR_COMPACTION_PCT = 90
"""Compaction is also near from this percentage of the agent's compaction threshold on."""
ROUNDING_TOLERANCE_PCT = 0.51

WindowLookup = Callable[[str], int | None]
"""Returns a model's context window in tokens, or None if it is unknown."""


class ContextUsage(NamedTuple):
    tokens: int | None
    capacity: int | None = None
    used_pct: float | None = None
    is_near: bool = False


@dataclass
class ContextState:
    """The latest reported values about one session's context."""

    tokens: int | None = None
    reply_tokens: int = 0
    window: WindowReported | None = None
    rule: ContextRule | None = None
    share: ContextPercentReported | None = None
    stored: tuple[str | None, ContextUsage] | None = None
    """The model and the usage from before the daemon's restart."""

    def apply_event(self, event: WindowReported | ContextRule | ContextPercentReported) -> None:
        """Store the value that `event` reports."""
        match event:
            case WindowReported():
                self.window = event
            case ContextRule():
                self.rule = event
            case ContextPercentReported():
                self.share = replace(event, tokens=event.tokens or self.tokens)
                self.stored = None

    def compute_usage(self, model: str | None, get_context_window: WindowLookup) -> ContextUsage:
        """Return the context usage for `model`. `get_context_window` gives the catalog's size."""
        stored = self._get_restored_usage(model)
        if stored:
            return stored
        window = self._reconcile_with_share(self._resolve_window(model, get_context_window), model)
        if window is None or self.tokens is None:
            return ContextUsage(self.tokens, window.tokens if window else None)
        used_tokens = self.tokens + self.reply_tokens
        used_pct = round(_compute_used_pct(used_tokens, window), 1)
        is_near_threshold = (
            window.compacts_at and 100 * used_tokens >= NEAR_COMPACTION_PCT * window.compacts_at
        )
        return ContextUsage(
            self.tokens, window.tokens, used_pct, used_pct >= NEAR_PCT or bool(is_near_threshold)
        )

    def _get_restored_usage(self, model: str | None) -> ContextUsage | None:
        """Return the restored usage until the next reply changes it.

        Its source, such as a status line, may not be reported again.
        """
        stored_model, stored = self.stored or (None, ContextUsage(None))
        if not (stored.capacity and self.tokens and stored.used_pct is not None):
            return None
        pct_with_reply = _compute_used_pct(
            self.tokens + self.reply_tokens, WindowReported(stored.capacity)
        )
        is_same_reply = not self.reply_tokens or round(pct_with_reply, 1) == stored.used_pct
        is_same = (stored_model, stored.tokens) == (model, self.tokens) and is_same_reply
        return stored if is_same else None

    def _resolve_window(
        self, model: str | None, get_context_window: WindowLookup
    ) -> WindowReported | None:
        reported_window = (
            self.window if self.window and self.window.model in (None, model) else None
        )
        catalog_size = get_context_window(model) if model else None
        tokens = self.tokens or 0
        if self.rule and model:
            return self.rule.compute_window(model, reported_window, catalog_size, tokens)
        if reported_window:
            return reported_window
        stored_model, stored = self.stored or (None, ContextUsage(None))
        size = (stored.capacity if stored_model == model else None) or catalog_size
        # A context that exceeds the catalog's window shows that this session has a larger one.
        return WindowReported(size) if size and size >= tokens else None

    def _reconcile_with_share(
        self, window: WindowReported | None, model: str | None
    ) -> WindowReported | None:
        """Return `window`, or the one that the agent's reported percentage implies.

        A percentage that does not match `window` indicates a setting that is unknown to the daemon.
        """
        share = self.share
        if not (share and share.tokens and share.used_pct and share.model in (None, model)):
            return window
        if (
            window
            and abs(min(100, _compute_used_pct(share.tokens, window)) - share.used_pct)
            < ROUNDING_TOLERANCE_PCT
        ):
            return window
        return WindowReported(max(1, round(100 * share.tokens / share.used_pct)))


def _compute_used_pct(tokens: int, window: WindowReported) -> float:
    return 100 * max(0, tokens - window.baseline) / max(1, window.tokens - window.baseline)
