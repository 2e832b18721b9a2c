import json
import time

import pytest
from rich.console import Console

from irrlicht_cli.commands.usage import render_quotas, render_usage_report
from irrlicht_ipc.models.usage import Backfill, Quota, UsageReport, UsageRow
from support import claude
from support.claude import ClaudeSession
from support.sandbox import wait_until

MILLION_OUT = {"input_tokens": 0, "output_tokens": 1_000_000}
DAY_S = 86_400


def render_to_text(*parts):
    console = Console(width=80, color_system=None)
    with console.capture() as capture:
        for part in parts:
            console.print(part)
    return capture.get()


def test_usage_shows_known_prices(sandbox, irrlicht):
    today = sandbox.move_to_noon()
    sandbox.start_daemon()
    ClaudeSession(sandbox).write(
        claude.make_answer(at=time.time() - 3 * DAY_S, usage=MILLION_OUT),
        claude.make_answer(usage=MILLION_OUT),
        claude.make_answer(usage=MILLION_OUT, model="[bold]home-made"),
    )
    wait_until(lambda: sandbox.call("usage.report")["total"]["usage"]["output"] == 3_000_000)

    text = irrlicht("usage", "--by", "model").stdout
    rows = {line.split()[0]: line for line in text.splitlines() if line}
    assert "estimate at API prices" in text
    assert rows["[bold]home-made"].endswith("unknown")
    assert rows["Total"].endswith("at least $10.00")
    assert "irrlicht prices refresh" in text

    report = json.loads(irrlicht("usage", "--since", "3d", "--json").stdout)
    assert [row["key"] for row in report["rows"]] == [str(today)]
    assert report["quotas"] == []

    sandbox.configure('[models."[bold]home-made"]\ninput = 1.0\noutput = 2.0')
    wait_until(lambda: " $7.00" in irrlicht("usage", "--since", "today").stdout)
    sandbox.configure("[ui]\nshow_costs = false")

    def are_costs_hidden():
        output = irrlicht("usage").stdout
        return "$" not in output and "3.0M" in output

    wait_until(are_costs_hidden)


@pytest.mark.parametrize("since", ["0d", "2026-13-01"])
def test_invalid_since_is_rejected(irrlicht, since):
    result = irrlicht("usage", "--since", since)
    assert result.returncode == 2
    assert f"'{since}' is not a date" in result.stderr


def test_long_name_and_incomplete_backfill():
    usage = dict.fromkeys(["input", "output", "cache_read", "cache_write"], 999_999)
    row = UsageRow(
        key="\x1b" + "x" * 99, usage=usage, cost_usd=None, priced_usd=1234.5, unpriced_models=[]
    )
    backfill = Backfill(complete=False, done_bytes=999, total_bytes=1000)
    report = UsageReport(rows=[row], total=row, backfill=backfill)
    text = render_to_text(*render_usage_report(report, "branch", costs=True))
    assert (text.count("1.0M"), text.count("at least $1,234.50")) == (8, 2)
    assert "99% done" in text
    assert "\x1b" not in text


def test_quotas_show_reset_age_and_account():
    fields = {"window": "weekly", "used_pct": 61, "resets_at": 8000, "reported_at": 80}
    quotas = [Quota(adapter="codex", profile=name, **fields) for name in (".codex", ".codex-b")]
    line = render_to_text(render_quotas(quotas, {"codex": "Codex"}, now=200)).splitlines()[2]
    for text in ("Codex (.codex-b)", "weekly", "61%", "in 2 h 10 min", "2 min ago"):
        assert text in line
