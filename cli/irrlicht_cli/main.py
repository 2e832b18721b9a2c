"""The root `irrlicht` command: its table of subcommands and its top-level error handling."""

import importlib
from typing import Any

import click

from irrlicht_cli.text import to_single_line
from irrlicht_ipc import __version__
lazy from irrlicht_cli.commands.daemon import start_daemon_and_tray

# Maps each `--help` heading to {name: (module in `commands` that defines `<name>_command`,
# summary)}. The summaries are here so that `--help` and completion import no command module.
SECTIONS = {
    "See your agents": {
        "ls": ("ls", "List the sessions, once or live."),
        "popover": ("popover", "Open or close the popover, with or without a tray icon."),
        "status": ("status", "Print one line for a status bar or a prompt."),
        "jump": ("sessions", "Go to a session's terminal, or the next in the queue."),
        "open": ("sessions", "Open a session's directory or transcript."),
        "tail": ("sessions", "Show the end of a session's conversation."),
        "changes": ("work", "List the files that a session has changed."),
        "search": ("work", "Search the conversations of past and current sessions."),
        "why": ("sessions", "Show the evidence for a session's state."),
        "usage": ("usage", "Show tokens, estimated cost and quotas."),
        "prices": ("prices", "List missing prices, or refresh or set prices."),
        "web": ("web", "Serve the dashboard, and open it in a browser."),
    },
    "Reply to an agent that waits": {
        "approve": ("prompts", "Allow the command, edit or plan that an agent asks about."),
        "deny": ("prompts", "Deny the request of an agent."),
        "answer": ("prompts", "Choose an answer to an agent's multiple-choice question."),
        "reply": ("prompts", "Send a message to a session that waits for input."),
        "dismiss": ("sessions", "Remove a session from the queue until it changes."),
    },
    "Manage the machine": {
        "machine": ("guardian", "Show memory, load and disk, and what uses them."),
        "alerts": ("guardian", "Show or snooze the guardian's alerts."),
        "pause": ("actions", "Pause a process and its descendants; nothing is lost."),
        "unpause": ("actions", "Continue a paused process, or list the paused ones."),
        "stop": ("actions", "Stop a process and its descendants."),
        "limit": ("actions", "Give a session a memory limit, or list the limits."),
        "close": ("actions", "Stop an inactive session, and print how to resume it."),
        "leftovers": ("guardian", "Show, keep or stop what sessions left running."),
        "remedy": ("actions", "Run a remedy from the config."),
        "confirm": ("actions", "Confirm a proposed stop, remedy or setting."),
        "ask": ("advisor", "Ask Irrlicht's advisor about your agents or your machine."),
        "learned": ("guardian", "Show or reset what the guardian has learned."),
    },
    "Recover and review": {
        "resume": ("incidents", "Reopen a lost or past session, or list the lost ones."),
        "incidents": ("incidents", "List incidents, or show one's post-mortem."),
        "report": ("report", "Draft a bug report about an incident."),
        "audit": ("guardian", "Show the log of proposals, refusals and actions."),
    },
    "Set up": {
        "demo": ("demo", "Watch simulated sessions, without a real agent."),
        "install": ("install", "Add the agents' hooks, and start at login."),
        "uninstall": ("install", "Remove the hooks and the login services."),
        "config": ("config", "Read and change settings."),
        "hosts": ("hosts", "Monitor other machines, over ssh or any command."),
        "push": ("config", "Send a test notification to your phone."),
        "advisor": ("advisor", "Turn the AI on or off, and see its budget and diagnoses."),
        "extras": ("extras", "List or install the libraries that some features need."),
        "doctor": ("doctor", "Check every part, and say how to fix what fails."),
        "daemon": ("daemon", "Run, start, stop or inspect the daemon."),
        "tray": ("daemon", "Run the tray icon alone, in the foreground."),
        "completion": ("scripting", "Print the completion script for a shell."),
    },
    "Script and debug": {
        "wait": ("sessions", "Block until a session stops working."),
        "rpc": ("scripting", "Call one method of the daemon's socket."),
        "link": ("link", "Relay the socket's JSON-RPC on standard input and output."),
        "mcp": ("scripting", "Serve the machine's state to an agent, over MCP."),
        "replay": ("replay", "Show the states that a transcript went through."),
        "paths": ("scripting", "Print where Irrlicht keeps its files."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}
EXIT_INTERRUPTED = 130


class LazyGroup(click.Group):
    """A group that lists placeholder commands, and imports a real one only to run it."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for heading, section in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl(
                    [(name.ljust(width), summary) for name, (_, summary) in section.items()]
                )

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, remaining_args = super().resolve_command(ctx, args)
        if name in COMMANDS:
            module = importlib.import_module(f"irrlicht_cli.commands.{COMMANDS[name][0]}")
            command = getattr(module, f"{name}_command")
        return name, command, remaining_args

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except KeyboardInterrupt:
            ctx.exit(EXIT_INTERRUPTED)
        except BrokenPipeError:
            raise  # click exits without a message on this error.
        except OSError as error:
            cause = f"{error.filename}: {error.strerror}" if error.filename else str(error)
            raise click.ClickException(to_single_line(cause)) from error


@click.group(
    "irrlicht",
    cls=LazyGroup,
    commands=[click.Command(name, help=summary) for name, (_, summary) in COMMANDS.items()],
    invoke_without_command=True,
    subcommand_metavar="[COMMAND [ARGS]...]",
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
@click.option("--restart", is_flag=True, help="Restart the daemon and the tray after an upgrade.")
@click.pass_context
def cli(ctx: click.Context, restart: bool) -> None:
    """One menu-bar light for all your AI coding agents.

    With no command, start the daemon and the tray icon in the background.
    """
    if ctx.invoked_subcommand is None:
        start_daemon_and_tray(restart)
