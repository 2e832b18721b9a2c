"""The advisor's daily budget, in cents and in free requests.

Each call is reserved on disk before it starts, and the amount is corrected when it ends. Concurrent
calls therefore cannot overspend, and a killed daemon is charged the full reservation.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Literal

from pydantic import ConfigDict, NonNegativeFloat, NonNegativeInt

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import BudgetSettings
from irrlicht_daemon.core.stored_model import StoredModel
from irrlicht_daemon.core.text import format_duration
from irrlicht_daemon.storage.state_file import StateFile
from irrlicht_ipc.models.advisor import Budget
from irrlicht_ipc.models.alerts import Notice

DAY_S = 86400
MINUTE_S = 60
MIN_CALL_CENTS = 0.5
"""The minimum cost of a call. A smaller remaining budget is treated as zero."""
INTERRUPTED_CALL_CENTS = 5
"""The estimated cost of an interrupted call, for which the provider reports none."""

log = logging.getLogger(__name__)


class Spending(StoredModel):
    """The usage since the last reset, as stored in `budget.json`."""

    model_config = ConfigDict(allow_inf_nan=False)

    resets_at: float = 0
    cents: NonNegativeFloat = 0
    """Includes the reservations of running calls."""
    free_requests: NonNegativeInt = 0
    last_minute: list[tuple[float, int]] = []
    """The timestamp and token count of each free request of the last minute."""


class BudgetError(Exception):
    """A call exceeds a limit. The message names the limit and the time until it resets."""


@dataclass(eq=False)
class Reservation:
    """The budget reserved for one call.

    The caller sets `cents` and `tokens` to the actual usage. `cents` may exceed `max_cents`,
    because a provider reports the cost only after a request.
    """

    max_cents: float
    cents: float
    tokens: int


class BudgetStore:
    """Enforce the budget limits and persist the usage."""

    def __init__(self, app: App) -> None:
        self._app = app
        self._file = StateFile(
            app.paths.state / "budget.json", Spending, app.make_warning_reporter("advisor")
        )
        self._spending = Spending()
        self._active_reservations: set[Reservation] = set()
        app.state_loader.load(self._file, self._restore)

    def _restore(self, stored: Spending) -> None:
        """Adopt `stored`. There is nothing to merge, since no call is allowed before it is read."""
        self._spending = stored

    def _require_known_spending(self) -> None:
        if self._file.is_unreadable:
            raise BudgetError(
                f"Today's spending is unknown, because {self._file.path.name} cannot be read. "
                "Run `irrlicht doctor`."
            )

    def get_summary(self) -> Budget:
        """Return today's budget. While its file is unreadable, all of it counts as used."""
        spending, settings = self._get_current_spending(), self._app.config.budget
        if self._file.is_unreadable:
            spending = Spending(
                resets_at=spending.resets_at,
                cents=settings.daily_limit_cents,
                free_requests=settings.free_requests_per_day,
            )
        reserved_cents = sum(reservation.max_cents for reservation in self._active_reservations)
        spent_cents = round(max(0, spending.cents - reserved_cents), 4)
        level: Literal["ok", "warning", "paused"] = "ok"
        if not _compute_remaining_cents(spent_cents, settings):
            level = "paused"
        elif spent_cents >= settings.daily_limit_cents * settings.warn_at_percent / 100:
            level = "warning"
        return Budget(
            level=level,
            spent_cents=spent_cents,
            limit_cents=settings.daily_limit_cents,
            free_requests=spending.free_requests,
            free_requests_limit=settings.free_requests_per_day,
            resets_at=spending.resets_at,
        )

    @contextmanager
    def reserve_paid_call(self, requested_cents: float) -> Iterator[Reservation]:
        """Reserve up to `requested_cents` for the duration of the block.

        Raise BudgetError if the budget is exhausted or the reservation cannot be saved.
        """
        self._require_known_spending()
        spending, settings = self._get_current_spending(), self._app.config.budget
        max_cents = min(requested_cents, _compute_remaining_cents(spending.cents, settings))
        if not max_cents:
            raise BudgetError(
                f"Today's {settings.daily_limit_cents:g} cents are spent or reserved. The budget "
                f"resets in {self._format_time_until_reset()}, or raise budget.daily_limit_cents."
            )
        spending.cents += max_cents
        save_error = self._save()
        if save_error:
            spending.cents -= max_cents
            raise BudgetError(
                f"Paid calls are blocked while spending cannot be recorded: {save_error}."
            )
        reservation = Reservation(max_cents, min(max_cents, INTERRUPTED_CALL_CENTS), 0)
        self._active_reservations.add(reservation)
        try:
            yield reservation
        finally:
            previous_level = self.get_summary().level
            refund = max_cents if reservation in self._active_reservations else 0
            self._active_reservations.discard(reservation)
            self._spending.cents = max(0, self._spending.cents - refund + reservation.cents)
            self._save()
            self._notify_level_change(previous_level)

    @contextmanager
    def reserve_free_call(self, tokens: int) -> Iterator[Reservation]:
        """Count one free request of `tokens` tokens. Raise BudgetError if it exceeds a limit."""
        self._require_known_spending()
        spending, settings, now = (
            self._get_current_spending(),
            self._app.config.budget,
            self._app.clock(),
        )
        limit = settings.free_requests_per_day
        if spending.free_requests >= limit:
            raise BudgetError(
                f"Today's {limit} free requests are used. They reset"
                f" in {self._format_time_until_reset()}."
            )
        token_counts = [count for _, count in spending.last_minute]
        if (
            len(token_counts) >= settings.free_requests_per_minute
            or tokens + sum(token_counts) > settings.free_tokens_per_minute
        ):
            raise BudgetError("This minute's free allowance is used. Try again in a minute.")
        spending.free_requests += 1
        entry = (now, tokens)
        spending.last_minute.append(entry)
        self._save()
        reservation = Reservation(0, 0, tokens)
        yield reservation
        entries = self._spending.last_minute
        if entry in entries:
            entries[entries.index(entry)] = now, max(tokens, reservation.tokens)
            self._save()

    def _get_current_spending(self) -> Spending:
        """Return today's usage, after any due reset. Setting the clock back refunds nothing."""
        spending, now = self._spending, self._app.clock()
        if now >= spending.resets_at:
            spending.cents = spending.free_requests = 0
            self._active_reservations.clear()  # these reservations belong to the previous day
        since_reset_s = (now - self._app.config.budget.reset_hour_utc * 3600) % DAY_S
        spending.resets_at = round(now - since_reset_s + DAY_S)
        spending.last_minute = [
            entry for entry in spending.last_minute if abs(now - entry[0]) < MINUTE_S
        ]
        return spending

    def _format_time_until_reset(self) -> str:
        return format_duration(self._spending.resets_at - self._app.clock())

    def _save(self) -> str | None:
        """Write the usage to disk. Return an error message on failure, else None."""
        try:
            self._file.write(self._spending)
        except OSError as error:
            message = f"cannot write {self._file.path}: {error.strerror}"
            log.error(message)
            return message
        return None

    def _notify_level_change(self, previous_level: str) -> None:
        budget = self.get_summary()
        if budget.level in ("ok", previous_level):
            return
        status = "paid use is paused" if budget.level == "paused" else "budget is running low"
        title = f"The advisor's {status}"
        body = (
            f"{budget.spent_cents:.0f} of {budget.limit_cents:g} cents are spent. "
            f"It resets in {self._format_time_until_reset()}."
        )
        self._app.post_notification(
            Notice(key="advisor:budget", level="warning", title=title, body=body)
        )


def _compute_remaining_cents(spent_cents: float, settings: BudgetSettings) -> float:
    remaining_cents = settings.daily_limit_cents * settings.pause_at_percent / 100 - spent_cents
    return remaining_cents if remaining_cents >= MIN_CALL_CENTS else 0
