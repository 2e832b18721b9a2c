"""Serves the `recovery.*` methods, which list, resume and dismiss lost sessions."""

import trio

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.incidents.recorder import IncidentRecorder
from irrlicht_daemon.incidents.recovery import reopening
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.system import os_api
from irrlicht_daemon.system.opener import LaunchError
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Params
from irrlicht_ipc.models.incidents import (
    ForgetLostParams,
    LostList,
    Reopened,
    ReopenedList,
    Resumable,
    ResumeParams,
)
from irrlicht_ipc.protocol import ErrorCode, RpcError

AUDIT_KIND = "resume"
MAX_ID_CHARS = 128
NOT_FOUND_STATUS = 127


def _list_unique_ids(params: ResumeParams) -> list[str]:
    return list(dict.fromkeys(session_id[:MAX_ID_CHARS] for session_id in params.session_ids))


def register_methods(
    app: App, proposals: ProposalManager, recorder: IncidentRecorder, lookup: LookupMethods
) -> None:
    lost_sessions = recorder.lost_sessions
    window_lock = trio.Lock()

    async def list_sessions(_: Params, __: Caller) -> LostList:
        await recorder.wait_until_recovered()
        return LostList(sessions=lost_sessions.list_resumable())

    async def dismiss_sessions(params: ForgetLostParams, caller: Caller) -> LostList:
        lost_ids = {
            session.session_id for session in (await list_sessions(params, caller)).sessions
        }
        unknown_ids = set(params.session_ids) - lost_ids
        if unknown_ids:
            raise RpcError(ErrorCode.NOT_FOUND, f"no lost session {min(unknown_ids)[:80]!r}")
        lost_sessions.remove(params.session_ids)
        return await list_sessions(params, caller)

    async def audit_denial(params: ResumeParams, caller: Caller, reason: str) -> None:
        context = {"session_ids": _list_unique_ids(params)}
        await proposals.write_audit_entry(AUDIT_KIND, "refused", caller.name, reason, context)

    async def resume_sessions(params: ResumeParams, caller: Caller) -> ReopenedList:
        session_ids = _list_unique_ids(params)
        caller_context = os_api.read_context(caller.peer.pid)
        deadline = trio.current_time() + params.wait_s
        env = caller_context.env if caller_context else {}
        caller_name = caller.name
        await recorder.wait_until_recovered()
        outcomes: dict[str, Reopened] = {}

        async def resume_one(session_id: str) -> None:
            ok, message = await reopen_session(session_id, params, env, caller_name, deadline)
            outcomes[session_id] = Reopened(session_id=session_id, ok=ok, message=message)

        with trio.CancelScope(shield=True):  # a client's disconnect must not abort a launch
            async with trio.open_nursery() as nursery:
                for session_id in session_ids:
                    nursery.start_soon(resume_one, session_id)
        return ReopenedList(sessions=[outcomes[session_id] for session_id in session_ids])

    async def reopen_session(
        session_id: str,
        params: ResumeParams,
        env: dict[str, str],
        caller_name: str,
        deadline: float,
    ) -> tuple[bool, str]:
        lost_session = next(
            (s for s in lost_sessions.list_resumable() if s.session_id == session_id), None
        )
        try:
            session = lost_session or await _find_past_session(lookup, session_id)
        except RpcError as error:  # an ambiguous prefix
            return False, f"{error}."
        if not session:
            return False, "No such session has left a transcript."
        session_id = session.session_id
        if lost_sessions.is_starting(
            session_id
        ):  # or a double click would start two agents on one transcript
            return False, "It is starting already." if lost_session else "It is running already."
        context = {"session_id": session_id, "command": session.command}
        ok = False
        message = "Its window did not start it in time."
        output_tail = ""
        try:
            with lost_sessions.track_launch(session_id) as launch:
                await proposals.write_audit_entry(
                    AUDIT_KIND, "confirmed", caller_name, f"Run `{session.command}`.", context
                )
                with trio.move_on_at(deadline) as deadline_scope:
                    async with window_lock:  # the first one makes the tmux session
                        window = await reopening.open_window(
                            session, launch, params.where, env, app.config.ui.terminal
                        )
                    ok = await lost_sessions.wait_for_startup(session_id, launch)
                    if ok:
                        message = f"Reopened {window.location_text}"
                    else:
                        message = (
                            f"{_describe_startup_failure(launch.read_exit_status())}"
                            f" See it {window.location_text}"
                        )
                        output_tail = await window.read_output_tail()
                if deadline_scope.cancelled_caught and not launch.cancel() and launch.is_running():
                    message = "It is still starting, and stays on the list until it is up."
        except LaunchError as error:
            message = str(error)
        except OSError as error:
            message = f"Cannot write {error.filename}: {error.strerror}."
        await proposals.write_audit_entry(
            AUDIT_KIND, "done" if ok else "failed", caller_name, message, context
        )
        return ok, f"“{output_tail}” {message}" if output_tail else message

    app.rpc.serve(protocol.RECOVERY_LIST, list_sessions)
    app.rpc.serve(protocol.RECOVERY_RESUME, resume_sessions, audit_denial=audit_denial)
    app.rpc.serve(protocol.RECOVERY_FORGET, dismiss_sessions)
    app.rpc.save_before_reply(recorder.record, protocol.RECOVERY_FORGET)


async def _find_past_session(lookup: LookupMethods, session_id: str) -> Resumable | None:
    past_session = await lookup.find_past_session(session_id)
    if not past_session or not past_session.resumption:
        return None
    return Resumable(
        session_id=past_session.session_id,
        adapter=past_session.adapter,
        project=past_session.project,
        branch=None,
        title=past_session.title,
        state="finished",
        cwd=past_session.resumption.directory,
        command=past_session.resumption.command,
        last_seen_at=past_session.written_at,
    )


def _describe_startup_failure(status: int | None) -> str:
    if status is None:
        return "It was ended as it started."
    if status == NOT_FOUND_STATUS:
        return "Your shell did not find the agent."
    return f"The agent ended with status {status} as it started."
