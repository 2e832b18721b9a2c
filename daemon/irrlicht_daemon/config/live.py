"""The active config. It is reloaded when the file changes, unless the new content is invalid."""

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import trio

from irrlicht_daemon.config import toml_file
from irrlicht_daemon.config.schema import Config
from irrlicht_daemon.config.toml_file import ConfigError, load
from irrlicht_daemon.core.bus import Bus
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.core.tasks import wait_for_tick
from irrlicht_daemon.system import protected_directories
from irrlicht_ipc.models.daemon import Settings
from irrlicht_ipc.protocol import ErrorCode, RpcError

POLL_INTERVAL_S = 1
DEBOUNCE_S = 0.2
"""While an editor saves, the file is empty or missing. That must not restore the defaults."""

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SettingsUpdated:
    settings: Settings


class LiveConfig:
    """Holds the active config, and publishes `SettingsUpdated` when it changes."""

    def __init__(self, path: Path, config: Config, bus: Bus) -> None:
        self.path = path
        self.current = config
        self.error: str | None = None
        self._bus = bus
        protected_directories.allow(config.general.read_protected_folders)

    def to_model(self) -> Settings:
        """Return the config and its load error as the socket's model."""
        return Settings(config=self.current.model_dump(exclude={"version"}), error=self.error)

    def apply(self, config: Config, error: str | None = None) -> None:
        """Make `config` the active config, and record the file's load `error`, if any."""
        if (config, error) != (self.current, self.error):
            self.current, self.error = config, error
            protected_directories.allow(config.general.read_protected_folders)
            self._bus.publish(SettingsUpdated(self.to_model()))

    def validate_setting(self, key: str, value: object) -> None:
        """Raise RpcError if `key` cannot be set to `value`."""
        with _translate_config_errors():
            toml_file.render_change(self.path, key, value)

    def set_setting(self, key: str, value: object) -> None:
        """Write `value` under `key` in the file, and apply it immediately."""
        with _translate_config_errors():
            toml_file.write_setting(self.path, key, value)
        self._reload()

    async def watch_file(self) -> None:
        """Poll the file, and reload it once changed content has been stable for `DEBOUNCE_S`."""
        loaded_content = None
        while True:
            content = read_small_file(self.path)
            if content != loaded_content:
                await trio.sleep(DEBOUNCE_S)
                if read_small_file(self.path) != content:
                    continue
                loaded_content = content
                self._reload()
            await wait_for_tick(POLL_INTERVAL_S)

    async def run_with_section[S](
        self, get_section: Callable[[Config], S], task: Callable[[S], Awaitable[None]]
    ) -> None:
        """Run `task` with the result of `get_section`, and restart it whenever that changes.

        `task` may return. It is then started again at the next change.
        """

        def restart_if_changed(_: SettingsUpdated) -> None:
            if get_section(self.current) != section:
                cancel_scope.cancel()

        with self._bus.subscribe_temporarily(restart_if_changed, SettingsUpdated):
            while True:
                section = get_section(self.current)
                with trio.CancelScope() as cancel_scope:
                    await task(section)
                    await trio.sleep_forever()

    def _reload(self) -> None:
        try:
            self.apply(load(self.path))
        except ConfigError as error:
            log.warning("%s", error)
            self.apply(self.current, str(error))


@contextmanager
def _translate_config_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        data: dict[str, object] | None = None
        if error.value_errors:
            data = {"value_errors": error.value_errors}
        raise RpcError(ErrorCode.INVALID_PARAMS, str(error), data) from error
