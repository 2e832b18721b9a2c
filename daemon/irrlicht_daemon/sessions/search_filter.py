"""Match a word in any letter case and Unicode normal form, in text and in raw JSON records.

Decoding every record would be too slow. Instead, the few distinct non-ASCII characters and escapes
of a block of records are collected. Those that could be part of the word are replaced by their
decomposed form, and the block is then searched as bytes.
"""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from unicodedata import combining, normalize

_ASCII_BYTES = bytes(range(128))
_ESCAPE = re.compile(rb"\\u(?:d[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|[0-9a-f]{4})")
_SHORT_ESCAPED = re.compile(r'["\\/\x00-\x1f]')
_DOT_ABOVE = "\N{COMBINING DOT ABOVE}"


def fold_text(text: str) -> str:
    """Return the form of `text` that all its letter cases and normal forms share."""
    return normalize("NFC", _decompose(text).replace(f"i{_DOT_ABOVE}", "i"))


def _decompose(text: str) -> str:
    folded = normalize("NFKD", normalize("NFKD", text).casefold())
    return folded.replace("\N{LATIN SMALL LETTER DOTLESS I}", "i")


def _decompose_for_filter(text: str) -> str:
    """Drop every dot above, since one character alone does not show whether it is on an `i`."""
    return _decompose(text).replace(_DOT_ABOVE, "")


@lru_cache(maxsize=8192)
def _decompose_token(token: bytes) -> str:
    """Decompose one character, given in UTF-8 or as a JSON escape."""
    return _decompose_for_filter(json.loads(b'"%b"' % token))


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


class RecordBlock:
    """Raw JSON records, prepared once for all the words of a search."""

    def __init__(self, records: Sequence[bytes]) -> None:
        self.records = records
        self.lowered = b"\0".join(records).lower()

    @cached_property
    def has_nested_escapes(self) -> bool:
        """Whether it has double escapes, as in tool arguments that are JSON within a string."""
        return b"\\\\u" in self.lowered

    @cached_property
    def tokens(self) -> set[bytes]:
        """Its distinct escapes and non-ASCII characters."""
        tokens = set[bytes](_ESCAPE.findall(self.lowered))
        if not self.lowered.isascii():
            characters = set(self.lowered.translate(None, _ASCII_BYTES).decode(errors="ignore"))
            tokens.update(character.encode() for character in characters)
        return tokens


class WordFilter:
    """Selects the records that may contain a word: with false positives, but no false negatives."""

    def __init__(self, word: str) -> None:
        needle = max(_split_literal_parts(_decompose_for_filter(word)), key=len)
        self._characters = frozenset(needle)
        self._needle = _encode(needle)

    def select_records(self, block: RecordBlock) -> Iterator[bytes]:
        """Yield the records of `block` that may contain the word, in order."""
        replacements = self._get_replacements(block)
        if self._is_in(block.lowered, replacements):
            yield from (
                record for record in block.records if self._is_in(record.lower(), replacements)
            )

    def _get_replacements(self, block: RecordBlock) -> list[tuple[bytes, bytes]]:
        replacements = []
        for token in block.tokens:
            decomposed = _decompose_token(token)
            is_relevant = not decomposed or not self._characters.isdisjoint(decomposed)
            if not is_relevant or _encode(decomposed) == token:
                continue
            if token.startswith(b"\\") and block.has_nested_escapes:
                replacements.append((token.replace(b"\\", b"\\\\"), _encode(decomposed)))
            replacements.append((token, _encode(decomposed)))
        return replacements

    def _is_in(self, lowered: bytes, replacements: Sequence[tuple[bytes, bytes]]) -> bool:
        if self._needle in lowered:
            return True
        for token, decomposed in replacements:
            lowered = lowered.replace(token, decomposed)
        return bool(replacements) and self._needle in lowered


def _split_literal_parts(word: str) -> list[str]:
    """Split `word` at short JSON escapes and at adjacent marks, which a record may reorder."""
    is_mark = [False, *(combining(character) != 0 for character in word), False]
    characters = [
        "\0" if is_mark[index] and (is_mark[index - 1] or is_mark[index + 1]) else character
        for index, character in enumerate(word, 1)
    ]
    return _SHORT_ESCAPED.split("".join(characters))
