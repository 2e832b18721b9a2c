"""The cost of a paid call that is interrupted mid-answer, with a real daemon and Claude's SDK."""

import psutil
import pytest

from daemon.advisor import scenarios
from irrlicht_daemon.advisor.budget import INTERRUPTED_CALL_CENTS
from irrlicht_daemon.advisor.provider_router import MAX_CENTS
from support.model_server import ModelServer, Reply
from support.sandbox import wait_until


@pytest.fixture
def worker_processes(sandbox):
    """Return the worker and its descendants, once a part of the answer has arrived."""
    with ModelServer() as model:
        scenarios.start_advisor_daemon(sandbox, model, "claude")
        model.queue(Reply("So far", hold=True))
        sandbox.call("chat.send", text="Why is it slow?")
        assert not scenarios.wait_for_last_message(sandbox, lambda message: message["text"])["done"]
        yield scenarios.list_provider_processes(sandbox)


def get_spent_cents(sandbox):
    return sandbox.call("advisor.status")["budget"]["spent_cents"]


def wait_for_end(sandbox):
    wait_until(lambda: not sandbox.call("advisor.status")["busy"], 60)


@pytest.mark.parametrize("index", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_worker_or_its_child_killed(sandbox, worker_processes, index):
    worker_processes[index].kill()
    wait_for_end(sandbox)
    assert get_spent_cents(sandbox) == INTERRUPTED_CALL_CENTS


@pytest.mark.slow
def test_call_cancelled(sandbox, worker_processes):
    sandbox.call("chat.stop")
    wait_for_end(sandbox)
    assert get_spent_cents(sandbox) == INTERRUPTED_CALL_CENTS


@pytest.mark.slow
def test_daemon_killed(sandbox, worker_processes):
    sandbox.kill_daemon()
    psutil.wait_procs(worker_processes, 10)
    sandbox.start_daemon()
    assert get_spent_cents(sandbox) == MAX_CENTS["chat"]
