"""The config's keys and their defaults."""

import ipaddress
import re
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    PlainSerializer,
    field_serializer,
    field_validator,
    model_validator,
)

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_ipc.formatting import parse_size
from irrlicht_ipc.models.hosts import HOST_NAME_PATTERN
from irrlicht_ipc.redaction import redact, redact_urls


def _split_names(text: str, *extra_names: str) -> list[str]:
    return [*text.split(), *extra_names]


def _validate_path(path: str) -> str:
    if re.match(r"\$|~[^/]", path) or "\0" in path:
        raise ValueError(f'{path!r} is not a literal path. Start it with "/" or "~/"')
    return path


def _validate_time_range(time_range: str) -> str:
    if not re.fullmatch(r"([01]?\d|2[0-3]):[0-5]\d *[-–] *([01]?\d|2[0-3]):[0-5]\d", time_range):
        raise ValueError(f'{time_range!r} is not a time range. Write it like "22:00-07:30"')
    return time_range


def _validate_size(text: str) -> str:
    parse_size(text)
    return text


def _validate_http_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s/?#]+(/[^\s?#]*)?", url):
        raise ValueError(f'{url!r} is not an HTTP URL. Write it like "http://localhost:4318"')
    return url


def _validate_push_url(url: str) -> str:
    if not re.fullmatch(r"[a-zA-Z][a-zA-Z0-9]*://[^\s\"'…]*", url):
        raise ValueError('an entry is not an Apprise URL. Write it like "ntfy://my-topic"')
    return url


def _validate_ssh_destination(name: str) -> str:
    if not re.fullmatch(r"[\w\[][\w@.:%/\[\]+-]*", name):
        hint = 'Write it like "me@buildbox", and put options into ~/.ssh/config'
        raise ValueError(f"{name!r} is not an ssh destination. {hint}")
    return name


def _validate_bind_address(address: str) -> str:
    try:
        parsed = ipaddress.IPv4Address(address)
    except ValueError:
        hint = 'Write one like "192.168.1.20", or "0.0.0.0" for all'
        raise ValueError(f"{address!r} is not an IPv4 address. {hint}") from None
    if parsed.is_loopback and address != "127.0.0.1":
        raise ValueError('for loopback, write "127.0.0.1"')
    return address


PathString = Annotated[str, AfterValidator(_validate_path)]
HttpUrl = Annotated[str, AfterValidator(_validate_http_url), PlainSerializer(redact)]
"""A URL may contain a password, so it is redacted when it is serialized for clients."""
Percent = Annotated[float, Field(gt=0, le=100)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
ProviderName = Literal["gemini", "claude"]
Color = Annotated[str, Field(pattern="^#[0-9A-Fa-f]{6}$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, frozen=True, allow_inf_nan=False)


class General(Section):
    check_interval_seconds: Positive = 30
    finished_ttl_minutes: Positive = 15
    read_terminals: bool = True
    read_protected_folders: bool = False
    log_file: PathString | None = None


class Thresholds(Section):
    memory_warning: Percent = 80
    memory_critical: Percent = 90
    swap_warning: Percent = 50
    swap_critical: Percent = 75
    load_warning: Positive = 10
    load_critical: Positive = 50
    memory_growth_rate_warning: Positive = 2
    memory_growth_rate_critical: Positive = 5

    @model_validator(mode="after")
    def _validate_threshold_order(self) -> Self:
        for key, warning in self:
            critical_key = key.replace("_warning", "_critical")
            critical = getattr(self, critical_key)
            if warning > critical:
                raise ValueError(
                    f"{key} ({warning:g}) must not exceed {critical_key} ({critical:g})"
                )
        return self


class Detection(Section):
    process_watchlist: list[str] = ["ghostty", "Arc", "node", "Electron", "Claude"]
    process_memory_threshold_mb: Positive = 2000
    notification_cooldown_minutes: NonNegative = 10
    consecutive_breaches: Annotated[int, Field(ge=1)] = 3
    recovery_margin_percent: Annotated[float, Field(ge=0, lt=100)] = 5
    runaway_horizon_seconds: Positive = 300
    disk_horizon_seconds: Positive = 900
    disk_free_warning_gb: NonNegative = 5
    disk_free_critical_gb: NonNegative = 1
    hoard_count: Annotated[int, Field(ge=2)] = 8
    idle_session_minutes: Positive = 120
    shared_servers: list[str] = _split_names("""
        tmux screen zellij ssh-agent gpg-agent dbus-daemon watchman sccache ollama
    """)


class Learning(Section):
    enabled: bool = True


class NotificationSettings(Section):
    enabled: bool = True
    use_hammerspoon: bool = True
    fallback_to_terminal_notifier: bool = True
    warning_color: Color = "#FFA500"
    critical_color: Color = "#FF4444"
    sound: bool = True
    speech: bool = False
    speech_voice: str | None = None
    speech_socket: PathString | None = None
    when_waiting: bool = True
    when_failed: bool = True
    when_finished: bool = True
    when_near_limit: bool = True
    long_turn_seconds: NonNegative = 120
    quiet_hours: Annotated[str, AfterValidator(_validate_time_range)] | None = None
    push_urls: list[Annotated[str, AfterValidator(_validate_push_url)]] = Field(
        default=[], repr=False
    )
    push_details: bool = False
    away_minutes: Positive = 5

    @field_serializer("push_urls")
    def _redact_push_urls(self, urls: list[str]) -> list[str]:
        return [redact_urls(url) for url in urls]


class Intelligence(Section):
    enabled: bool = False
    primary_provider: ProviderName = "gemini"
    premium_provider: ProviderName = "claude"
    skip_tier1_on_critical: bool = True
    tier1_model: str | None = None
    tier2_model: str | None = None
    premium_model: str | None = None
    timeout_seconds: Positive = 120


class BudgetSettings(Section):
    daily_limit_cents: NonNegative = 50
    warn_at_percent: Positive = 80
    pause_at_percent: Positive = 100
    reset_hour_utc: Annotated[int, Field(ge=0, le=23)] = 8
    prefer_free_tier: bool = True
    paid_fallback: bool = False
    free_requests_per_day: Annotated[int, Field(ge=0)] = 1000
    free_requests_per_minute: Annotated[int, Field(ge=0)] = 5
    free_tokens_per_minute: Annotated[int, Field(ge=0)] = 250_000


class Spend(Section):
    """The agents' cost, in US dollars at API prices."""

    daily_limit_usd: Positive | None = None
    session_limit_usd: Positive | None = None


class Safety(Section):
    protected_processes: list[str] = _split_names(
        """
        Terminal Ghostty Code Zed Safari Arc Claude
        iTerm2 iTerm Warp kitty alacritty wezterm wezterm-gui foot xterm konsole ptyxis tilix
        gnome-terminal-server xfce4-terminal tmux screen zellij sshd
        Cursor Codium Xcode zed-editor idea pycharm sublime_text vim nvim emacs hx nano
        firefox firefox-esr firefox-bin chrome chromium brave msedge
        systemd Xorg Xwayland gnome-shell plasmashell kwin_wayland kwin_x11 sway Hyprland
        Finder Dock loginwindow
    """,
        "Google Chrome",
        "Visual Studio Code",
        "Brave Browser",
        "Microsoft Edge",
    )
    require_confirmation: bool = True
    require_diagnosis: bool = True
    dry_run: bool = False
    crisis_override_threshold_memory: Percent = 95
    crisis_override_threshold_load: Positive = 100
    large_process_gb: Positive = 10
    large_process_percent: Percent = 25
    max_autonomous_actions_per_hour: Annotated[int, Field(ge=0)] = 3
    grace_seconds: Annotated[float, Field(ge=0, le=60)] = 3
    raise_oom_score: bool = True
    session_memory_limit: Annotated[str, AfterValidator(_validate_size)] | None = None


class CommandSettings(Section):
    command: Annotated[list[str], Field(min_length=1)]

    @field_validator("command")
    @classmethod
    def _reject_privilege_escalation(cls, command: list[str]) -> list[str]:
        match = re.search(r"(?<![\w.-])(sudo|doas|pkexec|su)(?![\w./-])", " ".join(command))
        if match:
            raise ValueError(f"the command must run without elevated privileges. Remove {match[0]}")
        return command


class RemedySettings(CommandSettings):
    description: str = ""
    undo: str | None = None


class RestartSettings(CommandSettings):
    max_per_hour: Annotated[int, Field(ge=1, le=20)] = 3


class HostSettings(Section):
    ssh: Annotated[str, AfterValidator(_validate_ssh_destination)] | None = None
    command: Annotated[list[Annotated[str, Field(pattern=r"^[^\x00]*$")]], Field(min_length=1)] = []

    @model_validator(mode="after")
    def _validate_transport(self) -> Self:
        if bool(self.ssh) == bool(self.command):
            raise ValueError("set exactly one of ssh and command")
        return self


class AgentSettings(Section):
    folders: list[PathString] = []
    """Config directories of the agent, in addition to the default ones."""


class ModelSettings(Section):
    """Prices are US dollars for a million tokens, or a thousand searches."""

    context_window: Annotated[int, Field(gt=0)] | None = None
    input: NonNegative | None = None
    output: NonNegative | None = None
    cache_read: NonNegative | None = None
    cache_write: NonNegative | None = None
    cache_write_1h: NonNegative | None = None
    web_searches: NonNegative | None = None


class GasTown(Section):
    enabled: bool = True
    root: PathString | None = None


class Telemetry(Section):
    enabled: bool = False
    endpoint: HttpUrl | None = None
    interval_seconds: Annotated[float, Field(ge=1)] | None = None


class Graphiti(Section):
    enabled: bool = False
    url: HttpUrl = "http://localhost:8000"
    interface: Literal["mcp", "rest"] = "mcp"
    group_id: Annotated[str, Field(pattern="^[A-Za-z0-9_-]+$")] = "irrlicht"


class Reports(Section):
    repositories: dict[str, Annotated[str, Field(pattern=r"^[\w-]+/[\w.-]+$")]] = {}
    """The GitHub repository of each application."""


class Web(Section):
    enabled: bool = False
    port: Annotated[int, Field(ge=1, le=65535)] = 7838
    address: Annotated[str, AfterValidator(_validate_bind_address)] = "127.0.0.1"


class Ui(Section):
    show_menu_bar_icon: bool = True
    glyph_style: Literal["shapes", "dots", "single"] = "shapes"
    refresh_seconds: Annotated[float, Field(ge=0.5, le=60)] = 1
    show_costs: bool = True
    dropdown_width: Annotated[int, Field(ge=300, le=1600)] = 400
    dropdown_height: Annotated[int, Field(ge=300, le=1600)] = 640
    editor: str = "code"
    terminal: str | None = None


class Config(Section):
    version: Annotated[int, Field(ge=1, le=1)] = 1
    general: General = General()
    thresholds: Thresholds = Thresholds()
    detection: Detection = Detection()
    learning: Learning = Learning()
    notification: NotificationSettings = NotificationSettings()
    intelligence: Intelligence = Intelligence()
    budget: BudgetSettings = BudgetSettings()
    spend: Spend = Spend()
    safety: Safety = Safety()
    remedies: dict[str, RemedySettings] = {}
    restart: dict[str, RestartSettings] = {}
    """The command that restarts each application after a crash."""
    agents: dict[str, AgentSettings] = {}
    models: dict[str, ModelSettings] = {}
    hosts: dict[str, HostSettings] = {}
    gastown: GasTown = GasTown()
    telemetry: Telemetry = Telemetry()
    graphiti: Graphiti = Graphiti()
    reports: Reports = Reports()
    web: Web = Web()
    ui: Ui = Ui()

    @field_validator("agents")
    @classmethod
    def _validate_agent_names(cls, agents: dict[str, AgentSettings]) -> dict[str, AgentSettings]:
        unknown = agents.keys() - AGENTS
        if unknown:
            raise ValueError(f"{min(unknown)} is not an agent. Use one of: {', '.join(AGENTS)}")
        return agents

    @field_validator("hosts")
    @classmethod
    def _validate_host_names(cls, hosts: dict[str, HostSettings]) -> dict[str, HostSettings]:
        for name in hosts:
            if not re.fullmatch(HOST_NAME_PATTERN, name):
                raise ValueError(f"{name!r} is not a name of up to 32 letters, digits, - and _")
        return hosts

    @property
    def ttl_s(self) -> float:
        return self.general.finished_ttl_minutes * 60
