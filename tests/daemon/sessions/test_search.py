"""Full-text search across letter cases, normal forms and JSON escapes."""

import json
import random
from unicodedata import normalize

import pytest

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.sessions.collectors.agent_dirs import Root
from irrlicht_daemon.sessions.search import Search
from irrlicht_daemon.sessions.search_filter import RecordBlock, WordFilter, fold_text
from support.claude import make_prompt

FORMS = ("NFC", "NFD", "NFKC", "NFKD")


def find_excerpts(directory, words, text, *, is_escaped=False):
    path = directory / "-code-api/session.jsonl"
    path.parent.mkdir(exist_ok=True)
    records = make_prompt("Start"), make_prompt(text)
    path.write_text(
        "".join(json.dumps(record, ensure_ascii=is_escaped) + "\n" for record in records)
    )
    search = Search(words, [Root(AGENTS["claude-code"], directory, 0, False)])
    excerpts = []
    while not search.is_finished:
        excerpts += [excerpt for _, excerpt in search.run_step()]
    return excerpts


@pytest.mark.parametrize("is_escaped", [False, True])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("STRASSE", "Straße"),
        ("été", "ÉtÉ"),
        ("ошибка", "оШиБкА"),
        ("οδος", "ΟΔΟΣ"),
        ("istanbul", "İSTANBUL"),
        ("việt", "VIỆT"),
        ("한글", "한글"),
        ("file", "ﬁle"),
        ("api", "ＡＰＩ"),
        ("𐐨", "𐐀"),
    ],
)
def test_letter_cases_and_normal_forms(tmp_path, first, second, is_escaped):
    for word, text in ((first, second), (second, first)):
        for word_form, text_form in (("NFC", "NFD"), ("NFD", "NFC"), ("NFC", "NFC")):
            stored = f"See {normalize(text_form, text)} here"
            query = normalize(word_form, word)
            assert find_excerpts(tmp_path, query, stored, is_escaped=is_escaped) == [stored]


def test_other_letters_do_not_match(tmp_path):
    assert find_excerpts(tmp_path, "côte", "côté cote") == []


def test_excerpt_follows_folded_text(tmp_path):
    (excerpt,) = find_excerpts(tmp_path, "needle", f"{'ß ' * 150}NEEDLE{' x' * 150}")
    assert excerpt.index("NEEDLE") == 41


@pytest.mark.parametrize("record", [rb'"\u003CCAF\u00C9\u003e"', rb'"\"<caf\\u00e9>\""'])
def test_escapes_of_other_encoders(record):
    assert list(WordFilter("<café>").select_records(RecordBlock([b'"other"', record]))) == [record]


def test_filter_misses_no_match():
    generator = random.Random(1)
    alphabet = 'aSsßéÉeİıiǅﬁΣςệ한😀"\\/u0\u0301\u0323\u0307\u212a'
    match_count = 0
    for _ in range(5000):
        text = normalize(generator.choice(FORMS), "".join(generator.choices(alphabet, k=6)))
        start = generator.randrange(len(text))
        word = normalize(generator.choice(FORMS), text[start : start + 3].swapcase())
        record = json.dumps(text, ensure_ascii=generator.random() < 0.5).encode()
        if fold_text(word) in fold_text(text):
            match_count += 1
            assert list(WordFilter(word).select_records(RecordBlock([record]))) == [record], (
                word,
                text,
            )
    assert match_count > 2500
