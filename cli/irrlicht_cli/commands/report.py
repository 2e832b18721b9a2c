"""`irrlicht report`."""

import re
import shutil
import subprocess
import webbrowser
from urllib.parse import urlencode

import click

from irrlicht_cli import programs
from irrlicht_cli.connection import connect
from irrlicht_cli.text import escape_unprintable, to_single_line
from irrlicht_ipc.models.incidents import IncidentParams, ReportDraft
from irrlicht_ipc.protocol import INCIDENTS_DRAFT

GH_TIMEOUT_S = 60


@click.command("report")
@click.argument("incident_id", metavar="ID")
@click.option("--repo", metavar="OWNER/NAME", help="Report to this GitHub repository.")
@click.option("--gh", "with_gh", is_flag=True, help="Create the issue with gh, not in a browser.")
@click.option("--print", "only_print", is_flag=True, help="Only print the draft.")
@click.option("--json", "as_json", is_flag=True, help="Only print the draft, as JSON.")
def report_command(
    incident_id: str, repo: str | None, with_gh: bool, only_print: bool, as_json: bool
) -> None:
    """Draft a bug report about an incident, for the developers of the application that caused it.

    Nothing leaves this machine until you have seen the draft and agreed.
    """
    if repo is not None and not re.fullmatch(r"\w[\w-]*/(?!\.+$)[\w.-]+", repo, re.ASCII):
        raise click.BadParameter("write it as OWNER/NAME", param_hint="--repo")
    with connect() as client:
        draft = client.call(INCIDENTS_DRAFT, IncidentParams(incident_id=incident_id))
    if repo:
        query = urlencode({"title": draft.title, "body": draft.body})
        url = f"https://github.com/{repo}/issues/new?{query}"
        draft = draft.model_copy(update={"repository": repo, "url": url})
    if as_json:
        click.echo(draft.model_dump_json(indent=2))
        return
    click.echo(f"# {to_single_line(draft.title)}\n\n{escape_unprintable(draft.body)}")
    if only_print:
        return
    if not draft.repository or not draft.url:
        raise click.ClickException(
            "this application's repository is not known. Pass --repo OWNER/NAME, or add it to"
            " reports.repositories in the config."
        )
    if with_gh:
        _create_with_gh(draft)
    else:
        _open_in_browser(draft, draft.url)


def _confirm_sending(question: str) -> None:
    click.echo("\nRead it first: private details are removed by their shape only.", err=True)
    if not click.confirm(to_single_line(question), err=True):
        click.echo("Nothing was sent.", err=True)
        raise click.exceptions.Exit(1)


def _open_in_browser(draft: ReportDraft, url: str) -> None:
    _confirm_sending(
        f"Send this to GitHub as a new issue's page for {draft.repository}, to edit and submit?"
    )
    if not (programs.can_open_browser() and webbrowser.open(url)):
        click.echo("No browser can be opened here. Open this link in one:", err=True)
        click.echo(url)


def _create_with_gh(draft: ReportDraft) -> None:
    gh = shutil.which("gh")
    if not gh:
        raise click.ClickException("gh is not installed. Leave out --gh to use a browser.")
    _confirm_sending(
        f"Publish this now as an issue in {draft.repository}, under your GitHub account?"
    )
    # The host is explicit, since GH_HOST may name another one.
    repo_option = f"--repo=github.com/{draft.repository}"
    command = [gh, "issue", "create", repo_option, f"--title={draft.title}", "--body-file=-"]
    try:
        result = subprocess.run(
            command, input=draft.body.encode(), capture_output=True, timeout=GH_TIMEOUT_S
        )
    except subprocess.TimeoutExpired:
        raise click.ClickException(
            f"gh did not finish in {GH_TIMEOUT_S} s. See whether the issue exists before you retry."
        ) from None
    if result.returncode:
        cause = (
            to_single_line(result.stderr.decode(errors="replace")) or f"status {result.returncode}"
        )
        raise click.ClickException(f"gh failed: {cause}")
    click.echo(to_single_line(result.stdout.decode(errors="replace")))
