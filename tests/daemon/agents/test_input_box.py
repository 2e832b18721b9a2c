"""Which replies can be typed into an agent's input box."""

import sys
import unicodedata

import pytest

from irrlicht_daemon.agents.registry import AGENTS


def test_no_invisible_prefix_hides_a_command():
    """JavaScript's `trim` and Rust's remove only separators, controls and U+FEFF."""
    characters = map(chr, range(sys.maxunicode + 1))
    categories = ("Cc", "Cf", "Zs", "Zl", "Zp")
    prefixes = [prefix for prefix in characters if unicodedata.category(prefix) in categories]
    assert "\ufeff" in prefixes
    for prefix in (*prefixes, "\u3164", "\ufe0f", " \u200d", "\n\xa0"):
        for text in (f"{prefix}!touch x", f"{prefix}/quit", f"exit{prefix}"):
            assert AGENTS["pi"].screen.input_box.find_rejection_reason(text, None), ascii(text)


@pytest.mark.parametrize(
    ("agent", "text", "reason"),
    [
        ("pi", "a\tb", "tab"),
        ("pi", "a\n\ufeff!ls", "U+FEFF"),
        ("pi", "    indented", "trim U+0020"),
        ("claude-code", "cafe\u0301", "NFC"),
        ("claude-code", "a\u2028b", "U+2028"),
        ("claude-code", "see @notes.txt", "'@notes.txt'"),
        ("claude-code", "see\nshot.png", "attach 'shot.png'"),
        ("gemini-cli", "me@notes.txt", "'@notes.txt'"),
        ("gemini-cli", "notes.txt", "attach"),
        ("qwen", "'notes.txt' shot.png", "attach"),
    ],
)
def test_text_that_would_change_is_refused(tmp_path, agent, text, reason):
    (tmp_path / "notes.txt").touch()
    (tmp_path / "shot.png").touch()
    assert reason in AGENTS[agent].screen.input_box.find_rejection_reason(text, str(tmp_path))


@pytest.mark.parametrize(
    ("agent", "text"),
    [
        ("pi", "see @notes.txt"),
        ("claude-code", "notes.txt"),
        ("claude-code", "mail me@example.com\n\n  # Grüße\n/usr is full!"),
        ("claude-code", "\u2764\ufe0f \U0001f469\u200d\U0001f4bb"),
        ("gemini-cli", "it's notes.txt"),
        ("gemini-cli", "x" * 5000),
    ],
    ids=lambda value: value[:20],
)
def test_plain_text_is_accepted(tmp_path, agent, text):
    (tmp_path / "notes.txt").touch()
    assert AGENTS[agent].screen.input_box.find_rejection_reason(text, str(tmp_path)) is None


def test_pastes_are_short_and_join_to_the_text():
    text = "a\n\n\n  b\n" + "word " * 300 + "x" * 1500
    pastes = AGENTS["claude-code"].screen.input_box.split_into_pastes(text)
    assert "".join(pastes) == f"{text} "
    assert all(len(paste) <= 700 and "\n" not in paste[1:] for paste in pastes)
