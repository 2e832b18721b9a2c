import shutil
from contextlib import asynccontextmanager

import trio

from irrlicht_daemon.integrations.gastown import gt, service
from support.claude import ClaudeSession, make_prompt
from support.components import Components
from support.gastown import FakeTown, make_dog, make_polecat, make_rig
from support.sandbox import wait_until, wait_until_async


def test_town_is_found_and_ls_groups_workers(sandbox):
    town = FakeTown(sandbox, sandbox.root / "town")
    workers = [
        make_polecat("web", "toast", issue="we-12"),
        make_polecat("web", "nux", "stalled", "we-9"),
    ]
    town.set_workers(
        [make_rig("web"), make_rig("api", "parked", "stopped")], workers, [make_dog("rex", "hq-1")]
    )
    town.write_heartbeat()
    sandbox.start_daemon()
    outsider = ClaudeSession(sandbox, "blog").write(make_prompt())
    outsider.expect(state="working")
    assert sandbox.call("orchestrator.get") == {"orchestrator": None}
    assert town.read_calls() == []

    with sandbox.create_client() as client:
        client.subscribe()
        toast = ClaudeSession(sandbox, "town/web/polecats/toast/web").write(make_prompt())
        mayor = ClaudeSession(sandbox, "town/mayor").write(make_prompt())
        mayor.write(make_prompt("Look at it", cwd=str(toast.cwd))).expect(cwd=str(toast.cwd))

        def get_complete_state():
            orchestrator = sandbox.call("orchestrator.get")["orchestrator"]
            text = str(orchestrator)
            is_complete = toast.id in text and mayor.id in text and "proc-" not in text
            return orchestrator if is_complete and orchestrator["updated_at"] else None

        state = wait_until(get_complete_state)
        notification = next(
            message for message in client.notifications() if message.method == "orchestrator_state"
        )
    assert notification.params.orchestrator.root == state["root"] == str(town.root)
    assert (state["running"], state["stale"], state["problem"]) == (True, False, None)
    assert [
        (worker["name"], worker["state"], worker["session_ids"])
        for worker in state["global_agents"]
    ] == [
        ("mayor", None, [mayor.id]),
        ("deacon", None, []),
        ("boot", "stopped", []),
        ("rex", "working", []),
    ]
    api, web = state["codebases"]
    assert (api["name"], api["status"]) == ("api", "parked")
    assert [
        (worktree["path"], worktree["workers"][0]["session_ids"]) for worktree in web["worktrees"]
    ] == [
        (f"{town.root}/web/witness", []),
        (f"{town.root}/web/refinery", []),
        (f"{town.root}/web/polecats/nux", []),
        (f"{town.root}/web/polecats/toast", [toast.id]),
    ]
    assert [tuple(unit.values()) for unit in state["work_units"]] == [
        ("hq-1", None, "rex"),
        ("we-9", "web", "nux"),
        ("we-12", "web", "toast"),
    ]
    output = sandbox.run("irrlicht", "ls").stdout
    fragments = [
        "Gas Town\n",
        "mayor",
        "Gas Town / web · nux stalled",
        "polecat toast · we-12",
        "blog",
    ]
    assert sorted(fragments, key=output.index) == fragments


@asynccontextmanager
async def run_watcher(parts):
    watcher = service.TownWatcher(parts.app, parts.sessions)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(watcher.run)
        yield watcher
        nursery.cancel_scope.cancel()


async def test_watcher_tracks_files_errors_and_config(town, monkeypatch, caplog):
    monkeypatch.setattr(service, "FILE_POLL_INTERVAL_S", 0.02)
    monkeypatch.setattr(service, "MIN_QUERY_INTERVAL_S", 0)
    town.set_workers([make_rig("web")], [make_polecat("web", "toast", issue="we-12")])
    parts = Components()
    caplog.set_level("INFO", "irrlicht_daemon.core.tasks")
    async with run_watcher(parts) as watcher:
        await wait_until_async(lambda: watcher.current and watcher.current.updated_at)
        healthy_state = watcher.current
        assert not healthy_state.running

        town.inject_script("rig", "echo 'Error: dolt is down' >&2; exit 1")
        town.write_heartbeat()
        await wait_until_async(lambda: watcher.current.stale)
        changes = {"running": True, "stale": True, "problem": "`gt rig list` failed: dolt is down"}
        assert watcher.current == healthy_state.model_copy(update=changes)

        town.inject_script("rig", "")
        town.set_workers([make_rig("web"), make_rig("api")])
        town.write_heartbeat(count=2)
        await wait_until_async(
            lambda: not watcher.current.stale and len(watcher.current.codebases) == 2
        )
        assert watcher.current.work_units == []

        for settings in ({"enabled": False}, {"root": "~/nowhere"}):
            parts.configure(gastown=settings)
            await wait_until_async(lambda: watcher.current is None)
            parts.configure()
            await wait_until_async(lambda: watcher.current)
        assert [message for message in caplog.messages if message.startswith("gastown")] == [
            "gastown: gastown.root is not a town: ~/nowhere has no directory `mayor`",
            "gastown: works",
        ]

        shutil.rmtree(town.root)
        await wait_until_async(lambda: watcher.current is None)


async def test_gt_queries_are_rate_limited(town, autojump_clock, monkeypatch):
    query_times = []

    async def fake_query(_, previous):
        query_times.append(trio.current_time())
        return previous, None

    async def run_inline(
        function, *arguments, **_
    ):  # the mock clock would advance while a thread runs
        return function(*arguments)

    monkeypatch.setattr(gt, "query_town", fake_query)
    monkeypatch.setattr(trio.to_thread, "run_sync", run_inline)
    async with run_watcher(Components()):
        await trio.sleep(321)
        assert query_times == [0, 300]

        town.write_heartbeat()
        await trio.sleep(70)
        assert query_times[2:] == [322, 352, 382]

        for count in range(2, 32):
            town.write_heartbeat(count=count)
            await trio.sleep(1)
        assert query_times[5:] == [392, 402, 412]
