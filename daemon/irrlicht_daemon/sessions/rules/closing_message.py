"""Detect whether a turn's last message requests input from the user, or only reports.

A question is a request if it addresses the reader, or if it ends the message. One that the message
then answers is rhetorical. English requests are also detected without a question mark; in other
languages only the mark and the position count.
"""

import re

MAX_CHARS = 2000
"""Only this much of the message's end is searched. An earlier request counts as superseded."""
MAX_TRAILING_CHARS = 200
"""A choice that does not address the reader counts as answered after this much prose."""

_QUESTION_MARKS = "?？؟"
_CLOSING_CHARS = " \t*_)\"'”’"
_CODE_FENCE = re.compile(r"(?m)^[ \t]*(?:```|~~~)(\w*).*$")
_QUOTED = re.compile(r"`[^`\n]*`|\"[^\"\n]*\"|“[^”\n]*”|(?<!\w)'[^'\n]*'(?!\w)|https?://\S+")
_LIST_ITEM = re.compile(r"\s*(?:[-*•+]|\**\(?(?:\d{1,2}|[A-Za-z])[.)]|\**Option \w\b)[\s*:]")
_SENTENCE = re.compile(r"(?:[^.!?。？؟]|[.!?](?![*_)\"]*(?:\s|$)))+[.!?。？؟]*[*_)\"]*")
_CLAUSE_START = r"(?:^|[:,;—–] ?|- |\b(?:or|and|but|so|also|then|now) )"

_ADDRESSES_READER = re.compile(
    rf"{_CLAUSE_START}(?:want|need|ready|ok(?:ay)?|good|happy|prefer|care|like)"
    r" (?:me|to|for|with|if|it|the)\b"
    r"|\b(?:should|shall|can|may|do) (?:i|we)\b"
    r"|\b(?:do|did|would|could|can|will|are|were|have|had|don't|won't) you\b"
    r"|\byou(?:'d| would)? (?:want|like|prefer|think|mean|need|have in mind)\b"
    r"|\byour (?:preference|call|thinking|thoughts|take|intent\w*|goal|choice)\b|\bthoughts\b"
    r"|\b(?:looks?|sounds?|seems?) (?:right|good|ok|reasonable|correct)\b|\bmakes? sense\b"
    r"|\bwhat's next\b|\bproceed\b|\bgo ahead\b|\bquestions?\**:"
)
_REQUEST = re.compile(
    r"\b(?:let me know|tell me|lmk)\b(?! if (?:you (?:need|have|run|see|hit|encounter|notice)"
    r"|there|any|it|that|this|something)| how it goes| what (?:happens|you (?:find|see)))"
    r" (?:which|whether|what|how|where|when|your|if|once|and i)\b"
    rf"|{_CLAUSE_START}please (?:confirm|choose|pick|select|provide|share|paste|clarify"
    r"|specify|tell|send|advise|approve|decide)\b"
    r"|\b(?:waiting (?:for|on)|awaiting|standing by for|pending|i(?:'ll)? need) your\b"
    r"|\bi need (?:you to|to know)\b|\b(?:say the word|your call|up to you|just say)\b"
    r"|\b(?:check|confirm) with you\b|^(?:reply|respond|answer) (?:with|yes)\b"
    r"|^(?:pick|choose) one\b"
    r"|\b(?:once|if) you (?:confirm|approve|give me)\b"
)
_QUESTION_START = re.compile(
    rf"(?:{_CLAUSE_START}|\* )(?:(?:would|do) you (?:like|prefer|want|rather)|want me to|shall i"
    r"|should (?!be|have|now))"
)
_CHOICE = re.compile(r"^(?:which|should)\b|\bor\b")
_ANSWER = re.compile(r"(?:yes|no|nope|because|not really|turns out)\b[,.! ]")
_COURTESY = re.compile(
    r"\banything else\b|\b(?:there|need) something else\b"
    r"|\bwhat else\b|\b(?:any|other|more|further) questions\b"
    r"|\b(?:can|may) i (?:help|assist|do for)\b|\bdoes (?:that|this) (?:help|answer)\b"
    r"|\bif you(?:'d| would)? (?:like|want|need) any\b|\bhow are you\b"
    r"|\bwhat would you like (?:to (?:work on|do)|me to (?:do|work on|help with)) today\?"
)
_PREFILTER = re.compile(
    r"[?？؟]|you|want me|sh(?:all|ould) |me know|tell me|please|the word|i need|just say|lmk"
    r"|reply| one\b"
)


def find_request(message: str) -> str | None:
    """Return the last sentence of `message` that requests input, or None."""
    tail = message[-MAX_CHARS:]
    if not _PREFILTER.search(tail.lower()):
        return None
    trailing_text = ""  # the prose that follows, without a list of options at the very end
    is_last = True
    for line in reversed(_extract_prose_lines(tail)):
        masked = _QUOTED.sub(lambda quotation: "x" * len(quotation[0]), line)
        for match in reversed(list(_SENTENCE.finditer(masked))):
            sentence = match[0].strip().lstrip("-*•_ ").lower().replace("’", "'")
            if _is_request(sentence, trailing_text, is_last):
                return line[match.start() : match.end()].strip(" \t*_>-").replace("**", "")
            is_last = False
            if trailing_text or not _LIST_ITEM.match(line):
                trailing_text = f"{sentence} {trailing_text}"
    return None


def _is_request(sentence: str, trailing_text: str, is_last: bool) -> bool:
    ending = sentence.rstrip(_CLOSING_CHARS)[-1:]
    if not ending or ending not in _QUESTION_MARKS:
        introduces_options = ending == ":" and _QUESTION_START.search(sentence)
        return bool(introduces_options or _REQUEST.search(sentence)) and not _COURTESY.search(
            sentence
        )
    if _COURTESY.search(sentence) and not re.search(r", or\b", sentence):
        return False
    if is_last or _ADDRESSES_READER.search(sentence):
        return not _ANSWER.match(trailing_text)
    is_unanswered = len(trailing_text) <= MAX_TRAILING_CHARS and not _ANSWER.match(trailing_text)
    if not is_unanswered:
        return False
    is_final_non_english = not trailing_text and not sentence.isascii()
    return bool(_CHOICE.search(sentence)) or is_final_non_english


def _extract_prose_lines(text: str) -> list[str]:
    """Return the lines of `text` except code, tables, quotations and headings.

    `text` may begin inside a code block.
    """
    pieces = _CODE_FENCE.split(text)
    blocks = pieces[::2]
    languages = pieces[1::2]
    begins_in_code = len(languages) % 2 == 1 and not languages[0]
    prose = blocks[1::2] if begins_in_code else blocks[::2]
    lines = (line for block in prose for line in block.splitlines())
    return [line for line in lines if line.strip() and line.lstrip()[0] not in "|>#"]
