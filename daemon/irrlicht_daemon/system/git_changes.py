"""Lists the changes in a work tree since a given time, committed or not.

An agent can write its repository's config, in which many keys name a program: filters, fsmonitor,
hooks and transports. Files are therefore compared through a scratch git directory that links to the
objects and has a copy of the index, but none of that config. The real one is never written.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

import trio

from irrlicht_daemon.core.files import open_regular_file
from irrlicht_daemon.core.process import decode_os_string
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.system import programs
from irrlicht_daemon.system.git import WorkTree, find_work_tree
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc.models.sessions import ChangedFile, Changes

TIMEOUT_S = 5
MAX_FILES = 500
MAX_COUNTED_BYTES = 2**22
_SAFE_CONFIG_KEYS = (
    r"^(core\.(autocrlf|eol|ignorecase|precomposeunicode|excludesfile)|extensions\.objectformat)$"
)
_FORCED_CONFIG = {
    "core.repositoryformatversion": "1",
    "core.filemode": "false",
    "core.fsmonitor": "false",
    "core.hookspath": os.devnull,
    "diff.autorefreshindex": "true",
}
_STATUSES: dict[str, Literal["added", "deleted", "renamed"]] = {
    "A": "added",
    "D": "deleted",
    "R": "renamed",
}


async def list_changes_since(directory: str, began_at: float) -> Changes | None:
    """Return the changes in the work tree of `directory` since the timestamp `began_at`.

    Return None outside a work tree. Raise ProgramError if git fails.
    """
    tree = await run_off_loop(find_work_tree, Path(directory))
    if not tree:
        return None
    try:
        with trio.move_on_after(TIMEOUT_S), tempfile.TemporaryDirectory() as scratch_directory:
            base = await _find_commit_at(tree, int(began_at))
            await _prepare_scratch_repository(Path(scratch_directory), tree)
            git_options = f"--git-dir={scratch_directory}", f"--work-tree={tree.root}"
            base = (
                base
                or (await _run_git(tree, *git_options, "hash-object", "-ttree", os.devnull)).strip()
            )
            options = "--raw", "--numstat", "-z", "-M", "--no-ext-diff", "--no-textconv"
            diff = await _run_git(
                tree, *git_options, "diff", *options, "--ignore-submodules", base, "--"
            )
            untracked_output = await _run_git(
                tree, *git_options, "ls-files", "-z", "--others", "--exclude-standard"
            )
            return await run_off_loop(_build_changes, tree.root, diff, untracked_output, began_at)
    except OSError as error:
        raise ProgramError(f"cannot compare {tree.root}: {error.strerror}") from error
    raise ProgramError(f"git did not answer within {TIMEOUT_S} s")


async def _find_commit_at(tree: WorkTree, at: int) -> str:
    """Return HEAD's commit at time `at`, from the reflog or else by date; "" if there was none."""
    for revision in (f"HEAD@{{{at} +0000}}", "HEAD"):
        with suppress(ProgramError):
            arguments = "rev-list", "-1", f"--min-age={at}", revision, "--"
            return (await _run_git(tree, f"--git-dir={tree.git_directory}", *arguments)).strip()
    return ""


async def _prepare_scratch_repository(scratch_directory: Path, tree: WorkTree) -> None:
    config_output = ""
    with suppress(ProgramError):  # none of the keys is set
        file_option = f"--file={tree.common_directory / 'config'}"
        config_output = await _run_git(
            tree, "config", file_option, "-z", "--get-regexp", _SAFE_CONFIG_KEYS
        )
    settings = dict(item.partition("\n")[::2] for item in config_output.split("\0") if item)
    await run_off_loop(
        _write_scratch_repository, scratch_directory, tree, settings | _FORCED_CONFIG
    )


def _write_scratch_repository(
    scratch_directory: Path, tree: WorkTree, settings: dict[str, str]
) -> None:
    lines = (
        f"[{key.replace('.', '] ')} = {json.dumps(value or 'true', ensure_ascii=False)}\n"
        for key, value in settings.items()
    )
    (scratch_directory / "config").write_bytes(os.fsencode("".join(lines)))
    (scratch_directory / "HEAD").write_text("ref: refs/heads/none\n")
    (scratch_directory / "refs").mkdir()
    for link_target in (
        tree.common_directory / "objects",
        tree.common_directory / "info",
        *tree.git_directory.glob("sharedindex.*"),
    ):
        (scratch_directory / link_target.name).symlink_to(link_target)
    with suppress(FileNotFoundError):
        shutil.copy2(tree.git_directory / "index", scratch_directory)


async def _run_git(tree: WorkTree, *arguments: str) -> str:
    git = programs.find("git")
    if not git:
        raise ProgramError("git is not on the daemon's PATH")
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    env |= {"GIT_ALLOW_PROTOCOL": "", "GIT_NO_LAZY_FETCH": "1"}
    command = [git, "--no-pager", "-C", str(tree.root), *arguments]
    return os.fsdecode(await programs.check_output(command, TIMEOUT_S, env=env))


def _build_changes(root: Path, diff: str, untracked: str, began_at: float) -> Changes:
    """Combine `diff` and `untracked`, omitting files that were last changed before `began_at`."""
    tracked = {name: rest for name, *rest in _parse_diff(diff)}
    names = {*tracked, *filter(None, untracked.split("\0"))}
    touched = sorted(name for name in names if _get_change_time(root / name) >= began_at)
    files = []
    for name in touched[:MAX_FILES]:
        status_letter, added, removed = tracked.get(name) or ("A", _count_lines(root / name), "0")
        is_text = added.isdecimal()
        files.append(
            ChangedFile(
                path=decode_os_string(name),
                status=_STATUSES.get(status_letter, "modified"),
                added=int(added) if is_text else None,
                removed=int(removed) if is_text else None,
            )
        )
    return Changes(
        work_tree=decode_os_string(str(root)), files=files, omitted=len(touched) - len(files)
    )


def _parse_diff(diff: str) -> Iterator[tuple[str, str, str, str]]:
    """Yield the path, status, and added and removed line counts of each file in `diff`.

    All `--raw` output precedes the `--numstat` output. A rename has two paths in both.
    """
    fields = iter(diff.split("\0")[:-1])
    status_letters = {}
    for field in fields:
        if field.startswith(":"):
            status_letter = field.rpartition(" ")[2][0]
            name = next(fields)
            if status_letter in "RC":
                name = next(fields)
            status_letters[name] = status_letter
        else:
            added, removed, name = field.split("\t", 2)
            if not name:
                _, name = next(fields), next(fields)
            yield name, status_letters.get(name, "M"), added, removed


def _get_change_time(path: Path) -> float:
    """Return the ctime of `path`, or that of its nearest existing parent if it was deleted."""
    for candidate in (path, *path.parents):
        with suppress(OSError):
            return candidate.lstat().st_ctime
    return 0


def _count_lines(path: Path) -> str:
    """Return the line count of `path` as `git diff --numstat` prints it: `-` for a binary file."""
    if path.is_symlink():
        return "1"
    with suppress(OSError), open_regular_file(path) as file:
        content = file.read(MAX_COUNTED_BYTES)
        if len(content) < MAX_COUNTED_BYTES and b"\0" not in content:
            return str(content.count(b"\n") + (content[-1:] not in (b"", b"\n")))
    return "-"
