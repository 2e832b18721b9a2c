"""Read and write the timeline's SQLite database."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from irrlicht_daemon.storage import database
from irrlicht_ipc.models.sessions import Span, State, Timeline, Track

SCHEMA = database.Schema(Path(__file__).with_name("schema.sql"))
RETENTION_S = 30 * 86400
MAX_TRACKS = 100
MAX_SPANS = 3000
"""Per response. The shortest are omitted, being too thin to draw, but count in the totals."""

_SELECT_LATEST_TRACKS = (
    "SELECT * FROM tracks WHERE last_at > :since ORDER BY last_at DESC LIMIT :tracks"
)
_SELECT_VISIBLE_SPANS = f"""
    SELECT session_id, state, reason, max(start_at, :since) AS start_at, end_at
    FROM ({_SELECT_LATEST_TRACKS}) JOIN spans USING (session_id) WHERE end_at > :since
"""
_SELECT_TRACKS = f"""
    SELECT session_id, adapter, project, branch, title,
        total((end_at - start_at) * (state = 'working')),
        total((end_at - start_at) * (state = 'waiting'))
    FROM ({_SELECT_VISIBLE_SPANS}) JOIN tracks USING (session_id)
    GROUP BY session_id ORDER BY last_at DESC, max(start_at) DESC
"""
_SELECT_SPANS = (
    f"SELECT * FROM ({_SELECT_VISIBLE_SPANS}) ORDER BY end_at - start_at DESC LIMIT :spans"
)
_WRITE_SPAN = "REPLACE INTO spans VALUES (:session_id, :start, :end, :state, :reason)"
_WRITE_TRACK = "REPLACE INTO tracks VALUES (:session_id, :adapter, :project, :branch, :title, :end)"


@dataclass(frozen=True)
class StateInterval:
    """An interval that a session spent in one state. The field names are SQL parameters."""

    session_id: str
    adapter: str
    project: str | None
    branch: str | None
    title: str | None
    state: State
    reason: str
    start: float
    end: float


def write_intervals(path: Path, intervals: Iterable[StateInterval], now: float) -> None:
    """Write `intervals` to the database at `path`, and delete what is older than `RETENTION_S`."""
    with database.open_database(path, SCHEMA) as connection, database.begin_transaction(connection):
        for row in (asdict(interval) for interval in intervals if interval.end > interval.start):
            connection.execute(_WRITE_SPAN, row)
            connection.execute(_WRITE_TRACK, row)
        connection.execute("DELETE FROM spans WHERE end_at < ?", (now - RETENTION_S,))
        connection.execute("DELETE FROM tracks WHERE last_at < ?", (now - RETENTION_S,))


def read_timeline(path: Path, since: float) -> Timeline:
    """Return the timeline from `since` on, limited to `MAX_TRACKS` and `MAX_SPANS`."""
    limits = {"since": since, "tracks": MAX_TRACKS, "spans": MAX_SPANS}
    spans: dict[str, list[Span]] = defaultdict(list)
    with database.open_database(path, SCHEMA) as connection:
        for session_id, state, reason, start, end in connection.execute(_SELECT_SPANS, limits):
            spans[session_id].append(Span(state=state, reason=reason, start=start, end=end))
        rows = connection.execute(_SELECT_TRACKS, limits).fetchall()
    return Timeline(
        tracks=[
            Track(
                session_id=session_id,
                adapter=adapter,
                project=project,
                branch=branch,
                title=title,
                spans=sorted(spans[session_id], key=lambda span: span.start),
                working_s=round(working_s, 3),
                waiting_s=round(waiting_s, 3),
            )
            for session_id, adapter, project, branch, title, working_s, waiting_s in rows
        ]
    )
