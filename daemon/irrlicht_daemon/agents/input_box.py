"""Which text an agent's input box submits unchanged."""

import os
import re
import shlex
import unicodedata
from dataclasses import dataclass
from pathlib import Path

MAX_TYPED_LINES = 20
_COMMAND = re.compile(r"[!/#&]|(?:exit|quit|:w?q!?|\?)\Z", re.IGNORECASE)
"""What some agent's input box executes instead of submitting. `!` runs a shell."""
_INVISIBLE_CATEGORIES = ("Cc", "Cf", "Cn", "Zl", "Zp")
_INVISIBLE_LETTERS_AND_MARKS = re.compile(
    r"[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    r"\U000e0100-\U000e01ef]"
)
_JOINERS = "\u200c\u200d\ufe0f"
"""These are part of the spelling of emoji, and of Persian and Indic words."""
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp")


@dataclass(frozen=True)
class InputBox:
    """How an agent's input box expands pasted text. The defaults suit an agent that is untested."""

    mention: str = r"(?<!\S)@\S+"
    """A regular expression for a reference to a file, which it attaches. Empty matches nothing."""
    attaches_paths: bool = True
    """It turns a paste that consists of paths into references. Any agent may do so for an image."""
    max_paste_chars: int | None = None
    """It marks a longer paste as pasted content, instead of submitting it as the user's words."""

    def split_into_pastes(self, text: str) -> list[str]:
        """Split `text` into pastes, each with at most one line break, which is at its start.

        A space is appended, which every agent trims. It closes a completion menu, and keeps a
        final backslash from escaping the Enter key.
        """
        pastes = []
        for line in re.findall(r"\n?[^\n]+|\n", f"{text} "):
            remainder = line
            while self.max_paste_chars and len(remainder) > self.max_paste_chars:
                space_index = remainder.rfind(" ", 1, self.max_paste_chars)
                end = space_index if space_index > 0 else self.max_paste_chars
                pastes.append(remainder[:end])
                remainder = remainder[end:]
            pastes.append(remainder)
        return pastes

    def find_rejection_reason(self, text: str, cwd: str | None) -> str | None:
        """Return why `text` would not be submitted as it is, or None. Accesses the file system."""
        if "\t" in text:
            return "its input box may turn a tab into spaces; replace the tabs"
        invisible = _find_invisible_character(text)
        if invisible:
            return f"its input box may drop or change U+{ord(invisible):04X}; remove that character"
        if _COMMAND.match(unicodedata.normalize("NFKC", text).strip()):
            return "its input box would take that for a command; begin with a word"
        for character in (text[0], text[-1]):
            if character.isspace():
                return f"its input box would trim U+{ord(character):04X} off the text; remove it"
        if not unicodedata.is_normalized("NFC", text):
            return "its input box may normalize the text; convert it to Unicode form NFC"
        if text.count("\n") >= MAX_TYPED_LINES:
            return f"at most {MAX_TYPED_LINES} lines can be typed into a pane"
        mention = re.search(self.mention, text) if self.mention else None
        if mention:
            return f"its input box would take {mention[0][:80]!r} for a file; remove the @"
        for line in text.split("\n"):
            if self._is_attachment(line.strip(), cwd):
                return f"its input box would attach {line.strip()[:80]!r}; add a word to that line"
        return None

    def _is_attachment(self, line: str, cwd: str | None) -> bool:
        is_image = line.lower().strip("'\"").endswith(_IMAGE_SUFFIXES)
        if not line or not (self.attaches_paths or is_image):
            return False
        try:
            words = shlex.split(line)
        except ValueError:
            words = [line]

        def path_exists(path: str) -> bool:
            return os.path.lexists(Path(cwd or "/", path.removeprefix("file://")))

        return path_exists(line) or all(map(path_exists, words))


def _find_invisible_character(text: str) -> str | None:
    for previous, character in zip(f" {text}", text, strict=False):
        is_spelling = character in _JOINERS and not (previous.isascii() or previous.isspace())
        if character == "\n" or is_spelling:
            continue
        if unicodedata.category(character) in _INVISIBLE_CATEGORIES:
            return character
        if _INVISIBLE_LETTERS_AND_MARKS.match(character):
            return character
    return None
