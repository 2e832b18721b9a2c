"""Formats the table that compares Irrlicht with earlyoom on the same OOM scenarios."""

from collections import Counter

from system.kernel.oom_scenarios import SCENARIOS

MONITORS = ("Irrlicht", "earlyoom")
COLUMNS = ("Scenario", "With", "Ends after", "Warning", "Killed", "Bystanders killed")


def build_row(outcome):
    monitor = "Irrlicht" if outcome.guest.has_irrlicht else "earlyoom"
    killed = format_name_counts(outcome.list_exited(outcome.culprits))
    return [
        outcome.scenario.title,
        monitor,
        f"{outcome.ended_at - outcome.started_at:.0f} s",
        f"{outcome.lead_s:.0f} s before" if outcome.lead_s > 0 else "none",
        f"{killed}, by {' and '.join(outcome.killers)}" if killed != "none" else killed,
        format_name_counts(outcome.list_exited(outcome.bystanders)),
    ]


def format_name_counts(names):
    labels = (name if count == 1 else f"{count} × {name}" for name, count in Counter(names).items())
    return ", ".join(labels) or "none"


def format_table(rows):
    titles = [scenario.title for scenario in SCENARIOS.values()]
    rows = sorted(rows, key=lambda row: (titles.index(row[0]), MONITORS.index(row[1])))
    return "\n".join(f"| {' | '.join(row)} |" for row in (COLUMNS, ["---"] * len(COLUMNS), *rows))
