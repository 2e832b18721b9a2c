import re
import time
import unicodedata

from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from irrlicht_cli import session_table
from irrlicht_ipc.models.machine import Gauge, Health, Load
from irrlicht_ipc.models.orchestrator import Codebase, Orchestrator, Worker, Worktree
from irrlicht_ipc.models.sessions import Metrics, Session

HEALTH = Health(
    level="healthy",
    memory=Gauge(level="healthy", used_pct=42, used_bytes=42, total_bytes=100),
    swap=Gauge(level="healthy", used_pct=None, used_bytes=0, total_bytes=0),
    load=Load(level="healthy", avg_1m=0.5, avg_5m=0.5, avg_15m=0.5, cores=2),
    sampled_at=0,
)


def make_session(session_id, state="working", reason="tool", **fields):
    times = dict.fromkeys(["state_since", "first_seen", "updated_at"], 0)
    defaults = {"adapter": "claude-code", "confidence": "high", "evidence": "hook"}
    fields = {"metrics": Metrics(), **times, **defaults, **fields}
    return Session(session_id=session_id, state=state, reason=reason, **fields)


def render_lines(*sessions, town=None, width=80):
    return session_table.render_sessions(
        sessions, HEALTH, town, {"claude-code": "Claude"}, [], width
    ).plain.split("\n")


def make_gas_town(global_agents=(), rigs=(), **fields):
    codebases = [
        Codebase(name=name, status=status, worktrees=[Worktree(path="/", workers=workers)])
        for name, status, workers in rigs
    ]
    fields = {"running": True, "stale": False, "problem": None, "updated_at": None, **fields}
    return Orchestrator(
        root="/gt", global_agents=global_agents, codebases=codebases, work_units=[], **fields
    )


def test_layout_at_80_columns():
    waiting = make_session(
        "3f2a9c1e-77",
        "waiting",
        "permission",
        project="web",
        branch="a-branch-whose-name-is-too-long",
        model="claude-haiku-4-5-20251001",
        question="npm publish",
        need="blocked",
        pane="work:2.0",
        metrics=Metrics(context_used_pct=62.4, memory_bytes=2**29, elapsed_s=240),
    )
    subagent_fields = {"parent_session_id": "3f2a9c1e-77", "state_since": time.time() - 130}
    subagent = make_session("a81c55d0e2", title="Read", tool="Grep x", **subagent_fields)
    new = make_session(
        "proc-123456", "finished", "new", project="api", metrics=Metrics(elapsed_s=9)
    )
    assert render_lines(waiting, new, subagent) == [
        "1 needs you · 1 ready  memory 42%  load 0.5",
        "",
        "STATE / ID           WAIT  PROJECT                      AGENT   MEMORY  PANE",
        "◔ Needs permission  4 min  web · a-branc…e-is-too-long  Claude  512 MB  work:2.0",
        "  3f2a9c1e          npm publish",
        "● Working           2 min  └ Read                       Claude       –",
        "  a81c55d0            Grep x",
        "○ Ready               9 s  api                          Claude       –",
        "  proc-123456",
    ]


def test_orchestrator_sessions_are_grouped():
    web = [
        Worker(name="witness", role="witness", session_ids=["witness"]),
        Worker(name="toast", role="polecat", work_unit="we-12", session_ids=["toast", "gone"]),
    ]
    rigs = [
        ("api", "parked", [Worker(name="nux", role="polecat", state="stalled")]),
        ("quiet", "operational", [Worker(name="witness", role="witness")]),
        ("web", "operational", web),
    ]
    town = make_gas_town([Worker(name="mayor", role="mayor", session_ids=["mayor"])], rigs)
    sessions = [
        make_session("toast", "waiting", "permission", question="git push"),
        make_session("blog", project="blog"),
        make_session("helper", parent_session_id="witness", title="Patrol"),
        make_session("witness"),
        make_session("mayor"),
    ]
    without_wait = [
        re.sub(r"(?<=^.{20}) *(WAIT|\d+ d \d+ h)  ", "", x)
        for x in render_lines(*sessions, town=town)
    ]
    assert [line[:46].rstrip() for line in without_wait[2:]] == [
        "STATE / ID          PROJECT                AGE",
        "",
        "Gas Town / web",
        "● Working           witness                Cla",
        "  witness",
        "● Working           └ Patrol               Cla",
        "  helper",
        "◔ Needs permission  polecat toast · we-12  Cla",
        "  toast             git push",
        "",
        "Gas Town",
        "● Working           mayor                  Cla",
        "  mayor",
        "",
        "Gas Town / api · parked · nux stalled",
        "",
        "Other sessions",
        "● Working           blog                   Cla",
        "  blog",
    ]


def test_stale_orchestrator_shown_only_if_used():
    rigs = [("web", None, [Worker(name="max", role="crew", session_ids=["max"])])]
    town = make_gas_town(rigs=rigs, running=False, stale=True, problem="`gt` is missing")
    assert render_lines(make_session("max"), town=town)[4:8] == [
        "Gas Town · daemon stopped",
        "Stale: `gt` is missing",
        "",
        "Gas Town / web",
    ]
    assert render_lines(make_session("blog"), town=town) == render_lines(make_session("blog"))


def test_error_has_glyph_and_message():
    lines = render_lines(make_session("a", "finished", "error", error="API Error: 429"))
    assert lines[0].startswith("1 failed")
    assert lines[3].startswith("✗ Failed")
    assert lines[4].endswith("API Error: 429")


def test_orphaned_subagent_is_listed():
    assert "  orphan" in render_lines(make_session("orphan", parent_session_id="gone"))


def test_short_ids_are_unique():
    ids = ["0199aaaa-1111", "0199aaaa-2222", "ffffffff-0000"]
    assert [session_table.shorten_session_id(session_id, ids) for session_id in ids] == [
        "0199aaaa-1",
        "0199aaaa-2",
        "ffffffff",
    ]


def test_markup_is_not_parsed():
    assert (
        "[bold red]x[/] :smile:"
        in render_lines(make_session("a", title="[bold red]x[/] :smile:"))[4]
    )


@given(st.text(st.sampled_from("a漢 \n\r\t\x07\x1b\x9b\u202e")), st.integers(10, 200))
def test_untrusted_text_keeps_layout(text, width):
    fields = dict.fromkeys(["project", "branch", "model", "title", "tool", "question"], text)
    worker = Worker(name=text, role=text, state="stuck", work_unit=text, session_ids=[text])
    town = make_gas_town(rigs=[(text, text, [worker])], stale=True, problem=text)
    lines = render_lines(make_session(text, reason=text, **fields), width=width)
    assert len(lines) <= 6
    grouped_lines = render_lines(make_session(text, reason=text, **fields), town=town, width=width)
    assert len(grouped_lines) == len(lines) + 5
    lines += grouped_lines
    assert max(map(cell_len, lines)) <= width
    assert not {unicodedata.category(char) for char in "".join(lines)} & {"Cc", "Cf"}
