"""Derives preferences from dismissed warnings, so that similar warnings are muted."""

from collections.abc import Iterator, Sequence

from irrlicht_daemon.core.text import format_count, format_size
from irrlicht_daemon.guardian.learning.baselines import add_headroom
from irrlicht_daemon.guardian.learning.observations import RETENTION_S, Dismissal
from irrlicht_ipc.models.learning import Preference

MIN_DISMISSALS = 3
"""A snooze may only mean "not now", so this many different alerts must be dismissed."""
MAX_DISMISSALS = 500


def prune_dismissals(dismissals: Sequence[Dismissal], now: float) -> list[Dismissal]:
    """Return `dismissals` without the expired ones. An accepted one never expires."""
    retained = [
        dismissal
        for dismissal in dismissals
        if dismissal.gesture == "accepted" or dismissal.at > now - RETENTION_S
    ]
    return retained[-MAX_DISMISSALS:]


def compute_preferences(dismissals: Sequence[Dismissal]) -> Iterator[Preference]:
    """Yield one preference for each kind and subject in `dismissals`."""
    for kind, subject in dict.fromkeys(
        (dismissal.kind, dismissal.subject) for dismissal in dismissals
    ):
        similar = [
            dismissal
            for dismissal in dismissals
            if (dismissal.kind, dismissal.subject) == (kind, subject)
        ]
        accepted = [dismissal.amount for dismissal in similar if dismissal.gesture == "accepted"]
        dismissed_amounts = sorted(
            {
                dismissal.alert_id: dismissal.amount
                for dismissal in similar
                if dismissal.gesture != "accepted"
            }.values()
        )
        # Use the amount that `MIN_DISMISSALS` reached, so that one outlier does not set the limit.
        amounts = [
            *accepted,
            *dismissed_amounts[: max(0, len(dismissed_amounts) - MIN_DISMISSALS + 1)],
        ]
        limit = add_headroom(kind, max(amounts)) if amounts else None

        title = f"{kind.capitalize()} warnings" + (f" about {subject}" if subject else "")
        dismissed = f"you dismissed {format_count(len(dismissed_amounts), 'such warning')}"
        reason = "you called it normal" if accepted else dismissed
        description = (
            f"{title} still notify: {reason}, and it takes {MIN_DISMISSALS}."
            if limit is None
            else f"{title} are quiet up to {_format_amount(kind, limit)}: {reason}."
        )
        yield Preference(kind=kind, subject=subject, quiet_up_to=limit, description=description)


def _format_amount(kind: str, amount: float) -> str:
    match kind:
        case "memory" | "swap":
            return f"{amount:.0f}%"
        case "load":
            return f"{amount:.0f}"
        case "growth":
            return f"{amount:.1f} GB an hour"
    return format_size(amount)
