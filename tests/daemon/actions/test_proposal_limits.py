"""An agent's proposals never block the user or the guardian."""

import os

import pytest
import trio

from irrlicht_daemon.actions.limits import LimitManager
from irrlicht_daemon.actions.pauses import PauseManager
from irrlicht_daemon.actions.proposals import MAX_OPEN, ActionBackends, ProposalManager
from irrlicht_ipc.models.actions import ActionRequest
from irrlicht_ipc.protocol import ErrorCode, RpcError
from support.components import Components

REQUEST = ActionRequest(kind="change_setting", name="thresholds.memory_warning", value=70)
SCAN_DURATION_S = 1


@pytest.fixture
def proposals(tmp_path, monkeypatch):
    """A proposal manager whose process scans are serialized, like the sampler's."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    parts, scan_lock = Components(directory=tmp_path), trio.Lock()

    async def scan_processes():
        async with scan_lock:
            await trio.sleep(SCAN_DURATION_S)

    pauses = PauseManager(parts.app, parts.guardian.process_tree, None)
    limits = LimitManager(parts.app, parts.sessions, parts.guardian, None)
    means = ActionBackends(scan_processes, lambda: None, pauses, limits)
    return ProposalManager(parts.app, parts.sessions, parts.guardian, means)


async def test_limit_is_per_proposer(proposals, autojump_clock):
    for _ in range(MAX_OPEN):
        await proposals.propose(REQUEST, "agent")
    with pytest.raises(RpcError) as caught:
        await proposals.propose(REQUEST, "agent")
    assert caught.value.code == ErrorCode.LIMIT_REACHED
    for proposer in ("user", "guardian", "advisor"):
        assert (await proposals.propose(REQUEST, proposer)).status == "proposed"


async def test_flood_does_not_delay_user(proposals, autojump_clock):
    async with trio.open_nursery() as nursery:
        for _ in range(MAX_OPEN):
            nursery.start_soon(proposals.propose, REQUEST, "agent")
        await trio.sleep(SCAN_DURATION_S / 2)
        await proposals.propose(REQUEST, "user")
        assert len(proposals.list_open_actions()) <= 3
        nursery.cancel_scope.cancel()
