"""Start and stop the delivery as the config changes. It is imported only when enabled."""

import importlib
from functools import partial

from irrlicht_daemon.app import App
from irrlicht_daemon.config.schema import Graphiti
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.incidents.archive import Archive
lazy from irrlicht_daemon.integrations.graphiti.outbox import Outbox, deliver_episodes


def start(app: App, archive: Archive) -> None:
    queue_file = app.paths.state / "graphiti/queue.json"

    async def run(settings: Graphiti) -> None:
        app.supervisor.set_error("graphiti", None)
        if settings.enabled:
            now = app.clock()
            await run_off_loop(importlib.import_module, f"{__package__}.outbox")
            await deliver_episodes(app, settings, Outbox(queue_file, archive, now))
        else:  # otherwise re-enabling would send the incidents from the disabled period
            queue_file.unlink(missing_ok=True)

    app.tasks["graphiti"] = partial(
        app.settings.run_with_section, lambda config: config.graphiti, run
    )
