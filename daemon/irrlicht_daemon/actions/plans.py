"""Turns an action request into an exact plan, or raises RpcError with the reason for refusal."""

import json
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, assert_never

from irrlicht_daemon.actions import effects
from irrlicht_daemon.actions.limits import METHOD_DESCRIPTIONS, LimitManager
from irrlicht_daemon.actions.pauses import PauseEntry, PauseManager
from irrlicht_daemon.actions.undo import Undo, build_restart_command
from irrlicht_daemon.config import Config
from irrlicht_daemon.config.live import LiveConfig
from irrlicht_daemon.core.process import SHELLS
from irrlicht_daemon.core.text import format_count, format_session_name, format_size, join_names
from irrlicht_daemon.guardian.rules import stop_safety
from irrlicht_daemon.guardian.rules.growth_attribution import format_process_label
from irrlicht_daemon.guardian.rules.leftovers import find_leftover_roots
from irrlicht_daemon.guardian.rules.process_tree import Process, ProcessTree, is_protected
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.controls import scopes
from irrlicht_ipc.formatting import parse_size
from irrlicht_ipc.models.actions import ActionRequest, Proposer
from irrlicht_ipc.protocol import ErrorCode, RpcError
from irrlicht_ipc.reasons import Reason
from irrlicht_ipc.redaction import redact, redact_arguments, redact_json, redact_urls


class PlanContext(NamedTuple):
    """The state from which a plan is built."""

    process_tree: ProcessTree
    sessions: Sessions
    settings: LiveConfig
    now: float
    pauses: PauseManager
    limits: LimitManager


@dataclass(frozen=True)
class Plan:
    """What an action will do. It stops `targets`, unless `perform` or `pause_subject` is set."""

    preview: str
    roots: Sequence[Process] = ()
    targets: Sequence[Process] = ()
    """The roots and the descendants that are signaled with them, parents first."""
    named_role: str | None = None
    """The essential role of a root that the user named explicitly."""
    includes_new_children: bool = True
    """Whether processes that the targets start before the confirmation are included."""
    perform: Callable[[], Awaitable[tuple[bool, str]]] | None = None
    """Executes a plan that neither stops nor pauses its targets."""
    pause_subject: str | None = None
    """For a plan that pauses its targets: their description."""
    extra_warnings: Sequence[str] = ()
    undo: Undo | None = None

    @property
    def frees_bytes(self) -> int:
        is_stop = not self.perform and not self.pause_subject
        return sum(process.memory_bytes for process in self.targets) if is_stop else 0

    def compute_stop_scope(
        self, process_tree: ProcessTree, roots: Iterable[Process]
    ) -> stop_safety.StopScope:
        """Return what stopping `roots` would signal now.

        A root counts as named only if its role is unchanged: a shell may have become an agent since
        the preview.
        """
        named = all(stop_safety.get_essential_role(root) == self.named_role for root in self.roots)
        return stop_safety.compute_stop_scope(
            process_tree, roots, named=named and self.named_role is not None
        )


def build_plan(context: PlanContext, request: ActionRequest, proposer: Proposer) -> Plan:
    """Return the plan for `request` by `proposer`. Raise RpcError if it is refused."""
    match request.kind:
        case "stop_process":
            return _plan_stop_process(context, request, named=proposer == "user")
        case "stop_children":
            return _plan_stop_children(context, request)
        case "pause_process":
            return _plan_pause(context, request)
        case "unpause_process":
            return _plan_unpause(context, request)
        case "stop_paused":
            return _plan_stop_paused(context, request)
        case "clean_leftovers":
            return _plan_clean_leftovers(context, request)
        case "close_session":
            return _plan_close_session(context, request)
        case "limit_session":
            return _plan_limit_session(context, request)
        case "change_setting":
            return _plan_change_setting(context, request)
        case "remedy":
            return _plan_remedy(context, request)
        case _:
            assert_never(request.kind)


def list_warnings(config: Config, action_plan: Plan) -> list[str]:
    """Return the warnings to show with the preview of `action_plan`."""
    targets = () if action_plan.perform else action_plan.targets
    risk = "it will not respond" if action_plan.pause_subject else "it may hold unsaved work"
    agents = {process.origin.label for process in targets if process.is_agent and process.origin}
    protected_names = {
        process.name
        for process in targets
        if is_protected(process, config) and not process.is_agent
    }
    return [
        *(f"This ends the agent in {name}." for name in sorted(agents)),
        *(f"{name} is protected: {risk}." for name in sorted(protected_names)),
        *action_plan.extra_warnings,
    ]


def build_refusal(denials: Mapping[Process, str]) -> RpcError:
    """Return the error for the first of `denials`."""
    root, reason = next(iter(denials.items()))
    return RpcError(ErrorCode.REFUSED, f"{root.name} ({root.key.pid}) is off limits: {reason}")


def _plan_stop_process(context: PlanContext, request: ActionRequest, *, named: bool) -> Plan:
    root = _get_requested_process(context, request)
    tree = _collect_targets(context, [root], named=named)
    targets = tree if request.subtree else [root]
    preview = (
        f"Stop {format_process_label(root)} (pid"
        f" {root.key.pid}){_describe_descendants(targets)}{_describe_effect(targets)}"
    )
    undo = (
        _build_resume_undo(context, root.session_id)
        if root.is_agent
        else _build_restart_undo(root, tree)
    )
    return Plan(
        preview, [root], targets, stop_safety.get_essential_role(root), request.subtree, undo=undo
    )


def _plan_stop_children(context: PlanContext, request: ActionRequest) -> Plan:
    subject, roots, targets = _select_children(context, request)
    return Plan(f"Stop {subject}{_describe_effect(targets)}", roots, targets)


def _plan_pause(context: PlanContext, request: ActionRequest) -> Plan:
    if request.name is None:
        root = _get_requested_process(context, request)
        role = stop_safety.get_essential_role(root)
        if role:
            raise build_refusal({root: f"it is {role}, which is never paused"})
        tree = _collect_targets(context, [root])
        subject = format_process_label(root)
        roots = [root]
        targets = tree if request.subtree else [root]
        description = f"{subject} (pid {root.key.pid}){_describe_descendants(targets)}"
    else:
        subject, roots, targets = _select_children(context, request)
        description = subject
    if all(os_api.read_job_state(process.key.pid).is_stopped for process in targets):
        raise RpcError(ErrorCode.REFUSED, f"{subject} is paused already")
    memory_size = format_size(sum(process.memory_bytes for process in targets))
    agent_text = (
        " The agent keeps running, and may wait for it." if _is_in_live_session(targets) else ""
    )
    shell_names = {
        root.parent.name for root in roots if root.parent and _is_foreground_job(root, root.parent)
    }
    return Plan(
        (
            f"Pause {description}. It keeps its work and its {memory_size}"
            f" until you continue or stop it.{agent_text}"
        ),
        roots,
        targets,
        includes_new_children=request.subtree or request.name is not None,
        pause_subject=subject,
        extra_warnings=[
            f"{shell} will see its job stop and move on; `fg` there gives it the terminal back."
            for shell in shell_names
        ],
    )


def _is_foreground_job(process: Process, parent: Process) -> bool:
    pid = process.key.pid
    is_job = parent.program in SHELLS and os_api.is_job_of(pid, parent.key.pid)
    return is_job and os_api.read_job_state(pid).is_in_foreground


def _plan_unpause(context: PlanContext, request: ActionRequest) -> Plan:
    subject, members = _find_paused(context, request)
    perform = partial(context.pauses.unpause, [process.key for process in members])
    cautions = [
        f"Its session is over its limit of {format_size(limit.limit_bytes)}:"
        " it will be paused again if it"
        " grows. `irrlicht limit` raises the limit."
        for agent, limit in context.limits.get_active_limits().items()
        if limit.session_id == members[0].session_id
        and context.limits.get_used_bytes(agent) > limit.limit_bytes
    ]
    return Plan(f"Let {subject} go on.", targets=members, perform=perform, extra_warnings=cautions)


def _plan_stop_paused(context: PlanContext, request: ActionRequest) -> Plan:
    subject, members = _find_paused(context, request)
    paused = set(members)
    roots = [process for process in members if paused.isdisjoint(process.iter_ancestors())]
    targets = _collect_targets(context, roots)
    undo = _build_restart_undo(roots[0], targets) if len(roots) == 1 else None
    return Plan(f"Stop the paused {subject}{_describe_effect(targets)}", roots, targets, undo=undo)


def _find_paused(context: PlanContext, request: ActionRequest) -> tuple[str, list[Process]]:
    """Return the subject and all members of each pause that intersects the requested subtree.

    Processes that were paused together continue together, or a parent would wait for its child.
    """
    root = _get_requested_process(context, request)
    subtree_keys = {process.key for process in context.process_tree.list_subtree(root)}

    def is_match(entry: PauseEntry) -> bool:
        names = (process.name for process in context.pauses.list_members(entry))
        return not subtree_keys.isdisjoint(entry.keys) and request.name in (None, *names)

    entries = list(filter(is_match, context.pauses.entries))
    if not entries:
        message = f"Irrlicht has not paused {root.name} ({root.key.pid}), or anything under it"
        raise RpcError(ErrorCode.NOT_FOUND, message)
    members = [process for entry in entries for process in context.pauses.list_members(entry)]
    return join_names([entry.subject for entry in entries]), members


def _select_children(
    context: PlanContext, request: ActionRequest
) -> tuple[str, list[Process], list[Process]]:
    """Return `(description, roots, targets)` for the children that `request` selects."""
    parent = _get_requested_process(context, request)
    excluded_pids = request.value or []
    if not isinstance(excluded_pids, list) or not all(
        isinstance(pid, int) for pid in excluded_pids
    ):
        raise RpcError(ErrorCode.INVALID_PARAMS, "`value` must be a list of the pids to exclude")
    children = stop_safety.find_children_by_name(
        context.process_tree, parent, request.name, excluded_pids
    )
    if not children:
        raise RpcError(ErrorCode.NOT_FOUND, f"{parent.name} has no child named {request.name!r}")
    targets = _collect_targets(context, children)
    roots = [process for process in targets if process.parent is parent]
    return f"{len(roots)} {request.name} under {format_process_label(parent)}", roots, targets


def _plan_clean_leftovers(context: PlanContext, request: ActionRequest) -> Plan:
    roots = [
        root
        for root in find_leftover_roots(context.process_tree, context.now)
        if not root.kept
        and request.pid in (None, root.key.pid)
        and request.pid_birth in (None, root.key.start_time)
        and request.session_id in (None, root.session_id)
    ]
    if not roots:
        raise RpcError(
            ErrorCode.NOT_FOUND, "no leftover matches the request; it may have exited or been kept"
        )
    targets = _collect_targets(context, roots)
    subject = (
        format_process_label(roots[0]) if len(roots) == 1 else format_count(len(roots), "leftover")
    )
    undo = _build_restart_undo(roots[0], targets) if len(roots) == 1 else None
    return Plan(f"Stop {subject}{_describe_effect(targets)}", roots, targets, undo=undo)


def _plan_close_session(context: PlanContext, request: ActionRequest) -> Plan:
    session = context.sessions.get(request.session_id or "")
    agent = context.process_tree.processes.get(session.pid or 0) if session else None
    if not session or not agent or not agent.is_agent or session.reason == Reason.EXITED:
        raise RpcError(ErrorCode.NOT_FOUND, "`session_id` must name a session with a running agent")
    name = format_session_name(session)
    if session.state == "working":
        raise RpcError(ErrorCode.REFUSED, f"{name} is working; let it finish first")
    if context.sessions.get_proven_process(session.session_id) != agent.key:
        raise RpcError(
            ErrorCode.REFUSED,
            (
                f"cannot close the session in {name}: pid {agent.key.pid}"
                " is unverified; quit the agent in its terminal"
            ),
        )
    targets = _collect_targets(context, [agent], named=True)
    undo = _build_resume_undo(context, session.session_id)
    preview = f"Close the session in {name}{_describe_effect(targets)}"
    return Plan(preview, [agent], targets, stop_safety.get_essential_role(agent), undo=undo)


def _plan_limit_session(context: PlanContext, request: ActionRequest) -> Plan:
    session = context.sessions.find(request.session_id or "")
    limits = context.limits
    session_id = session.session_id
    name = format_session_name(session)
    try:
        limit_bytes = None if request.value == "none" else parse_size(str(request.value))
    except ValueError as error:
        raise RpcError(ErrorCode.INVALID_PARAMS, f'{error}, or "none"') from error
    agent = context.sessions.get_process(session_id)
    if not agent:
        raise RpcError(
            ErrorCode.NOT_FOUND, f"the session in {name} has no dedicated agent process to limit"
        )
    # Removing a limit needs no proof, since it cannot harm an unrelated process.
    if limit_bytes and context.sessions.get_proven_process(session_id) != agent:
        message = f"cannot limit the session in {name}: pid {agent.pid} is unverified"
        raise RpcError(ErrorCode.REFUSED, message)

    async def apply_limit() -> tuple[bool, str]:
        if context.sessions.get_process(session_id) != agent:
            raise RpcError(ErrorCode.REFUSED, "the session has ended, or moved to another process")
        return await limits.set_limit(agent, limit_bytes)

    if limit_bytes is None:
        return Plan(f"Leave the session in {name} with no memory limit.", perform=apply_limit)
    used_bytes = limits.get_used_bytes(agent)
    method = METHOD_DESCRIPTIONS["scope" if scopes.can_enter_scope(agent) else "watch"]
    over_limit_warnings = ["It is over that already, so whatever grows in it next is paused."]
    return Plan(
        f"Limit the session in {name} to {format_size(limit_bytes)};"
        f" it holds {format_size(used_bytes)}. {method}"
        " The agent keeps running.",
        perform=apply_limit,
        extra_warnings=over_limit_warnings if used_bytes > limit_bytes else (),
    )


def _plan_remedy(context: PlanContext, request: ActionRequest) -> Plan:
    remedy = context.settings.current.remedies.get(request.name or "")
    if not remedy:
        known_names = ", ".join(context.settings.current.remedies) or "none"
        raise RpcError(
            ErrorCode.NOT_FOUND, f"no remedy {request.name!r}; the config has: {known_names}"
        )
    command = shlex.join(redact_arguments(remedy.command))
    preview = f"Run `{command}`. {redact(remedy.description)}".strip()
    perform = partial(effects.run_remedy, remedy.command)
    return Plan(preview, perform=perform, undo=Undo.from_command(remedy.undo))


def redact_value(request: ActionRequest) -> object:
    """Return `request.value` without secrets.

    Any key that contains "push" is treated as holding push addresses, since it may be misspelled.
    """
    if "push" in (request.name or ""):
        return _strip_addresses(request.value)
    return redact_json(request.value)


def _strip_addresses(value: object) -> object:
    match value:
        case str():
            return redact_urls(value.replace('"', ""))
        case list():
            return list(map(_strip_addresses, value))
        case dict():
            return {redact_urls(key): _strip_addresses(item) for key, item in value.items()}
    return value


def _plan_change_setting(context: PlanContext, request: ActionRequest) -> Plan:
    settings = context.settings
    key = request.name or ""
    value = request.value

    async def apply_change() -> tuple[bool, str]:
        settings.set_setting(key, value)
        return True, f"{key} is changed."

    settings.validate_setting(key, value)
    value_text = (
        "its default" if value is None else json.dumps(redact_value(request), ensure_ascii=False)
    )
    return Plan(f"Set {key} to {value_text} in {settings.path}.", perform=apply_change)


def _get_requested_process(context: PlanContext, request: ActionRequest) -> Process:
    if request.pid is None:
        raise RpcError(ErrorCode.INVALID_PARAMS, f"{request.kind} needs a `pid`")
    process = context.process_tree.processes.get(request.pid)
    if not process or request.pid_birth not in (None, process.key.start_time):
        raise RpcError(ErrorCode.NOT_FOUND, f"process {request.pid} no longer runs")
    return process


def _collect_targets(
    context: PlanContext, roots: list[Process], *, named: bool = False
) -> list[Process]:
    """Return what stopping `roots` would signal. Raise RpcError if every root is refused."""
    targets, denials = stop_safety.compute_stop_scope(context.process_tree, roots, named=named)
    if not targets:
        raise build_refusal(denials)
    return targets


def _describe_descendants(targets: list[Process]) -> str:
    return f" and {format_count(len(targets) - 1, 'process')} under it" if len(targets) > 1 else ""


def _is_in_live_session(targets: list[Process]) -> bool:
    return any(process.origin and not process.origin.ended_at for process in targets)


def _describe_effect(targets: list[Process]) -> str:
    agent_survives = _is_in_live_session(targets) and not any(
        process.is_agent for process in targets
    )
    freed_size = format_size(sum(process.memory_bytes for process in targets))
    return f", freeing about {freed_size}.{' The agent keeps running.' if agent_survives else ''}"


def _build_restart_undo(root: Process, tree: Sequence[Process]) -> Undo | None:
    return build_restart_command(
        root.key.pid, [process.key.pid for process in tree if process.parent is root]
    )


def _build_resume_undo(context: PlanContext, session_id: str | None) -> Undo | None:
    """Return the command that resumes `session_id`.

    Return None if its process is unproven, since that could resume a session that is still running.
    """
    is_proven = session_id and context.sessions.get_proven_process(session_id)
    resumption = (
        context.sessions.get_resume_command(session_id) if session_id and is_proven else None
    )
    return Undo.from_command(resumption and resumption.command)
