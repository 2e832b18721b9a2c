"""The registry of the supported agents."""

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.claude_code import ClaudeCode
from irrlicht_daemon.agents.codex import Codex
from irrlicht_daemon.agents.copilot import Copilot
from irrlicht_daemon.agents.gemini_cli import GeminiCli
from irrlicht_daemon.agents.kimi import Kimi
from irrlicht_daemon.agents.opencode import OpenCode
from irrlicht_daemon.agents.pi import Pi
from irrlicht_daemon.agents.qwen import Qwen

AGENTS: dict[str, Agent] = {
    agent.name: agent
    for agent in (ClaudeCode(), Codex(), Pi(), GeminiCli(), OpenCode(), Copilot(), Kimi(), Qwen())
}
SERVER_PROCESS_NAMES = frozenset(
    name for agent in AGENTS.values() if agent.server for name in agent.server.process_names
)
APPROVING_AGENT = next(agent for agent in AGENTS.values() if agent.hooks and agent.hooks.approval)
"""The agent whose prompts are answered through a hook. Those requests name no agent."""


def get_agent_label(name: str) -> str:
    """Return the display name of agent `name`, or `name` if this release lacks that agent."""
    return AGENTS[name].label if name in AGENTS else name
