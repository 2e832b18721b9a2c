"""A sudden allocation raises an alert, and ordinary workloads cause no notification."""

import io
import tarfile
from pathlib import Path

from system.kernel.qemu import MEMORY_MB

MIN_WORKLOAD_MB = MEMORY_MB // 4

MAKEFILE = """
program: main.o $(patsubst %,asset%.o,1 2 3 4 5 6)
	$(CC) -o $@ $^
main.c:
	echo 'int main(void) { return 0; }' >$@
asset%.c:
	python3 -c 'print("const char asset$*[] = {" + "1,2,3,4,5,6,7,8,\\n" * 100000 + "};")' >$@
"""
PYTHON_TESTS = """
import array, sqlite3, zlib
import pytest

@pytest.fixture(scope="session")
def database():
    connection = sqlite3.connect(":memory:")
    connection.execute("create table frames (pixels blob)")
    return connection

@pytest.mark.parametrize("number", range(40))
def test_a_frame_is_stored(database, number):
    pixels = (array.array("q", [number]) * 1_000_000).tobytes()
    row = database.execute("insert into frames values (?)", [pixels]).lastrowid
    [stored] = database.execute("select pixels from frames where rowid = ?", [row]).fetchone()
    assert zlib.crc32(stored) == zlib.crc32(pixels)
"""


def test_sudden_allocation_alerts_within_10_s(guest):
    pid = guest.spawn(guest.web, f"hog once {MEMORY_MB * 65 // 100}")
    started_at = guest.now

    def list_warnings():
        return [
            alert for alert in guest.alerts if alert["pid"] == pid and alert["level"] != "watching"
        ]

    alert, *_ = guest.wait_until(list_warnings, 20, "an alert for the pid")
    assert alert["at"] - started_at <= 10
    assert alert["session_id"] == guest.web.session_id
    assert alert["suggestion"]["pid"] == pid
    guest.wait_until(lambda: guest.notifications, 2, "a notification")


def test_no_notification_for_c_build(guest):
    write_file(guest, "Makefile", MAKEFILE)
    assert run_without_notifications(guest, "make -s -j4 && ./program") >= MIN_WORKLOAD_MB


def test_no_notification_for_pytest_run(guest):
    write_file(guest, "test_frames.py", PYTHON_TESTS)
    assert run_without_notifications(guest, "python3 -m pytest -q") >= MIN_WORKLOAD_MB


def test_no_notification_for_archive_extraction(guest):
    """Extraction fills the page cache, and briefly writes at a rate that would fill the disk."""
    text = b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py")))
    with guest.spare_disk.open("r+b") as disk:
        with tarfile.open(fileobj=disk, mode="w:gz", compresslevel=1) as archive:
            for number in range(500):
                member = tarfile.TarInfo(f"sources/{number}.txt")
                member.size = 2**20
                archive.addfile(member, io.BytesIO((text * 100)[: member.size]))
        size = disk.tell()
    guest.run_shell("chmod a+r /dev/vdc")
    run_without_notifications(guest, f"head -c {size} /dev/vdc | tar xz")
    cached_kb = guest.run_shell("awk '/^Cached:/ { print $2 }' /proc/meminfo")
    assert int(cached_kb) >> 10 >= 2 * MIN_WORKLOAD_MB


def write_file(guest, name, text):
    guest.run_shell(f"as-dev tee web/{name} >/dev/null <<'END'\n{text}END")


def run_without_notifications(guest, command):
    """Run `command`, assert that no notification was posted, and return its peak usage in MB."""
    before_mb = guest.latest_sample["available_mb"]
    output = guest.run_shell(f"run-in-session web '{command} && echo succeeded'", timeout_s=300)
    assert output.endswith("succeeded"), output
    guest.sleep(6)
    assert [notification["body"] for notification in guest.notifications] == []
    return before_mb - min(sample["available_mb"] for sample in guest.list_entries("sample"))
