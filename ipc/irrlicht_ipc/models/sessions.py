"""Sessions. Every key is always present, and what is unknown is null."""

from typing import Literal

from pydantic import Field, computed_field

from irrlicht_ipc.appearance import Look, compute_look, compute_rank, format_state_label
from irrlicht_ipc.appearance import Need as Need
from irrlicht_ipc.appearance import State as State
from irrlicht_ipc.models.base import Model, Params

MAX_REPLY_CHARS = 16_000

Evidence = Literal["process", "status_file", "server", "terminal", "hook", "transcript"]


class AgentInfo(Model):
    """A kind of agent that the daemon can monitor."""

    name: str
    """What a session or a quota has as its `adapter`."""
    label: str
    """The display name."""
    program: str
    folder: str
    """Where it usually keeps its files, starting with `~/`."""


class AgentList(Model):
    agents: list[AgentInfo]


class Usage(Model):
    """Token totals."""

    input: int
    """Without cached tokens."""
    output: int
    cache_read: int
    cache_write: int


class Metrics(Model):
    msgs_per_min: float | None = None
    """Prompts and replies in the last 60 s."""
    elapsed_s: int | None = None
    """From `first_seen` until now, or until the exit. Its growth alone sends no notification."""
    tokens_in: int | None = None
    """The context in use now, cached tokens included."""
    context_capacity: int | None = None
    context_used_pct: float | None = None
    compaction_near: bool = False
    """The context is full enough that the agent will soon compact it."""
    usage: Usage | None = None
    """The lifetime total of this session's own transcript."""
    cost_usd: float | None = None
    """`usage` estimated at API prices; null if any of its models has no known price."""
    total_cost_usd: float | None = None
    """`cost_usd` with that of all subagents. For display: adding it up would count them twice."""
    priced_usd: float | None = None
    """The part of `cost_usd` that has a price: a lower bound where that is null."""
    total_priced_usd: float | None = None
    """The same for `total_cost_usd`."""
    memory_bytes: int | None = None
    """The memory of the whole process tree. The next two fields cover the tree too."""
    memory_growth_bytes_per_min: int | None = None
    """Over the last minute or so; 0 while it is steady."""
    cpu_pct: int | None = None
    """As a percentage of one core."""


class Session(Model):
    version: Literal[1] = 1
    session_id: str
    """Like every id from another host, that of its session ends in `@` and the host's name."""
    host: str | None = None
    """The host's name under `[hosts]`; null for this machine."""
    stale_since: float | None = None
    """When its host last answered, while the host is unreachable. Other fields date from then."""
    adapter: str
    """The agent, by its `name` in `agents.list`."""
    state: State
    reason: str
    """Working: starting, prompt, tool, subagents, background, compacting, retrying. Waiting:
    permission, plan, question, startup, suspended. Finished: turn_done, interrupted, error, new,
    exited. More may be added."""
    confidence: Literal["high", "low"]
    evidence: Evidence
    """The source that decided the state."""
    state_since: float
    idle: bool = False
    """Finished for longer than the TTL, but still running. It leaves the icon, once it is out
    of the queue."""
    question: str | None = None
    """While waiting: the question, or the command to be approved."""
    tool: str | None = None
    """While working: the current tool and what it works on."""
    error: str | None = None
    """With reason `error`: the agent's message."""
    last_words: str | None = None
    """After a turn: how the agent's last message begins, in a line. `sessions.tail` has it all."""
    need: Need | None = None
    """Null for a session that is not in the queue, as a subagent never is."""
    seen: bool = False
    """Whether its pane was focused or its card was opened since its last update."""
    dismissed: bool = False
    """Whether the user removed it from the queue. Its next update resets this."""
    crashed: bool = False
    """With reason `exited`: it died in mid-turn, or the system recorded its crash. It is set about
    2 s after the exit. Quitting, or closing the terminal, is no crash."""
    incident_id: str | None = None
    """The id of the crash's post-mortem, once that is written."""
    model: str | None = None
    cwd: str | None = None
    transcript_path: str | None = None
    project: str | None = None
    """The repository's name (the same for all its worktrees), else the directory's.

    Projects with equal names are qualified by their parent directories, as in `work/shop`.
    """
    branch: str | None = None
    title: str | None = None
    renamed: bool = False
    """The user chose `title`."""
    pid: int | None = None
    pid_birth: int | None = None
    """When the process started, in the kernel's own unit. It detects pid reuse."""
    pid_proven: bool = False
    """Whether `pid` runs and is verified to be this session's. Every action requires this."""
    pid_shared: bool = False
    """`pid` is a server that may run other sessions too. Memory and CPU are that server's."""
    pane: str | None = None
    """Where its terminal is, as that terminal names it: `work:2.0` in tmux."""
    terminal_only_reason: str | None = None
    """Why the dialog that it waits in can be answered only in its terminal, if that is known."""
    parent_session_id: str | None = None
    """Set for a subagent."""
    first_seen: float
    active_at: float | None = None
    """When its conversation last changed. `updated_at` also changes with its memory use."""
    updated_at: float
    metrics: Metrics

    @computed_field  # type: ignore[prop-decorator]
    @property
    def look(self) -> Look:
        """Which glyph and colour it gets."""
        is_idle = self.idle and not self.need
        return compute_look(
            self.state, self.reason, is_idle, crashed=self.crashed, dismissed=self.dismissed
        )

    @computed_field  # type: ignore[prop-decorator]
    @property
    def label(self) -> str:
        """`reason` as display text, such as "Needs permission"."""
        label = format_state_label(self.state, self.reason, crashed=self.crashed)
        return f"Stale: {label.lower()}" if self.stale else label

    @computed_field  # type: ignore[prop-decorator]
    @property
    def stale(self) -> bool:
        """Whether its host is unreachable. It keeps its state, but leaves the queue and icon."""
        return self.stale_since is not None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def rank(self) -> int:
        """Its sort key: 0 to 3 in the queue, by `need`, then 4 working, and so on."""
        return compute_rank(self.look, self.need)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def counted(self) -> bool:
        """Whether the icon and the status line count it, under its `look`."""
        is_inactive = (self.idle or self.stale) and self.need is None
        return self.look != "exited" and self.parent_session_id is None and not is_inactive


class SessionList(Model):
    sessions: list[Session]
    """By `rank`; within each, the longest in its state first."""


class SessionParams(Params):
    session_id: str
    """A session's id or a prefix of it, or its project, its branch or `project/branch`."""


class SessionEvent(Model):
    session: Session


class TailParams(SessionParams):
    limit: int = Field(default=50, ge=1, le=500)


class TailEntry(Model):
    at: float
    role: Literal["user", "agent", "tool", "note"]
    text: str
    """The complete text. For `agent` it is Markdown, with a plan or a question's options."""


class Tail(Model):
    entries: list[TailEntry]
    """The end of the conversation, oldest first."""
    session_id: str | None = None
    """The full id of the session."""


class ShownParams(SessionParams):
    state_since: float | None = None
    """The `state_since` that was displayed. The call is refused if it has changed."""


class ReplyParams(ShownParams):
    text: str = Field(min_length=1, max_length=MAX_REPLY_CHARS)


class Replied(Model):
    session_id: str
    message: str
    """How the reply was delivered."""


class ChangedFile(Model):
    path: str
    """Relative to the work tree."""
    status: Literal["added", "modified", "deleted", "renamed"]
    added: int | None
    """The number of added lines. Null, like `removed`, for a file that is not text."""
    removed: int | None


class Changes(Model):
    """What has changed in a session's work tree since it began, committed or not."""

    work_tree: str
    files: list[ChangedFile]
    omitted: int = 0
    """The number of changed files that are not listed."""


class OpenParams(SessionParams):
    target: Literal["transcript", "terminal", "editor"]


class JumpParams(Params):
    session_id: str | None = None
    """The default is the next session in the queue."""
    notify: bool = False
    """Also report an incomplete jump in a notification, since a key binding shows no output."""


class Jumped(Model):
    session_id: str
    reached: Literal["pane", "window", "nothing"]
    """Unless it is `pane`, `message` says why, and a client offers to open the directory."""
    message: str
    is_guess: bool = False
    """The process may be another session's. `reached` is then `window` at best."""


class Clue(Model):
    source: Evidence
    says: str
    at: float | None


class StateRule(Model):
    """A rule that matched. It is for diagnosis: stages and names can change in any release."""

    stage: str
    name: str
    description: str


class Explanation(Model):
    """Why a session has its state."""

    summary: str
    clues: list[Clue]
    """What each source says, the highest rank first."""
    rules: list[StateRule] = []
    """The rules that decided the state, in order. Each can override those before it."""


class TimelineParams(Params):
    since: float


class Span(Model):
    state: State
    reason: str
    start: float
    end: float


class Track(Model):
    session_id: str
    adapter: str
    project: str | None
    branch: str | None
    title: str | None
    spans: list[Span]
    """A gap is a time in which the daemon did not run, or the machine slept."""
    working_s: float
    waiting_s: float


class Timeline(Model):
    tracks: list[Track]
    """The 100 latest sessions, the latest first. Kept for 30 days."""
