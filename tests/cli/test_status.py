"""`irrlicht status`, and the fast path that it shares with `irrlicht ls`."""

import json
import re
import sys

import pytest

from irrlicht_cli import status_line
from support.claude import ClaudeSession, make_answer, make_prompt


def test_status_counts_in_each_format(daemon, irrlicht):
    ClaudeSession(daemon, "busy").write(make_prompt()).expect(state="working")
    asking = ClaudeSession(daemon, "web").write(
        make_prompt(), make_answer("Keep <b>#[fg=red]</b>?")
    )
    asking.expect(state="waiting")

    assert irrlicht("status").stdout.startswith("◔1 ●1")
    assert irrlicht("status", "--format", "tmux").stdout.startswith("#[fg=yellow]◔1#[default] ")
    waybar = json.loads(irrlicht("status", "--format", "waybar").stdout)
    assert waybar["class"][:2] == ["waiting", "working"]
    assert "web: Keep &lt;b&gt;#[fg=red]&lt;/b&gt;?" in waybar["tooltip"]


@pytest.mark.parametrize(
    ("gauges", "alerts", "line"),
    [
        ({}, [], ""),
        ({"memory": "elevated"}, [], "⚠ 91%"),
        ({"load": "elevated"}, [], "⚠ load 12"),
        ({"load": "critical", "memory": "critical"}, [], "⚠ 91%"),
        ({"load": "critical", "memory": "elevated"}, [], "⚠ load 12"),
        ({}, [{"kind": "swap"}], "⚠ swap 60%"),
        ({}, [{"kind": "disk"}], "⚠ disk"),
        ({}, [{"kind": "disk"}, {"kind": "runaway"}], "⚠ 91%"),
        ({}, [{"kind": "disk", "host": "box"}], "⚠ box"),
        ({}, [{"kind": "disk", "snoozed_until": 1e10}], ""),
    ],
)
def test_status_names_exhausted_resource(gauges, alerts, line):
    health = {"memory": {"used_pct": 91}, "swap": {"used_pct": 60}, "load": {"avg_1m": 12}}
    health = {name: metrics | {"level": gauges.get(name)} for name, metrics in health.items()}
    health |= {"disk": None, "level": next(iter(gauges.values()), "healthy")}
    defaults = {"level": "warning", "snoozed_until": None, "host": None}
    snapshot = {"health": health, "alerts": [defaults | alert for alert in alerts]}
    assert status_line.render_status_line(snapshot, "plain") == line


def test_status_without_daemon_is_empty_and_light(sandbox):
    result = sandbox.run(sys.executable, "-X", "importtime", "-m", "irrlicht_cli", "status")
    assert (result.returncode, result.stdout) == (0, "\n")
    assert "status_line" in result.stderr
    assert not any(module in result.stderr for module in ("click", "pydantic", "rich", "psutil"))


def test_fast_ls_matches_full_command(daemon):
    ClaudeSession(daemon).write(make_prompt(at=1e9), make_answer("Shall I push?")).expect(
        need="question"
    )
    fast_result = daemon.run(sys.executable, "-X", "importtime", "-m", "irrlicht_cli", "ls")
    assert "pydantic" not in fast_result.stderr
    tables = fast_result.stdout, daemon.run("irrlicht", "ls", "--all").stdout
    assert len({re.sub(r"[\d ]|[MG]B|–", "", table) for table in tables}) == 1
    assert "Shall I push?" in fast_result.stdout
