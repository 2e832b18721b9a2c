"""Start the session tracker and its collectors, and serve the socket methods about sessions."""

from functools import partial
from pathlib import Path

from irrlicht_daemon.agents.registry import AGENTS
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.collectors import checkouts, locator, terminal_poller
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs
from irrlicht_daemon.sessions.collectors.hooks import HookCollector
from irrlicht_daemon.sessions.collectors.panes import PaneMonitor
from irrlicht_daemon.sessions.collectors.process_scanner import ProcessScanner
from irrlicht_daemon.sessions.collectors.servers import ServerMonitor
from irrlicht_daemon.sessions.collectors.tailer import Tailer
from irrlicht_daemon.sessions.collectors.watcher import Watcher
from irrlicht_daemon.sessions.events import (
    SessionCreated,
    SessionDeleted,
    SessionUpdated,
    TranscriptAppended,
)
from irrlicht_daemon.sessions.jump import JumpCycle, build_jump_warning, jump_to_session
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.sessions.rules.context_share import WindowLookup
from irrlicht_daemon.sessions.rules.explanation import explain_state
from irrlicht_daemon.sessions.rules.inputs import Acknowledged, DismissalUndone
from irrlicht_daemon.sessions.session_files import SessionFiles
from irrlicht_daemon.sessions.timeline.recorder import TimelineRecorder
from irrlicht_daemon.sessions.tracker import Tracker
from irrlicht_daemon.system import opener
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.sessions import (
    AgentInfo,
    AgentList,
    Jumped,
    JumpParams,
    OpenParams,
    SessionList,
    ShownParams,
)
from irrlicht_ipc.protocol import ErrorCode, RpcError


class SessionService:
    """The components that other features and the daemon's startup need."""

    def __init__(self, app: App, get_context_window: WindowLookup) -> None:
        tracker = Tracker(app, get_context_window)
        self.tracker = tracker
        self.sessions = tracker.sessions
        self.agent_dirs = AgentDirs()
        self.scanner = ProcessScanner(tracker, self.agent_dirs)
        self.lookup = LookupMethods(app, self.sessions, self.agent_dirs)
        self._files = SessionFiles(tracker, app.paths, app.make_warning_reporter("store"))
        tailer = Tailer(
            tracker,
            self.scanner,
            lambda transcript: app.bus.publish(TranscriptAppended(transcript)),
        )
        watcher = Watcher(tracker, self.agent_dirs, self.scanner, tailer)
        hooks = HookCollector(tracker, self.scanner, app.paths.spool, self._files.flush)
        self.skipped_rows = tailer.skipped_rows
        self.last_hook_at = hooks.last_received_at
        self.apply_spool = hooks.apply_spool
        app.rpc.serve(protocol.HOOKS_DELIVER, hooks.deliver)
        app.rpc.save_before_reply(
            self._files.flush,
            protocol.SESSIONS_SEEN,
            protocol.SESSIONS_DISMISS,
            protocol.SESSIONS_UNDISMISS,
            protocol.SESSIONS_JUMP,
        )
        app.tasks |= {
            "clock": tracker.run_timer,
            "scanner": self.scanner.run,
            "watcher": watcher.run,
            "tailer": tailer.run,
            "locator": partial(locator.run, tracker, self.agent_dirs, tailer),
            "hooks": hooks.run,
            terminal_poller.TASK_NAME: terminal_poller.TerminalPoller(tracker, self.agent_dirs).run,
            "panes": PaneMonitor(tracker).run,
            "git": partial(checkouts.run, tracker),
            "store": self._files.run,
        }
        for agent in AGENTS.values():
            if agent.server:
                servers = ServerMonitor(
                    agent, agent.server, tracker, self.agent_dirs, watcher.poll_stores
                )
                app.tasks[servers.name] = servers.run

    def restore(self) -> None:
        """Load the running agents and the stored sessions. Call after all features subscribe."""
        self.scanner.run_initial_scan()
        self.tracker.apply(self._files.load())


def start(app: App, get_context_window: WindowLookup) -> SessionService:
    """Register the sessions' tasks, methods, notifications and snapshot fields with `app`."""
    service = SessionService(app, get_context_window)
    timeline = TimelineRecorder(
        service.tracker, app.paths.state / "timeline.db", app.make_warning_reporter("timeline")
    )
    app.tasks["timeline"] = timeline.run
    app.rpc.serve(protocol.SESSIONS_TIMELINE, lambda params, _: timeline.read(params.since))
    app.rpc.forward(
        session_created=SessionCreated,
        session_updated=SessionUpdated,
        session_deleted=SessionDeleted,
    )
    app.rpc.add_to_snapshot(sessions=service.sessions.list_sessions, agents=_list_agents)
    _register_methods(app, service.tracker)
    return service


def _list_agents() -> list[AgentInfo]:
    return [
        AgentInfo(
            name=agent.name,
            label=agent.label,
            program=agent.program,
            folder=f"~/{agent.home_directory}",
        )
        for agent in AGENTS.values()
    ]


def _register_methods(app: App, tracker: Tracker) -> None:
    sessions = tracker.sessions
    jump_cycle = JumpCycle(sessions)

    def handle_seen(params: ShownParams, _: Caller) -> Done:
        session = sessions.find_unchanged(params)
        tracker.apply(Acknowledged(session.session_id, session.state_since))
        return Done()

    def handle_dismiss(params: ShownParams, _: Caller) -> Done:
        session = sessions.find_unchanged(params)
        if session.need == "blocked":
            message = (
                f"session {params.session_id!r} is blocked on your input, so it stays in the queue"
            )
            raise RpcError(ErrorCode.REFUSED, message)
        if session.state == "working" or session.parent_session_id:
            message = f"session {params.session_id!r} is not in the queue"
            raise RpcError(ErrorCode.REFUSED, message)
        dismissed_at = max(app.clock(), session.state_since)
        tracker.apply(Acknowledged(session.session_id, dismissed_at, is_dismissed=True))
        return Done()

    def handle_undismiss(params: ShownParams, _: Caller) -> Done:
        session = sessions.find_unchanged(params)
        if not session.dismissed:
            message = f"session {params.session_id!r} is not dismissed, so there is nothing to undo"
            raise RpcError(ErrorCode.REFUSED, message)
        tracker.apply(DismissalUndone(session.session_id))
        return Done()

    async def handle_open(params: OpenParams, caller: Caller) -> Done:
        session = sessions.find(params.session_id)
        ui_config = app.config.ui
        is_file = params.target == "transcript"
        path = session.transcript_path if is_file else session.cwd
        if not path or not Path(path).is_absolute() or not await run_off_loop(Path(path).exists):
            target_name = "transcript" if is_file else "directory"
            raise RpcError(ErrorCode.NOT_FOUND, f"this session has no {target_name} on disk")
        desktop = opener.Desktop.from_pid(caller.peer.pid)
        try:
            if params.target == "terminal":
                await desktop.open_terminal(path, ui_config.terminal)
            else:
                await desktop.open_in_editor(path, ui_config.editor, or_any_viewer=is_file)
        except opener.LaunchError as error:
            raise RpcError(ErrorCode.FAILED, str(error)) from error
        return Done()

    async def handle_jump(params: JumpParams, _: Caller) -> Jumped:
        if params.session_id is None:
            session = await jump_cycle.select_next(sessions.list_queue())
        else:
            session = sessions.find(params.session_id)
        if not session:
            raise RpcError(ErrorCode.NOT_FOUND, "no session is waiting")
        jumped = await jump_to_session(sessions, session.session_id)
        if jumped.reached == "pane":
            tracker.apply(Acknowledged(session.session_id, session.state_since))
        notification = build_jump_warning(jumped) if params.notify else None
        if notification:
            app.post_notification(notification)
        return jumped

    app.rpc.serve(protocol.AGENTS_LIST, lambda *_: AgentList(agents=_list_agents()))
    app.rpc.serve(protocol.SESSIONS_LIST, lambda *_: SessionList(sessions=sessions.list_sessions()))
    app.rpc.serve(protocol.SESSIONS_GET, lambda params, _: sessions.find(params.session_id))
    app.rpc.serve(protocol.SESSIONS_SEEN, handle_seen)
    app.rpc.serve(protocol.SESSIONS_DISMISS, handle_dismiss)
    app.rpc.serve(protocol.SESSIONS_UNDISMISS, handle_undismiss)
    app.rpc.serve(protocol.SESSIONS_OPEN, handle_open)
    app.rpc.serve(protocol.SESSIONS_JUMP, handle_jump)
    app.rpc.serve(
        protocol.SESSIONS_EXPLAIN,
        lambda params, _: explain_state(
            sessions.find(params.session_id), tracker.registry, app.clock()
        ),
    )
