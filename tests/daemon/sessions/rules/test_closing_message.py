"""Detection of requests in a turn's last message."""

import pytest

from irrlicht_daemon.sessions.rules.closing_message import find_request


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Tests pass. Shall I merge?", "Shall I merge?"),
        ("Should I apply it? It locks the table.", "Should I apply it?"),
        ("Which do you prefer?\n\n1. Redis\n2. SQLite", "Which do you prefer?"),
        (
            "Keep the old name, or use `v2.0`? I lean to the first.",
            "Keep the old name, or use `v2.0`?",
        ),
        ("Would you like me to:\n- split it\n- leave it", "Would you like me to:"),
        ("**Want me to run this?**\n```sh\nmake clean\n```", "Want me to run this?"),
        ("Both work. Let me know which one to keep.", "Let me know which one to keep."),
        ("I cannot go on. Please provide the staging URL.", "Please provide the staging URL."),
        (
            "The plan is ready, and waiting for your go-ahead.",
            "The plan is ready, and waiting for your go-ahead.",
        ),
        ("Shall I push? Anything else I can help with?", "Shall I push?"),
        ("What would you like me to work on?", "What would you like me to work on?"),
        ("Fertig. Soll ich es committen?", "Soll ich es committen?"),
        ("测试通过。要合并吗？\n1. 是\n2. 否", "要合并吗？"),
    ],
)
def test_request_is_found(message, expected):
    assert find_request(message) == expected


@pytest.mark.parametrize(
    "message",
    [
        "",
        "Done. Anything else I can help with?",
        "Fixed. Let me know if you need anything else!",
        "Merged. Let me know if you'd like any changes.",
        "Why did it fail? The cache key lacked the locale.",
        "Do we need the lock? No, since there is one thread.",
        "**What changed?**\n- The parser is strict.\n- The tests cover it.",
        "## Is it safe?\nIt only reads.",
        'The dialog now says "Do you want to continue?"',
        "The pattern is now `colou?r?`",
        "It prints:\n```\nShould I go on?\n```",
        "cut = off\nprint('Shall I?')\n```\nThat is the whole script.",
        "| Step | Can you undo it? |\n|---|---|\n| Push | yes |",
        "See https://example.com/search?",
        "It should now print:\n- ok",
        "If you want the old behaviour, pass --legacy.",
    ],
)
def test_non_request_is_ignored(message):
    assert find_request(message) is None
