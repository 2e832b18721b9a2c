import sys
from itertools import pairwise

import pytest
import trio

from irrlicht_daemon.incidents.archive import store_incident
from irrlicht_daemon.integrations.graphiti import client, outbox, service
from irrlicht_daemon.integrations.graphiti.client import DeliveryError
from support.components import Components
from support.sandbox import wait_until, wait_until_async
from support.stored_incidents import make_audit_entry, make_incident


class Harness:
    def __init__(self, sandbox, archive, url, caplog):
        self.parts = Components(directory=sandbox.paths.state)
        self.archive = archive
        self.url = url
        self.file = sandbox.paths.state / "graphiti/queue.json"
        self.log = caplog
        sandbox.paths.state.mkdir(parents=True, exist_ok=True)

    async def set_enabled(self, enabled):
        self.parts.configure(graphiti={"enabled": enabled, "url": self.url, "interface": "rest"})
        await wait_until_async(lambda: self.file.exists() == enabled)

    async def add_incident(self, *arguments, **fields):
        await store_incident(self.parts.app.bus, self.archive, make_incident(*arguments, **fields))

    async def wait_for_log(self, text):
        await wait_until_async(lambda: text in self.log.text)


def list_episode_names(graphiti):
    return [" ".join(episode["name"].split()[1:4]) for episode in graphiti.episodes]


@pytest.fixture
async def harness(sandbox, archive, graphiti, nursery, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "INITIAL_RETRY_DELAY_S", 0.01)
    monkeypatch.setattr(outbox, "MAX_RETRY_DELAY_S", 0.02)
    harness = Harness(sandbox, archive, graphiti.url, caplog)
    service.start(harness.parts.app, archive)
    nursery.start_soon(harness.parts.app.tasks["graphiti"])
    return harness


async def test_ended_incident_is_sent_once(harness, graphiti):
    await harness.set_enabled(True)
    await harness.add_incident("a", ended_at=None)
    await harness.add_incident("b", actions=[make_audit_entry("proposed")])
    await harness.add_incident(
        "b", actions=[make_audit_entry("proposed"), make_audit_entry("done")], seen=False
    )
    await wait_until_async(lambda: len(graphiti.episodes) == 3)
    await harness.add_incident("a")
    await wait_until_async(lambda: len(graphiti.episodes) == 4)
    assert list_episode_names(graphiti) == [
        "alert b",
        "audit b proposed",
        "audit b done",
        "alert a",
    ]
    assert harness.log.messages == []


async def test_incidents_while_disabled_are_not_sent(harness, graphiti):
    await harness.add_incident("before")
    graphiti.status = 503
    await harness.set_enabled(True)
    await harness.add_incident("waiting")
    await harness.wait_for_log("1 episode not sent: the server returned status 503")
    await harness.set_enabled(False)
    assert [source.problem for source in harness.parts.app.supervisor.list_health()] == [None]
    await harness.add_incident("between")
    await harness.set_enabled(True)
    await harness.add_incident("after")
    graphiti.status = None
    await wait_until_async(lambda: "alert after" in list_episode_names(graphiti))
    assert list_episode_names(graphiti)[-1:] == ["alert after"]
    assert not {"alert before", "alert between"} & set(list_episode_names(graphiti))


async def test_rejected_episode_is_requeued_then_dropped(harness, graphiti):
    await harness.set_enabled(True)
    await harness.add_incident("bad", conclusion="invalid-content")
    await harness.add_incident("good")
    await harness.wait_for_log("bad was rejected 5 times")
    await wait_until_async(lambda: list_episode_names(graphiti) == ["alert good"])
    assert len(graphiti.requests) == 6


async def test_backoff_doubles_and_resets(harness, monkeypatch, autojump_clock):
    monkeypatch.undo()
    attempt_times = []
    done = trio.Event()

    async def fake_send(*_):
        attempt_times.append(trio.current_time())
        if len(attempt_times) == 14:
            done.set()
        elif len(attempt_times) != 12:
            raise DeliveryError("down")

    monkeypatch.setattr(client, "send_episode", fake_send)
    await harness.set_enabled(True)
    await harness.add_incident(actions=[make_audit_entry("done")])
    await done.wait()
    delays_s = [round(later - earlier) for earlier, later in pairwise(attempt_times)]
    assert delays_s == [5, 10, 20, 40, 80, 160, 320, 640, 900, 900, 900, 0, 5]


def test_full_queue_drops_oldest(sandbox, archive, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUE_SIZE", 2)
    for started_at, name in enumerate("abc"):
        archive.put(make_incident(name, started_at=started_at))
    for expected_message in ("the queue was full, and lost its oldest 1 episode", None):
        queue = outbox.Outbox(sandbox.root / "queue.json", archive, 0)
        queue.open()
        assert (len(queue), queue.peek().name, queue.drop_message) == (
            2,
            "Irrlicht alert b",
            expected_message,
        )

    (sandbox.paths.state / "incidents/b.json").unlink()
    assert queue.peek().name == "Irrlicht alert c"
    assert "b left the archive" in queue.drop_message


@pytest.mark.parametrize("content", ['{"since": 1, "wait', '{"since": "soon"}'])
def test_corrupt_queue_is_quarantined(sandbox, archive, content):
    path = sandbox.root / "queue.json"
    path.write_text(content)
    queue = outbox.Outbox(path, archive, 0)
    queue.open()
    (quarantined,) = sandbox.root.glob("queue.json.damaged-*")
    assert quarantined.read_text() == content
    assert quarantined.name in queue.drop_message


def test_queue_survives_kill_and_reports_health(sandbox, archive, graphiti):
    def get_health():
        return next(
            source
            for source in sandbox.call("daemon.status")["sources"]
            if source["name"] == "graphiti"
        )

    sandbox.configure(f'[graphiti]\nenabled = true\nurl = "{graphiti.url}"')
    graphiti.status = 503
    sandbox.start_daemon()
    queue = sandbox.paths.state / "graphiti/queue.json"
    wait_until(queue.exists)
    archive.put(make_incident("queued", seen=False))
    sandbox.call("incidents.seen", incident_id="queued")  # publishes IncidentUpdated
    wait_until(lambda: not get_health()["ok"])
    assert "1 episode not sent" in get_health()["problem"]
    assert queue.stat().st_mode & 0o777 == 0o600

    sandbox.kill_daemon()
    archive.put(make_incident("unannounced"))
    graphiti.status = None
    sandbox.start_daemon()
    wait_until(lambda: len(graphiti.episodes) == 2)
    assert list_episode_names(graphiti) == ["alert queued", "alert unannounced"]
    assert get_health()["ok"]


def test_graphiti_and_reports_are_imported_lazily(sandbox):
    script = "import sys, irrlicht_daemon.main; print(*sys.modules)"
    loaded = sandbox.run(sys.executable, "-c", script).stdout.split()
    matching = [name for name in loaded if ".graphiti." in name or "daemon.reports" in name]
    assert matching == ["irrlicht_daemon.integrations.graphiti.service"]
