import re
import socket

import pytest
import trio

from irrlicht_daemon.config.schema import Graphiti
from irrlicht_daemon.integrations.graphiti import client
from irrlicht_daemon.integrations.graphiti.client import DeliveryError, send_episode
from irrlicht_daemon.integrations.graphiti.episodes import MAX_BODY_CHARS, Episode, build_episodes
from support.sandbox import WAIT_TIMEOUT_S
from support.stored_incidents import make_audit_entry, make_incident, make_session

EPISODE = Episode("one", 'It "grew" ü', "test", "2025-01-15T10:30:00+00:00")


@pytest.mark.parametrize(("path", "streams"), [("", True), ("/mcp/", False)])
async def test_mcp_delivery(graphiti, path, streams):
    graphiti.streams = streams
    await send_episode(Graphiti(url=graphiti.url + path, group_id="mine"), EPISODE)
    assert graphiti.episodes == [
        {"name": "one", "episode_body": EPISODE.body, "source": "text", "group_id": "mine"}
        | {"source_description": "test", "reference_time": EPISODE.time}
    ]
    assert graphiti.requests[-1]["MCP-Protocol-Version"] == "2025-03-26"
    assert graphiti.sessions == set()


async def test_rest_delivery_with_credentials(graphiti, caplog):
    caplog.set_level("INFO")
    url = graphiti.url.replace("//", "//me:p%40ss@")
    await send_episode(Graphiti(url=url, interface="rest"), EPISODE)
    assert graphiti.episodes == [
        {"name": "one", "content": EPISODE.body, "role_type": "system", "role": "Irrlicht"}
        | {"timestamp": EPISODE.time, "source_description": "test", "group_id": "irrlicht"}
    ]
    assert graphiti.requests[0]["Authorization"] == "Basic bWU6cEBzcw=="
    assert caplog.text == ""


@pytest.mark.parametrize(
    ("result", "expected_error"),
    [
        ({"content": [{"text": '{"error": "Services not initialized"}'}]}, "not initialized"),
        ({"content": [{"text": "Unknown tool"}], "isError": True}, "Unknown tool"),
        ({"content": 7}, "invalid response"),
    ],
)
async def test_tool_error_fails_delivery(graphiti, result, expected_error):
    graphiti.tool_result = result
    with pytest.raises(DeliveryError, match=expected_error):
        await send_episode(Graphiti(url=graphiti.url), EPISODE)
    assert graphiti.sessions == set()


@pytest.mark.parametrize("interface", ["mcp", "rest"])
@pytest.mark.parametrize(
    ("status", "expected_error"), [(200, "invalid response"), (404, "graphiti.interface")]
)
async def test_other_server_type_is_rejected(graphiti, interface, status, expected_error):
    graphiti.status = status
    with pytest.raises(DeliveryError, match=expected_error):
        await send_episode(Graphiti(url=graphiti.url, interface=interface), EPISODE)


async def test_bad_url_error_omits_password():
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        for authority in (
            f"127.0.0.1:{unlistening_socket.getsockname()[1]}",
            "127.0.0.1:port",
            "127.0.0.1:99999",
            "[::1",
        ):
            with pytest.raises(DeliveryError) as error_info:
                await send_episode(Graphiti(url=f"http://me:hunter2@{authority}"), EPISODE)
            assert "hunter2" not in str(error_info.value)
            assert re.search("refused|not a valid URL", str(error_info.value))


async def test_endless_response_times_out(graphiti, monkeypatch):
    monkeypatch.setattr(client, "TIMEOUT_S", 0.5)
    graphiti.never_finishes = True
    with pytest.raises(DeliveryError, match="no response within"):
        await send_episode(Graphiti(url=graphiti.url), EPISODE)
    assert await trio.to_thread.run_sync(graphiti.disconnected.wait, WAIT_TIMEOUT_S)


async def test_redirect_host_and_proxy_are_ignored(graphiti, monkeypatch):
    with socket.socket() as other:
        other.bind(("127.0.0.1", 0))
        graphiti.redirects_to = f"http://127.0.0.1:{other.getsockname()[1]}"
        monkeypatch.setenv("ALL_PROXY", graphiti.redirects_to)
        await send_episode(Graphiti(url=graphiti.url), EPISODE)
    assert len(graphiti.episodes) == 1


@pytest.mark.parametrize("streams", [True, False])
async def test_response_size_is_limited(graphiti, streams):
    graphiti.streams = streams
    graphiti.tool_result = {"content": [{"text": "x" * client.MAX_RESPONSE_BYTES}]}
    with pytest.raises(DeliveryError, match="invalid response"):
        await send_episode(Graphiti(url=graphiti.url), EPISODE)


def test_episodes_omit_command_lines():
    subject = make_incident(
        sessions=[make_session()],
        culprit={"command": "prog private-argument"},
        timeline=[{"at": 0, "text": "Memory is at 90%"}] * 1000,
        actions=[make_audit_entry("done", "Ran sync", undo="prog private-argument")],
    )
    incident_episode, audit_episode = build_episodes(subject)
    assert "ghostty filled the memory" in incident_episode.body
    assert "codex session in moonshot/fix-billing" in incident_episode.body
    assert len(incident_episode.body) <= MAX_BODY_CHARS
    assert audit_episode.body.endswith("stop_process, done, by user: Ran sync")
    assert audit_episode.time == "2023-11-14T22:13:20+00:00"
    for private in ("private-argument", "merger"):
        assert private not in incident_episode.body + audit_episode.body
