"""Generates the screenshots in docs/images from the real tray and the demo.

Run it as `.venv/bin/python tests/screenshots.py`. It needs what the desktop tests need.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from irrlicht_tray.drawing import GLYPH_COLOURS
from irrlicht_tray.view import Glyph
from support.desktop import ICON_POSITION, SCREEN_SIZE, Desktop
from support.sandbox import Sandbox, wait_until

IMAGES = Path(__file__).parents[1] / "docs/images"
# By file name: the GTK theme, and whether the demo's freeze incident is unseen.
SCREENSHOTS = {
    "popover-light": ("Adwaita", False),
    "popover-dark": ("Adwaita:dark", False),
    "what-happened": ("Adwaita", True),
}
MARGIN_PX = 8
HEIGHT_PX = 758  # All that fits under the icon.
# The page gives no external signal when it has loaded its sessions and today's cost.
SETTLE_S = 3
# The daemon lists its incidents as it starts, so the freeze must be unseen from the first.
DEMO_AFTER_FREEZE = """
from irrlicht_cli.commands.demo import demo_command, past_incidents
from irrlicht_ipc.models.incidents import Incident

def write(paths, now, as_seen=past_incidents.write_incidents):
    as_seen(paths, now)
    for path in paths.state.glob("incidents/*.json"):
        incident = Incident.model_validate_json(path.read_bytes())
        unseen = incident.model_copy(update={"seen": incident.kind != "shutdown"})
        path.write_text(unseen.model_dump_json())

past_incidents.write_incidents = write
demo_command()
"""


def take_screenshot(sandbox, theme, after_freeze):
    sandbox.env["GTK_THEME"] = theme
    desktop = Desktop(sandbox)
    desktop.start_panel()
    command = [sys.executable, "-c", DEMO_AFTER_FREEZE] if after_freeze else ["irrlicht", "demo"]
    demo = sandbox.spawn(command, stdout=subprocess.PIPE, text=True)
    try:
        state = Path(re.search(r"IRRLICHT_HOME=(\S+)", demo.stdout.readline())[1])
        (state / "config.toml").write_text(f"[ui]\ndropdown_height = {HEIGHT_PX}\n")
        wait_until(lambda: desktop.has_icon_colour(GLYPH_COLOURS[Glyph.WAITING]))
        desktop.click(ICON_POSITION)
        wait_until(desktop.window)
        time.sleep(SETTLE_S)
        x, y, _, height = desktop.frame()
        return desktop.screenshot((x - MARGIN_PX, 0, SCREEN_SIZE[0], y + height + MARGIN_PX))
    finally:
        demo.terminate()
        demo.wait(30)


def main():
    IMAGES.mkdir(exist_ok=True)
    for name, setting in SCREENSHOTS.items():
        with tempfile.TemporaryDirectory(prefix="irr", dir="/tmp") as root:
            sandbox = Sandbox(Path(root).resolve())
            try:
                image = take_screenshot(sandbox, *setting)
            finally:
                sandbox.close()
        path = IMAGES / f"{name}.png"
        image.save(path, optimize=True)
        print(path)


if __name__ == "__main__":
    main()
