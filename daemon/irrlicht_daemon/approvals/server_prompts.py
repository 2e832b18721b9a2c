"""Prompts that are listed by, and answered through, an agent's server."""

from collections.abc import Sequence
from functools import partial

import trio

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.agents.requests import Decision, Outcome, ServerRequest
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals import session_tasks
from irrlicht_daemon.approvals.broker import Broker, Offer
from irrlicht_daemon.approvals.prompt_conversion import build_prompt
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.rules.record_view import RecordView
from irrlicht_ipc.models.prompts import Prompt
from irrlicht_ipc.protocol import ErrorCode, RpcError

TASK_NAME = "server prompts"
RETRY_INTERVAL_S = 10
SERVER_ERRORS = OSError, EOFError, ValueError, trio.TooSlowError, trio.ClosedResourceError


async def run(app: App, sessions: Sessions, broker: Broker) -> None:
    """Offer the server requests of each waiting session, until cancelled."""
    await session_tasks.run_session_tasks(
        app.bus, sessions, _is_waiting, partial(_watch_requests, app, broker)
    )


def describe_server_error(error: BaseException) -> str:
    if isinstance(error, trio.TooSlowError):
        return "the request timed out"
    return str(error) or "the connection was closed"


def _is_waiting(record: RecordView) -> bool:
    served = record.evidence.live.get("server")
    return served is not None and served.state == "waiting"


async def _watch_requests(app: App, broker: Broker, record: RecordView) -> None:
    agent = AGENTS[record.identity.agent]
    offers: dict[str, Offer] = {}
    open_requests: dict[str, ServerRequest] = {}

    async def send(key: str, prompt: Prompt, decision: Decision) -> Outcome:
        if key not in offers or offers[key].prompt is not prompt:
            return "superseded"
        return await _send(open_requests[key], decision)

    def update_offers(requests: Sequence[ServerRequest]) -> None:
        current = {served.key: served for served in requests}
        for key, previous in open_requests.items():
            if key not in current or current[key].request != previous.request:
                broker.remove_offer(offers.pop(key).prompt)
        open_requests.clear()
        open_requests.update(current)
        for key, served in current.items():
            app.supervisor.set_error(TASK_NAME, None)
            if key not in offers:
                prompt = build_prompt(served.request, record.identity, app.clock())
                request_key = f"server:{record.id}:{key}"
                offers[key] = Offer(
                    request_key,
                    prompt,
                    partial(send, key, prompt),
                    served.takes_message,
                    served.request.also_denied,
                )
                broker.add_offer(offers[key])

    while agent.server and record.server:
        try:
            await agent.server.watch_requests(record.server, record.id, update_offers)
        except SERVER_ERRORS as error:
            app.supervisor.set_error(
                TASK_NAME, f"{agent.label}'s server: {describe_server_error(error)}"
            )
        finally:
            update_offers(())
        await trio.sleep(RETRY_INTERVAL_S)


async def _send(served: ServerRequest, decision: Decision) -> Outcome:
    try:
        return await served.answer(decision)
    except ConnectionRefusedError as error:
        raise RpcError(
            ErrorCode.FAILED, f"the agent's server: {describe_server_error(error)}"
        ) from error
    except SERVER_ERRORS:
        return "unconfirmed"
