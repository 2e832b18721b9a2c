"""Edit JSON as text, preserving every byte that an edit does not affect.

`remove` is the exact inverse of `append`, except that it cannot restore the whitespace inside an
empty container.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, Self

KeyPath = tuple[str | int, ...]
"""The keys and indexes that lead from the root to a value."""

WHITESPACE = " \t\r\n"
BYTE_ORDER_MARK = "\ufeff"

_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\n]|\\.)*+"|(//[^\r\n]*|/\*[\s\S]*?\*/)')
_BETWEEN_TOKENS = re.compile(r"[ \t\r\n,:]*")
_DECODER = json.JSONDecoder(parse_int=float)  # int() refuses very long numbers


@dataclass(frozen=True)
class _Member:
    """The offsets of an object member or an array element in the text."""

    key: str | int
    start: int
    """The offset of the key, or of the value for an array element."""
    value_start: int
    end: int


class Document:
    """An immutable JSON text. Each edit returns a new document.

    The constructor raises `json.JSONDecodeError`, which includes the line number.
    """

    def __init__(self, text: str, allows_comments: bool = False) -> None:
        self.text = text
        self._allows_comments = allows_comments
        # The text with its BOM and comments replaced by spaces, so that offsets are equal.
        self._json_text = re.sub(f"^{BYTE_ORDER_MARK}", " ", text)
        if allows_comments:
            self._json_text = _STRING_OR_COMMENT.sub(_replace_comment_with_spaces, self._json_text)
        self._value = _DECODER.decode(self._json_text)

    def get(self, key_path: KeyPath) -> Any:
        """Return the value at `key_path`, or None if there is none."""
        value = self._value
        for key in key_path:
            if isinstance(value, dict):
                value = value.get(key)
            elif isinstance(value, list) and isinstance(key, int) and key < len(value):
                value = value[key]
            else:
                return None
        return value

    def get_source(self, key_path: KeyPath) -> str:
        """Return the source text of the value at `key_path`."""
        member = self._find_member(key_path)
        return self.text[member.value_start : member.end]

    def get_line_number(self, key_path: KeyPath) -> int:
        """Return the 1-based line number of the member at `key_path`."""
        return self.text.count("\n", 0, self._find_member(key_path).start) + 1

    def replace(self, key_path: KeyPath, source: str) -> Self:
        """Replace the value at `key_path` with the JSON text `source`."""
        member = self._find_member(key_path)
        return self._with_text(self.text[: member.value_start] + source + self.text[member.end :])

    def append(self, key_path: KeyPath, value: object, key: str | None = None) -> Self:
        """Append `value` to the array at `key_path`, or under `key` to the object there.

        The new member is formatted like the existing ones.
        """
        text = self.text
        container = self._find_member(key_path)
        members = self._list_members(container)
        closing_offset = container.end - 1
        after_comments = len(text[:closing_offset].rstrip(WHITESPACE))
        if members:
            last = members[-1]
            prefix = self._get_leading_whitespace(last.start)
            if "\n" in prefix:
                prefix = self._newline + self._get_indent(last.start)
                offset = after_comments
            else:
                prefix = self._space
                offset = last.end
            member = self._render_member(key, value, prefix)
            return self._with_text(
                f"{text[: last.end]},{text[last.end : offset]}{member}{text[offset:]}"
            )
        if not self._indent_step:
            member = self._render_member(key, value, "")
            return self._with_text(text[:closing_offset] + member + text[closing_offset:])
        line_prefix = self._newline + self._get_indent(container.start)
        member = self._render_member(key, value, line_prefix + self._indent_step)
        return self._with_text(text[:after_comments] + member + line_prefix + text[closing_offset:])

    def remove(self, key_path: KeyPath) -> Self:
        """Remove the member at `key_path` and its comma. Adjacent comments are preserved."""
        text = self.text
        member = self._find_member(key_path)
        members = self._list_members(self._find_member(key_path[:-1]))
        index = members.index(member)
        if index + 1 < len(members):
            comma = self._json_text.index(",", member.end)
            next_start = members[index + 1].start
            separator = text[member.end : comma] + text[comma + 1 : next_start]
            return self._with_text(
                text[: member.start] + separator.lstrip(WHITESPACE) + text[next_start:]
            )
        before = text[: member.start].rstrip(WHITESPACE)
        after = text[member.end :]
        gap_start = (
            members[index - 1].end if index else self._find_member(key_path[:-1]).value_start
        )
        ends_in_line_comment = "//" in before[gap_start:].rpartition("\n")[2]
        if ends_in_line_comment and not re.match(r"[ \t]*[\r\n]", after):
            before = text[: member.start]  # or the line comment would include the following text
        if index:
            comma = self._json_text.index(",", gap_start)
            before = before[:comma] + before[comma + 1 :]
        return self._with_text(before + after)

    def _with_text(self, text: str) -> Self:
        return type(self)(text, self._allows_comments)

    def _find_member(self, key_path: KeyPath) -> _Member:
        start = len(self._json_text) - len(self._json_text.lstrip(WHITESPACE))
        member = _Member("", start, start, len(self._json_text.rstrip(WHITESPACE)))
        for key in key_path:
            # With duplicate keys the last one wins, as in the agents' parsers.
            member = {child.key: child for child in self._list_members(member)}[key]
        return member

    def _list_members(self, container: _Member) -> list[_Member]:
        members: list[_Member] = []
        start = self._find_next_token(container.value_start + 1)
        while start < container.end - 1:
            key = len(members)
            value_start = start
            if self._json_text[container.value_start] == "{":
                key, key_end = _DECODER.raw_decode(self._json_text, start)
                value_start = self._find_next_token(key_end)
            _, end = _DECODER.raw_decode(self._json_text, value_start)
            members.append(_Member(key, start, value_start, end))
            start = self._find_next_token(end)
        return members

    def _find_next_token(self, offset: int) -> int:
        match = _BETWEEN_TOKENS.match(self._json_text, offset)
        return match.end() if match else offset

    def _get_leading_whitespace(self, offset: int) -> str:
        return self._json_text[len(self._json_text[:offset].rstrip(WHITESPACE)) : offset]

    def _get_indent(self, offset: int) -> str:
        line = self.text[self.text.rfind("\n", 0, offset) + 1 : offset]
        return line[: len(line) - len(line.lstrip(" \t"))]

    @property
    def _newline(self) -> str:
        return "\r\n" if "\r\n" in self.text else "\n"

    @property
    def _indent_step(self) -> str:
        """One level of indentation, or an empty string for a single-line file."""
        members = self._list_members(self._find_member(()))
        if not members:
            return "  "
        start = members[0].start
        return self._get_indent(start) if "\n" in self._get_leading_whitespace(start) else ""

    @property
    def _space(self) -> str:
        """The whitespace after a colon or a comma within a line."""
        members = self._list_members(self._find_member(()))
        return "" if members and not self._get_leading_whitespace(members[0].value_start) else " "

    def _render_member(self, key: str | None, value: object, prefix: str) -> str:
        colon = f":{self._space}"
        if "\n" in prefix:
            source = json.dumps(
                value, ensure_ascii=False, indent=self._indent_step, separators=(",", colon)
            )
        else:
            source = json.dumps(value, ensure_ascii=False, separators=(f",{self._space}", colon))
        name = "" if key is None else json.dumps(key) + colon
        return prefix + name + source.replace("\n", prefix)


def _replace_comment_with_spaces(match: re.Match[str]) -> str:
    return re.sub(r"[^\r\n]", " ", match[0]) if match[1] else match[0]
