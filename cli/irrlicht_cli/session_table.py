"""Renders the session table: two lines per session, with subagents under their parent.

It does its own layout, because the second line spans columns, which rich's Table cannot do.
"""

import re
import textwrap
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from rich.text import Text

from irrlicht_cli.text import GLYPHS, UNKNOWN, format_clock_time, format_percent, to_single_line
from irrlicht_ipc.appearance import count_looks, format_look_count
from irrlicht_ipc.formatting import describe_gaps, format_duration, format_size

# `irrlicht ls` passes plain objects with the same fields, to start faster. A lazy import would
# load pydantic, because `dataclass` evaluates annotations.
if TYPE_CHECKING:
    from irrlicht_ipc.models.gaps import DataGap
    from irrlicht_ipc.models.machine import Health
    from irrlicht_ipc.models.orchestrator import Orchestrator, Worker
    from irrlicht_ipc.models.sessions import Session

COLUMN_SEPARATOR = "  "
SHORT_ID_CHARS = 8
BAR_CELLS = 5
MIN_STATE_CELLS = len("◔ Needs permission")  # Keeps the columns of a live table stable.
MIN_PROJECT_CELLS = 18
MAX_MODEL_CELLS = 16
MAX_EXITED = 3

UNHEALTHY_WORKER_STATES = ("stuck", "stalled", "zombie")
"""A worker in one of these states is named in the heading, since it may have no session."""
LEVEL_STYLES = {"healthy": "dim", "elevated": "yellow", "critical": "bold red"}


def _render_state(session: Session) -> Text:
    glyph, style = GLYPHS[session.look]
    label = "Idle" if session.look == "idle" else to_single_line(session.label)
    if session.dismissed:
        label = "Dismissed"
    elif session.need == "unseen":
        label = f"{label}, unseen"
        style = "bold"
    if session.stale_since is not None:
        return Text(
            f"{glyph} Stale for {format_duration(time.time() - session.stale_since)}", "dim"
        )
    uncertainty_mark = "?" if session.confidence == "low" and session.state != "finished" else ""
    return Text(f"{glyph} {label}{uncertainty_mark}", style)


def _render_project(session: Session) -> Text:
    project = Text.assemble((to_single_line(session.project or UNKNOWN), "bold"))
    if session.branch:
        project.append(f" · {to_single_line(session.branch)}")
    return project.append(f" @{session.host}", "cyan") if session.host else project


def _render_model(session: Session) -> Text:
    model = Text(re.sub(r"^claude-|-\d{8}$", "", to_single_line(session.model or "")))
    return _truncate_end(model, MAX_MODEL_CELLS)


def _render_context(session: Session) -> Text:
    used_pct = session.metrics.context_used_pct
    if used_pct is None:
        tokens = session.metrics.tokens_in
        return Text(UNKNOWN if tokens is None else f"{tokens:,}")
    filled_cells = min(BAR_CELLS, round(used_pct / 100 * BAR_CELLS))
    style = "yellow" if session.metrics.compaction_near else ""
    bar = Text.assemble("█" * filled_cells, ("░" * (BAR_CELLS - filled_cells), "dim"), style=style)
    return bar.append(f" {format_percent(used_pct):>3}")


def _render_rate(session: Session) -> Text:
    rate = session.metrics.msgs_per_min
    return Text(UNKNOWN if rate is None else f"{round(rate, 1):g}")


def _render_wait(session: Session) -> Text:
    """Render the time in the current state, by the daemon's clock while `elapsed_s` advances."""
    elapsed_s = session.metrics.elapsed_s
    uses_local_clock = elapsed_s is None or session.reason == "exited" or session.parent_session_id
    now = time.time() if uses_local_clock else session.first_seen + (elapsed_s or 0)
    return Text(format_duration(max(0, now - session.state_since)), "" if session.need else "dim")


def _render_memory(session: Session) -> Text:
    memory_bytes = session.metrics.memory_bytes
    if memory_bytes is None:
        return Text(UNKNOWN)
    suffix = " shared" if session.pid_shared else ""
    return Text(format_size(memory_bytes) + suffix)


def _render_pane(session: Session) -> Text:
    return _truncate_end(Text(to_single_line(session.pane or "")), MAX_MODEL_CELLS)


@dataclass(frozen=True)
class Column:
    heading: str
    render_cell: Callable[[Session], Text]
    align: Literal["left", "right"] = "left"


STATE = Column("STATE / ID", _render_state)
PROJECT = Column("PROJECT", _render_project)
MODEL = Column("MODEL", _render_model)
CONTEXT = Column("CONTEXT", _render_context, "right")
RATE = Column("MSG/MIN", _render_rate, "right")
WAIT = Column("WAIT", _render_wait, "right")
AGENT = Column("AGENT", lambda session: Text(to_single_line(session.adapter)))
MEMORY = Column("MEMORY", _render_memory, "right")
PANE = Column("PANE", _render_pane)
COLUMNS = (STATE, WAIT, PROJECT, AGENT, MODEL, CONTEXT, RATE, MEMORY, PANE)
COLUMN_DROP_ORDER = (RATE, MODEL, CONTEXT, PANE, MEMORY, AGENT, WAIT)


@dataclass(frozen=True)
class SessionGroup:
    heading: list[Text]
    sessions: list[Session]
    """The top-level sessions. Subagents are rendered after their parent."""
    roles: dict[str, Text] = field(default_factory=dict)
    """By session id: the text that replaces the project."""


def render_sessions(
    sessions: Sequence[Session],
    health: Health,
    orchestrator: Orchestrator | None,
    agent_labels: Mapping[str, str],
    gaps: Sequence[DataGap],
    width: int,
    *,
    shows_all: bool = False,
) -> Text:
    """Return the summary line, any data gap warning and the table, at most `width` cells wide.

    Unless `shows_all` is true, only the last MAX_EXITED exited sessions are listed.
    """
    local_gap_kinds = {gap.kind for gap in gaps if not gap.host}
    lines = _render_summary(sessions, health, local_gap_kinds, width)
    if gaps:
        warning = to_single_line(describe_gaps(gap.message for gap in gaps))
        lines += [Text(line, "bold yellow") for line in textwrap.wrap(warning, width)]
    lines.append(Text())
    roots = _list_top_level(sessions)
    exited = [session for session in roots if session.look == "exited"]
    hidden = [] if shows_all else exited[:-MAX_EXITED]
    groups = group_sessions([session for session in roots if session not in hidden], orchestrator)
    if groups:
        lines += _render_table(groups, sessions, agent_labels, width)
        if hidden:
            lines.append(Text(f"{len(hidden)} more exited; `irrlicht ls --all` lists them.", "dim"))
    elif "sessions" not in local_gap_kinds:
        lines.append(Text("Start an agent and it shows up here, or try `irrlicht demo`."))
    return Text("\n").join(_truncate_end(line, width) for line in lines)


def _render_summary(
    sessions: Sequence[Session], health: Health, gap_kinds: set[str], width: int
) -> list[Text]:
    counts = count_looks(session.look for session in sessions if session.counted)
    parts = [
        Text(format_look_count(look, count), GLYPHS[look][1]) for look, count in counts.items()
    ]
    if parts:
        session_summary = Text(" · ").join(parts)
    elif "sessions" in gap_kinds:
        session_summary = Text("Sessions unknown")
    else:
        session_summary = Text("No running sessions" if sessions else "No sessions")
    if "machine" in gap_kinds:
        return [session_summary]

    gauges = [(f"memory {format_percent(health.memory.used_pct)}", health.memory.level)]
    if health.swap.used_pct is not None:
        gauges.append((f"swap {format_percent(health.swap.used_pct)}", health.swap.level))
    gauges.append((f"load {health.load.avg_1m:.1f}", health.load.level))
    machine_summary = Text(COLUMN_SEPARATOR).join(
        Text(label, LEVEL_STYLES[level]) for label, level in gauges
    )

    if session_summary.cell_len + len(COLUMN_SEPARATOR) + machine_summary.cell_len > width:
        return [session_summary, machine_summary]
    return [Text(COLUMN_SEPARATOR).join([session_summary, machine_summary])]


def _render_table(
    groups: list[SessionGroup],
    sessions: Sequence[Session],
    agent_labels: Mapping[str, str],
    width: int,
) -> Iterator[Text]:
    headings = {column: Text(column.heading, "dim") for column in COLUMNS}
    all_cells = [headings]
    rows_by_group = []
    for group in groups:
        rows = []
        for session, depth in _walk_tree(group.sessions, sessions):
            cells = _render_cells(session, depth, group, agent_labels)
            rows.append((session, cells, depth))
            all_cells.append(cells)
        rows_by_group.append(rows)
    widths = _compute_widths(all_cells, width)
    all_ids = [session.session_id for session in sessions]

    yield _render_row(headings, widths)
    for group, rows in zip(groups, rows_by_group, strict=True):
        if group.heading:
            yield from (Text(), *group.heading)
        for session, cells, depth in rows:
            yield _render_row(cells, widths)
            label = f"  {to_single_line(shorten_session_id(session.session_id, all_ids))}".ljust(
                widths[STATE]
            )
            yield Text.assemble(
                (label, "dim"), COLUMN_SEPARATOR, "  " * depth, _render_detail(session, depth)
            )


def _render_cells(
    session: Session, depth: int, group: SessionGroup, agent_labels: Mapping[str, str]
) -> dict[Column, Text]:
    cells = {column: column.render_cell(session) for column in COLUMNS}
    cells[PROJECT] = group.roles.get(session.session_id, cells[PROJECT])
    cells[AGENT] = Text(to_single_line(agent_labels.get(session.adapter, session.adapter)))
    if depth:
        name = to_single_line(session.title or "subagent")
        cells[PROJECT] = Text.assemble(("  " * (depth - 1) + "└ ", "dim"), name)
    return cells


def _render_detail(session: Session, depth: int) -> Text:
    """Render the second line: the question or the error, else the title and the current tool."""
    if session.stale:
        return Text(f"{to_single_line(session.label)}; `irrlicht hosts` says why", "dim")
    if session.incident_id:
        return Text(f"See `irrlicht incidents {to_single_line(session.incident_id)}`", "red")
    message = session.question or session.error
    if message and not session.dismissed:
        return Text(to_single_line(message), "red" if session.reason == "error" else "yellow")
    title = Text(to_single_line(session.title or "") if depth == 0 else "")
    tool = Text(to_single_line(session.tool or session.last_words or ""), "dim")
    return Text(" · ").join(part for part in (title, tool) if part)


def _compute_widths(rows: list[dict[Column, Text]], width: int) -> dict[Column, int]:
    """Fit the columns of `rows` into `width`: shrink the project first, then drop columns."""
    widths = {column: max(row[column].cell_len for row in rows) for column in COLUMNS}
    widths[STATE] = max(widths[STATE], MIN_STATE_CELLS)
    if not any(row[PANE] for row in rows[1:]):
        del widths[PANE]

    def get_project_width() -> int:
        return width - sum(
            column_width + len(COLUMN_SEPARATOR)
            for column, column_width in widths.items()
            if column != PROJECT
        )

    for column in COLUMN_DROP_ORDER:
        if get_project_width() < min(widths[PROJECT], MIN_PROJECT_CELLS):
            widths.pop(column, None)
    widths[PROJECT] = max(1, min(widths[PROJECT], get_project_width()))
    return widths


def _render_row(cells: dict[Column, Text], widths: dict[Column, int]) -> Text:
    padded = []
    for column, width in widths.items():
        truncate = _truncate_middle if column == PROJECT else _truncate_end
        cell = truncate(cells[column], width)
        cell.align(column.align, width)
        padded.append(cell)
    return Text(COLUMN_SEPARATOR).join(padded)


def _truncate_end(text: Text, width: int) -> Text:
    fitted = text.copy()
    fitted.rstrip()
    fitted.truncate(width, overflow="ellipsis")
    return fitted


def _truncate_middle(name: Text, width: int) -> Text:
    """Truncate `name` in the middle, because long names tend to differ at the end."""
    if name.cell_len <= width:
        return name.copy()
    end = name[-(width // 2) :] if width > 1 else Text()
    while end.cell_len > width // 2:
        end = end[1:]
    return _truncate_end(name, width - end.cell_len) + end


def _list_top_level(sessions: Sequence[Session]) -> list[Session]:
    """Return the sessions whose parent is not in `sessions`."""
    session_ids = {session.session_id for session in sessions}
    return [session for session in sessions if session.parent_session_id not in session_ids]


def _walk_tree(
    roots: Sequence[Session], sessions: Sequence[Session], depth: int = 0
) -> Iterator[tuple[Session, int]]:
    """Yield each of `roots` with its depth, followed by its subagents from `sessions`."""
    for root in roots:
        yield root, depth
        children = [other for other in sessions if other.parent_session_id == root.session_id]
        yield from _walk_tree(children, sessions, depth + 1)


def shorten_session_id(session_id: str, all_ids: Sequence[str]) -> str:
    """Return the shortest readable prefix of `session_id` that is unique among `all_ids`."""
    local_id, separator, host = session_id.rpartition("@")
    if separator:
        host_ids = [
            other_id.removesuffix(f"@{host}")
            for other_id in all_ids
            if other_id.endswith(f"@{host}")
        ]
        return f"{shorten_session_id(local_id, host_ids)}@{host}"
    if not session_id.startswith("proc-"):
        type_prefix = re.match(r"agent-|ses(sion)?_", session_id)
        min_length = type_prefix.end() + SHORT_ID_CHARS // 2 if type_prefix else SHORT_ID_CHARS
        for length in range(min_length, len(session_id)):
            if sum(other.startswith(session_id[:length]) for other in all_ids) == 1:
                return session_id[:length]
    return session_id


def group_sessions(
    sessions: Sequence[Session], orchestrator: Orchestrator | None
) -> list[SessionGroup]:
    """Group `sessions` into Gas Town, each of its rigs, and the rest.

    Groups with a waiting session come first.
    """
    groups = _group_orchestrator_sessions(sessions, orchestrator) if orchestrator else []
    grouped_ids = {session_id for group in groups for session_id in group.roles}
    ungrouped = [session for session in sessions if session.session_id not in grouped_ids]
    if ungrouped:
        groups.append(SessionGroup([Text("Other sessions", "bold")] if groups else [], ungrouped))
    return sorted(
        groups, key=lambda group: all(session.look != "waiting" for session in group.sessions)
    )


def _group_orchestrator_sessions(
    sessions: Sequence[Session], orchestrator: Orchestrator
) -> list[SessionGroup]:
    """Return the groups of `orchestrator`: none if it has no session and no unhealthy worker."""
    rigs = []
    for rig in orchestrator.codebases:
        workers = [worker for tree in rig.worktrees for worker in tree.workers]
        status = rig.status if rig.status != "operational" else None
        group = _build_group(f"Gas Town / {rig.name}", status, workers, sessions)
        if group.sessions or any(worker.state in UNHEALTHY_WORKER_STATES for worker in workers):
            rigs.append(group)
    status = None if orchestrator.running else "daemon stopped"
    global_group = _build_group("Gas Town", status, orchestrator.global_agents, sessions)
    if orchestrator.stale:
        since = (
            ""
            if orchestrator.updated_at is None
            else f" since {format_clock_time(orchestrator.updated_at, '%H:%M')}"
        )
        global_group.heading.append(
            Text(f"Stale{since}: {to_single_line(orchestrator.problem or '')}", "yellow")
        )
    has_warning = bool(rigs) and (orchestrator.stale or not orchestrator.running)
    return [global_group, *rigs] if global_group.sessions or has_warning else rigs


def _build_group(
    name: str, status: str | None, workers: list[Worker], sessions: Sequence[Session]
) -> SessionGroup:
    parts = [Text.assemble((to_single_line(name), "bold"))]
    if status:
        parts.append(Text(to_single_line(status), "dim"))
    parts += [
        Text(to_single_line(f"{worker.name} {worker.state}"), "yellow")
        for worker in workers
        if worker.state in UNHEALTHY_WORKER_STATES
    ]
    members = []
    roles = {}
    for worker in workers:
        for session in sessions:
            if session.session_id in worker.session_ids:
                members.append(session)
                roles[session.session_id] = _render_role(worker)
    return SessionGroup([Text(" · ").join(parts)], members, roles)


def _render_role(worker: Worker) -> Text:
    name = worker.role if worker.name == worker.role else f"{worker.role} {worker.name}"
    cell = Text.assemble((to_single_line(name), "bold"))
    return cell.append(f" · {to_single_line(worker.work_unit)}") if worker.work_unit else cell
