"""A dialog matches a file change only by its whole path and all of its visible lines."""

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.requests import FileChange, Request
from support.gemini import draw_dialog

WRITE_OLD = "? WriteFile  Writing to old/config.py"
EDIT_OLD = "? Edit  old/config.py: 2 => 7"
EDIT_LINES = ["1   a = 1", "2 - b = 2", "2 + b = 7"]


@pytest.mark.parametrize(
    ("path", "old", "new", "heading", "lines", "expected"),
    [
        ("/api/old/config.py", None, "", WRITE_OLD, ["1 - a = 1"], True),
        ("new/config.py", None, "a = 1\n", WRITE_OLD, ["1 - a = 1"], False),
        ("old/config.py", None, "a = 1\n", WRITE_OLD, ["1 - a = 1"], False),
        ("new/config.py", None, "a = 1\n", WRITE_OLD, ["1 a = 1"], False),
        ("/other/old/config.py", None, "a = 1\n", WRITE_OLD, ["1 a = 1"], False),
        ("old/config.py", None, "a = 1\n- b\n", WRITE_OLD, ["1 a = 1", "2 - b"], True),
        ("old/config.py", None, "a = 1\nb\n", WRITE_OLD, ["1 a = 1", "2 c"], False),
        ("old/config.py", None, "a = 1\nb\n", WRITE_OLD, ["1 a = 1"], False),
        ("old/config.py", None, "a = 1 2 3\n", WRITE_OLD, ["1 a = 1", "  2 3"], True),
        ("old/config.py", None, "a\nb\n", WRITE_OLD, ["... first 1 line hidden ...", "2 b"], True),
        ("old/config.py", None, "a = 1\nb = 7\n", WRITE_OLD, EDIT_LINES, True),
        ("old/config.py", None, "a = 0\nb = 7\n", WRITE_OLD, EDIT_LINES, False),
        ("old/config.py", "2", "7", EDIT_OLD, EDIT_LINES, True),
        ("old/config.py", "a = 1\nb = 2", "a = 1\nb = 7", EDIT_OLD, EDIT_LINES, True),
        ("old/config.py", "2", "8", EDIT_OLD, EDIT_LINES, False),
        ("old/config.py", "3", "7", EDIT_OLD, EDIT_LINES, False),
        ("old/config.py", "2", "7", EDIT_OLD, [*EDIT_LINES, "3 + evil()"], False),
    ],
)
def test_file_dialog_matching(path, old, new, heading, lines, expected):
    request = Request("permission", "write", FileChange(path, old, new))
    keys = AGENTS["gemini-cli"].screen.dialogs.find_keys(
        request, draw_dialog(heading, *lines), "/api"
    )
    assert (keys is not None) == expected
