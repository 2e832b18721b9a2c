"""Offer `irrlicht install` at the first launch, since the macOS package has no per-user step.

The dialog runs in a separate process, because the installation may restart the tray.
"""

import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path

from irrlicht_ipc.paths import Paths, make_private_directory
lazy from irrlicht_tray import appkit

PACKAGED_MARKER_PATH = Path(sys.prefix, "packaged")
"""Created by packaging/macos/build-pkg.sh."""
INSTALL_COMMAND = [sys.executable, "-P", "-m", "irrlicht_cli", "install"]
INSTALL_TIMEOUT_S = 180
INSTALL_LABEL, DECLINE_LABEL, CLOSE_LABEL = "Install", "No, thanks", "Close"
PROMPT_TITLE = "Add Irrlicht's hooks to your agents, and start it at login?"
PROMPT_NOTE = (
    "You will not be asked again. `irrlicht install` and `irrlicht uninstall` work at any time."
)

DialogFunction = Callable[[str, str, Sequence[str]], str | None]


def start_if_first_launch(paths: Paths) -> None:
    """Spawn the dialog process if this is the first launch."""
    if is_first_launch(paths):
        command = [sys.executable, "-P", "-m", "irrlicht_tray.first_launch"]
        child = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
        threading.Thread(target=child.wait, daemon=True).start()


def is_first_launch(paths: Paths) -> bool:
    """Return whether this is a packaged build whose user has not been asked yet.

    The installer's backup directory is the marker, so an install from a terminal also counts.
    """
    return PACKAGED_MARKER_PATH.exists() and not paths.backups.exists()


def prompt_for_install(paths: Paths, show_dialog: DialogFunction) -> None:
    """Show the install plan with `show_dialog`, and run the installation if the user accepts."""
    make_private_directory(paths.backups)
    can_install, plan = _run_install("--dry-run")
    text = f"{PROMPT_NOTE}\n\n{plan}"
    if not can_install:
        show_dialog("Irrlicht works, but cannot add its hooks yet.", text, [CLOSE_LABEL])
    elif show_dialog(PROMPT_TITLE, text, [INSTALL_LABEL, DECLINE_LABEL]) == INSTALL_LABEL:
        succeeded, report = _run_install("--yes")
        show_dialog(
            "Irrlicht is set up." if succeeded else "The set-up failed.", report, [CLOSE_LABEL]
        )


def _run_install(option: str) -> tuple[bool, str]:
    """Run `irrlicht install` with `option`. Return whether it succeeded, and its output."""
    try:
        result = subprocess.run(
            [*INSTALL_COMMAND, option],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=INSTALL_TIMEOUT_S,
        )
    except subprocess.TimeoutExpired:
        message = f"`irrlicht install {option}` timed out after {INSTALL_TIMEOUT_S} s."
        return False, f"{message} Run it in a terminal."
    return result.returncode == 0, result.stdout.decode(errors="replace").strip()


def main() -> None:
    prompt_for_install(Paths.from_environment(), appkit.show_dialog)


if __name__ == "__main__":
    main()
