"""Copies the running Python into the guest, because Debian 12 has an older version."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from system.kernel.qemu import GuestError

PREFIX = Path(sys.base_prefix).resolve()
NAME = f"python{sysconfig.get_python_version()}"
GUEST_EXECUTABLE = f"/opt/python/bin/{NAME}"
REQUIRED_MODULES = "ctypes, sqlite3, ssl, venv, zlib, compression.zstd"
UNUSED_PATTERNS = ("site-packages", "test", "idlelib", "config-*", "__pycache__")


def copy_to(output_prefix):
    """Copy the executable, the standard library and the shared libraries that PREFIX bundles."""
    executable = PREFIX / "bin" / NAME
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    output_stdlib = output_prefix / stdlib.relative_to(PREFIX)
    shutil.copytree(stdlib, output_stdlib, ignore=shutil.ignore_patterns(*UNUSED_PATTERNS))
    libraries = list_bundled_libraries([executable, *stdlib.glob("lib-dynload/*.so")])
    for source in (executable, *libraries):
        destination = output_prefix / source.relative_to(PREFIX)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, destination)
    # The guest's user cannot write bytecode there, and compiling is slow under emulation.
    subprocess.run([sys.executable, "-m", "compileall", "-q", output_stdlib], check=True)


def list_bundled_libraries(binaries):
    """Return the shared libraries under PREFIX that `binaries` load, each by its soname."""
    output = subprocess.run(["ldd", *binaries], capture_output=True, text=True, check=False).stdout
    paths = map(Path, re.findall(r"=> (/.+) \(0x", output))
    libraries = {path.parent.resolve() / path.name for path in paths}
    return {library for library in libraries if library.is_relative_to(PREFIX)}


def check_in_guest(machine):
    """Raise GuestError unless the copy starts in `machine` and imports REQUIRED_MODULES."""
    script = f"{GUEST_EXECUTABLE} -I -c 'import {REQUIRED_MODULES}'"
    result = machine.send_request("run_shell", 120, script=script)
    if result["status"]:
        raise GuestError(
            f"the Python in {PREFIX} does not run in the Debian 12 guest:\n{result['output']}\n"
            "Delete .venv and set PYTHON to a relocatable x86-64 build, from uv or conda-forge."
        )
