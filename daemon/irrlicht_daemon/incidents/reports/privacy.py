"""Removes private data from the text that a public report quotes."""

import os
import posixpath
import pwd
import re
import shlex
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from irrlicht_ipc.models.incidents import Incident
from irrlicht_ipc.redaction import redact

MAX_TEXT_CHARS = 4000
MAX_OPTIONS = 12

_SYSTEM_PATH = re.compile(r"/(usr(?!/(local|home)/)|lib(32|64)?|s?bin|System|Applications)/")
_PRIVATE_PATTERNS = (
    (r"\b[a-zA-Z][\w+.-]{1,20}://[^\s\"'<>]+", "[url]"),
    (r"[\w.+-]{1,64}@[a-zA-Z][\w-]*(?:\.[\w-]+)*", "[address]"),
    (r"(?<![\w.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", "[address]"),
    (r"(?i)(?<![\w:])(?:[\da-f]{1,4}:){5,7}[\da-f]{1,4}(?![\w:])", "[address]"),
    (r"(?i)(?<![\w:])[\da-f]{4}(?::[\da-f]{1,4})*::(?:[\da-f]{1,4}:?)*(?![\w:])", "[address]"),
    (r"(?i)\b[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}\b|\b[\da-f]{32,}\b", "[id]"),
)
_PATH_CHAR = r"""[^\s"'`=,;:()<>\[\]]"""
_PATH = re.compile(
    r"""(?<=")[~/][^"\n]*(?=")|(?<=')[~/][^'\n]*(?=')"""
    # A path can contain spaces if another slash follows within four words.
    rf"|(?<!{_PATH_CHAR}){_PATH_CHAR}*/{_PATH_CHAR}+"
    rf"(?:(?: {_PATH_CHAR}+){{0,3}}? (?![~/]){_PATH_CHAR}+/{_PATH_CHAR}*)*"
)
_NOT_A_PATH = re.compile(r"(I/O|N/A|n/a|[\d./]+|[kKMG]?i?B/(s|min|h))\.?")


class Scrubber:
    """Replaces secrets, addresses, paths and the private names of `incident` with placeholders."""

    def __init__(self, incident: Incident) -> None:
        self._placeholders = dict(_list_private_names(incident))
        # A project that is named after the application is no secret in a report about that.
        self._placeholders.pop((incident.application or "").lower(), None)
        names = (
            "|".join(map(re.escape, sorted(self._placeholders, key=len, reverse=True))) or "(?!)"
        )
        self._name_pattern = re.compile(rf"(?i)(?<![^\W_])(?:{names})(?![^\W_])")
        directories = {str(Path.home()), *(s.cwd for s in incident.sessions if s.cwd)} - {"/"}
        self._directories = sorted(directories, key=len, reverse=True)

    def scrub_text(self, text: str) -> str:
        # Truncate after redacting: a partial secret matches no pattern.
        text = redact(text.replace("\\/", "/"))[:MAX_TEXT_CHARS]
        text = "\n".join(map(_replace_unprintable, text.splitlines()))
        for pattern, placeholder in _PRIVATE_PATTERNS:
            text = re.sub(pattern, placeholder, text)
        for directory in self._directories:  # whole, whatever characters they have
            text = text.replace(directory, "/~")
        return self._replace_names(_PATH.sub(_scrub_path, text))

    def scrub_line(self, text: str) -> str:
        return " ".join(self.scrub_text(text).split())

    def scrub_package(self, text: str) -> str:
        """Scrub a name and version, which can resemble a path or address: `@a/b 120.0.6.1`."""
        return self._replace_names(_replace_unprintable(redact(text)))

    def list_option_names(self, command: str) -> list[str]:
        """Return the option names in `command`.

        Other arguments can be prompts, files or passwords.
        """
        # The type of a browser's helper process is the only value that maintainers need.
        option_pattern = r"--type=[a-z-]{1,20}$|--[a-z][a-z-]{1,40}(?==|$)|-[a-zA-Z]$"
        matches = (re.match(option_pattern, word) for word in split_command(command)[1:])
        return [self._scrub_option(match[0]) for match in matches if match][:MAX_OPTIONS]

    def _scrub_option(self, option: str) -> str:
        """Replace `option` only if its whole name is private: a partial match is a coincidence."""
        name = option.lstrip("-")
        return option.removesuffix(name) + self._placeholders.get(name, name)

    def _replace_names(self, text: str) -> str:
        return self._name_pattern.sub(
            lambda match: self._placeholders.get(match[0].lower(), "[name]"), text
        )


def split_command(command: str) -> list[str]:
    """Split `command` into arguments, tolerating truncation inside quotes."""
    lexer = shlex.shlex(command, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    words = []
    with suppress(ValueError):
        while (word := lexer.get_token()) is not None:
            words.append(word)
    return words


def _replace_unprintable(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def _scrub_path(match: re.Match[str]) -> str:
    text = match[0]
    is_public = _SYSTEM_PATH.match(posixpath.normpath(text)) and "/~" not in text
    return text if is_public or _NOT_A_PATH.fullmatch(text) else "[path]"


def _list_private_names(incident: Incident) -> Iterator[tuple[str, str]]:
    host = socket.gethostname()
    users = [os.environ.get("USER"), Path.home().name]
    with suppress(KeyError):  # a container's user may have no entry
        account = pwd.getpwuid(os.getuid())
        users += [account.pw_name, account.pw_gecos.partition(",")[0]]
    project_names = [name for s in incident.sessions for name in (s.project, s.branch, s.title)]
    hosts: list[str | None] = [host, host.partition(".")[0]]
    names_by_placeholder = {"[project]": project_names, "[host]": hosts, "[user]": users}
    for placeholder, names in names_by_placeholder.items():
        for name in names:
            if name and len(name) > 1 and name not in ("main", "master"):
                yield name.lower(), placeholder
