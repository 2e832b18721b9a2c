"""Routes each request to the providers in order. Every call to a provider passes through here."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import trio

from irrlicht_daemon.advisor import instructions as prompts
from irrlicht_daemon.advisor.budget import BudgetError, BudgetStore
from irrlicht_daemon.advisor.context import estimate_tokens
from irrlicht_daemon.advisor.providers.client import Listener, Provider
from irrlicht_daemon.advisor.providers.protocol import ProviderError, ProviderQuery
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated

Purpose = Literal["tier1", "tier2", "diagnosis", "chat"]
"""The reason for a request.

The tiers run automatically. A `diagnosis` is a tier 2 that a person requested.
"""

MAX_CENTS: dict[Purpose, float] = {"tier1": 3, "tier2": 15, "diagnosis": 25, "chat": 25}
DISABLED_MESSAGE = "The advisor was turned off."

log = logging.getLogger(__name__)


class NoAnswerError(Exception):
    """No provider answered. The message gives each provider's error and its remedy."""


@dataclass(frozen=True)
class Request:
    purpose: Purpose
    instructions: str
    prompt: str
    cwd: str | None = None
    listener: Listener = field(default_factory=Listener)


class ProviderRouter:
    def __init__(
        self,
        app: App,
        providers: Mapping[str, Provider],
        budget: BudgetStore,
        on_change: Callable[[], None],
    ) -> None:
        self.provider_errors: dict[str, str] = {}
        self.active_request_count = 0
        self._app = app
        self._providers = providers
        self._budget = budget
        self._on_change = on_change

    def list_providers(self, purpose: Purpose) -> list[Provider]:
        """Return the providers for `purpose`, in the order in which they are tried."""
        settings, budget = self._app.config.intelligence, self._app.config.budget
        names = dict.fromkeys([settings.primary_provider, settings.premium_provider])
        providers = [self._providers[name] for name in names]
        if purpose in ("chat", "diagnosis"):
            return providers[::-1]
        if budget.prefer_free_tier:
            providers.sort(key=lambda provider: not provider.is_free)
        return [
            providers[0],
            *(other for other in providers[1:] if other.is_free or budget.paid_fallback),
        ]

    async def send_request[T](self, request: Request, parse: Callable[[str], T]) -> tuple[str, T]:
        """Return the name of the first provider that answers `request`, and its parsed answer.

        `parse` may raise MalformedError, which causes one retry. Raise UnansweredError if every
        provider fails or the advisor is disabled.
        """
        scope = trio.CancelScope()
        errors = []

        def cancel_if_disabled(_: SettingsUpdated) -> None:
            if not self._app.config.intelligence.enabled:
                scope.cancel()

        self.active_request_count += 1
        try:
            with self._app.bus.subscribe_temporarily(cancel_if_disabled, SettingsUpdated), scope:
                for provider in self.list_providers(request.purpose):
                    try:
                        answer = await self._call_with_retry(provider, request, parse)
                    except BudgetError as error:
                        errors.append(f"{provider.name}: {error}")
                    except ProviderError as error:
                        log.warning("%s did not answer: %s", provider.name, error.kind)
                        self.provider_errors[provider.name] = str(error)
                        errors.append(f"{provider.name}: {error}")
                    else:
                        self.provider_errors.pop(provider.name, None)
                        return provider.name, answer
                raise NoAnswerError("\n".join(errors))
            raise NoAnswerError(DISABLED_MESSAGE)
        finally:
            self.active_request_count -= 1
            self._on_change()

    async def _call_with_retry[T](
        self, provider: Provider, request: Request, parse: Callable[[str], T]
    ) -> T:
        try:
            return parse(await self._call_provider(provider, request))
        except prompts.MalformedAnswerError as error:
            retry_request = replace(
                request, prompt=prompts.build_retry_prompt(request.prompt, error)
            )
        try:
            return parse(await self._call_provider(provider, retry_request))
        except prompts.MalformedAnswerError as error:
            hint = f"The answer was not valid in two attempts ({error}). Try another model."
            raise ProviderError("malformed", hint) from error

    async def _call_provider(self, provider: Provider, request: Request) -> str:
        await trio.lowlevel.checkpoint()
        settings = self._app.config.intelligence
        if not settings.enabled:
            raise NoAnswerError(DISABLED_MESSAGE)
        budget_claim = (
            self._budget.reserve_free_call(estimate_tokens(request.instructions + request.prompt))
            if provider.is_free
            else self._budget.reserve_paid_call(MAX_CENTS[request.purpose])
        )
        with budget_claim as reservation:
            self._on_change()
            request.listener.on_start(provider.name)
            question = ProviderQuery(
                request.instructions,
                request.prompt,
                self._select_model(provider, request.purpose),
                settings.timeout_seconds,
                reservation.max_cents,
                attended=request.purpose == "chat",
                cwd=request.cwd,
            )
            try:
                answer = await provider.send_query(question, request.listener)
            except ProviderError as error:
                estimated_cents = reservation.cents if error.is_cut_off else 0
                reservation.cents = max(error.cents, estimated_cents)
                raise
            except Exception as error:
                log.exception("%s failed", provider.name)
                raise ProviderError("failed", "It failed unexpectedly; see the log.") from error
            reservation.cents, reservation.tokens = answer.cents, answer.tokens
        return answer.text

    def _select_model(self, provider: Provider, purpose: Purpose) -> str:
        """Return the model for `purpose`. A configured model applies only to its own provider."""
        settings = self._app.config.intelligence
        configured_provider, configured_model = {
            "tier1": (settings.primary_provider, settings.tier1_model),
            "tier2": (settings.primary_provider, settings.tier2_model),
        }.get(purpose, (settings.premium_provider, settings.premium_model))
        if configured_model and provider.name == configured_provider:
            return configured_model
        return provider.small_model if purpose == "tier1" else provider.large_model
