"""A null icon, for `irrlicht popover` on a desktop without a tray host."""

from collections.abc import Callable

from irrlicht_tray.geometry import TOP_RIGHT, Rect
from irrlicht_tray.main_loop import MainLoop
from irrlicht_tray.view import IconState


class NullIcon(MainLoop):
    description = "no tray"
    visible = False

    def run(self, setup: Callable[[object], None]) -> None:  # type: ignore[override]
        setup(self)
        super().run()

    def stop(self) -> None:
        self.call_soon(None)

    def set_tooltip(self, body: str) -> None:
        """Do nothing, since there is no icon."""

    def draw(self, icon_state: IconState) -> None:
        pass

    def get_bounds(self) -> Rect:
        return TOP_RIGHT
