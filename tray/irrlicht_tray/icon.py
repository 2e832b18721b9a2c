"""The interface between the tray and a desktop. Each `icon_*` module implements it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from irrlicht_tray.geometry import Rect
from irrlicht_tray.view import IconState

Action = Callable[[], None]


@dataclass(frozen=True)
class Actions:
    """Callbacks that the icon invokes on a click or a menu selection."""

    toggle: Action
    open: Action
    restart_daemon: Action
    quit: Action

    def list_menu_items(self) -> list[tuple[str, Action]]:
        """Return the label and the callback of each menu item."""
        return [("Open", self.open), ("Restart daemon", self.restart_daemon), ("Quit", self.quit)]


class StatusIcon(Protocol):
    """An extension of pystray's Icon. Only `call_soon` is thread-safe."""

    description: str
    """The back end's description, which `irrlicht doctor` prints."""
    visible: bool

    def run(self, setup: Callable[[object], None]) -> None: ...

    def stop(self) -> None: ...

    def call_soon(self, action: Action) -> None:
        """Schedule `action` on the main thread."""

    def draw(self, icon_state: IconState) -> None: ...

    def set_tooltip(self, body: str) -> None:
        """Set the text after the tooltip's heading. An empty `body` removes the tooltip."""

    def get_bounds(self) -> Rect:
        """Return the icon's screen rectangle, as precisely as the desktop reports it."""
