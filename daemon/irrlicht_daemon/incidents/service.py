"""Starts the incident recorder and the crash watcher, and serves the `incidents.*` methods."""

from contextlib import suppress

import trio

from irrlicht_daemon.actions.proposals import ProposalManager
from irrlicht_daemon.app import App
from irrlicht_daemon.core.tasks import run_off_loop
from irrlicht_daemon.guardian.queries import Guardian
from irrlicht_daemon.incidents.archive import Archive, store_incident
from irrlicht_daemon.incidents.crashes import CrashWatcher
from irrlicht_daemon.incidents.events import IncidentUpdated
from irrlicht_daemon.incidents.recorder import IncidentRecorder
from irrlicht_daemon.incidents.recovery import service as recovery
from irrlicht_daemon.server.rpc import Caller
from irrlicht_daemon.sessions.lookup import LookupMethods
from irrlicht_daemon.sessions.queries import Sessions
from irrlicht_ipc import protocol
from irrlicht_ipc.models.base import Done, Params
from irrlicht_ipc.models.incidents import (
    Incident,
    IncidentList,
    IncidentParams,
    PostMortem,
    ReportDraft,
)
from irrlicht_ipc.protocol import ErrorCode, RpcError
lazy from irrlicht_daemon.incidents import postmortem
lazy from irrlicht_daemon.incidents.reports import draft, eligibility


def start(
    app: App,
    sessions: Sessions,
    guardian: Guardian,
    proposals: ProposalManager,
    lookup: LookupMethods,
) -> Archive:
    """Register the feature's tasks and methods with `app`, and return the archive."""
    archive = Archive(app.paths.state / "incidents", app.make_warning_reporter("incidents"))
    with suppress(OSError):  # the recorder gets the same error, and reports it
        archive.prune()  # now, so that a client's first snapshot lists them
    app.state_loader.call_until_loaded(app.paths.state / "incidents", archive.load)
    recorder = IncidentRecorder(app, sessions, guardian, archive)
    crashes = CrashWatcher(app, sessions, guardian, proposals, archive, recorder)
    app.tasks |= {"incidents": recorder.run, "crashes": crashes.run}
    app.rpc.forward(incident_updated=IncidentUpdated)
    app.rpc.add_to_snapshot(incidents=lambda: archive.cached_summaries)
    _register_methods(app, archive, recorder)
    recovery.register_methods(app, proposals, recorder, lookup)
    return archive


def _register_methods(app: App, archive: Archive, recorder: IncidentRecorder) -> None:
    draft_limiter = trio.CapacityLimiter(1)

    async def list_incidents(_: Params, __: Caller) -> IncidentList:
        await recorder.wait_until_recovered()
        return IncidentList(incidents=await run_off_loop(archive.list_summaries))

    async def get_incident(params: IncidentParams, _: Caller) -> Incident:
        if not params.incident_id:  # an unset variable in a script must not pick the only one
            raise RpcError(ErrorCode.INVALID_PARAMS, "incident_id is empty")
        await recorder.wait_until_recovered()
        return await run_off_loop(archive.get, params.incident_id)

    async def get_markdown(params: IncidentParams, caller: Caller) -> PostMortem:
        return PostMortem(markdown=postmortem.render_markdown(await get_incident(params, caller)))

    async def mark_seen(params: IncidentParams, caller: Caller) -> Done:
        incident = await get_incident(params, caller)
        if not incident.seen and caller.is_person():  # an agent's read does not count
            await store_incident(app.bus, archive, incident.model_copy(update={"seen": True}))
        return Done()

    async def get_draft(params: IncidentParams, _: Caller) -> ReportDraft:
        arguments = archive, params.incident_id, app.config.reports.repositories
        return await run_off_loop(_build_report_draft, *arguments, limiter=draft_limiter)

    app.rpc.serve(protocol.INCIDENTS_DRAFT, get_draft)
    app.rpc.serve(protocol.INCIDENTS_LIST, list_incidents)
    app.rpc.serve(protocol.INCIDENTS_GET, get_incident)
    app.rpc.serve(protocol.INCIDENTS_MARKDOWN, get_markdown)
    app.rpc.serve(protocol.INCIDENTS_SEEN, mark_seen)


def _build_report_draft(
    archive: Archive, incident_id: str, repositories: dict[str, str]
) -> ReportDraft:
    incident = archive.get(incident_id)
    related_incidents = []
    for summary in archive.list_summaries():
        if eligibility.is_related_exit(summary, incident):
            with suppress(RpcError):  # it was pruned, or is damaged
                related_incidents.append(archive.get(summary.incident_id))
    try:
        return draft.build_draft(incident, related_incidents, repositories)
    except eligibility.NotEligibleError as error:
        message = f"This incident fits no pattern that is worth a bug report: {error}."
        raise RpcError(ErrorCode.REFUSED, message) from None
