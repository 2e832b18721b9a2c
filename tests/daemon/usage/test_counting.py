import os
import shutil
from itertools import pairwise

import pytest

from daemon.usage.ledger_harness import BASE_TIME, BUILDER_TYPES, Codex, build_reply
from irrlicht_daemon.usage import counting


def test_message_counts_once_at_final_usage(files):
    for outputs in ([1, 2], [300], [300, 4]):
        files.add(
            "s", [build_reply("m", input_tokens=10, output_tokens=output) for output in outputs]
        )
    assert files.get_tokens("s") == (10, 300, 0, 0)


def test_replies_sharing_gateway_id_all_count(files):
    streamed = [(10, 1), (10, 20), (40, 1), (40, 300)]
    files.add(
        "s",
        [
            build_reply("msg_1", input_tokens=input_tokens, output_tokens=output)
            for input_tokens, output in streamed
        ],
    )
    assert files.get_tokens("s") == (50, 320, 0, 0)


@pytest.mark.parametrize("builder_type", BUILDER_TYPES)
def test_rescan_reads_only_new_records(files, builder_type):
    builder = builder_type().add_turn(100)
    assert files.count(files.add(builder.id, builder.records, builder.agent)) == 0
    record_count = len(builder.records)
    files.add(builder.id, builder.add_turn(20).records[record_count:], builder.agent)
    assert files.get_tokens(builder.id) == (20, 120, 180, 0)


@pytest.mark.parametrize("builder_type", BUILDER_TYPES)
@pytest.mark.parametrize("order", ["pf", "fp", "f"])
def test_fork_counts_only_own_requests(files, builder_type, order):
    parent = builder_type().add_turn(100).add_turn(200)
    builders = {"p": parent, "f": parent.fork().add_turn(5)}
    counted = [builders[letter] for letter in order]
    for builder in counted:
        files.add(builder.id, builder.records, builder.agent)
    assert [files.get_tokens(builder.id) for builder in counted] == [
        builder.tokens for builder in counted
    ]
    assert files.get_total().usage.output == sum(builder.output for builder in counted)


@pytest.mark.parametrize("order", [1, -1])
def test_copied_records_belong_to_older_file(files, order):
    shared = build_reply("a", output_tokens=100)
    old, new = (
        files.write("old", [shared]),
        files.write("new", [shared, build_reply("b", output_tokens=5)]),
    )
    os.utime(old.path, (BASE_TIME, BASE_TIME))
    for transcript in [old, new][::order]:
        files.count(transcript)
    assert files.get_outputs("session") == {"old": 100, "new": 5}


@pytest.mark.parametrize("builder_type", BUILDER_TYPES)
def test_copy_in_other_directory_adds_nothing(files, builder_type):
    builder = builder_type().add_turn(100)
    for directory in ("here", "backup"):
        files.add(f"{directory}/{builder.id}", builder.records, builder.agent)
    assert files.get_tokens(builder.id) == builder.tokens


def test_codex_rewind_counts_both_files(files):
    builder = Codex().add_turn(100).add_turn(20)
    files.add("before", builder.records, "codex")
    builder.records, builder.requests, builder.output = builder.records[:1], 1, 100
    files.add(
        "after", builder.add_turn(20).records, "codex"
    )  # reaches the same running total again
    assert files.get_tokens(builder.id) == (30, 140, 270, 0)


def test_subagent_rolls_up_into_parent(files):
    files.add("p/s", [build_reply("a", output_tokens=1000)])
    files.add("p/s/subagents/agent-1", [build_reply("b", output_tokens=200)])
    parent = files.get_session_totals("s")
    assert (parent.output, parent.cost_usd, parent.cost_with_subagents_usd) == (1000, 0.005, 0.006)
    assert files.get_session_totals("agent-1").cost_usd == 0.001
    assert files.get_outputs("session") == {"s": 1200}


def test_nested_subagent_rolls_up_to_root(files):
    builders = [Codex(index, BASE_TIME + 60 * index).add_turn(1000) for index in range(3)]
    for parent, child in pairwise(builders):
        spawn = {"thread_spawn": {"parent_thread_id": parent.id}}
        child.records[0]["payload"]["source"] = {"subagent": spawn}
    for builder in builders:
        files.add(builder.id, builder.records, "codex")
    root_totals = files.get_session_totals(builders[0].id)
    assert root_totals.cost_with_subagents_usd == pytest.approx(3 * root_totals.cost_usd, abs=1e-5)
    assert files.get_outputs("session") == {builders[0].id: 3000}


def test_history_survives_delete_and_restore(files):
    transcript = files.add("p/s", [build_reply("a", output_tokens=100)])
    shutil.rmtree(transcript.path.parent)
    assert files.count(transcript) == 0
    assert files.get_outputs("session") == {"s": 100}
    files.add("p/s", [build_reply("a", output_tokens=100)])
    assert files.get_outputs("session") == {"s": 100}


def test_rewrite_keeps_history_total(files):
    kept, removed = build_reply("a", output_tokens=100), build_reply("b", output_tokens=20)
    files.add("s", [kept, removed])
    files.add("s", [kept], mode="wb")
    files.add("s", [build_reply("c", output_tokens=3)])
    assert (files.get_session_totals("s").output, files.get_total().usage.output) == (103, 123)


def test_partial_line_is_not_backlog(files):
    transcript = files.add("s", [build_reply("a", output_tokens=100)])
    with transcript.path.open("ab") as file:
        file.write(b'{"type": "user", "message": {"content": "' + b"x" * 100_000)
    assert counting.get_backlog_bytes(files.ledger, transcript) == 0
    files.add("s", [build_reply("b", output_tokens=20)])
    assert files.get_session_totals("s").output == 120


@pytest.mark.parametrize("time", [None, "0001-01-01T00:00:00+10:00", "9999-12-31T23:59:59-10:00"])
def test_invalid_timestamp_uses_file_mtime(files, time):
    transcript = files.write("s", [build_reply("a", output_tokens=1000) | {"timestamp": time}])
    os.utime(transcript.path, (BASE_TIME, BASE_TIME))
    files.count(transcript)
    assert (
        files.get_outputs("session", BASE_TIME),
        files.get_outputs("session", BASE_TIME + 900),
    ) == (
        {"s": 1000},
        {},
    )


def test_report_groupings(files):
    def build_location(cwd, branch):
        return {"cwd": str(files.directory / cwd), "gitBranch": branch}

    (files.directory / "api/.git").mkdir(parents=True)
    (files.directory / "api/.git/HEAD").write_text("ref: refs/heads/main")
    records = [
        build_reply("a", output_tokens=100, fields=build_location("api/src", "main")),
        build_reply("b", output_tokens=20, fields=build_location("api", "it's'); --")),
        build_reply(
            "c",
            BASE_TIME + 86_400,
            "gpt-5",
            output_tokens=3,
            fields=build_location("notes", "HEAD"),
        ),
    ]
    files.add("s", records)
    assert files.get_outputs("project") == {"api": 120, "notes": 3}
    assert files.get_outputs("branch") == {"api/main": 100, "api/it's'); --": 20, "notes": 3}
    assert list(files.get_outputs("day").values()) == [120, 3]
    assert files.get_outputs("model", since=BASE_TIME + 86_400 + 899) == {"gpt-5": 3}


def test_same_named_projects_stay_distinct(files):
    output_by_path = {"work/shop": 1, "oss/shop": 2, "old/oss/shop": 4, "notes": 8}
    for index, (path, output) in enumerate(output_by_path.items()):
        records = [
            build_reply(cwd, output_tokens=output, fields={"cwd": f"/x/{cwd}"})
            for cwd in (path, f"{path}/src")
        ]
        files.add(f"s{index}", records)
    subagent_reply = build_reply("sub", output_tokens=1, fields={"cwd": "/x/notes/src"})
    files.add("s3/subagents/agent-1", [subagent_reply])
    expected = {"work/shop": 2, "x/oss/shop": 4, "old/oss/shop": 8, "notes": 17}
    assert files.get_outputs("project") == expected
