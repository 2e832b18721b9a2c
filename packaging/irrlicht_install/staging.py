"""Prepares the virtual environment that packaging/setup.sh builds beside the installed one.

Usage: STAGING_VENV/bin/python -m irrlicht_install.staging list-extras|relocate INSTALLED_VENV
"""

import sys
from pathlib import Path

from irrlicht_ipc.extras import EXTRAS


def list_extras(venv: Path) -> list[str]:
    """Return the extras installed in `venv`.

    This reads the directory, because a system upgrade may have removed its interpreter.
    """
    return [
        name
        for name, extra in EXTRAS.items()
        if any(venv.glob(f"lib/python*/site-packages/{extra.module.replace('.', '/')}"))
    ]


def relocate_scripts(venv: Path, destination: Path) -> None:
    """Rewrite the absolute paths in the scripts of `venv`, before its rename to `destination`."""
    for path in [venv / "pyvenv.cfg", *(venv / "bin").iterdir()]:
        if path.is_symlink() or not path.is_file():
            continue
        content = path.read_bytes()
        if b"\0" not in content:
            path.write_bytes(content.replace(bytes(venv), bytes(destination)))


def main() -> None:
    match sys.argv[1:]:
        case ["list-extras", installed_venv]:
            print(*list_extras(Path(installed_venv)))
        case ["relocate", installed_venv]:
            relocate_scripts(Path(sys.prefix), Path(installed_venv))
        case _:
            sys.exit(__doc__)


if __name__ == "__main__":
    main()
