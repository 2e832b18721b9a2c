"""How to set up, start and leave each real agent CLI, and where it keeps its sessions."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from support.sandbox import wait_until

DUMMY_API_KEY = "dummy-key-for-the-scripted-model"


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))


def read_header(transcript):
    return json.loads(transcript.read_text().partition("\n")[0])


class Cli:
    """Each subclass adds `set_up`, `resume`, `fork`, and `rewind`, which undoes the last turn."""

    name: str  # as Irrlicht knows it
    program: str
    options: tuple[str, ...]
    ready: str  # on the screen once it takes input
    transcript_glob: str
    quit_command = "/quit"

    def __init__(self, tmux, model):
        self.tmux = tmux
        self.sandbox = tmux.sandbox
        self.home = self.sandbox.home
        self.cwd = self.sandbox.root / "project"
        self.cwd.mkdir(exist_ok=True)
        temp_directory = self.sandbox.root / "tmp"
        temp_directory.mkdir(mode=0o700, exist_ok=True)
        # A full path, so that a missing copy never falls back to the user's own.
        self.executable = Path(os.environ["IRRLICHT_AGENT_BIN"]).absolute() / self.program
        assert shutil.which(self.executable), f"IRRLICHT_AGENT_BIN has no {self.program}"
        directories = dict.fromkeys(
            ["TMPDIR", "CLAUDE_CODE_TMPDIR", "XDG_RUNTIME_DIR"], str(temp_directory)
        )
        self.env = directories | self.set_up(model.url)

    def start(self, *arguments):
        terminal = self.tmux.open([self.executable, *arguments, *self.options], self.cwd, self.env)
        terminal.wait_for(self.ready)
        return terminal

    def start_headless(self, prompt):
        argv = [self.executable, *self.build_headless_arguments(prompt)]
        env = self.sandbox.env | self.env
        return self.sandbox.spawn(argv, cwd=self.cwd, env=env, stdin=subprocess.DEVNULL)

    def build_headless_arguments(self, prompt):
        return [*self.options, "-p", prompt]

    def quit(self, terminal):
        terminal.submit(self.quit_command)
        terminal.wait_for_exit()

    def run_irrlicht(self, *arguments):
        """Run the command as a user of this agent would."""
        path = os.pathsep.join([str(self.executable.parent), self.sandbox.env["PATH"]])
        env = self.sandbox.env | self.env | {"PATH": path}
        return self.sandbox.run("irrlicht", *arguments, env=env)

    def list_transcripts(self):
        return sorted(self.home.glob(self.transcript_glob))

    def get_session_id(self, transcript):
        return transcript.stem[-36:]

    def wait_for_transcript(self, text):
        def list_matches():
            with suppress(FileNotFoundError):  # Gemini CLI deletes a new file when it imports
                return [path for path in self.list_transcripts() if text in path.read_text()]

        return wait_until(list_matches)[0]

    def wait_for_session_id(self, text):
        return self.get_session_id(self.wait_for_transcript(text))

    def run_turn(self, terminal, word):
        """Run a plain turn whose prompt has `word`, and return its session's id."""
        terminal.submit(f"{word} #say{{Answered {word}.}}")
        terminal.wait_for(rf"(?<!\{{)Answered {word}\.")
        return self.wait_for_session_id(f"{word} #say")

    def get_session_views(self):
        """Return the views of the sessions in this sandbox's project, by id."""
        sessions = self.sandbox.get_sessions().items()
        return {key: view for key, view in sessions if view["cwd"] == str(self.cwd)}


class ClaudeCode(Cli):
    name = "claude-code"
    program = "claude"
    options = ("--permission-mode", "default")
    ready = r"❯[\s\S]*(for shortcuts|mode on)"
    transcript_glob = ".claude/projects/*/*.jsonl"
    quit_command = "/exit"

    def set_up(self, url):
        settings = {
            "hasCompletedOnboarding": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [DUMMY_API_KEY[-20:]], "rejected": []},
            "projects": {str(self.cwd): {"hasTrustDialogAccepted": True}},
        }
        write_file(self.home / ".claude.json", settings)
        return {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": DUMMY_API_KEY,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_ENABLE_PROMPT_SUGGESTION": "false",
            "CLAUDE_CODE_MAX_RETRIES": "1",
            "DISABLE_AUTOUPDATER": "1",
            "DISABLE_TELEMETRY": "1",
        }

    def resume(self, session_id):
        return self.start("--resume", session_id)

    def fork(self, session_id):
        return self.start("--resume", session_id, "--fork-session")

    def rewind(self, terminal):
        terminal.submit("/rewind")
        terminal.wait_for(r"\(current\)")
        terminal.press("Up")
        terminal.wait_for(r"❯ [^\n]*#say[^❯]*\(current\)")
        terminal.press("Enter")
        terminal.wait_for("Restore conversation")
        terminal.press_until("Enter", r"\A(?![\s\S]*Restore conversation)")


class Codex(Cli):
    name = "codex"
    program = "codex"
    options = ()
    ready = r"›[\s\S]*(?i:gpt)-\S+ .*project"
    transcript_glob = ".codex/sessions/*/*/*/rollout-*.jsonl"

    def set_up(self, url):
        config = f"""
            model_provider = "scripted"
            approval_policy = "on-request"
            sandbox_mode = "workspace-write"
            check_for_update_on_startup = false
            analytics.enabled = false
            projects."{self.cwd}".trust_level = "trusted"

            [model_providers.scripted]
            name = "scripted"
            base_url = "{url}/v1"
            wire_api = "responses"
            env_key = "SCRIPTED_KEY"
        """
        write_file(self.home / ".codex/config.toml", config)
        return {"SCRIPTED_KEY": DUMMY_API_KEY}

    def build_headless_arguments(self, prompt):
        return ["exec", "--skip-git-repo-check", prompt]

    def get_session_id(self, transcript):
        return read_header(transcript)["payload"]["id"]

    def resume(self, session_id):
        return self.start("resume", session_id)

    def fork(self, session_id):
        return self.start("fork", session_id)

    def rewind(self, terminal):
        terminal.press_until("Escape", "↵ rewind")
        terminal.press("Enter")
        terminal.wait_for("Conversation reverted")


class Pi(Cli):
    name = "pi"
    program = "pi"
    options = ("--model", "scripted/scripted-model")
    ready = r"%/.*scripted-model"
    transcript_glob = ".pi/agent/sessions/*/*.jsonl"

    def set_up(self, url):
        provider = {
            "baseUrl": url,
            "api": "anthropic-messages",
            "apiKey": DUMMY_API_KEY,
            "models": [{"id": "scripted-model"}],
        }
        write_file(self.home / ".pi/agent/models.json", {"providers": {"scripted": provider}})
        return {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}

    def resume(self, session_id):
        return self.start("--session", session_id)

    def fork(self, session_id):
        return self.start("--fork", session_id)

    def rewind(self, terminal):
        terminal.submit("/tree")
        terminal.wait_for("Type to search")
        terminal.press("Up")
        terminal.wait_for("› • user")
        terminal.press("Enter")
        terminal.wait_for("No summary")
        terminal.press("Enter")
        terminal.wait_for("Navigated to selected point")


class GeminiCli(Cli):
    name = "gemini-cli"
    program = "gemini"
    # With no model named, it spends a request of each turn on choosing one.
    options = ("--model", "gemini-2.5-pro")
    ready = "Type your message"
    transcript_glob = ".gemini/tmp/*/chats/session-*.jsonl"

    def set_up(self, url):
        settings = {
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        write_file(self.home / ".gemini/settings.json", settings)
        return {
            "GEMINI_API_KEY": DUMMY_API_KEY,
            "GOOGLE_GEMINI_BASE_URL": url,
            "GEMINI_CLI_TRUST_WORKSPACE": "true",
        }

    def get_session_id(self, transcript):
        return read_header(transcript)["sessionId"]

    def resume(self, session_id):
        return self._wait_until_loaded(self.start("--resume", session_id))

    def fork(self, session_id):
        """It has no fork, but it imports a transcript as a new session."""
        source = next(
            path for path in self.list_transcripts() if self.get_session_id(path) == session_id
        )
        return self._wait_until_loaded(self.start("--session-file", source))

    def rewind(self, terminal):
        terminal.submit("/rewind")
        terminal.wait_for("Stay at current position")
        terminal.press("Up")
        terminal.wait_for("● .*#say")
        terminal.press("Enter")
        terminal.wait_for("Confirm Rewind")
        terminal.press("Enter")

    def _wait_until_loaded(self, terminal):
        """Wait for the session to load. A turn submitted earlier is recorded under no session."""
        self.wait_for_transcript('{"$set":{"sessionId"')
        return terminal


class OpenCode(Cli):
    name = program = "opencode"
    options = ()
    ready = r"Ask anything[\s\S]*sonnet[\s\S]*ctrl\+p|\$\d.*ctrl\+p"
    quit_command = "/exit"

    def set_up(self, url):
        prices = {"input": 3, "output": 15, "cache_read": 0.3, "cache_write": 3.75}
        model = {"limit": {"context": 200_000, "output": 8000}, "cost": prices}
        provider = {
            "npm": "@ai-sdk/anthropic",
            "options": {"baseURL": f"{url}/v1", "apiKey": DUMMY_API_KEY},
            "models": {"claude-sonnet-4-5": model},
        }
        settings = {"model": "scripted/claude-sonnet-4-5", "provider": {"scripted": provider}}
        settings |= {"permission": {"bash": "ask"}, "autoupdate": False}
        write_file(self.home / ".config/opencode/opencode.json", settings)
        return {"OPENCODE_DISABLE_MODELS_FETCH": "1"}


class Copilot(Cli):
    name = program = "copilot"
    options = ()
    ready = "/ commands|Do you trust"
    quit_command = "/exit"

    def set_up(self, url):
        provider = {"TYPE": "anthropic", "BASE_URL": url, "API_KEY": DUMMY_API_KEY}
        env = {f"COPILOT_PROVIDER_{name}": value for name, value in provider.items()}
        return env | {"COPILOT_OFFLINE": "true", "COPILOT_MODEL": "claude-sonnet-4.5"}


class Kimi(Cli):
    name = program = "kimi"
    options = ()
    ready = "context: |Trust this folder"
    quit_command = "/exit"

    def set_up(self, url):
        model = {"PROVIDER_TYPE": "anthropic", "NAME": "claude-sonnet-4-5", "BASE_URL": url}
        return {
            f"KIMI_MODEL_{name}": value
            for name, value in (model | {"API_KEY": DUMMY_API_KEY}).items()
        }


class Qwen(Cli):
    name = program = "qwen"
    options = ("--approval-mode", "default")
    ready = "Type your message"

    def set_up(self, url):
        settings = {
            "security": {"auth": {"selectedType": "anthropic"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False},
        }
        write_file(self.home / ".qwen/settings.json", settings)
        model = {"BASE_URL": url, "API_KEY": DUMMY_API_KEY, "MODEL": "claude-sonnet-4-5"}
        return {f"ANTHROPIC_{name}": value for name, value in model.items()}
