import json
import stat
import sys

import pytest

WRITER_SCRIPT = """
import logging, pathlib, sys
from irrlicht_daemon.core import logs
logs.configure_logging(pathlib.Path(sys.argv[1]))
log = logging.getLogger("irrlicht_daemon.test")
for _ in range(70):
    log.info("x" * 1_000_000)
log.error("two\\nlines \\udcff", exc_info=ValueError("why --token x"))
"""


@pytest.mark.slow
def test_log_is_private_rotated_json(sandbox):
    log = sandbox.paths.logs / "daemon.log"
    assert sandbox.run(sys.executable, "-c", WRITER_SCRIPT, log).returncode == 0
    files = sorted(log.parent.iterdir())
    assert [file.suffix for file in files] == [".log", ".1", ".2", ".3", ".4", ".5"]
    assert all(9 * 2**20 < file.stat().st_size <= 10 * 2**20 for file in files[1:])
    assert {stat.S_IMODE(file.stat().st_mode) for file in files} == {0o600}
    last_entry = json.loads(log.read_text().splitlines()[-1])
    assert (last_entry["level"], last_entry["source"], last_entry["message"]) == (
        "error",
        "test",
        "two\nlines \udcff",
    )
    assert last_entry["traceback"] == "ValueError: why --token [redacted]"
