import psutil
import pytest
import trio

from irrlicht_daemon.integrations.gastown import gt
from irrlicht_daemon.system import programs
from support.gastown import make_dog, make_polecat, make_rig
from support.sandbox import wait_until, wait_until_async


async def test_empty_town_queried_without_worker_identity(town, monkeypatch):
    monkeypatch.setenv("GT_SESSION", "we-toast")
    before = gt.QueryResults(rigs=(gt.Rig("web"),), polecats=(gt.Polecat("web", "toast"),))
    assert await gt.query_town(town.root, before) == (gt.QueryResults(boot=gt.Boot(False)), None)
    assert town.read_calls() == [
        f"rig list --json in {town.root} as nobody",
        f"boot status --json in {town.root} as nobody",
    ]


@pytest.mark.parametrize(
    ("script", "expected_error"),
    [
        (
            "printf 'WARNING: old\\nError: dolt is down\\nUsage:\\n' >&2; exit 1",
            "failed: dolt is down",
        ),
        ("exit 3", "failed: status 3"),
        ("echo No polecats found.; exit", "printed no JSON, but 'No polecats found.'"),
        ("printf '\\377['; exit", "printed no JSON, but '\ufffd['"),
        ("exit", "printed no JSON, but 'nothing'"),
        ("echo '[{}]'; exit", "gave an unexpected answer: Object missing required field `rig`"),
        ("yes", "printed more than 1 MB"),
        ("yes >&2", "printed more than 1 MB"),
    ],
)
async def test_failure_keeps_previous_results(town, script, expected_error):
    town.set_workers([make_rig("web")], [make_polecat("web", "toast")], [make_dog("rex")])
    before, _ = await gt.query_town(town.root, gt.QueryResults())
    assert before.polecats == (gt.Polecat("web", "toast", "working"),)

    town.set_workers([make_rig("web")])
    town.inject_script("polecat", script)
    after, error_message = await gt.query_town(town.root, before)
    assert after == before
    assert error_message.startswith(f"`gt polecat list --all` {expected_error}")


async def test_hung_gt_process_group_is_killed(sandbox, town, mock_clock):
    pid_file = sandbox.root / "pid"
    town.inject_script(
        "rig", f"sleep 600 & echo $! > {pid_file}.tmp; mv {pid_file}.tmp {pid_file}; wait"
    )

    async def expire_timeout():
        while await wait_until_async(pid_file.exists):
            mock_clock.jump(gt.TIMEOUT_S)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(expire_timeout)
        _, error_message = await gt.query_town(town.root, gt.QueryResults())
        nursery.cancel_scope.cancel()
    assert error_message == "`gt rig list` did not answer within 10 s"

    def has_exited():
        try:
            return psutil.Process(int(pid_file.read_text())).status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    wait_until(has_exited)


async def test_background_server_is_left_running(sandbox, town):
    pid_file = sandbox.root / "pid"
    town.inject_script("boot", f"sleep 60 & echo $! > {pid_file}")
    results, error_message = await gt.query_town(town.root, gt.QueryResults())
    server = psutil.Process(int(pid_file.read_text()))
    status = server.status()
    server.kill()
    assert (results.boot, error_message) == (gt.Boot(False), None)
    assert status != psutil.STATUS_ZOMBIE


async def test_gt_search_path_excludes_town(town, home, monkeypatch):
    monkeypatch.setattr(programs, "HOMEBREW_DIRECTORIES", ())
    monkeypatch.setenv("PATH", ".")
    monkeypatch.chdir(town.root)
    program = town.program.rename(town.root / "gt")
    assert (await gt.query_town(town.root, gt.QueryResults()))[
        1
    ] == "`gt` is not on the daemon's PATH"

    (home / "go/bin").mkdir(parents=True)
    program.rename(home / "go/bin/gt")
    await gt.query_town(town.root, gt.QueryResults())
    assert town.read_calls()
