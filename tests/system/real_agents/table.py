"""Regenerates the tables of agents in the docs, from the adapters and the tested versions.

PYTHONPATH=tests python -m system.real_agents.table
"""

import json
import re
from pathlib import Path

from irrlicht_daemon.agents.registry import AGENTS

DOCS = Path(__file__).parents[3] / "docs"
PACKAGES = {"pi": "pi-coding-agent", "kimi": "kimi-code", "qwen": "qwen-code", "opencode": "cli"}
AGENTS_WITHOUT_PROMPTS = ("pi",)
FULL_NAMES = {
    "claude-code": "Claude Code",
    "gemini-cli": "Gemini CLI",
    "copilot": "Copilot CLI",
    "kimi": "Kimi Code",
    "qwen": "Qwen Code",
}


def get_full_name(agent):
    return FULL_NAMES.get(agent.name, agent.label)


def describe_prompt_source(agent, has_pane):
    if agent.name in AGENTS_WITHOUT_PROMPTS:
        return "It has none"
    if agent.status_files:
        return "Yes, by its status file"
    if agent.server:
        return "Yes, by its server"
    if not (agent.screen and agent.screen.patterns.approval):
        return "Yes, by its transcript"
    if has_pane:
        return "Yes, by its screen"
    return "After `irrlicht install`" if agent.hooks else "Inferred"


def describe_answer_channel(agent, has_pane):
    if agent.name in AGENTS_WITHOUT_PROMPTS:
        return "–"
    if agent.hooks and agent.hooks.approval:
        return "After `irrlicht install --approve`"
    if agent.server:
        return "Yes, by its server"
    return "Yes, by a key" if has_pane and agent.screen and agent.screen.dialogs else "No"


def describe_reply_channel(agent, has_pane):
    if agent.server:
        return "Yes, by its server"
    return "Yes, by typing" if has_pane and agent.screen and agent.screen.input_box else "No"


def build_capability_rows():
    rows = [("Agent", "Terminal", "See a prompt", "Approve", "Reply", "Jump")]
    for agent in AGENTS.values():
        for has_pane in (True, False):
            rows.append(
                (
                    get_full_name(agent) if has_pane else "",
                    "tmux, kitty, WezTerm" if has_pane else "Any other",
                    describe_prompt_source(agent, has_pane),
                    describe_answer_channel(agent, has_pane),
                    describe_reply_channel(agent, has_pane),
                    "To the pane" if has_pane else "To the window",
                )
            )
    return rows


def build_version_rows():
    packages = json.loads(Path(__file__).with_name("package.json").read_text())["dependencies"]
    versions = {name.rpartition("/")[2]: version for name, version in packages.items()}
    rows = [("Agent", "Tested version")]
    for agent in AGENTS.values():
        rows.append((get_full_name(agent), versions[PACKAGES.get(agent.name, agent.name)]))
    return rows


TABLE_BUILDERS = {
    DOCS / "agents.md": build_capability_rows,
    DOCS / "testing.md": build_version_rows,
}


def format_table(rows):
    """Return `rows` as a Markdown table whose first row is the heading."""
    heading, *body = [f"| {' | '.join(row)} |\n" for row in rows]
    separator = "|---" * len(rows[0]) + "|\n"
    return "".join([heading, separator, *body])


def main():
    for page, build_rows in TABLE_BUILDERS.items():
        table = format_table(build_rows())
        heading = table.partition("\n")[0]
        page.write_text(re.sub(rf"{re.escape(heading)}\n(\|.*\n)*", table, page.read_text()))


if __name__ == "__main__":
    main()
