/** The Diagnostics view: the daemon's resource usage and the health of its sources. */

import { formatCount, formatDuration, formatSize, joinParts } from "../../core/format.js";
import { getAgentLabel } from "../../core/session-text.js";
import { getScrollerAttributes, h } from "../../shared/elements.js";
import { usePoll } from "../../shared/hooks.js";
import { renderRows } from "../../shared/rows.js";
import { renderPane, renderSection, renderStats } from "../../shared/section.js";

/** @import { Row } from "../../shared/rows.js" */

const POLL_S = 3;
const NOTIFICATION_CHECK_S = 30;
const SEVERITY_LEVELS = /** @type {const} */ (["healthy", "elevated", "critical"]);
const HOOKS_NOTE =
  "Hooks make states exact; add them with irrlicht install. A skipped row of a transcript was damaged or of an unknown type. For one session, expand its card and see “Why this state”.";

/**
 * Renders the daemon's status, which it polls.
 * @type {View}
 */
export function Diagnostics({ state }) {
  const notificationCheck = usePoll(
    "notifications.check",
    {},
    state.now,
    NOTIFICATION_CHECK_S,
  ).value;
  const { value, errorMessage } = usePoll(
    "daemon.status",
    {},
    state.now,
    POLL_S,
    notificationCheck,
  );
  const failure =
    errorMessage && h("p", "empty", `Could not read the daemon's status: ${errorMessage}`);
  const content = h(
    "div",
    getScrollerAttributes("panels", "Report"),
    failure,
    value && renderStatus(value, state),
  );
  return renderPane({ label: "Diagnostics", back: "sessions" }, content);
}

/** @type {(status: Api.DaemonStatus, state: State) => Children} */
function renderStatus(status, state) {
  const { sources, uptime_s, version, pid, clients } = status;
  const cpuPct = (100 * status.cpu_s) / uptime_s;
  const stats = renderStats({
    Memory: { text: formatSize(status.memory_bytes) },
    "Average CPU": { text: `${cpuPct.toFixed(1)}%`, hint: "Of one core, since it started" },
    "Running for": { text: formatDuration(uptime_s) },
  });
  const versionLine = joinParts(`Version ${version}`, `pid ${pid}`, formatCount(clients, "client"));
  const agents =
    renderRows(createAgentRows(status, state)) ??
    h("p", "panel empty", "No agent has been seen yet.");
  const sortedSources = [...sources].sort(
    (a, b) => getSeverity(b) - getSeverity(a) || a.name.localeCompare(b.name),
  );
  const failingCount = sources.filter((source) => !source.ok).length;
  const degradedCount = sources.filter(getSeverity).length;
  const healthySummary = degradedCount ? `${degradedCount} had trouble` : "All working";
  const summary = h(
    "p",
    {},
    failingCount ? `${failingCount} of ${sources.length} failing` : healthySummary,
  );
  return [
    renderSection(
      "The daemon",
      null,
      h("div", "panel", stats, h("p", "footnote selectable", versionLine)),
    ),
    renderSection("Hooks and transcripts", null, agents, h("p", "footnote", HOOKS_NOTE)),
    renderSection("Sources", summary, renderRows(sortedSources.map(createSourceRow))),
  ];
}

/** @type {(source: Api.SourceHealth) => number} */
function getSeverity({ ok, restarts, problem }) {
  if (!ok) return SEVERITY_LEVELS.indexOf("critical");
  const isDegraded = restarts > 0 || problem !== null;
  return SEVERITY_LEVELS.indexOf(isDegraded ? "elevated" : "healthy");
}

/** @type {(source: Api.SourceHealth) => Row} */
const createSourceRow = (source) => ({
  key: source.name,
  name: source.name,
  detail: source.restarts ? formatCount(source.restarts, "restart") : null,
  level: SEVERITY_LEVELS[getSeverity(source)],
  value: source.ok ? "working" : "failing",
  notes: source.problem ? [source.problem] : [],
});

/** @type {(status: Api.DaemonStatus, state: State) => Row[]} */
function createAgentRows({ last_hook_at, skipped_rows }, state) {
  const sessions = [...state.sessions.values()];
  const adapters = [
    ...sessions.map((session) => session.adapter),
    ...Object.keys(last_hook_at),
    ...Object.keys(skipped_rows),
  ];
  return [...new Set(adapters)].sort().map((adapter) => {
    const agentSessions = sessions.filter(
      (session) => session.adapter === adapter && session.parent_session_id === null,
    );
    const unconfirmedCount = agentSessions.filter((session) => session.confidence === "low").length;
    const lastHookAt = last_hook_at[adapter];
    return {
      key: adapter,
      name: getAgentLabel({ adapter }, state),
      value: lastHookAt
        ? `last hook ${formatDuration(state.now - lastHookAt)} ago`
        : "no hook since the start",
      notes: [
        joinParts(
          formatCount(agentSessions.length, "session"),
          unconfirmedCount > 0 && `${unconfirmedCount} unconfirmed`,
          `${formatCount(skipped_rows[adapter] ?? 0, "row")} skipped`,
        ),
      ],
    };
  });
}
