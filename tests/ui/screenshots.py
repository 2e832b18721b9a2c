"""Takes screenshots of every view of every scenario in WebKitGTK, light and dark.

    PYTHONPATH=tests xvfb-run .venv/bin/python -m ui.screenshots DIRECTORY [SCENARIO...]

Each scenario produces one image, with its views side by side.
"""

import argparse
import io
import math
from pathlib import Path

import gi
from PIL import Image

from irrlicht_ui import INDEX
from ui.scenarios import SCENARIOS, VIEWS, build_script, get_available_views

gi.require_version("Gtk", "3.0")
gi.require_version("WebKit2", "4.1")
from gi.repository import Gtk, WebKit2  # noqa: E402

COLUMNS = 4
GAP_PX = 12
# Waits until a prompt's buttons are enabled.
WAIT_UNTIL_ARMED = "await new Promise((done) => setTimeout(done, 700))"


def wait_for_callback(start):
    """Call `start(callback)`, run GTK until the callback fires, and return its last argument."""
    results = []
    start(lambda *arguments: results.append(arguments[-1]))
    while not results:
        Gtk.main_iteration()
    return results[0]


def take_screenshot(view, responses, steps):
    view.load_uri(INDEX.as_uri())
    while view.is_loading():
        Gtk.main_iteration()
    body = f"await {build_script(responses, steps)}; {WAIT_UNTIL_ARMED}"
    call = wait_for_callback(
        lambda callback: view.call_async_javascript_function(body, -1, *[None] * 4, callback)
    )
    view.call_async_javascript_function_finish(call)
    region, options = WebKit2.SnapshotRegion.VISIBLE, WebKit2.SnapshotOptions.NONE
    snapshot = wait_for_callback(
        lambda callback: view.get_snapshot(region, options, None, callback)
    )
    png = io.BytesIO()
    view.get_snapshot_finish(snapshot).write_to_png(png)
    return Image.open(png)


def tile_images(images):
    width, height = (side + GAP_PX for side in images[0].size)
    columns = min(COLUMNS, len(images))
    row_count = math.ceil(len(images) / columns)
    grid = Image.new("RGB", (columns * width, row_count * height), "grey")
    for index, image in enumerate(images):
        row, column = divmod(index, columns)
        grid.paste(image, (column * width + GAP_PX // 2, row * height + GAP_PX // 2))
    return grid


def main():
    parser = argparse.ArgumentParser(description="Take screenshots of the page's views.")
    parser.add_argument("directory", type=Path)
    parser.add_argument("scenarios", nargs="*", default=SCENARIOS, help=", ".join(SCENARIOS))
    parser.add_argument("--size", default="400x640")
    parser.add_argument("--view", action="append", choices=VIEWS, help="only these")
    options = parser.parse_intermixed_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    view, window = WebKit2.WebView(), Gtk.Window()
    view.get_settings().set_allow_file_access_from_file_urls(True)
    view.get_settings().set_enable_write_console_messages_to_stdout(True)
    window.set_default_size(*map(int, options.size.split("x")))
    window.add(view)
    window.show_all()
    for theme in ("light", "dark"):
        Gtk.Settings.get_default().props.gtk_application_prefer_dark_theme = theme == "dark"
        for name in options.scenarios:
            view_names = [
                view_name
                for view_name in get_available_views(name)
                if view_name in (options.view or VIEWS)
            ]
            images = [
                take_screenshot(view, SCENARIOS[name], VIEWS[view_name]) for view_name in view_names
            ]
            path = options.directory / f"{name}-{theme}.png"
            tile_images(images).save(path)
            print(path, flush=True)


if __name__ == "__main__":
    main()
