"""The worker process: sends one query to a provider, then terminates all its descendants.

Usage: `worker NAME DIRECTORY`. EOF on standard input triggers the cleanup, so it also runs when the
daemon is killed.
"""

import importlib
import os
import shutil
import signal
import sys
import threading
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from queue import SimpleQueue

import msgspec
import psutil
import trio
lazy import keyring

from irrlicht_daemon.advisor.providers import protocol
from irrlicht_daemon.advisor.providers.protocol import ProviderError, ProviderQuery
from irrlicht_daemon.core.tasks import run_in_thread
from irrlicht_ipc.hook import INTERNAL_AGENT_VARIABLE
from irrlicht_ipc.redaction import REDACTION_MARKER, redact

KEYRING_SERVICE = "irrlicht"
MAX_QUOTE_CHARS = 300
GRACE_S = 1
"""Time for Claude Code to remove its status file, and for either CLI to save its credentials."""

_cleanup_lock = threading.Lock()


class ProviderCall:
    """The state of one query, as passed to a provider module."""

    def __init__(self, name: str, query: ProviderQuery, directory: Path) -> None:
        self.name = name
        self.query = query
        self.directory = directory
        """A private, initially empty directory that is removed after the call."""
        self.decisions: SimpleQueue[bool] = SimpleQueue()
        self.interrupted = threading.Event()
        self._approval_lock = trio.Lock()

    def send_event(self, event: protocol.Event) -> None:
        sys.stdout.buffer.write(protocol.encode_line(event))
        sys.stdout.buffer.flush()

    async def request_approval(self, tool: str, arguments: dict[str, object]) -> bool:
        """Ask the daemon whether `tool` may run with `arguments`, and wait for the decision."""
        # Shielded, so that a cancelled request does not leave its decision for the next one.
        async with self._approval_lock:
            with trio.CancelScope(shield=True):
                self.send_event(protocol.ToolRequested(tool, arguments))
                allowed = await run_in_thread(self.decisions.get)
        return allowed

    @cached_property
    def api_key(self) -> str | None:
        """The provider's key from the keyring, or None.

        Never put it in a child's environment: the daemon reads the environments of agent processes.
        """
        try:
            return keyring.get_password(KEYRING_SERVICE, self.name)
        except ModuleNotFoundError:  # Gemini works without the extra that provides keyring
            return None
        except keyring.errors.KeyringError:  # there is no keychain, or the user kept it locked
            return None

    def quote_output(self, text: str) -> str:
        """Return another program's `text` redacted, truncated and quoted, for a message."""
        text = text.replace(self.api_key, REDACTION_MARKER) if self.api_key else text
        return f"“{' '.join(redact(text).split())[:MAX_QUOTE_CHARS]}”"


def main() -> None:
    name = sys.argv[1]
    directory = Path(sys.argv[2])
    signal.signal(
        signal.SIGTERM,
        lambda *_: threading.Thread(target=_clean_up_and_exit, args=[directory]).start(),
    )
    try:
        request = sys.stdin.buffer.readline()
        if request:
            call = ProviderCall(name, msgspec.json.decode(request, type=ProviderQuery), directory)
            threading.Thread(target=_read_control_messages, args=[call]).start()
            call.send_event(_run_provider(call))
    finally:
        _clean_up_and_exit(directory)


def _read_control_messages(call: ProviderCall) -> None:
    """Read control messages until EOF, then exit.

    This runs in a thread, because an import or a keychain prompt can block the main thread.
    """
    try:
        for line in sys.stdin.buffer:
            message = msgspec.json.decode(line)
            if message == "interrupt":
                call.interrupted.set()
            else:
                call.decisions.put(message == "allow")
    finally:
        _clean_up_and_exit(call.directory)


def _run_provider(call: ProviderCall) -> protocol.Finished | protocol.Failed:
    try:
        provider = importlib.import_module(f"{__package__}.{call.name}")
        finished: protocol.Finished = trio.run(provider.run_query, call)
    except ModuleNotFoundError as error:
        hint = (
            f"{call.name.title()} needs the `advisor` extra ({error.name} is missing). "
            "Run `irrlicht extras add advisor`."
        )
        return protocol.Failed("not_installed", hint, 0)
    except ProviderError as error:
        return protocol.Failed(error.kind, str(error), error.cents, error.is_cut_off)
    except Exception as error:
        hint = f"{call.name.title()} failed: {call.quote_output(repr(error))} Ask again."
        return protocol.Failed("failed", hint, 0, is_cut_off=True)
    return finished


def _clean_up_and_exit(directory: Path) -> None:
    with _cleanup_lock:
        targets: set[psutil.Process] = set()
        for signal_number in (signal.SIGTERM, signal.SIGKILL, signal.SIGKILL):
            targets |= _find_marked_processes(str(directory))
            for process in targets:
                with suppress(psutil.Error):
                    process.send_signal(signal_number)
            targets = set(psutil.wait_procs(targets, GRACE_S)[1])
        shutil.rmtree(directory, ignore_errors=True)
        os._exit(0)


def _find_marked_processes(marker: str) -> set[psutil.Process]:
    """Return the processes whose environment has `marker`, and their descendants.

    The marker finds reparented processes, and the tree finds those with a cleared environment.
    """
    processes: set[psutil.Process] = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process not in processes
                and process.environ().get(INTERNAL_AGENT_VARIABLE) == marker
            ):
                processes.update([process, *process.children(recursive=True)])
    return processes - {psutil.Process()}


if __name__ == "__main__":
    main()
