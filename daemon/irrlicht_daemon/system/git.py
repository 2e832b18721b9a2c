"""Finds the repository and branch of a directory by reading git's files, so no process can hang."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path, PurePath
from typing import NamedTuple

from irrlicht_daemon.core.checkout import Checkout
from irrlicht_daemon.core.files import read_small_file
from irrlicht_daemon.system import protected_directories
from irrlicht_ipc.redaction import redact

_BRANCH_PREFIX = "ref: refs/heads/"


class WorkTree(NamedTuple):
    root: Path
    git_directory: Path
    common_directory: Path
    """The git directory that all work trees of the repository share."""
    head: str


def find_work_tree(directory: Path) -> WorkTree | None:
    """Return the work tree that contains `directory`, or None if there is none."""
    if not directory.is_absolute():
        return None
    for root in (directory, *directory.parents):
        pointer = _read_text(root / ".git")  # a file in a worktree or a submodule
        git_directory = root / pointer.removeprefix("gitdir: ") if pointer else root / ".git"
        head = _read_text(git_directory / "HEAD")
        if head:
            common = _read_text(git_directory / "commondir")
            common_directory = (
                Path(os.path.normpath(git_directory / common)) if common else git_directory
            )
            return WorkTree(root, git_directory, common_directory, head)
    return None


def resolve_checkout(cwd: str, start: str | None = None) -> Checkout:
    """Return the project and branch of `cwd`.

    Outside a repository, everything under `start`, the session's initial directory, is one project.
    """
    directory = Path(cwd)
    if not protected_directories.may_read(cwd):
        root = start if start and directory.is_relative_to(start) else cwd
        return Checkout(PurePath(root).name, None, root)
    tree = find_work_tree(directory)
    if tree:
        project_directory = _get_project_directory(tree)
        name = (
            project_directory.name
            if project_directory == tree.root
            else project_directory.name.removesuffix(".git")
        )
        return Checkout(name, _parse_branch(tree.head), _resolve_path(project_directory))
    if start and directory.is_relative_to(start):
        directory = Path(start)
    return Checkout(directory.name or str(directory), None, _resolve_path(directory))


def build_unique_names(projects: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
    """Return a unique display name for each `(name, directory)` in `projects`.

    Projects with the same name are prefixed with as many parent directories as distinguish them. A
    project with an unknown directory keeps its name, and so merges with an unambiguous project of
    that name.
    """
    display_names = {}
    directories_by_name = defaultdict[str, set[str]](set)
    for name, directory in projects:
        display_names[name, directory] = name
        if directory:
            directories_by_name[name].add(directory)
    for name, directories in directories_by_name.items():
        if len(directories) > 1:
            for directory in directories:
                display_names[name, directory] = _qualify_name(
                    name, directory, directories - {directory}
                )
    return display_names


def _qualify_name(name: str, directory: str, other_directories: set[str]) -> str:
    """Prefix `name` with the fewest parents of `directory` that no other directory shares."""
    parents = PurePath(directory).parent.parts
    other_parents = [PurePath(other).parent.parts for other in other_directories]
    for depth in range(1, len(parents) + 1):
        suffix = parents[-depth:]
        if all(other[-depth:] != suffix for other in other_parents):
            return str(PurePath(*suffix, name))
    return directory


@lru_cache(maxsize=256)
def format_branch_label(name: str) -> str:
    """Return the branch `name`, redacted and without Claude Code's `worktree-` prefix."""
    return redact(name.removeprefix("worktree-"))


def _get_project_directory(tree: WorkTree) -> Path:
    if tree.common_directory == tree.git_directory:
        return tree.root
    return (
        tree.common_directory.parent
        if tree.common_directory.name.startswith(".")
        else tree.common_directory
    )


def _resolve_path(directory: Path) -> str:
    """Return the real path of `directory` as valid UTF-8 for the database, or "" if invalid."""
    if not directory.is_absolute() or "\0" in str(directory):
        return ""
    return os.fsencode(os.path.realpath(directory)).decode(errors="replace")


def _parse_branch(head: str) -> str | None:
    if not head.startswith(_BRANCH_PREFIX):
        return head[:7]
    name = head.removeprefix(_BRANCH_PREFIX)
    return (
        None if name == ".invalid" else format_branch_label(name)
    )  # a reftable keeps HEAD elsewhere


def _read_text(path: Path) -> str:
    return "" if "\0" in str(path) else read_small_file(path).decode(errors="replace").strip()
