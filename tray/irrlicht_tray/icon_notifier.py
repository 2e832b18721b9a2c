"""A pystray back end that implements the StatusNotifierItem D-Bus protocol.

pystray's built-in one receives no clicks, and passes the icon as a file, which swaybar ignores.
"""

import html
from contextlib import suppress
from typing import Any

from jeepney import (
    DBusAddress,
    HeaderFields,
    MatchRule,
    Message,
    MessageType,
    new_error,
    new_method_call,
    new_method_return,
    new_signal,
)
from jeepney.bus_messages import message_bus
from PIL import Image
from pystray._base import Icon

from irrlicht_tray import session_bus
from irrlicht_tray.drawing import draw_square
from irrlicht_tray.geometry import TOP_RIGHT, Rect
from irrlicht_tray.icon import Action, Actions
from irrlicht_tray.main_loop import MainLoop
from irrlicht_tray.session_bus import WATCHER_BUS_NAME
from irrlicht_tray.view import TOOLTIP_HEADING, IconState, format_tooltip

PX_PER_PT = 4
ICON_PX = 64
"""The maximum icon size. Waybar before August 2023 reports clicks relative to the icon."""

_ITEM = DBusAddress("/StatusNotifierItem", interface="org.kde.StatusNotifierItem")
_WATCHER = DBusAddress("/StatusNotifierWatcher", WATCHER_BUS_NAME, WATCHER_BUS_NAME)
_MENU = "/Menu"
_INTROSPECTION = f"""<node><interface name="{_ITEM.interface}"><method name="Activate">
<arg type="i" direction="in"/><arg type="i" direction="in"/></method></interface></node>"""

Variant = tuple[str, Any]


class NotifierIcon(Icon):  # type: ignore[misc]
    """An icon and its menu, exported on the session bus."""

    def __init__(self, actions: Actions, needs_double_click: bool) -> None:
        super().__init__("irrlicht")
        gesture = "a double click" if needs_double_click else "a click"
        self.description = f"a StatusNotifier host: {gesture} opens the popover"
        self._toggle = actions.toggle
        self._menu_items = dict(enumerate(actions.list_menu_items(), 1))
        self._loop = MainLoop()
        self._bus = session_bus.connect()
        self._click_position = TOP_RIGHT
        self._tooltip_body = ""

    def call_soon(self, action: Action) -> None:
        self._loop.call_soon(action)

    def set_tooltip(self, body: str) -> None:
        self._tooltip_body = body
        self.title = format_tooltip(body)

    def draw(self, icon_state: IconState) -> None:
        self.icon = draw_square(icon_state, PX_PER_PT)

    def get_bounds(self) -> Rect:
        return self._click_position

    def _run(self) -> None:
        watcher_changed = MatchRule(
            type="signal", interface=message_bus.interface, member="NameOwnerChanged"
        )
        watcher_changed.add_arg_condition(0, WATCHER_BUS_NAME)
        self._bus.send(message_bus.AddMatch(watcher_changed))
        self._register()
        self._mark_ready()
        with suppress(ConnectionError):  # the desktop's session has ended
            self._loop.run({self._bus.sock.fileno(): self._receive_messages})
        self._visible = False

    def _stop(self) -> None:
        self._loop.call_soon(None)

    def _show(self) -> None:
        self._emit_signal("NewStatus", "s", "Active")
        self._update_icon()
        self._update_title()

    def _hide(self) -> None:
        self._emit_signal("NewStatus", "s", "Passive")

    def _update_icon(self) -> None:
        self._emit_signal("NewIcon")

    def _update_title(self) -> None:
        self._emit_signal("NewToolTip")

    def _update_menu(self) -> None:
        """Do nothing, since the menu is constant."""

    def _emit_signal(self, name: str, signature: str | None = None, *body: str) -> None:
        self._bus.send(new_signal(_ITEM, name, signature, body))

    def _register(self) -> None:
        name = (self._bus.unique_name,)
        self._bus.send(new_method_call(_WATCHER, "RegisterStatusNotifierItem", "s", name))

    def _receive_messages(self) -> None:
        with suppress(TimeoutError):
            while True:
                message = self._bus.receive(timeout=0)
                member = message.header.fields.get(HeaderFields.member)
                if message.header.message_type is MessageType.method_call:
                    self._bus.send(self._handle_method_call(message, member))
                elif member == "NameOwnerChanged" and message.body[2]:
                    self._register()

    def _handle_method_call(self, call: Message, member: str) -> Message:
        """Execute the D-Bus method `member` and return the reply to `call`."""
        is_menu = call.header.fields[HeaderFields.path] == _MENU
        labels = {
            item_id: {"label": ("s", label)} for item_id, (label, _) in self._menu_items.items()
        }
        match member, call.body:
            case "GetAll", _:
                return new_method_return(call, "a{sv}", (self._get_properties(is_menu),))
            case "Get", body:
                properties = self._get_properties(is_menu)
                if len(body) != 2 or body[1] not in properties:
                    return new_error(call, "org.freedesktop.DBus.Error.InvalidArgs")
                return new_method_return(call, "v", (properties[body[1]],))
            case "Introspect", _:
                return new_method_return(call, "s", (_INTROSPECTION,))
            case "Activate" | "SecondaryActivate" | "ContextMenu", (int(x), int(y)):
                self._click_position = TOP_RIGHT if max(x, y) < ICON_PX else Rect(x, y, 0, 0)
                self._toggle()
            case "GetLayout", _:
                children: list[Variant] = [("(ia{sv}av)", (*item, [])) for item in labels.items()]
                root = 0, {"children-display": ("s", "submenu")}, children
                return new_method_return(call, "u(ia{sv}av)", (1, root))
            case "GetGroupProperties", _:
                return new_method_return(call, "a(ia{sv})", (list(labels.items()),))
            case "AboutToShow", _:
                return new_method_return(call, "b", (False,))
            case "Event", (item_id, "clicked", *_) if item_id in self._menu_items:
                self.call_soon(self._menu_items[item_id][1])
            case name, _ if name not in ("Event", "Scroll", "ProvideXdgActivationToken"):
                return new_error(call, "org.freedesktop.DBus.Error.UnknownMethod")
        return new_method_return(call)

    def _get_properties(self, is_menu: bool) -> dict[str, Variant]:
        if is_menu:
            return {"Version": ("u", 2), "Status": ("s", "normal")}
        heading = TOOLTIP_HEADING if self._tooltip_body else ""
        body = html.escape(self._tooltip_body, quote=False)
        return {
            "Category": ("s", "ApplicationStatus"),
            "Id": ("s", self.name),
            "Title": ("s", "Irrlicht"),
            "Status": ("s", "Active" if self.visible else "Passive"),
            "IconName": ("s", ""),
            "IconPixmap": (
                "a(iiay)",
                [_to_pixmap(self.icon.reduce(factor)) for factor in (4, 2, 1)],
            ),
            "ToolTip": ("(sa(iiay)ss)", ("", [], heading, body)),
            "ItemIsMenu": ("b", False),
            "Menu": ("o", _MENU),
        }


def _to_pixmap(image: Image.Image) -> tuple[int, int, bytes]:
    """Return the width, the height and the ARGB bytes of `image`."""
    *colour_bands, alpha = image.split()
    return *image.size, Image.merge("RGBA", (alpha, *colour_bands)).tobytes()
