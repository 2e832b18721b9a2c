"""Totals over two real daemons that have copies of one session."""

import pytest

from daemon.remote_hosts.test_over_commands import build_host_config
from irrlicht_ipc.models.usage import MAX_REQUEST_KEYS
from support.claude import encode_records, make_answer, make_prompt
from support.sandbox import temporary_sandbox, wait_until
from support.ssh import wait_for_link

AT = 1_780_000_200
# Relays a real daemon. Like release 0.2, it then has neither `first_at` nor the request methods.
OLD_RELEASE = (
    "sed -u 's/usage[.][a-z]*_requests/usage.unknown/' | {irrlicht} | sed -u 's/first_at/unknown/g'"
)
FAILING_HOST = "sed -u 's/usage.sum_requests/usage.unknown/' | {irrlicht}"


def make_billed_answer(output, offset_s=0, **options):
    usage = {"input_tokens": 10, "output_tokens": output}
    return make_answer(at=AT + offset_s, usage=usage, cwd="/code/api", **options)


def write_transcript(sandbox, name, rows):
    path = sandbox.home / f".claude/projects/-code-api/{name}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(encode_records([make_prompt(at=AT), *rows]))


def connect(sandbox, remote, pipeline=None):
    for machine in (sandbox, remote):
        machine.start_daemon()
    for machine in (sandbox, remote):
        wait_until(lambda machine=machine: machine.call("usage.report")["backfill"]["complete"], 60)
    config = build_host_config("box", remote)
    if pipeline:
        irrlicht = f'env HOME={remote.home} IRRLICHT_HOME={remote.paths.state} "$@"'
        relay = sandbox.install_program("relay", pipeline.format(irrlicht=irrlicht))
        config = f'[hosts.box]\ncommand = ["{relay}"]\n'
    sandbox.configure(config)
    wait_for_link(sandbox, "box", "connected")


def get_outputs(sandbox, by="session"):
    report = sandbox.call("usage.report", by=by)
    outputs = {row["key"]: row["usage"]["output"] for row in report["rows"]}
    assert report["total"]["usage"]["output"] == sum(outputs.values())
    return outputs


@pytest.fixture
def remote():
    with temporary_sandbox() as remote:
        yield remote


def test_shared_requests_count_once(sandbox, remote):
    shared = {
        name: make_billed_answer(1000) for name in ("same", "there", "both", "renamed", "child")
    }
    for name in ("same", "there", "renamed"):
        write_transcript(sandbox, name, [shared[name]])
    write_transcript(remote, "same", [shared["same"]])
    write_transcript(remote, "there", [shared["there"], make_billed_answer(50_000, 3600)])
    write_transcript(remote, "resumed", [shared["renamed"], make_billed_answer(7, 60)])
    write_transcript(sandbox, "both", [shared["both"], make_billed_answer(20, 1)])
    write_transcript(remote, "both", [shared["both"], make_billed_answer(300, 2)])
    write_transcript(sandbox, "both/subagents/agent-1", [shared["child"]])
    write_transcript(remote, "both/subagents/agent-1", [shared["child"], make_billed_answer(4, 3)])
    for machine, output in ((sandbox, 1), (remote, 90)):
        write_transcript(machine, "mid-reply", [make_billed_answer(output, message_id="msg_1")])
    connect(sandbox, remote)

    assert get_outputs(sandbox) == {
        "same": 1000,
        "there": 1000,
        "there@box": 50_000,
        "renamed": 1000,
        "resumed@box": 7,
        "both": 2020,
        "both@box": 304,
        "mid-reply@box": 90,
    }
    assert get_outputs(sandbox, "project") == {"api": 5020, "api@box": 50_401}
    report = sandbox.call("usage.report", since=AT + 3600)
    assert report["hosts"][0]["cost_usd"] == report["total"]["cost_usd"] == 0.25001


def test_more_requests_than_one_page(sandbox, remote):
    rows = [make_billed_answer(1) for _ in range(MAX_REQUEST_KEYS + 50)]
    write_transcript(sandbox, "s", rows)
    write_transcript(remote, "s", [*rows, make_billed_answer(7)])
    connect(sandbox, remote)
    assert get_outputs(sandbox) == {"s": len(rows), "s@box": 7}


def test_old_release_counts_largest_copy(sandbox, remote):
    for name, continued in (("here", sandbox), ("there", remote)):
        shared = make_billed_answer(1000)
        for machine in (sandbox, remote):
            write_transcript(machine, name, [shared])
        write_transcript(continued, name, [shared, make_billed_answer(50, 60)])
    connect(sandbox, remote, OLD_RELEASE)
    assert get_outputs(sandbox) == {"here": 1050, "there@box": 1050}


def test_host_failure_keeps_local_total(sandbox, remote):
    for machine, output in ((sandbox, 1), (remote, 90)):
        write_transcript(machine, "s", [make_billed_answer(output, message_id="msg_1")])
    connect(sandbox, remote, FAILING_HOST)
    assert get_outputs(sandbox) == {"s": 1}
    assert sandbox.call("usage.report")["missing_hosts"] == ["box"]
