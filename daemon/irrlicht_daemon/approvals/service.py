"""Starts the sources of prompts, and serves the methods that answer an agent."""

from functools import partial

from irrlicht_daemon.app import App
from irrlicht_daemon.approvals import server_prompts
from irrlicht_daemon.approvals.broker import Broker, PromptsUpdated
from irrlicht_daemon.approvals.dialog_prompts import DialogPrompts
from irrlicht_daemon.approvals.hook_prompts import HookPrompts
from irrlicht_daemon.approvals.replies import Replies
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.rules.inputs import DialogChecked
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.prompts import PromptAnswer, PromptOutcome, PromptRequest
from irrlicht_ipc.models.sessions import Replied, ReplyParams


def start(app: App, tracker: Tracker) -> Broker:
    def report_reason(session_id: str, reason: str | None) -> None:
        tracker.apply(DialogChecked(session_id, reason))

    sessions, broker = tracker.sessions, Broker(app)
    hooks, replies = HookPrompts(app, sessions, broker), Replies(app, sessions)
    app.tasks |= {
        server_prompts.TASK_NAME: partial(server_prompts.run, app, sessions, broker),
        "dialogs": DialogPrompts(app, sessions, broker, report_reason).run,
    }

    async def wait_for_answer(request: PromptRequest, caller: Caller) -> PromptOutcome:
        return PromptOutcome(decision=await hooks.wait_for_decision(request, caller.disconnected))

    async def answer_prompt(params: PromptAnswer, caller: Caller) -> Done:
        await broker.answer_prompt(params, caller.name)
        return Done()

    async def send_reply(params: ReplyParams, caller: Caller) -> Replied:
        return await replies.send(params, caller.name)

    async def audit_denied_answer(params: PromptAnswer, caller: Caller, reason: str) -> None:
        await broker.audit_denial(params.prompt_id, caller.name, reason)

    async def audit_denied_reply(params: ReplyParams, caller: Caller, reason: str) -> None:
        await replies.audit_denial(params, caller.name, reason)

    app.rpc.serve(protocol.PROMPTS_ASK, wait_for_answer)
    app.rpc.serve(protocol.PROMPTS_LIST, lambda *_: broker.list_prompts())
    app.rpc.serve(protocol.PROMPTS_ANSWER, answer_prompt, audit_denial=audit_denied_answer)
    app.rpc.serve(protocol.SESSIONS_REPLY, send_reply, audit_denial=audit_denied_reply)
    app.rpc.forward(prompts_updated=PromptsUpdated)
    app.rpc.add_to_snapshot(prompts=lambda: broker.list_prompts().prompts)
    return broker
