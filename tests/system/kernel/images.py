"""The image cache. Each builds on the previous one, and is named by a hash of its inputs.

debian     the system's disk and its kernel
booted     with this Python and Irrlicht's dependencies, running
bare       with the commands in inside/bin, and two sessions
installed  with this working tree, after `irrlicht install`

Run as a program, it builds them and prints the directories of the last two as JSON.
"""

import fcntl
import hashlib
import json
import os
import pwd
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tomllib
from pathlib import Path

from system.kernel import interpreter
from system.kernel.qemu import Machine, build_qemu_command

SUITE_DIRECTORY = Path(__file__).parent
REPOSITORY = SUITE_DIRECTORY.parents[2]
# Not $HOME, which may be temporary.
DEFAULT_CACHE = Path(pwd.getpwuid(os.getuid()).pw_dir, ".cache/irrlicht-kernel")
CACHE = Path(os.environ.get("IRRLICHT_KERNEL_CACHE") or DEFAULT_CACHE).absolute()
SITE_PACKAGES = f"irrlicht/lib/{interpreter.NAME}/site-packages"
MAX_UNUSED_AGE_S = {"installed": 3 * 3600, "bare": 30 * 86400, "booted": 30 * 86400}


def get_or_build_image(name, inputs, build):
    digest = hashlib.sha256()
    for source in inputs:
        digest.update(source.read_bytes() if isinstance(source, Path) else source.encode())
    directory = CACHE / f"{name}-{digest.hexdigest()[:12]}"
    with directory.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (directory / "ready").exists():
            print(f"Building {directory}", end="", file=sys.stderr, flush=True)
            started = time.monotonic()
            shutil.rmtree(directory, ignore_errors=True)
            directory.mkdir()
            build(directory)
            print(f": {time.monotonic() - started:.0f} s", file=sys.stderr)
        (directory / "ready").touch()
    return directory


def remove_unused_images():
    """Remove expired images. Using an image touches its base, so a base never expires first."""
    for name, max_age_s in MAX_UNUSED_AGE_S.items():
        for ready in CACHE.glob(f"{name}-*/ready"):
            with ready.parent.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                if ready.exists() and time.time() - ready.stat().st_mtime > max_age_s:
                    shutil.rmtree(ready.parent)


def run_command(*command, **options):
    subprocess.run(command, check=True, **{"stdout": sys.stderr, **options})


def run_pip(*arguments):
    run_command(sys.executable, "-m", "pip", "-qq", "--disable-pip-version-check", *arguments)


def derive_image(directory, image, script, payload=None):
    """Start `image`, unpack `payload` in /, run `script`, and save the result in `directory`."""
    machine = Machine(directory)
    with tempfile.NamedTemporaryFile() as archive_file:
        with tarfile.open(archive_file.name, "w") as archive:
            for target, source in (payload or {}).items():
                archive.add(source, target)
        try:
            machine.start(image, archive_file.name)
            interpreter.check_in_guest(machine)
            machine.run_shell("dd if=/dev/vdd iflag=direct bs=1M | tar x --no-same-owner -C /")
            (directory / "output").write_text(machine.run_shell(script, timeout_s=300))
            machine.run_shell("sync")
            machine.save()
        finally:
            machine.stop()


def build_debian_image():
    script = SUITE_DIRECTORY / "debian.sh"
    return get_or_build_image("debian", [script], lambda directory: run_command(script, directory))


def build_booted_image():
    base, boot_files = build_debian_image(), sorted((SUITE_DIRECTORY / "inside/boot").glob("[!_]*"))
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    constraints = REPOSITORY / "constraints.txt"

    def build(directory):
        cold_image = directory / "cold"
        shutil.copytree(base / "initrd", cold_image / "initrd")
        for file in boot_files:
            shutil.copy(file, cold_image / "initrd")
        names = "\n".join(file.name for file in (cold_image / "initrd").iterdir()).encode()
        with (cold_image / "initrd.cpio").open("wb") as archive_file:
            cpio_command = ["./busybox", "cpio", "-o", "-H", "newc"]
            run_command(
                *cpio_command,
                cwd=cold_image / "initrd",
                input=names,
                stdout=archive_file,
                stderr=subprocess.DEVNULL,
            )
        (cold_image / "vmlinuz").symlink_to(base / "vmlinuz")
        (cold_image / "root.raw").symlink_to(base / "disk.raw")

        with tempfile.TemporaryDirectory() as opt:
            interpreter.copy_to(Path(opt, "python"))
            target = ["--target", Path(opt, SITE_PACKAGES), "--root-user-action", "ignore"]
            run_pip("install", *target, "-c", constraints, *project["dependencies"])
            run_command(
                "mke2fs",
                "-qt",
                "ext4",
                "-d",
                opt,
                cold_image / "opt.raw",
                "1G",
                stdout=subprocess.DEVNULL,
            )
        script = f"""
            chmod -R a+rX /opt
            {interpreter.GUEST_EXECUTABLE} -m venv --without-pip /opt/irrlicht
            until [ -S /run/user/1000/bus ]; do sleep 1; done
        """
        derive_image(directory, cold_image, script)

    inputs = [base.name, *boot_files, constraints, *project["dependencies"], *build_qemu_command()]
    inputs += [sys.version, str(interpreter.PREFIX), Path(interpreter.__file__)]
    return get_or_build_image("booted", inputs, build)


def build_bare_image():
    base, commands = build_booted_image(), SUITE_DIRECTORY / "inside/bin"
    script = """
        install -D /usr/bin/bash /usr/local/libexec/claude
        systemctl mask --quiet --now systemd-oomd.socket systemd-oomd.service
        start-session web
        start-session api
    """
    inputs = [base.name, script, *sorted(commands.iterdir())]
    payload = {"usr/local/bin": commands}
    return get_or_build_image(
        "bare", inputs, lambda directory: derive_image(directory, base, script, payload)
    )


def build_installed_image(base):
    script = f"""
        for name in irrlicht irrlicht-hook; do
            sed '1c #!/opt/irrlicht/bin/python' /opt/{SITE_PACKAGES}/bin/$name \\
                >/opt/irrlicht/bin/$name
            chmod +x /opt/irrlicht/bin/$name
            ln -s /opt/irrlicht/bin/$name /usr/local/bin/
        done
        log-in irrlicht install --yes
        until [ "$(rpc sessions.list | grep -o '"state": *"working"' | wc -l)" = 2 ]; do
            sleep 1
        done 2>/dev/null
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        wheel_command = [
            sys.executable,
            "-m",
            "hatchling",
            "build",
            "-t",
            "wheel",
            "-d",
            temporary_directory,
        ]
        run_command(
            *wheel_command, cwd=REPOSITORY, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        [wheel] = Path(temporary_directory).glob("*.whl")

        def build(directory):
            site = Path(temporary_directory, "site")
            run_pip(
                "install", "--no-deps", "--no-index", "--root-user-action=ignore", "-t", site, wheel
            )
            derive_image(directory, base, script, {f"opt/{SITE_PACKAGES}": site})

        return get_or_build_image("installed", [base.name, script, wheel], build)


def prepare_images():
    os.umask(0o022)
    CACHE.mkdir(parents=True, exist_ok=True)
    images = {"bare": build_bare_image()}
    images["installed"] = build_installed_image(images["bare"])
    remove_unused_images()
    return images


if __name__ == "__main__":
    print(json.dumps({name: str(directory) for name, directory in prepare_images().items()}))
