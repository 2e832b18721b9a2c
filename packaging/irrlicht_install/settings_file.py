"""Parse an agent's settings file, and compute its content with or without the managed entries."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from irrlicht_daemon.agents.base import Agent
from irrlicht_install import settings_entries
from irrlicht_install.changes import read_if_present
from irrlicht_install.errors import InstallError
from irrlicht_install.jsontext import BYTE_ORDER_MARK, WHITESPACE, Document

_EMPTY = "{}\n"


@dataclass(frozen=True)
class SettingsFile:
    """The content of one agent's settings file."""

    agent: Agent
    path: Path
    content: bytes | None
    """None if the file does not exist."""

    @classmethod
    def read(cls, agent: Agent, path: Path) -> Self:
        return cls(agent, path, read_if_present(path))

    def parse(self) -> Document:
        """Parse the content. Raise InstallError with the line number unless it is a JSON object."""
        allows_comments = self.agent.hooks is not None and self.agent.hooks.allows_comments
        try:
            document = Document(self._decode_content(), allows_comments)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            raise self._make_error(f"line {error.lineno}: not valid JSON ({cause})") from error
        except RecursionError as error:
            raise self._make_error("line 1: nested too deeply") from error
        if not isinstance(document.get(()), dict):
            raise self._make_error(
                f"line {document.get_line_number(())}: the settings must be an object"
            )
        return document

    def set_managed_entries(
        self,
        hooks: Sequence[settings_entries.Hook],
        status_line: settings_entries.HookProgram | None,
        original: SettingsFile,
    ) -> bytes | None:
        """Return the content with exactly `hooks` and `status_line` as its managed entries.

        `original` is the file without managed entries.
        """
        document = self.parse()
        original_document = original.parse()
        try:
            edited = settings_entries.set_hooks(document, hooks, original_document)
            if status_line:
                edited = settings_entries.add_status_line(edited, status_line)
            else:
                edited = settings_entries.remove_status_line(edited, original_document)
        except InstallError as error:
            raise self._make_error(str(error)) from error
        if edited.text == document.text:
            return self.content
        if edited.text == original_document.text:
            return original.content  # possibly a blank file, or None
        # A lone surrogate, decoded from an escape in the user's command, is escaped again.
        return edited.text.encode(errors="backslashreplace")

    def remove_managed_entries(self, original: SettingsFile) -> bytes | None:
        """Return the content without managed entries. None means that the file is to be deleted."""
        return self.set_managed_entries((), None, original)

    def _decode_content(self) -> str:
        content = self.content or b""
        try:
            text = content.decode()
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise self._make_error(f"line {line}: not UTF-8") from error
        return text if text.removeprefix(BYTE_ORDER_MARK).strip(WHITESPACE) else text + _EMPTY

    def _make_error(self, cause: str) -> InstallError:
        return InstallError(f"{self.path}, {cause}")
