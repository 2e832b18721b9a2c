import json

from daemon.usage.ledger_harness import BASE_TIME, identify_transcript
from support import gemini


def test_document_counts_once_after_log_conversion(files):
    header, first, second = (
        gemini.make_header("s1", BASE_TIME),
        gemini.make_answer(at=BASE_TIME),
        gemini.make_answer(at=BASE_TIME),
    )
    path = files.directory / "chats/session-t-s1.json"
    path.parent.mkdir()
    for messages in ([first], [first, second], [first, second]):
        path.write_text(json.dumps(header | {"messages": messages}, indent=2))
        files.count(identify_transcript("gemini-cli", path))
        assert files.get_total().usage.output == 100 * len(messages)
    files.add(
        "chats/session-t-s1",
        [header, first, second, gemini.make_answer(at=BASE_TIME)],
        "gemini-cli",
    )
    assert files.get_total().usage.output == 300


def test_other_json_files_are_ignored(tmp_path):
    for name, content in (("logs.json", '{"sessionId": "s1"}'), ("session-cut.json", '{"sess')):
        (tmp_path / name).write_text(content)
        assert identify_transcript("gemini-cli", tmp_path / name) is None
