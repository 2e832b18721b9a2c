"""The hooks capability: how to register hooks in an agent's settings, and its payload dialect."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from irrlicht_daemon.agents.session_events import Prompted, SessionEvent

Version = tuple[int, ...]

APPROVE_OPTION = "approve"


@dataclass(frozen=True)
class HookEvent:
    """A hook event for which `irrlicht-hook` is registered."""

    name: str
    since: Version
    """The oldest version known to accept it. An unknown event can invalidate the whole file."""
    blocks: bool = False
    """The agent waits for the hook, although it could run it in the background."""
    timeout_s: int = 5
    arguments: tuple[str, ...] = ()
    """The arguments of `irrlicht-hook` that follow the agent's name."""
    option: str | None = None
    """Registered only for a user who chose the option of this name."""


@dataclass(frozen=True)
class InstalledHook:
    """One handler in a settings file, at position `index` of matcher group `group`."""

    file: Path
    event: str
    group: int
    index: int
    matcher: object
    handler: Mapping[str, object]


@dataclass(frozen=True)
class HookDialect:
    """How an agent's hook payloads differ from the common format, which `hooks.py` parses."""

    event_aliases: Mapping[str, str] = frozendict()
    """The common name of each event that the agent names differently."""
    is_ready_at_start: bool = False
    """`SessionStart` fires after the input box is drawn, so it does not imply a running turn."""
    subagent_prefix: str = ""
    """The prefix that turns a payload's `agent_id` into the subagent's session id."""
    parse_prompt: Callable[[str], Iterable[SessionEvent]] = lambda text: (Prompted(text),)
    """Convert a submitted prompt to events. Some agents also submit text that starts no turn."""

    def get_subagent_id(self, agent_id: str) -> str:
        """Return the session id of the subagent that payloads call `agent_id`."""
        return self.subagent_prefix + agent_id


COMMON_DIALECT = HookDialect()


@dataclass(frozen=True)
class HookSettings:
    """The agent runs a command from its settings file on each of `events`."""

    events: tuple[HookEvent, ...]
    dialect: HookDialect = COMMON_DIALECT
    file_name: str = "settings.json"
    allows_comments: bool = False
    has_status_line: bool = False
    async_since: Version | None = None
    timeout_units_per_s: int = 1
    hook_name: str | None = None
    """A display name, for an agent that otherwise shows the whole command while a hook runs."""
    post_install_hint: str = ""
    """What the user must do once the hooks have changed."""
    will_run: Callable[[InstalledHook], bool] = lambda _: True
    """Return whether an installed hook runs, for an agent that runs only trusted hooks."""

    @property
    def oldest_version(self) -> Version:
        """The version to assume if the agent's version is unknown."""
        return min(event.since for event in self.events)

    @property
    def approval(self) -> HookEvent | None:
        """The hook that waits for the user's answer to a prompt."""
        return next((event for event in self.events if event.option == APPROVE_OPTION), None)
