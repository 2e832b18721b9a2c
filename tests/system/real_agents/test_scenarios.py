"""The session view agrees with the agent's screen, and its metrics equal the agent's."""

import json
import os

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from support.agreement import Agreement
from system.real_agents import more_scenarios, scenarios
from system.real_agents.test_install import install

MIN_AGREEMENT = 0.99
MAX_DISAGREEMENT_S = 2
# The others need a desktop or a service manager.
DOCTOR_CHECKS = ("daemon", "socket", "config", "state", "watches", "transcripts")
SCENARIOS = [
    pytest.param(kind, mode, id=f"{kind.cli_class.name}-{mode}")
    for kind in (
        *(scenarios.ClaudeCode, scenarios.Codex, scenarios.GeminiCli, scenarios.Pi),
        *(
            more_scenarios.OpenCode,
            more_scenarios.Copilot,
            more_scenarios.Kimi,
            more_scenarios.Qwen,
        ),
    )
    for mode in ("bare", "hooks")
    if mode == "bare" or AGENTS[kind.cli_class.name].hooks
]


def list_doctor_warnings(cli, mode):
    hooks = ["hooks"] if mode == "hooks" else []  # their absence is a warning
    result = cli.run_irrlicht("doctor", "--json", *DOCTOR_CHECKS, *hooks)
    return [
        f"doctor, {finding['check']}: {finding['summary']}"
        for finding in json.loads(result.stdout)["findings"]
        if finding["status"] in ("warn", "fail")
    ]


def get_screen_tail(screen):
    return "\n".join([line.rstrip() for line in screen.splitlines() if line.strip()][-12:])


@pytest.mark.parametrize(("kind", "mode"), SCENARIOS)
def test_scenario(sandbox, tmux, model, record_property, kind, mode):
    sandbox.configure("[notification]\nenabled = false")  # no desktop would take them
    sandbox.start_daemon()
    scenario = kind(tmux, model)
    if mode == "hooks":
        install(scenario.cli)
    try:
        scenario.run()
    finally:
        agreement = Agreement(scenario.samples)
        counted = [
            disagreement for disagreement in agreement.disagreements if disagreement.counted_s
        ]
        for disagreement in counted:
            print(
                disagreement,
                get_screen_tail(scenario.screens[disagreement.samples[-1].at]),
                sep="\n",
                end="\n\n",
            )
    errors = [f"differs, {metric}" for metric in scenario.metrics if not metric.is_equal]
    errors += list_doctor_warnings(scenario.cli, mode)
    summary = (
        f"{scenario.cli.name:<12} {mode:<6} {agreement.share:6.1%} of {agreement.compared_s:3.0f} s"
        f" ({agreement.same_instant_share:.1%} at the same instant),"
        f" longest {agreement.longest_s:.1f} s, load {os.getloadavg()[0]:.1f}"
    )
    equal_metrics = "; ".join(str(metric) for metric in scenario.metrics if metric.is_equal)
    record_property("scenario", [summary, *map(str, counted), *errors, f"equal, {equal_metrics}"])

    assert agreement.share >= MIN_AGREEMENT, summary
    # Samples are half a second apart to within a few milliseconds.
    assert round(agreement.longest_s, 1) <= MAX_DISAGREEMENT_S, summary
    assert not errors
