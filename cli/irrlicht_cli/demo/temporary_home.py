"""The demo's temporary home directory, with its environment, git repositories and fake agents."""

import os
import site
import subprocess
from pathlib import Path

from irrlicht_ipc.paths import Paths

# Only what the desktop and Python need is passed on. An agent's own variable, such as
# CLAUDE_CONFIG_DIR, would lead the demo's daemon to the user's real sessions.
INHERITED_VARIABLE_PREFIXES = (
    *("PATH", "LANG", "LC_", "TZ", "TMPDIR", "USER", "SHELL", "TERM", "PYTHON", "LD_", "DYLD_"),
    *("DISPLAY", "WAYLAND_", "XAUTHORITY", "DBUS_", "GDK_", "GI_", "GTK_", "PYSTRAY_", "WEBKIT_"),
    *("XDG_CURRENT_DESKTOP", "XDG_DATA_DIRS", "XDG_RUNTIME_DIR", "XDG_SESSION_TYPE"),
)


class TemporaryHome:
    def __init__(self, root: Path) -> None:
        self.path = root
        self.paths = Paths(root / "state", root / "state/config.toml")
        # Otherwise a packaged tray offers to install, which would use the real service manager.
        self.paths.backups.mkdir(parents=True)
        self.environment = {
            # These two default to paths under HOME, which is about to change.
            "XAUTHORITY": str(Path.home() / ".Xauthority"),
            "PYTHONUSERBASE": site.getuserbase(),
            **{
                key: value
                for key, value in os.environ.items()
                if key.startswith(INHERITED_VARIABLE_PREFIXES)
            },
            "HOME": str(root),
            "IRRLICHT_HOME": str(self.paths.state),
        }
        for name in ("claude", "codex"):
            (root / name).symlink_to("/bin/bash")
        self._processes: list[subprocess.Popen[bytes]] = []

    def create_repository(self, name: str, branch: str) -> Path:
        directory = self.path / "code" / name
        for part in ("objects", "refs"):
            (directory / ".git" / part).mkdir(parents=True)
        (directory / ".git/HEAD").write_text(f"ref: refs/heads/{branch}\n")
        return directory

    def create_worktree(self, repository: Path, name: str) -> Path:
        """Create a worktree of `repository` as `claude --worktree NAME` does."""
        directory = repository / ".claude/worktrees" / name
        git_directory = repository / ".git/worktrees" / name
        directory.mkdir(parents=True)
        git_directory.mkdir(parents=True)
        (directory / ".git").write_text(f"gitdir: {git_directory}\n")
        (git_directory / "gitdir").write_text(f"{directory / '.git'}\n")
        (git_directory / "commondir").write_text("../..\n")
        (git_directory / "HEAD").write_text(f"ref: refs/heads/worktree-{name}\n")
        return directory

    def start_agent(self, name: str, cwd: Path, stdout: int = subprocess.DEVNULL) -> int:
        """Start a shell with the process name `name`, and return its pid.

        The shell reads its stdin pipe, so it exits when the demo does.
        """
        process = subprocess.Popen(
            [name],
            executable=self.path / name,
            cwd=cwd,
            env=self.environment,
            stdin=subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._processes.append(process)
        return process.pid

    def close(self) -> None:
        for process in self._processes:
            with process:
                process.kill()
