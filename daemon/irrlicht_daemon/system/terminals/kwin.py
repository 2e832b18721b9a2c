"""A helper program that lists and raises KWin's windows, which only a KWin script can do.

Without an argument, it prints the windows as JSON. With a window id, it activates that window.
"""

import json
import os
import sys
import tempfile
import time

from jeepney import DBusAddress, DBusErrorResponse, MatchRule, new_method_call, new_method_return
from jeepney.io.blocking import open_dbus_connection
from jeepney.wrappers import unwrap_msg

_TIMEOUT_S = 2
_SCRIPTING = DBusAddress("/Scripting", "org.kde.KWin", "org.kde.kwin.Scripting")
_SCRIPT = """
const isNew = Boolean(workspace.windowList);  // Plasma 6 calls a client a window
const active = isNew ? "activeWindow" : "activeClient";
const all = Array.from(isNew ? workspace.windowList() : workspace.clientList());
for (const client of all.filter((client) => String(client.internalId) === targetId)) {
    client.minimized = false;
    workspace[active] = client;
}
const windows = all.map((client) => (
    { handle: String(client.internalId), pid: client.pid, active: client === workspace[active] }
));
callDBus(caller, "/", "io.irrlicht.Windows", "Tell", JSON.stringify(windows.reverse()));
"""


def _run_script(target_id: str | None) -> str:
    name = f"irrlicht-{os.getpid()}"
    with open_dbus_connection() as bus, tempfile.NamedTemporaryFile("w", suffix=".js") as script:

        def call(method: str, *arguments: str) -> None:
            message = new_method_call(_SCRIPTING, method, "s" * len(arguments) or None, arguments)
            unwrap_msg(bus.send_and_get_reply(message, timeout=_TIMEOUT_S))

        script_arguments = json.dumps([bus.unique_name, target_id])
        print(f"const [caller, targetId] = {script_arguments};{_SCRIPT}", file=script, flush=True)
        with bus.filter(MatchRule(type="method_call", member="Tell")) as replies:
            call("loadScript", script.name, name)
            try:
                call("start")
                reply = bus.recv_until_filtered(replies, timeout=_TIMEOUT_S)
                bus.send(new_method_return(reply))
            finally:
                call("unloadScript", name)
        return str(reply.body[0])


def _activate_window(target_id: str) -> None:
    """Activate the window `target_id`, and wait for the focus, which arrives asynchronously."""
    deadline = time.monotonic() + _TIMEOUT_S
    while not any(
        window["handle"] == target_id and window["active"]
        for window in json.loads(_run_script(target_id))
    ):
        if time.monotonic() > deadline:
            sys.exit("the window did not receive the focus")
        time.sleep(0.05)


def main() -> None:
    try:
        if sys.argv[1:]:
            _activate_window(sys.argv[1])
        else:
            print(_run_script(None))
    except OSError, KeyError, DBusErrorResponse:
        sys.exit("the script could not be run over D-Bus")


if __name__ == "__main__":
    main()
