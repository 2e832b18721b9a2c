"""The location of a process in a terminal, and the interface that terminal backends implement."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, Self

import psutil

from irrlicht_daemon.core.process import ProcessStat
from irrlicht_daemon.system import os_api, programs
from irrlicht_daemon.system.opener import Desktop
from irrlicht_daemon.system.programs import ProgramError

TIMEOUT_S = 5
INPUT_IDLE_S = 2
"""A key is sent to a dialog only after this long without typing in its pane."""
MAX_ANCESTORS = 64


class JumpError(Exception):
    """A terminal operation failed. The message is a full sentence for the user."""


_query_cache = ContextVar[dict[object, str | JumpError]]("answers")


@contextmanager
def cache_queries() -> Iterator[None]:
    """Cache terminal queries during the block, so that each runs once for any number of panes."""
    token = _query_cache.set({})
    try:
        yield
    finally:
        _query_cache.reset(token)


class FocusResult(NamedTuple):
    """The outcome of a jump: what received the focus, and a message for the user."""

    reached: Literal["pane", "window", "nothing"]
    message: str


@dataclass(frozen=True)
class Window:
    handle: str
    pid: int
    active: bool


@dataclass(frozen=True, repr=False)
class Screen:
    """The content of a pane. It is never stored or logged."""

    title: str
    text: str
    """It includes styles as escape sequences if they were requested."""


@dataclass(frozen=True)
class TerminalLocation:
    """The environment and tty that a terminal or multiplexer gave to the process it started."""

    owner: ProcessStat
    pids: tuple[int, ...]
    """The process chain from the terminal's child down to the target process."""
    env: Mapping[str, str]
    tty: str | None

    @classmethod
    def from_descendants(cls, owner: ProcessStat, pids: tuple[int, ...]) -> Self:
        """Build the location of `pids` under `owner`.

        The topmost readable process is used, since its descendants may have changed what they
        inherited.
        """
        envs = (context.env for context in map(os_api.read_context, pids) if context)
        tty = next(filter(None, map(os_api.get_terminal, pids)), None)
        return cls(owner, pids, next(filter(None, envs), {}), tty)

    @cached_property
    def desktop(self) -> Desktop:
        return Desktop.from_env(self.env)

    @cached_property
    def executable(self) -> Path | None:
        with suppress(psutil.Error, OSError):
            return Path(psutil.Process(self.owner.key.pid).exe())
        return None

    async def run_program(
        self,
        program: str,
        *arguments: str,
        name: str = "",
        env: Mapping[str, str] = {},
        stdin: str = "",
    ) -> str:
        """Run `program` and return its stripped stdout. Raise JumpError if it fails.

        The agent's PATH is not searched, since a project can add to it.
        """
        extra_directories = [str(self.executable.parent)] if self.executable else []
        program_name = Path(program).name
        cache = _query_cache.get({})
        cache_key = (
            program,
            *extra_directories,
            *arguments,
            self.desktop.env.get("DISPLAY"),
            *env.values(),
        )
        if cache_key not in cache:
            path = programs.find(program, *extra_directories) or programs.find(
                program_name, *extra_directories
            )
            if not path:
                raise JumpError(f"{name or program_name} is not on the daemon's PATH.")
            command = [path, *arguments]
            full_env = {**self.desktop.env, **env}
            try:
                output = await programs.check_output(
                    command, TIMEOUT_S, name, full_env, stdin.encode()
                )
                cache[cache_key] = output.decode(errors="replace").strip()
            except ProgramError as error:
                cache[cache_key] = JumpError(f"{error}.")
        result = cache[cache_key]
        if isinstance(result, JumpError):
            raise result
        return result


def locate_lines(screen: Screen, lines: Sequence[str]) -> dict[str, int]:
    """Return the number of the first screen line that equals each of `lines`, or 0 if none does.

    Runs of spaces count as one, and a scroll bar is ignored.
    """
    screen_lines = screen.text.split("\n")
    line_numbers = {}
    for line in lines:
        pattern = re.compile(build_line_pattern(line))
        matches = (number for number, text in enumerate(screen_lines, 1) if pattern.search(text))
        line_numbers[line] = next(matches, 0)
    return line_numbers


def build_line_pattern(line: str) -> str:
    """Return an expression that matches only `line`, in POSIX extended syntax and in Python's."""
    escaped = re.sub(r"[\\.^$*+?()\[{|]", r"\\\g<0>", line.rstrip())
    return f"^{re.sub(' +', ' +', escaped)}( +(█|┃))? *$"


@dataclass(frozen=True)
class Terminal:
    """A terminal backend. Both functions may raise JumpError."""

    process_names: str
    """A regular expression."""
    focus: Callable[[TerminalLocation], Awaitable[FocusResult]]
    is_focused: Callable[[TerminalLocation], Awaitable[bool | None]]
    """Returns None if the focus is unknown."""


def iter_ancestors(pid: int) -> Iterator[tuple[ProcessStat, tuple[int, ...]]]:
    """Yield each ancestor of `pid`, nearest first, with the pids from its child down to `pid`."""
    descendant_pids: tuple[int, ...] = ()
    while len(descendant_pids) < MAX_ANCESTORS and (process := os_api.read_stat(pid)):
        if descendant_pids:
            yield process, descendant_pids
        descendant_pids = (pid, *descendant_pids)
        pid = process.ppid
