"""Installs optional dependencies for the popover, which has no terminal to run the installer in."""

from importlib import invalidate_caches
from typing import Literal

from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import WorkQueue
from irrlicht_daemon.core.text import get_first_line
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.system import programs
from irrlicht_ipc import protocol
from irrlicht_ipc.models.daemon import Extra, ExtraParams
from irrlicht_ipc.redaction import redact
lazy from irrlicht_ipc.extras import EXTRAS, CannotInstallError, build_install_command, is_installed

TIMEOUT_S = 1800
TAIL_BYTES = 2000


def start(app: App) -> None:
    """Register the `extras.*` methods and the task that runs the installations."""
    install_queue = WorkQueue[str]()
    installing: set[str] = set()
    progress: dict[str, str] = {}

    def get_state(name: str) -> Literal["fetching", "installed", "missing"]:
        if name in installing:
            return "fetching"
        return "installed" if is_installed(name) else "missing"

    def get_extra(params: ExtraParams, _: Caller) -> Extra:
        name = params.name
        return Extra(
            state=get_state(name),
            size_mb=EXTRAS[name].size_mb,
            progress=progress.get(name),
        )

    def add_extra(params: ExtraParams, caller: Caller) -> Extra:
        if params.name not in installing:
            installing.add(params.name)
            install_queue.add(params.name)
        return get_extra(params, caller)

    async def install_extra(name: str) -> None:
        def record_progress(tail: bytes) -> None:
            last_line = tail.decode(errors="replace").strip().rpartition("\n")[2]
            progress[name] = get_first_line(redact(last_line))

        try:
            command = programs.build_detached_command(build_install_command([name]))
            await programs.run(
                command, TIMEOUT_S, "pip", tail_bytes=TAIL_BYTES, on_output=record_progress
            )
        except (CannotInstallError, programs.ProgramError) as error:
            progress[name] = str(error)
        finally:
            invalidate_caches()
            installing.discard(name)

    async def process_queue() -> None:
        while True:
            for name in await install_queue.drain():
                await install_extra(name)

    app.tasks["extras"] = process_queue
    app.rpc.serve(protocol.EXTRAS_GET, get_extra)
    app.rpc.serve(protocol.EXTRAS_ADD, add_extra)
