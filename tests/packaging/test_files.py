"""Static checks of the packaging files, which need no build."""

import configparser
import plistlib
import tomllib
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
PACKAGING = CHECKOUT / "packaging"


def test_desktop_entry_command_and_icon_exist():
    parser = configparser.ConfigParser()
    parser.read(PACKAGING / "linux/irrlicht.desktop")
    entry = parser["Desktop Entry"]
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    assert entry["Exec"].split()[0] in project["scripts"]
    assert (PACKAGING / f"{entry['Icon']}.svg").is_file()


def test_app_plist_matches_package():
    info = plistlib.loads((PACKAGING / "macos/Info.plist").read_bytes())
    assert info["LSUIElement"] is True
    script = (PACKAGING / "macos/build-pkg.sh").read_text()
    assert f"--identifier {info['CFBundleIdentifier']} " in script


def test_entitlements_are_minimal():
    entitlements = plistlib.loads((PACKAGING / "macos/entitlements.plist").read_bytes())
    assert entitlements == {
        "com.apple.security.automation.apple-events": True,
        "com.apple.security.cs.allow-unsigned-executable-memory": True,
    }
    assert b"NSAppleEventsUsageDescription" in (PACKAGING / "macos/Info.plist").read_bytes()
