"""Only `system/` checks which platform the daemon runs on."""

import re
from pathlib import Path

import pytest

import irrlicht_daemon

PACKAGE = Path(irrlicht_daemon.__file__).parent
PLATFORM_TEST = re.compile(
    r"""sys\.platform|from sys import .*platform|os\.(name|uname)\b|platform\.system\(\) *[=!i]"""
    r"""|mac_ver|\b(ON_|IS_|psutil\.)(MACOS|LINUX)\b|["'](?i:darwin|linux)["']"""
    r"""|system(\.| import .*\b)(platform|darwin|linux)\b"""
)


def test_platform_checks_stay_in_system_package():
    violations = [
        f"{path.relative_to(PACKAGE)}: {line.strip()}"
        for path in PACKAGE.rglob("*.py")
        if not path.is_relative_to(PACKAGE / "system")
        for line in path.read_text().splitlines()
        if PLATFORM_TEST.search(line)
    ]
    assert violations == []


@pytest.mark.parametrize(
    "line",
    [
        "if sys.platform != name:",
        "if platform.system() == name:",
        "if ON_MACOS:",
        "from irrlicht_daemon.system import platform, system",
        "from irrlicht_daemon.system.darwin import kernel",
    ],
)
def test_pattern_matches_common_platform_checks(line):
    assert PLATFORM_TEST.search(line)
