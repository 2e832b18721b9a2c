"""The platform-independent base class of the popover's window."""

import json

import webview


class PageWindow:
    def __init__(self, view: webview.Window) -> None:
        self._view = view

    def send_to_page(self, message_json: str) -> None:
        # Pass the message as one ASCII string literal. That prevents script injection, and
        # pywebview's GTK back end truncates a script with non-ASCII characters.
        self._view.run_js(f"void window.irrlicht.receive(JSON.parse({json.dumps(message_json)}))")
