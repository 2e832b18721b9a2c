"""The scenarios of OpenCode, Copilot CLI, Kimi Code and Qwen Code."""

import re
import time

from support.model_server import Call, Reply
from support.model_server.tags import CHOICE, build_choice_call
from system.real_agents import clis
from system.real_agents.scenario import FINAL_MESSAGE, Metric, Scenario
from system.real_agents.scenarios import NUMBER, make_tool_reply

QUESTIONS = build_choice_call("anthropic").arguments


class _CommonScenario(Scenario):
    has_start_up_dialog = True
    rate_limit_count = 3
    subagent_final_replies = ()

    def set_up(self):
        pass

    def dismiss_dialogs(self):
        self.terminal.press("Enter")

    def list_steps(self):
        return (
            self.run_plain_turn,
            self.run_closing_messages,
            self.run_model_picker,
            self.run_retry,
            self.run_approval,
            self.run_denial,
            self.run_question_tool,
            self.run_subagent_permission,
            self.run_metrics_comparison,
            self.run_interruption,
        )

    def start_up(self):
        if self.has_start_up_dialog:
            return super().start_up()
        self.launch()
        return self.wait_until_ready()

    def interrupt_turn(self):
        self.terminal.press("Escape")

    def run_interruption(self):
        self.start_blocked_turn()
        self.interrupt_turn()
        self.wait_and_dwell("interrupted")
        self.terminal.press("C-u")


class OpenCode(_CommonScenario):
    cli_class = clis.OpenCode
    has_start_up_dialog = False
    situation_patterns = {
        "permission": "Permission required",
        "question": "Type your own answer",
        "retrying": r"(?i)retry(ing)? .*attempt|attempt \d.*retry|Retry \d",
        "working": "esc (again to )?interrupt",
    }
    idle_pattern = r"╹▀+.*\n.*ctrl\+p"
    turn_end_patterns = {"(?i)· interrupted": "interrupted"}
    model_dialog_pattern = "Select model"

    def make_shell_reply(self, line):
        return make_tool_reply("shell", command=line)

    def make_question_reply(self):
        return Reply(calls=[Call("question", QUESTIONS)])

    def make_subagent_replies(self, prompt):
        return [make_tool_reply("subagent", prompt=prompt, description="Errand", agent="general")]

    def list_processes(self):
        """Include the service, which would otherwise continue the turn."""
        services = [p for p in self.cli.tmux.iter_processes() if "--service" in p.cmdline()]
        return [*super().list_processes(), *services]

    def interrupt_turn(self):
        self.terminal.press_until("Escape", "again to interrupt")
        self.terminal.press("Escape")

    def read_metrics(self):
        used, context_pct, cost = self.terminal.wait_for(
            rf"{NUMBER} \((\d+)%\) · \${NUMBER}"
        ).groups()
        metrics = self.get_view_metrics()
        return [
            Metric("context", used, metrics["tokens_in"]),
            Metric("context %", context_pct, metrics["context_used_pct"]),
            Metric("cost", cost, metrics["total_cost_usd"]),
        ]


class Copilot(_CommonScenario):
    cli_class = clis.Copilot
    situation_patterns = {
        "start-up dialog": "Do you trust the files",
        "permission": "Do you want to run this command",
        "question": "Copilot needs information",
        "working": r"─\n .*esc esc",
    }
    idle_pattern = r"─\n❯.*\n─+\n.*(/ commands|Manual Approval|@ files)"
    turn_end_patterns = {"Operation cancelled by user": "interrupted"}
    model_dialog_pattern = "Search models"

    def dismiss_dialogs(self):
        self.terminal.press("2")

    def make_shell_reply(self, line):
        return make_tool_reply("bash", command=line, description="Run it")

    def make_question_reply(self):
        color_schema = {"type": "string", "enum": ["Red", "Blue"]}
        return make_tool_reply(
            "ask_user", message=CHOICE, requestedSchema={"properties": {"colour": color_schema}}
        )

    def make_subagent_replies(self, prompt):
        arguments = {"description": "Errand", "name": "e", "agent_type": "general-purpose"}
        return [Reply(calls=[Call("task", arguments | {"prompt": prompt})])]

    def run_retry(self):
        """Fail one request. The screen shows the retry only as working."""
        self.run_turn(
            *[Reply("Scripted rate limit", status=429, delay_s=0.1)], Reply(FINAL_MESSAGE)
        )

    def interrupt_turn(self):
        self.terminal.press("Escape")
        time.sleep(0.2)
        self.terminal.press("Escape")

    def read_metrics(self):
        pattern = rf"Tokens +↑ {NUMBER} \({NUMBER} cached, {NUMBER} written\) • ↓ {NUMBER}"
        total_input, read, written, output = self.run_slash_command("/usage", pattern).groups()
        return [
            Metric("input", total_input, self.sum_tokens("input", "cache_read", "cache_write")),
            Metric("cache_read", read, self.sum_tokens("cache_read")),
            Metric("cache_write", written, self.sum_tokens("cache_write")),
            Metric("output", output, self.sum_tokens("output")),
        ]


class Kimi(_CommonScenario):
    cli_class = clis.Kimi
    situation_patterns = {
        "start-up dialog": r"Trust this folder\?",
        "permission": r"Run this command\?",
        "question": r"\[1\] (Red|Submit)",
        "retrying": r"Retrying \(\d",
        "working": r"(?m)^ +[🌑-🌘⠁-⣿] |Agent (Running|Starting)",
    }
    idle_pattern = r"│ > .*\n ╰─+╯\n.*\n.*context:"
    turn_end_patterns = {"Interrupted by user": "interrupted"}
    model_dialog_pattern = "← current"

    def make_shell_reply(self, line):
        return make_tool_reply("Bash", command=line)

    def make_question_reply(self):
        question = {
            key: value for key, value in QUESTIONS["questions"][0].items() if key != "multiSelect"
        }
        return make_tool_reply("AskUserQuestion", questions=[question])

    def make_subagent_replies(self, prompt):
        return [make_tool_reply("Agent", prompt=prompt, description="Errand")]

    def run_denial(self):
        """Deny a command. Kimi Code continues the turn."""
        self.submit_prompt(self.make_shell_reply("touch denied.txt"))
        self.answer_dialog("permission", "Escape", then="working")
        self.wait_and_dwell("done")

    def run_question_tool(self):
        self.submit_prompt(self.make_question_reply())
        self.wait_and_dwell("question")
        self.terminal.press_until("Enter", "Ready to submit")
        self.answer_dialog("question", "Enter", then="working")
        self.wait_and_dwell("done")

    def read_metrics(self):
        """Read the metrics. Kimi Code prints multiples of 1,024, and excludes subagents."""
        total_input, output, context_pct = self.run_slash_command(
            "/usage", rf"input {NUMBER}  output {NUMBER}[\s\S]*? (\d+)%"
        ).groups()
        used = self.sum_tokens("input", "cache_read", "cache_write", with_subagents=False)
        scale = {"k": 1.024, "M": 1.024**2}
        return [
            Metric("input", total_input, used / scale.get(total_input[-1], 1)),
            Metric(
                "output",
                output,
                self.sum_tokens("output", with_subagents=False) / scale.get(output[-1], 1),
            ),
            Metric(
                "context %, rounded up",
                context_pct,
                self.get_view_metrics()["context_used_pct"] + 0.5,
            ),
        ]


class Qwen(_CommonScenario):
    cli_class = clis.Qwen
    options = clis.Qwen.options
    has_start_up_dialog = False
    situation_patterns = {
        "done": "Select Model",
        "permission": r"1\. Yes, allow once",
        "question": rf"{CHOICE[:-1]}\?[\s█]+❯ 1\. Red",
        "working": r"\ds ·.*esc to cancel\)",
    }
    idle_pattern = r"─\n>.*\n─+\n.*➜ project"
    turn_end_patterns = {
        r"Request cancelled\.": "interrupted",
        "- Shell touch denied": "interrupted",
    }
    model_dialog_pattern = "Select Model"

    def make_shell_reply(self, line):
        """Replace `sleep` in `line`, since Qwen Code refuses a command that begins with it."""
        return make_tool_reply(
            "run_shell_command",
            command=line.replace("sleep 5", "timeout 5 tail -f /dev/null").replace(
                "sleep 3", "timeout 3 tail -f /dev/null"
            ),
        )

    def make_question_reply(self):
        return Reply(calls=[Call("ask_user_question", QUESTIONS)])

    def run_retry(self):
        """Fail one request. The screen shows the retry only as working."""
        self.run_turn(Reply("Scripted rate limit", status=429, delay_s=0.1), Reply(FINAL_MESSAGE))

    def run_subagent_permission(self):
        subagent_prompt = self.script.register_replies(
            self.make_shell_reply("sleep 3; touch errand.txt")
        )
        self.submit_prompt(
            make_tool_reply(
                "agent",
                prompt=subagent_prompt,
                description="Errand",
                subagent_type="general-purpose",
                run_in_background=False,
            )
        )
        self.wait_and_dwell("permission")
        self.terminal.press("Enter")
        self.terminal.wait_for("Approval requested by")
        self.answer_dialog("permission", "Enter", then="working")
        self.terminal.wait_until((self.cli.cwd / "errand.txt").exists, "the subagent's file")
        self.wait_and_dwell("done")

    def read_metrics(self):
        context_pct = self.terminal.wait_for(r"Context ([\d.]+)% used")[1]
        rows = self.run_slash_command(
            "/stats model", r"Prompt (.*)[\s\S]*?Cached (.*)[\s\S]*?Output (.*)"
        )
        (
            total_input,
            cached,
            output,
        ) = (  # a column for the session, and one for each kind of subagent
            str(sum(int(n.replace(",", "")) for n in re.findall(r" ([\d,]+) ", row)))
            for row in rows.groups()
        )
        return [
            Metric("input", total_input, self.sum_tokens("input", "cache_read")),
            Metric("cache_read", cached, self.sum_tokens("cache_read")),
            Metric("output", output, self.sum_tokens("output")),
            Metric("context %", context_pct, self.get_view_metrics()["context_used_pct"]),
        ]
