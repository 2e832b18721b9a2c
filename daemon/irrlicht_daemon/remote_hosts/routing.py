"""Routes each call to the host that it concerns. Mutating calls are also audited locally."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from irrlicht_daemon.actions.buttons import IMMEDIATE_VERBS
from irrlicht_daemon.actions.plans import redact_value
from irrlicht_daemon.app import App
from irrlicht_daemon.approvals.audited_send import AuditedSend
from irrlicht_daemon.approvals.broker import build_answer_buttons, get_confirmed_event
from irrlicht_daemon.core.notification_events import BUTTON_ACTOR, Button
from irrlicht_daemon.core.text import truncate_text
from irrlicht_daemon.incidents.archive import resolve_incident_id
from irrlicht_daemon.remote_hosts import usage
from irrlicht_daemon.remote_hosts.host_client import HostClient
from irrlicht_daemon.remote_hosts.host_tagging import ID_FIELDS
from irrlicht_daemon.remote_hosts.hosts import MERGED_PARTS, Hosts
from irrlicht_daemon.remote_hosts.jump import jump_to_remote_session
from irrlicht_daemon.remote_hosts.session_ids import resolve_session_id
from irrlicht_daemon.server.access import check_caller
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.jump import JumpCycle, build_jump_warning
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.sessions.queries import Sessions, select_session
from irrlicht_ipc import protocol
from irrlicht_ipc.models.actions import ActionParams, ActionRequest
from irrlicht_ipc.models.alerts import AlertList, Notice
from irrlicht_ipc.models.base import Model, Params
from irrlicht_ipc.models.incidents import IncidentParams
from irrlicht_ipc.models.prompts import PromptAnswer, PromptRequest
from irrlicht_ipc.models.sessions import Jumped, JumpParams, ReplyParams, TailParams
from irrlicht_ipc.models.usage import UsageParams
from irrlicht_ipc.protocol import Callers, ErrorCode, Method, Notification, RpcError
from irrlicht_ipc.redaction import redact

_ERROR_EVENTS: dict[int, str] = {ErrorCode.UNCONFIRMED: "unconfirmed"}
_ANSWER_ERROR_EVENTS: dict[int, str] = {
    ErrorCode.NOT_FOUND: "superseded",
    ErrorCode.UNCONFIRMED: "unconfirmed",
    ErrorCode.REFUSED: "refused",
}
_MERGED_PARTS_BY_METHOD = {
    protocol.SUBSCRIBE.name: MERGED_PARTS,
    **{f"{part}.list": (part,) for part in MERGED_PARTS},
}


class Router:
    def __init__(self, app: App, sessions: Sessions, hosts: Hosts, lookup: LookupMethods) -> None:
        self._sessions = sessions
        self._lookup = lookup
        self._app = app
        self._hosts = hosts
        self._jump_cycle = JumpCycle(sessions)
        self.holds = hosts.is_running_remotely

    def merge_notification(self, notification: Notification) -> Notification | None:
        return self._hosts.merge_notification(notification)

    async def call(
        self,
        method: Method[Any, Any],
        params: Params,
        caller: Caller,
        own: Callable[[], Awaitable[Model]],
    ) -> Model:
        """Serve `method` on the host that `params` refers to, or else through `own`.

        The results of list methods include the items of all hosts.
        """
        clients = {} if caller.linked_from else self._hosts.clients
        host = getattr(params, "host", None)
        if host is not None and host not in clients:
            raise RpcError(ErrorCode.NOT_FOUND, f"no host {host[:80]!r}; see `irrlicht hosts list`")
        params = await self._resolve_ids(params, caller)
        if not clients:
            return await own()
        if isinstance(params, JumpParams):
            return await self._route_jump(params, caller)
        if isinstance(params, UsageParams):
            return await usage.build_combined_report(
                self._app.rpc, params, caller, list(clients.values())
            )
        if method.forwarded_callers:
            ids = (value for key, value in params if key in ID_FIELDS and value)
            client = clients.get(host or "") or self._hosts.find_client(next(ids, ""))
            if client:
                return await self._forward_call(client, method, params, caller)
        return self._merge_result(method.name, await own())

    async def jump_to_session(self, session_id: str) -> Jumped | None:
        """Jump to the remote session `session_id`. Return None if the id is local."""
        client = self._hosts.find_client(session_id)
        return await jump_to_remote_session(self._app, client, session_id) if client else None

    def build_buttons(self, notification: Notice) -> list[Button]:
        """Return the buttons for a host's `notification`.

        Only actions that a label fully describes get a button. The rest need the popover's preview.
        """
        client = self._hosts.clients.get(notification.host or "")
        if not client:
            return []
        forward = partial(self._forward_audited, client, by=BUTTON_ACTOR)

        async def propose_and_confirm(request: ActionRequest) -> None:
            action = await forward(protocol.ACTIONS_PROPOSE, request)
            if action.warnings:
                raise RpcError(ErrorCode.REFUSED, "it comes with a warning; use the popover")
            await forward(protocol.ACTIONS_CONFIRM, ActionParams(action_id=action.action_id))

        answer = partial(forward, protocol.PROMPTS_ANSWER)
        result = build_answer_buttons(notification, client.mirror.get_part("prompts"), answer)
        for request in notification.actions[:2]:
            if request.kind in IMMEDIATE_VERBS:
                key = f"{request.kind} {request.pid} {request.pid_birth}"
                result.append(
                    Button(
                        key,
                        f"{IMMEDIATE_VERBS[request.kind]} it",
                        partial(propose_and_confirm, request),
                    )
                )
        return result

    async def _resolve_ids(self, params: Params, caller: Caller) -> Params:
        """Return `params` with a full session or incident id. Raise RpcError if it is ambiguous."""
        is_local_only = caller.linked_from or not self._hosts.clients
        if isinstance(params, IncidentParams) and params.incident_id and not is_local_only:
            summaries = self._hosts.merge_items(
                "incidents", self._app.rpc.get_snapshot_field("incidents")
            )
            titles = {summary.incident_id: summary.title for summary in summaries}
            incident_id = resolve_incident_id(params.incident_id, titles)
            return params.model_copy(update={"incident_id": incident_id or params.incident_id})
        name = getattr(params, "session_id", None)
        if not name or isinstance(params, PromptRequest) or self._is_local_id(name):
            return params
        host = getattr(params, "host", None)
        listed_sessions = (
            self._sessions.list_sessions() if is_local_only else self._hosts.list_sessions()
        )
        clients = [] if is_local_only else list(self._hosts.clients.values())
        if host:
            listed_sessions = [session for session in listed_sessions if session.host == host]
            clients = [self._hosts.clients[host]]
        session_id = await resolve_session_id(
            name,
            listed_sessions,
            self._lookup,
            clients,
            accepts_past=isinstance(params, TailParams),
        )
        return params.model_copy(update={"session_id": session_id or name})

    def _is_local_id(self, name: str) -> bool:
        return self._sessions.get(name) is not None and not self._hosts.is_running_remotely(name)

    def _merge_result(self, name: str, local_result: Model) -> Model:
        parts = {
            part: self._hosts.merge_items(part, getattr(local_result, part))
            for part in _MERGED_PARTS_BY_METHOD.get(name, ())
        }
        if isinstance(local_result, AlertList):
            recent = list(local_result.recent)
            for client in self._hosts.clients.values():
                recent += client.mirror.recent_alerts
            recent.sort(key=lambda alert: -(alert.resolved_at or 0))
            parts["recent"] = recent[:30]
        return local_result.model_copy(update=parts) if parts else local_result

    async def _route_jump(self, params: JumpParams, caller: Caller) -> Model:
        if params.session_id is None:
            target = await self._jump_cycle.select_next(
                [session for session in self._hosts.list_sessions() if session.need]
            )
        else:
            target = select_session(params.session_id, self._hosts.list_sessions())
        if target and target.host:
            client = self._hosts.clients[target.host]
            await self._check_access(client, protocol.SESSIONS_JUMP, params, caller)
            jump_result = await jump_to_remote_session(
                self._app, client, target.session_id, caller.peer.pid
            )
            notification = build_jump_warning(jump_result) if params.notify else None
            if notification:
                self._app.post_notification(notification)
            return jump_result
        local_params = (
            params.model_copy(update={"session_id": target.session_id}) if target else params
        )
        return await self._app.rpc.call_local(protocol.SESSIONS_JUMP, local_params, caller)

    async def _check_access(
        self, client: HostClient, method: Method[Any, Any], params: Params, caller: Caller
    ) -> None:
        """Raise RpcError unless `caller` may call `method` on the host of `follower`."""

        async def audit_denial(reason: str) -> None:
            audited, _ = self._prepare_audit(client, method, params, caller.name)
            await audited.append_entry("refused", reason)

        allowed = method.forwarded_callers or Callers.NOBODY
        await check_caller(allowed, caller.get_denial_reason, audit_denial, client.name)

    async def _forward_call[R: Model](
        self, client: HostClient, method: Method[Any, R], params: Params, caller: Caller
    ) -> Model:
        await self._check_access(client, method, params, caller)
        if method is protocol.SESSIONS_GET:
            mirrored_session = client.mirror.sessions.get(vars(params)["session_id"])
            if mirrored_session:
                return mirrored_session
        if method.forwarded_callers is Callers.PERSON_AUDITED:
            return await self._forward_audited(client, method, params, caller.name)
        return await client.call(method, params)

    async def _forward_audited[R: Model](
        self, client: HostClient, method: Method[Any, R], params: Params, by: str
    ) -> R:
        """Forward a person's call, and audit it on this machine."""
        audited, event = self._prepare_audit(client, method, params, by)
        # A person may stop a process even if a full disk prevents the audit entry.
        requires_entry = isinstance(params, PromptAnswer | ReplyParams)
        async with audited.audit_attempt(event, requires_entry=requires_entry):
            if isinstance(params, PromptAnswer):
                return await _forward_answer(client, method, params, audited)
            result = await client.call(method, params)
            if isinstance(params, ReplyParams):
                await audited.append_entry("replied", None)
            return result

    def _prepare_audit(
        self, client: HostClient, method: Method[Any, Any], params: Params, by: str
    ) -> tuple[AuditedSend, str]:
        """Return the audit writer for a forwarded call, and the event of its first entry."""
        kind, first_event, message, subject_id = _describe_for_audit(client, method.name, params)
        message = truncate_text(redact(message))

        async def append_entry(event: str, error: str | None) -> bool:
            context = {"host": client.name, "method": method.name}
            if error is not None:
                context["reason"] = redact(error)
            return await self._app.audit.append(kind, event, by, message, context, subject_id)

        error_events = _ANSWER_ERROR_EVENTS if isinstance(params, PromptAnswer) else _ERROR_EVENTS
        return AuditedSend(append_entry, error_events), first_event


async def _forward_answer[R: Model](
    client: HostClient,
    method: Method[Any, R],
    answer: PromptAnswer,
    audited: AuditedSend,
) -> R:
    """Forward `answer`. A host on release 0.2 takes no digest and does not observe the effect."""
    prompts = client.mirror.get_part("prompts")
    is_legacy = any(
        prompt.prompt_id == answer.prompt_id and not prompt.digest for prompt in prompts
    )
    if is_legacy:
        answer = answer.model_copy(update={"digest": None})
    result = await client.call(method, answer)
    await audited.append_entry("sent" if is_legacy else get_confirmed_event(answer), None)
    return result


def _describe_for_audit(
    client: HostClient, method: str, params: Params
) -> tuple[str, str, str, str | None]:
    """Return the kind, event, message and subject id for the audit entry of a call."""
    host_prefix = f"On {client.name}:"
    match params:
        case ReplyParams(session_id=session_id, text=text):
            return "reply", "attempted", f"{host_prefix} {text}", session_id
        case PromptAnswer(prompt_id=prompt_id):
            matching_prompts = (
                prompt
                for prompt in client.mirror.get_part("prompts")
                if prompt.prompt_id == prompt_id
            )
            description = next(
                (f"{prompt.tool}: {prompt.body}" for prompt in matching_prompts), "a closed prompt"
            )
            return "prompt", "attempted", f"{host_prefix} {description}", prompt_id
        case ActionRequest(kind=kind):
            words = kind, params.pid, params.session_id, params.name, redact_value(params)
            return kind, "proposed", " ".join(map(str, filter(None, (host_prefix, *words)))), None
    action_id = vars(params)["action_id"]
    event = "confirmed" if method == protocol.ACTIONS_CONFIRM.name else "cancelled"
    action = client.mirror.actions.get(action_id)
    if action:
        return action.request.kind, event, action.preview, action_id
    return "action", event, f"{host_prefix} a proposal that is not open", action_id
