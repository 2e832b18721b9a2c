"""Each agent's screen patterns, the steps into each situation, and its printed metrics."""

import json
import re
import subprocess
import time

from support.model_server import Call, Reply
from support.model_server.tags import CHOICE, build_choice_call
from system.real_agents import clis
from system.real_agents.clis import DUMMY_API_KEY, write_file
from system.real_agents.scenario import DWELL_S, FINAL_MESSAGE, LONG_COMMAND, Metric, Scenario

NUMBER = r"([\d.,]+[kKmM]?)"
BACKGROUND_COMMAND = "sleep 6"


def make_tool_reply(name, namespace=None, **arguments):
    return Reply(calls=[Call(name, arguments, namespace)])


class ClaudeCode(Scenario):
    cli_class = clis.ClaudeCode
    situation_patterns = {
        "start-up dialog": r"Trust this folder\?",
        "dialog in mid-turn": "enter to stay in auto mode",
        "permission": r"Do you want to proceed\?",
        "question": rf"{re.escape(CHOICE)}\s+❯ 1\. Red",
        "retrying": r"· attempt \d+/",
        "working": r"esc to interrupt|◯ general-purpose|background agent to finish\s+───",
        "background shell": r"mode on · 1 shell",
    }
    idle_pattern = r"─\n❯.*\n─+\n.*mode on"
    turn_end_patterns = {"Interrupted · What should": "interrupted"}
    model_dialog_pattern = "Select model"
    rate_limit_count = 3
    subagent_final_replies = ()

    def set_up(self):
        path = self.cli.home / ".claude.json"
        write_file(path, json.loads(path.read_text()) | {"projects": {}})
        (self.cli.home / ".claude").mkdir()
        del self.cli.env["CLAUDE_CODE_MAX_RETRIES"]

    def dismiss_dialogs(self):
        self.terminal.press_until("Down", "❯ Yes, I trust")
        self.terminal.press("Enter")

    def list_steps(self):
        return (
            self.run_plain_turn,
            self.run_closing_messages,
            self.run_model_picker,
            self.run_help,
            self.run_retry,
            self.run_auto_mode_dialog,
            self.run_approval,
            self.run_denial,
            self.run_question_tool,
            self.run_background_shell,
            self.run_subagent_permission,
            self.run_metrics_comparison,
            self.suspend,  # last: /cost adds an unrecorded estimate for an interrupted reply
        )

    def make_shell_reply(self, line):
        return make_tool_reply("Bash", command=line)

    def make_question_reply(self):
        return Reply(calls=[build_choice_call("anthropic")])

    def make_subagent_replies(self, prompt):
        return [
            make_tool_reply(
                "Agent", prompt=prompt, description="Errand", subagent_type="general-purpose"
            )
        ]

    def run_help(self):
        self.run_slash_command("/help", "For more help")
        self.close_dialog()

    def run_auto_mode_dialog(self):
        """Trigger the dialog, then use manual mode: auto mode's check runs at the provider."""
        self.submit_prompt(self.make_shell_reply("touch ../outside.txt"))
        self.answer_dialog("dialog in mid-turn", "Escape", then="interrupted")
        self.terminal.press_until("BTab", "manual mode on")

    def run_background_shell(self):
        self.submit_prompt(
            make_tool_reply("Bash", command=BACKGROUND_COMMAND, run_in_background=True)
        )
        self.wait_for("background shell")
        self.wait_for("working")  # the shell's end starts a turn
        self.wait_and_dwell("done")

    def read_metrics(self):
        kinds = ("input", "output", "cache_read", "cache_write")
        tokens = ", ".join(f"{NUMBER} {kind.replace('_', ' ')}" for kind in kinds)
        cost, *printed = self.run_slash_command(
            "/cost", rf"cost: +\${NUMBER}[\s\S]*? {tokens}"
        ).groups()
        self.close_dialog()
        context_pct = self.run_slash_command("/context", r"k tokens \((\d+)%\)")[1]
        return [
            *(
                Metric(usage_kind, text, self.sum_tokens(usage_kind))
                for usage_kind, text in zip(kinds, printed, strict=True)
            ),
            Metric("cost", cost, self.get_view_metrics()["total_cost_usd"]),
            Metric("context %", context_pct, self.get_view_metrics()["context_used_pct"]),
        ]


class Codex(Scenario):
    cli_class = clis.Codex
    situation_patterns = {
        "start-up dialog": r"Trust this folder\?|Hooks need review",
        "permission": "Would you like to run the following",
        "question": "enter to submit answer",
        "plan": r"Implement this plan\?",
        "working": "esc to interrupt",
        "background shell": "background terminal running",
    }
    idle_pattern = r"─\n›.*\n─+\n +GPT"
    turn_end_patterns = {
        "Conversation interrupted": "interrupted",
        "exceeded retry limit": "failed",
        "Proposed Plan": "done",
    }
    model_dialog_pattern = "Select Model"
    subagent_final_replies = ()

    def set_up(self):
        # It asks for trust only in a repository.
        subprocess.run(["git", "init", "-q"], cwd=self.cli.cwd, env=self.sandbox.env, check=True)
        path = self.cli.home / ".codex/config.toml"
        write_file(path, re.sub(r"projects\..*", "", path.read_text()))

    def dismiss_dialogs(self):
        self.terminal.press("Enter")
        if (self.cli.home / ".codex/hooks.json").exists():
            self.terminal.wait_for("Trust all")
            time.sleep(DWELL_S)
            self.terminal.press_until("Down", "› .*Trust all")
            self.terminal.press("Enter")

    def list_steps(self):
        return (
            self.suspend,
            self.run_plain_turn,
            self.run_closing_messages,
            self.run_model_picker,
            self.run_rate_limit,
            self.run_approval,
            self.run_denial,
            self.run_plan_mode,
            self.run_background_shell,
            self.run_subagent_permission,
            self.run_auto_review,
            self.run_metrics_comparison,
        )

    def make_shell_reply(self, line):
        reason = {"sandbox_permissions": "require_escalated", "justification": "It writes."}
        return make_tool_reply("exec_command", cmd=line, **reason)

    def make_question_reply(self):
        return Reply(calls=[build_choice_call("openai")])

    def make_subagent_replies(self, prompt):
        return [
            make_tool_reply("spawn_agent", "collaboration", task_name="errand", message=prompt),
            make_tool_reply("wait_agent", "collaboration", timeout_ms=60_000),
        ]

    def list_processes(self):
        """Include the server, which would otherwise continue the turn."""
        servers = [
            server for server in self.cli.tmux.iter_processes() if "app-server" in server.cmdline()
        ]
        return super().list_processes() + servers

    def run_rate_limit(self):
        """Fail one request. Codex does not retry it."""
        self.run_turn(Reply("Scripted rate limit", status=429), ends="failed")

    def run_plan_mode(self):
        self.terminal.press_until("BTab", r"Plan mode \(shift")
        self.run_question_tool()
        self.submit_prompt(Reply("<proposed_plan>\n# Plan\n- Add a cache\n</proposed_plan>"))
        self.answer_dialog("plan", "Escape", then="done")
        time.sleep(DWELL_S)
        self.terminal.press_until("BTab", "for Default mode")

    def run_background_shell(self):
        self.submit_prompt(
            make_tool_reply("exec_command", cmd=BACKGROUND_COMMAND, yield_time_ms=250)
        )
        self.wait_for("background shell")
        self.wait_and_dwell("done")

    def run_auto_review(self):
        self.terminal.submit("/permissions")
        self.terminal.wait_for("Approve for me")
        self.terminal.press_until("Down", "› .*Approve for me")
        self.terminal.press_until("Enter", "requested: Approve for me")
        self.script.reviews.append(Reply('{"risk_level":"low","outcome":"allow"}', delay_s=3))
        self.run_turn(self.make_shell_reply("sleep 2"))
        assert not self.script.reviews

    def read_metrics(self):
        """It prints no cost, and no tokens of its subagents."""
        tokens = rf"\({NUMBER} input \+ {NUMBER} output\)"
        match = self.run_slash_command("/status", rf"{tokens}[\s\S]*?(\d+)% left")
        self.close_dialog()
        return [
            Metric("input", match[1], self.sum_tokens("input", with_subagents=False)),
            Metric("output", match[2], self.sum_tokens("output", with_subagents=False)),
            Metric(
                "context %", str(100 - int(match[3])), self.get_view_metrics()["context_used_pct"]
            ),
        ]


class Pi(Scenario):
    cli_class = clis.Pi
    # A model of its own catalogue, so that it has a window and a price.
    options = ("--model", "anthropic/claude-haiku-4-5")
    situation_patterns = {
        "start-up dialog": r"Trust project folder\?",
        "retrying": r"── . Retrying \(",
        "working": r"── . Working",
    }
    idle_pattern = r"─\n.*\n─+\n.*project.*\n.*%/"
    turn_end_patterns = {"Operation aborted|Retry cancelled": "interrupted"}
    model_dialog_pattern = "Enter to select"
    rate_limit_count = 2

    def set_up(self):
        provider = {"baseUrl": self.model.url, "apiKey": DUMMY_API_KEY}
        write_file(self.cli.home / ".pi/agent/models.json", {"providers": {"anthropic": provider}})
        write_file(
            self.cli.cwd / ".pi/settings.json", {}
        )  # it asks for trust only if there are some

    def dismiss_dialogs(self):
        self.terminal.press("Enter")

    def list_steps(self):
        return (
            self.suspend,
            self.run_plain_turn,
            self.run_closing_messages,
            self.run_model_picker,
            self.run_retry,
            self.run_cancelled_retry,
            self.run_long_command,
            self.run_metrics_comparison,
        )

    def run_cancelled_retry(self):
        self.submit_prompt(*[Reply("Scripted rate limit", status=429, delay_s=0.1)] * 2)
        self.terminal.wait_for(r"Retrying \(2/")
        self.answer_dialog("retrying", "Escape", then="interrupted")
        time.sleep(DWELL_S)

    def run_long_command(self):
        """It asks for no permission."""
        self.run_turn(make_tool_reply("bash", command=LONG_COMMAND))

    def read_metrics(self):
        rows = rf"Input: {NUMBER}\s+Cached: {NUMBER}[\s\S]*Output: {NUMBER}[\s\S]*Total: \${NUMBER}"
        match = self.run_slash_command("/session", rf"{rows}[\s\S]* {NUMBER}%/")
        return [
            Metric("all input", match[1], self.sum_tokens("input", "cache_read", "cache_write")),
            Metric("cache_read", match[2], self.sum_tokens("cache_read")),
            Metric("output", match[3], self.sum_tokens("output")),
            Metric("cost", match[4], self.get_view_metrics()["total_cost_usd"]),
            Metric("context %", match[5], self.get_view_metrics()["context_used_pct"]),
        ]


class GeminiCli(Scenario):
    cli_class = clis.GeminiCli
    situation_patterns = {
        "start-up dialog": r"Do you trust the files(?![\s\S]*is restarting)",
        "permission": "Allow once",
        "question": "Answer Questions",
        "retrying": r"\(Attempt \d+/",
        "working": r"\(esc to cancel, ",
        "background shell": "1 Background process",
    }
    idle_pattern = r"▀\n workspace \(/directory\)"
    turn_end_patterns = {"Request cancelled": "interrupted"}
    model_dialog_pattern = "Select Model"
    rate_limit_count = 1
    subagent_final_replies = (make_tool_reply("complete_task", result={"response": FINAL_MESSAGE}),)

    def set_up(self):
        del self.cli.env["GEMINI_CLI_TRUST_WORKSPACE"]
        path = self.cli.home / ".gemini/settings.json"
        footer = {"ui": {"footer": {"hideContextPercentage": False}}}
        write_file(path, json.loads(path.read_text()) | footer)

    def dismiss_dialogs(self):
        self.terminal.press("Enter")

    def list_steps(self):
        return (
            self.suspend,  # first, since Ctrl-Z undoes all typing before it suspends
            self.run_plain_turn,
            self.run_closing_messages,
            self.run_model_picker,
            self.run_retry,
            self.run_approval,
            self.run_denial,
            self.run_question_tool,
            self.run_background_shell,
            self.run_subagent_permission,
            self.run_metrics_comparison,
        )

    def make_shell_reply(self, line):
        return make_tool_reply("run_shell_command", command=line)

    def make_question_reply(self):
        return Reply(calls=[build_choice_call("gemini")])

    def make_subagent_replies(self, prompt):
        return [make_tool_reply("invoke_agent", agent_name="generalist", prompt=prompt)]

    def run_background_shell(self):
        self.submit_prompt(
            make_tool_reply("run_shell_command", command=BACKGROUND_COMMAND, is_background=True)
        )
        self.answer_dialog("permission", "Enter", then="background shell")
        self.wait_and_dwell("done")

    def read_metrics(self):
        """It prints no cost."""
        row = rf"│ +gemini-\S*pro\S* +\d+ +{NUMBER} +{NUMBER} +{NUMBER}"
        match = self.run_slash_command("/stats", rf"{row}[\s\S]* (\d+)% used")
        return [
            Metric("all input", match[1], self.sum_tokens("input", "cache_read")),
            Metric("cache_read", match[2], self.sum_tokens("cache_read")),
            Metric("output", match[3], self.sum_tokens("output")),
            Metric("context %", match[4], self.get_view_metrics()["context_used_pct"]),
        ]
