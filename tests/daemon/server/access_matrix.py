"""Who may call each method. It is written out here so that a change of access is deliberate.

local: the callers on the Unix socket. `audited` is `person`, with each denial in the audit log.
dashboard: the widest dashboard address that serves the method.
forwarded: the callers if the call is about another host. `local` methods are never forwarded.
"""

from typing import NamedTuple

_TABLE = """
method                local     dashboard forwarded
daemon.status         anyone    loopback  local
gaps.list             anyone    none      local
rpc.discover          anyone    loopback  local
config.get            anyone    loopback  local
config.set            person    none      local
extras.get            anyone    none      local
extras.add            person    none      local
events.subscribe      anyone    network   local
agents.list           anyone    network   local
sessions.list         anyone    network   local
sessions.get          anyone    network   anyone
sessions.tail         anyone    loopback  anyone
sessions.open         anyone    none      nobody
sessions.jump         anyone    none      person
sessions.seen         anyone    none      person
sessions.dismiss      person    none      person
sessions.undismiss    person    none      person
sessions.reply        audited   none      audited
sessions.changes      anyone    loopback  anyone
sessions.search       anyone    loopback  local
sessions.explain      anyone    loopback  anyone
sessions.timeline     anyone    loopback  local
prompts.list          anyone    loopback  local
prompts.answer        audited   none      audited
prompts.ask           anyone    none      local
notifications.check   anyone    loopback  local
notifications.push    person    none      local
hosts.list            anyone    loopback  local
link.open             anyone    none      local
link.select           anyone    none      local
hooks.deliver         anyone    none      local
orchestrator.get      anyone    loopback  local
usage.report          anyone    loopback  local
usage.list_requests   anyone    none      local
usage.sum_requests    anyone    none      local
prices.get            anyone    none      local
prices.reload         anyone    none      local
quota.list            anyone    network   local
health.get            anyone    network   anyone
health.history        anyone    loopback  anyone
gpu.list              anyone    loopback  anyone
processes.list        anyone    loopback  anyone
alerts.list           anyone    network   local
alerts.snooze         anyone    none      person
alerts.accept         person    none      person
learning.get          anyone    loopback  local
learning.forget       person    none      local
leftovers.list        anyone    loopback  local
leftovers.keep        anyone    none      local
actions.propose       anyone    none      audited
actions.confirm       audited   none      audited
actions.cancel        anyone    none      audited
actions.list          anyone    loopback  local
paused.list           anyone    loopback  local
limits.list           anyone    loopback  local
audit.list            anyone    loopback  anyone
incidents.list        anyone    loopback  local
incidents.get         anyone    loopback  anyone
incidents.markdown    anyone    loopback  anyone
incidents.seen        anyone    none      person
incidents.draft       anyone    loopback  nobody
recovery.list         anyone    loopback  local
recovery.resume       audited   none      local
recovery.forget       person    none      local
chat.send             anyone    loopback  local
chat.history          anyone    loopback  local
chat.stop             anyone    loopback  local
chat.clear            anyone    loopback  local
advisor.status        anyone    loopback  local
advisor.disclosure    anyone    loopback  local
advisor.diagnose      person    loopback  local
advisor.permit        person    none      local
web.links             person    none      local
web.renew             person    none      local
"""


class ExpectedAccess(NamedTuple):
    local: str
    dashboard: str
    forwarded: str


_ROWS = [line.split() for line in _TABLE.strip().splitlines()[1:]]
ACCESS_MATRIX = {name: ExpectedAccess(*columns) for name, *columns in _ROWS}
