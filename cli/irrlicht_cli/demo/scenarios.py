"""The scenarios of the demo's sessions.

Each is an endless generator that writes records and yields the seconds until its next step. The
first steps already show every state: waiting, working, finished and error.
"""

from collections.abc import Iterator

from irrlicht_cli.demo.fake_agents import FakeClaude, FakeCodex, Transcript
from irrlicht_cli.demo.temporary_home import TemporaryHome

OPUS = "claude-opus-4-5"
HAIKU = "claude-haiku-4-5"
GPT = "gpt-5-codex"

Scenario = Iterator[float]


class Playback:
    """Runs all scenarios in a temporary home."""

    def __init__(self, home: TemporaryHome) -> None:
        api = home.create_repository("api", "main")
        scenarios = [
            _play_release(
                FakeClaude(home, home.create_repository("web", "checkout-form"), OPUS, 88_000)
            ),
            _play_auth_fix(FakeClaude(home, home.create_worktree(api, "fix-auth"), OPUS, 122_000)),
            _play_migration(FakeCodex(home, api, GPT, 41_000)),
            _play_docs_rewrite(
                FakeClaude(home, home.create_repository("docs", "quick-start"), HAIKU, 17_000)
            ),
        ]
        self._due_s = dict.fromkeys(scenarios, 0.0)

    def advance_to(self, elapsed_s: float) -> None:
        """Run the next step of each scenario that is due at `elapsed_s`."""
        for scenario, due_s in self._due_s.items():
            if due_s <= elapsed_s:
                self._due_s[scenario] = elapsed_s + next(scenario)


def _run_tool(
    agent: Transcript | FakeCodex, duration_s: float, tool: str, result: str, **arguments: str
) -> Scenario:
    agent.write_tool_call(tool, **arguments)
    yield duration_s
    agent.write_tool_result(result)


def _play_release(agent: FakeClaude) -> Scenario:
    agent.start_session(
        "Release the checkout form", "Bump the version and publish it.", minutes_ago=6
    )
    while True:
        agent.write_tool_call("Bash", command="npm publish --access public")
        agent.write_status("waiting", "permission prompt")
        yield 25
        agent.write_status("busy")
        yield 4
        agent.write_tool_result("+ checkout-form@2.4.0")
        agent.write_answer("Published checkout-form 2.4.0.")
        yield 10
        agent.write_prompt("The postcode field rejects spaces. Fix that and publish again.")
        yield from _run_tool(agent, 3, "Edit", "Updated.", file_path="src/postcode.ts")
        yield from _run_tool(agent, 4, "Bash", "31 passed", command="npm test")


def _play_auth_fix(agent: FakeClaude) -> Scenario:
    agent.start_session(
        "Fix token refresh", "Users get logged out after an hour. Why?", minutes_ago=23
    )
    subagent = agent.start_subagent("Find callers of refresh", HAIKU)
    yield from _run_tool(subagent, 10, "Grep", "4 files", pattern="refresh_token")
    yield from _run_tool(subagent, 10, "Read", "118 lines", file_path="api/middleware.py")
    subagent.write_answer("Two callers can refresh at the same time.")
    agent.write_tool_result("Two callers can refresh at the same time.")
    while True:
        yield from _run_tool(agent, 4, "Edit", "Updated.", file_path="api/auth/tokens.py")
        yield from _run_tool(agent, 9, "Bash", "48 passed", command="pytest tests/auth")
        agent.write_answer(
            "Two refreshes raced, and the loser revoked the new token. They now queue."
        )
        yield 8
        agent.write_prompt("Check the other token paths for the same race.")
        yield from _run_tool(agent, 5, "Read", "204 lines", file_path="api/auth/sessions.py")


def _play_migration(agent: FakeCodex) -> Scenario:
    agent.start_session("Index the orders table", "The orders page is slow.", minutes_ago=71)
    question = {"question": "Build the index online, or lock the table for a minute?"}
    while True:
        agent.write_answer("Added an index on orders(customer_id). The query now takes 4 ms.")
        yield 28
        agent.write_prompt("Write the migration for production.")
        yield from _run_tool(agent, 4, "exec_command", "36 lines", cmd="cat migrations/0042.py")
        agent.write_tool_call("request_user_input", questions=[question])
        yield 25
        agent.write_tool_result("Online")
        yield from _run_tool(agent, 4, "exec_command", "OK", cmd="alembic upgrade head")


def _play_docs_rewrite(agent: FakeClaude) -> Scenario:
    agent.start_session(
        "Rewrite the quick start", "Make the quick start fit one screen.", minutes_ago=3
    )
    while True:
        agent.write_tool_call("Read", file_path="quick-start.md")
        agent.write_tool_result("212 lines")
        agent.write_api_error("API Error: Request rejected (429) · rate limit reached")
        yield 22
        agent.write_prompt("Try again.")
        yield from _run_tool(agent, 7, "Edit", "Updated.", file_path="quick-start.md")
        agent.write_answer("The quick start is down to 28 lines.")
        yield 18
        agent.write_prompt("Now check its links.")
