"""Backups of agents' settings files without Irrlicht's entries, and a receipt for each file."""

import hashlib
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ValidationError

from irrlicht_daemon.agents.base import Agent
from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_install.changes import Change, plan_change, read_if_present, resolve_path
from irrlicht_install.errors import InstallError
from irrlicht_install.settings_file import SettingsFile
from irrlicht_ipc.paths import Paths


class _Receipt(BaseModel):
    """The record that a settings file was modified, and whether it existed before."""

    version: Literal[1] = 1
    agent: str
    path: Path
    existed: bool


class Backups:
    """The backup directory. Files are keyed by real path, since profiles may share a symlink."""

    def __init__(self, paths: Paths) -> None:
        self.directory = paths.backups

    def list_modified_files(self) -> list[tuple[Agent, Path]]:
        """Return the agent and path of each modified settings file.

        This includes files that only an environment variable of the installing shell pointed to.
        """
        receipts = map(_read_receipt, sorted(self.directory.glob("*.receipt")))
        return [(AGENTS[receipt.agent], receipt.path) for receipt in receipts if receipt]

    def read_backup(self, settings: SettingsFile) -> SettingsFile | None:
        """Return the backup of `settings`, or None if it is missing or contradicts its receipt."""
        receipt = _read_receipt(self._get_backup_path(settings, "receipt"))
        content = read_if_present(self._get_backup_path(settings, "json"))
        if receipt is None or receipt.existed != (content is not None):
            return None
        return SettingsFile(settings.agent, settings.path, content)

    def read_backup_or_empty(self, settings: SettingsFile) -> SettingsFile:
        """Return the backup of `settings`, or an empty object if there is no valid backup.

        The fallback applies to dotfiles from another machine, for example. It makes an uninstall
        keep the file.
        """
        empty = SettingsFile(settings.agent, settings.path, b"{}")
        original = self.read_backup(settings) or empty
        try:
            original.parse()
        except InstallError:
            return empty
        return original

    def plan_backup(self, original: SettingsFile) -> list[Change]:
        """Return the changes that write the backup of `original` and its receipt."""
        existed = original.content is not None
        receipt = _Receipt(agent=original.agent.name, path=original.path, existed=existed)
        return [
            plan_change(self._get_backup_path(original, "json"), original.content),
            plan_change(
                self._get_backup_path(original, "receipt"), receipt.model_dump_json().encode()
            ),
        ]

    def plan_replaced_backup(self, settings: SettingsFile) -> Change:
        """Return the change that saves `settings` before a restored backup overwrites it."""
        return plan_change(self._get_backup_path(settings, "replaced.json"), settings.content)

    def _get_backup_path(self, settings: SettingsFile, suffix: str) -> Path:
        digest = hashlib.sha256(bytes(resolve_path(settings.path))).hexdigest()[:8]
        return self.directory / f"{settings.agent.name}-{digest}.{suffix}"


def _read_receipt(path: Path) -> _Receipt | None:
    try:
        receipt = _Receipt.model_validate_json(read_if_present(path) or b"")
    except ValidationError:
        return None  # Irrlicht's entries are still identified by their marker
    return receipt if receipt.agent in AGENTS else None
