"""`irrlicht extras`, and the prompt with which other commands offer to install an extra."""

import subprocess
import sys
from importlib import invalidate_caches
from pathlib import Path

import click

from irrlicht_ipc import extras, gtk_packages
from irrlicht_ipc.extras import EXTRAS


@click.group("extras", invoke_without_command=True)
@click.pass_context
def extras_command(ctx: click.Context) -> None:
    """List or install the libraries that only some features need."""
    if ctx.invoked_subcommand is not None:
        return
    for name, extra in EXTRAS.items():
        state = "installed" if extras.is_installed(name) else f"{extra.size_mb} MB"
        click.echo(f"{name:<9}{state:<11}{extra.purpose}")


@extras_command.command("add")
@click.argument("names", nargs=-1, required=True, type=click.Choice(list(EXTRAS)))
@click.option(
    "--no-system-packages", is_flag=True, help="For gtk, do not run the system's package manager."
)
def add_extras(names: tuple[str, ...], no_system_packages: bool) -> None:
    """Install the named extras. For gtk, first install the missing system packages with sudo."""
    if "gtk" in names and not no_system_packages:
        try:
            gtk_packages.install_missing_packages()
        except gtk_packages.SystemPackageError as error:
            raise click.ClickException(f"{error}.") from error
    _install_extras(list(names))


@extras_command.command("upgrade")
def upgrade_extras() -> None:
    """Upgrade the installed extras to the versions that this release needs."""
    installed = list(filter(extras.is_installed, EXTRAS))
    if installed:
        _install_extras(installed, "--quiet")


def offer_extra(name: str, *, yes: bool = False) -> None:
    """Offer to install the extra `name` if it is missing.

    With `yes`, only print a hint: a script's `--yes` is not consent to a download.
    """
    if extras.is_installed(name):
        return
    question = f"{EXTRAS[name].purpose} needs about {EXTRAS[name].size_mb} MB more. Fetch that now?"
    if not yes and sys.stdin.isatty() and click.confirm(question, default=True, err=True):
        _install_extras([name])
    else:
        click.echo(
            f"{EXTRAS[name].purpose} will not work yet: {extras.format_missing_hint(name)}.",
            err=True,
        )


def _install_extras(names: list[str], *options: str) -> None:
    try:
        command = extras.build_install_command(names)
    except extras.CannotInstallError as error:
        raise click.ClickException(f"{error}.") from error
    if subprocess.call([*command, *options], stdout=sys.stderr):
        raise click.ClickException(f"could not fetch {', '.join(names)}; the cause is above.")
    invalidate_caches()
    if Path(sys.prefix, "uv-receipt.toml").exists():
        click.echo("`uv tool upgrade` drops extras that `uv tool install` did not name.", err=True)
