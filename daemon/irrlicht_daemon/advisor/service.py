"""Starts the chat and the diagnosis, and serves their socket methods."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import replace

import trio

from irrlicht_daemon.advisor import context, instructions
from irrlicht_daemon.advisor.budget import BudgetStore
from irrlicht_daemon.advisor.chat import Chat
from irrlicht_daemon.advisor.context import Focus, SystemSnapshot
from irrlicht_daemon.advisor.diagnosis import Diagnoser, Propose
from irrlicht_daemon.advisor.events import AdvisorUpdated, ChatCleared, ChatUpdated
from irrlicht_daemon.advisor.provider_router import ProviderRouter
from irrlicht_daemon.advisor.providers.client import PROVIDERS, Provider
from irrlicht_daemon.advisor.tool_approvals import ToolApprovals
from irrlicht_daemon.app import App
from irrlicht_daemon.config.live import SettingsUpdated
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.conversation import read_tail
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_daemon.usage.quotas import LatestQuotas
from irrlicht_ipc import protocol
from irrlicht_ipc.models.advisor import AdvisorStatus, DiagnoseParams, Disclosure, ToolAnswer
from irrlicht_ipc.models.alerts import Alert
from irrlicht_ipc.models.base import Done
from irrlicht_ipc.models.chat import ChatHistory, ChatParams, ChatStarted
from irrlicht_ipc.protocol import ErrorCode, RpcError

RESET_CHECK_S = 60
TAIL_ENTRIES = 20

_DISCLOSURE_SUMMARY = [
    "With each question, and unasked on an alert: memory, swap, load and disk, their trend, recent"
    " alerts and the time of day.",
    "The names and command lines of the top processes. What looks like a secret is redacted.",
    "Each session's project, branch, model, state and cost, and your quotas.",
    "For a diagnosis: details and memory maps of the suspects, and the system log's warnings.",
    "Text from a transcript only when you ask about that session.",
    "In a chat with Claude: your CLAUDE.md, your MCP servers' tool lists, and the output of each"
    " tool that you allow.",
]


def start(
    app: App,
    sessions: Sessions,
    guardian: Guardian,
    quotas: LatestQuotas,
    scan_processes: Callable[[], Awaitable[None]],
    propose: Propose,
    providers: Mapping[str, Provider] = PROVIDERS,
) -> Advisor:
    """Register the advisor's tasks, methods, notifications and snapshot parts on `app`."""
    advisor = Advisor(app, sessions, guardian, quotas, scan_processes, propose, providers)
    chat = advisor.chat
    app.tasks |= {"chat": chat.run, "diagnosis": advisor.diagnoser.run, "advisor": advisor.run}
    app.rpc.serve(protocol.CHAT_SEND, advisor.send_message)
    app.rpc.serve(protocol.CHAT_HISTORY, lambda *_: ChatHistory(messages=list(chat.messages)))
    app.rpc.serve(protocol.CHAT_STOP, lambda *_: _await_done(chat.stop()))
    app.rpc.serve(protocol.CHAT_CLEAR, lambda *_: _await_done(chat.clear()))
    app.rpc.serve(protocol.ADVISOR_STATUS, lambda *_: advisor.get_status())
    app.rpc.serve(protocol.ADVISOR_DISCLOSURE, lambda *_: advisor.build_disclosure())
    app.rpc.serve(protocol.ADVISOR_DIAGNOSE, advisor.diagnose)
    app.rpc.serve(protocol.ADVISOR_PERMIT, advisor.answer_tool_request)
    app.rpc.forward(
        advisor_updated=AdvisorUpdated, chat_updated=ChatUpdated, chat_cleared=ChatCleared
    )
    app.rpc.add_to_snapshot(advisor=advisor.get_status, chat=lambda: list(chat.messages))
    return advisor


class Advisor:
    def __init__(
        self,
        app: App,
        sessions: Sessions,
        guardian: Guardian,
        quotas: LatestQuotas,
        scan_processes: Callable[[], Awaitable[None]],
        propose: Propose,
        providers: Mapping[str, Provider],
    ) -> None:
        self._app = app
        self._sessions = sessions
        self._guardian = guardian
        self._quotas = quotas
        self._scan_processes = scan_processes
        self._budget = BudgetStore(app)
        self._router = router = ProviderRouter(app, providers, self._budget, self._publish_status)
        self.approvals = ToolApprovals(app, self._publish_status)
        self.diagnoser = Diagnoser(
            app, guardian, self.get_system_snapshot, router, propose, self._publish_status
        )
        self.chat = Chat(
            app, self.get_system_snapshot, scan_processes, router, self.diagnoser, self.approvals
        )
        self._published_status = self.get_status()

    async def run(self) -> None:
        """Publish the status when the settings or the chat change, or the budget resets."""
        with self._app.bus.subscribe_wakeups(SettingsUpdated, ChatUpdated) as wakeups:
            while True:
                with trio.move_on_after(RESET_CHECK_S):
                    await wakeups.drain()
                self._publish_status()

    def get_status(self) -> AdvisorStatus:
        return AdvisorStatus(
            enabled=self._app.config.intelligence.enabled,
            busy=self.chat.is_answering or self._router.active_request_count > 0,
            budget=self._budget.get_summary(),
            tool_requests=self.approvals.list_pending_requests(),
            diagnoses=list(self.diagnoser.diagnoses),
            problems=dict(self._router.provider_errors),
        )

    def get_system_snapshot(self) -> SystemSnapshot:
        guardian, alerts = self._guardian, self._guardian.list_alerts()
        return SystemSnapshot(
            self._sessions.list_sessions(),
            guardian.health,
            alerts.alerts,
            alerts.recent,
            guardian.process_tree,
            guardian.history,
            guardian.patterns,
            self._quotas.list_quotas(),
            self._app.config,
            self._app.clock(),
            self._app.supervisor.get_gaps(),
        )

    async def build_disclosure(self) -> Disclosure:
        """Return what would be sent to which providers, with a sample context."""
        await self._scan_processes()
        sample_context = context.build_context(
            self.get_system_snapshot(), instructions.CHAT_CONTEXT_TOKENS, Focus()
        )
        recipients = [provider.recipient for provider in self._router.list_providers("chat")]
        return Disclosure(
            recipients=recipients, summary=_DISCLOSURE_SUMMARY, sample=sample_context.text
        )

    async def send_message(self, params: ChatParams, caller: Caller) -> ChatStarted:
        """Answer `params.text`, by an AI provider only if it is enabled and `caller` may use it."""
        alert = self._find_alert(params.alert_id)
        session = None if params.session_id is None else self._sessions.find(params.session_id)
        focus = Focus(alert, session)
        chat = self.chat
        if not self._app.config.intelligence.enabled:
            return ChatStarted(message_id=await chat.answer_from_measurements(params.text, focus))
        reason = caller.get_denial_reason()
        if reason:
            problem = f"No AI was asked: {reason}."
            return ChatStarted(
                message_id=await chat.answer_from_measurements(params.text, focus, problem)
            )
        if session:
            with suppress(RpcError):  # without a transcript, the session view is enough
                transcript = self._sessions.get_transcript(session.session_id)
                focus = replace(focus, tail=await run_off_loop(read_tail, transcript, TAIL_ENTRIES))
        return ChatStarted(message_id=chat.submit_question(params.text, focus))

    def diagnose(self, params: DiagnoseParams, _: Caller) -> ChatStarted:
        if not self._app.config.intelligence.enabled:
            raise RpcError(ErrorCode.REFUSED, "the advisor is off; see intelligence.enabled")
        return ChatStarted(message_id=self.chat.diagnose(self._find_alert(params.alert_id)))

    def answer_tool_request(self, params: ToolAnswer, _: Caller) -> Done:
        self.approvals.resolve_request(params.request_id, params.allow)
        return Done()

    def _find_alert(self, alert_id: str | None) -> Alert | None:
        if alert_id is None:
            return None
        alert_list = self._guardian.list_alerts()
        for alert in (*alert_list.alerts, *alert_list.recent):
            if alert.alert_id == alert_id:
                return alert
        raise RpcError(ErrorCode.NOT_FOUND, f"no alert {alert_id[:80]!r}; see alerts.list")

    def _publish_status(self) -> None:
        status = self.get_status()
        if status != self._published_status:
            self._published_status = status
            self._app.bus.publish(AdvisorUpdated(status))


async def _await_done(operation: Awaitable[None]) -> Done:
    await operation
    return Done()
