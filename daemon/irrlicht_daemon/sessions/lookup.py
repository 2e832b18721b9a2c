"""The socket methods that read a session's content on demand: tail, search and changes."""

import secrets
from functools import partial

from irrlicht_daemon.app import App
from irrlicht_daemon.core.bounded_dict import put_bounded
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions import past_sessions
from irrlicht_daemon.sessions.collectors.agent_dirs import AgentDirs, Root
from irrlicht_daemon.sessions.conversation import read_tail
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.sessions.search import Search
from irrlicht_daemon.system import git_changes
from irrlicht_daemon.system.programs import ProgramError
from irrlicht_ipc import protocol
from irrlicht_ipc.models.search import Hit, SearchParams, SearchStep
from irrlicht_ipc.models.sessions import Changes, SessionParams, Tail, TailParams
from irrlicht_ipc.protocol import ErrorCode, RpcError

MAX_OPEN_SEARCHES = 4


class LookupMethods:
    """Serves `sessions.tail`, `sessions.search` and `sessions.changes`."""

    def __init__(self, app: App, sessions: Sessions, agent_dirs: AgentDirs) -> None:
        self._sessions = sessions
        self._app = app
        self._agent_dirs = agent_dirs
        self._searches: dict[str, Search] = {}
        app.rpc.serve(protocol.SESSIONS_TAIL, self._handle_tail)
        app.rpc.serve(protocol.SESSIONS_SEARCH, self._handle_search)
        app.rpc.serve(protocol.SESSIONS_CHANGES, self._handle_changes)

    async def find_past_session(self, prefix: str) -> past_sessions.PastSession | None:
        """Return the session with a transcript whose id begins with `prefix`, listed or not."""
        return await run_off_loop(past_sessions.find_session, self._list_roots(), prefix)

    async def find_past_sessions(self, prefix: str) -> list[past_sessions.PastSession]:
        """Return the sessions with a transcript whose ids begin with `prefix`, listed or not."""
        return await run_off_loop(past_sessions.find_sessions, self._list_roots(), prefix)

    def _list_roots(self) -> list[Root]:
        return self._agent_dirs.list_transcript_roots(self._app.config)

    async def _handle_tail(self, params: TailParams, _: Caller) -> Tail:
        try:
            session_id = self._sessions.find(params.session_id).session_id
            transcript = self._sessions.get_transcript(session_id)
        except RpcError as error:
            if error.code != ErrorCode.NOT_FOUND:
                raise
            stored_session = await self.find_past_session(params.session_id)
            if not stored_session:
                raise
            session_id = stored_session.session_id
            transcript = stored_session.transcript
        entries = await run_off_loop(partial(read_tail, transcript, params.limit, whole=True))
        return Tail(entries=entries, session_id=session_id)

    async def _handle_search(self, params: SearchParams, _: Caller) -> SearchStep:
        if not params.words.split():
            raise RpcError(ErrorCode.INVALID_PARAMS, "`words` is empty; pass at least one word")
        if params.cursor is None:
            search = await run_off_loop(Search, params.words, self._list_roots())
        elif params.cursor in self._searches:
            search = self._searches.pop(params.cursor)
        else:
            message = f"search cursor {params.cursor[:80]!r} has expired; start the search again"
            raise RpcError(ErrorCode.NOT_FOUND, message)
        hits = [
            self._build_hit(stored_session, excerpt)
            for stored_session, excerpt in await run_off_loop(search.run_step)
        ]
        cursor = None
        if not search.is_finished:
            cursor = secrets.token_hex(8)
            put_bounded(self._searches, cursor, search, MAX_OPEN_SEARCHES)
        return SearchStep(
            hits=hits,
            scanned_bytes=search.scanned_bytes,
            total_bytes=search.total_bytes,
            cursor=cursor,
        )

    def _build_hit(self, stored_session: past_sessions.PastSession, excerpt: str) -> Hit:
        """Return a search hit. Only a listed session has a branch: a past one's is unknown."""
        identity = stored_session.transcript.identity
        resume = stored_session.resumption
        listed_session = self._sessions.get(identity.session_id)
        return Hit(
            session_id=identity.session_id,
            adapter=identity.agent,
            project=listed_session.project if listed_session else stored_session.project,
            branch=listed_session.branch if listed_session else None,
            cwd=resume.directory if resume else None,
            title=listed_session.title if listed_session else stored_session.title,
            at=stored_session.written_at,
            excerpt=excerpt,
            is_running=self._sessions.get_process(identity.session_id) is not None,
            resume_command=resume.command if resume else None,
        )

    async def _handle_changes(self, params: SessionParams, _: Caller) -> Changes:
        session = self._sessions.find(params.session_id)
        try:
            changes = await git_changes.list_changes_since(session.cwd or "", session.first_seen)
        except ProgramError as error:
            raise RpcError(ErrorCode.FAILED, str(error)) from error
        if changes is None:
            message = f"the session's directory {session.cwd!r} is not in a git work tree"
            raise RpcError(ErrorCode.NOT_FOUND, message)
        return changes
