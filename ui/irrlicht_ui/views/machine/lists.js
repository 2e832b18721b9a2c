/** Defines the lists of the Machine view, in display order. A list without rows is omitted. */

import { formatActionLabel, proposeAction, proposeCloseSession } from "../../core/actions.js";
import { formatAlertDiagnosis, sendAlertQuestion } from "../../core/advisor.js";
import {
  ALERT_DISPLAY_LEVELS,
  canMarkNormal,
  getUnmentionedFile,
  isSnoozed,
  markAlertNormal,
  SNOOZE_MINUTES,
  snoozeAlert,
  sortByUrgency,
} from "../../core/alerts.js";
import { reportIfFailed, rpc } from "../../core/connection.js";
import {
  capitalize,
  formatCpu,
  formatDuration,
  formatGrowth,
  formatPercent,
  formatShortDuration,
  formatSize,
  formatTime,
  joinParts,
} from "../../core/format.js";
import { formatSessionName } from "../../core/session-text.js";
import { h, renderButton, renderTab } from "../../shared/elements.js";
import { createProcessRow } from "../../shared/rows.js";

/**
 * @import { Row, RowButton } from "../../shared/rows.js"
 *
 * @typedef {object} MachineData a field is null until the daemon has responded
 * @property {State} state
 * @property {Api.ProcessList | null} usage
 * @property {"memory" | "cpu"} sortKey
 * @property {(sortKey: "memory" | "cpu") => void} setSortKey
 * @property {(owner: {session_id: string} | {host: string}) => Row["expander"]} createExpander
 * @property {Api.Alert[] | null} recentAlerts
 * @property {Api.Remedy[] | null} remedies
 *
 * @typedef {object} ListDefinition
 * @property {string} title
 * @property {(data: MachineData) => Row[] | null} getRows
 * @property {(data: MachineData) => Children} [renderControls] beside its title
 */

const PAUSE_CAUSE_LABELS = {
  asked: null,
  crisis: "paused automatically",
  limit: "over the memory limit",
};

/** @type {ListDefinition[]} */
export const LISTS = [
  {
    title: "Alerts",
    getRows: ({ state }) =>
      sortByUrgency(state.alerts).map((alert) => createAlertRow(alert, state)),
  },
  {
    title: "Paused",
    getRows: ({ state }) => state.paused.map((pause) => createPausedRow(pause, state.now)),
  },
  {
    title: "Other hosts",
    getRows: (data) => data.state.hosts.map((host) => createHostRow(host, data)),
  },
  {
    title: "Left behind by ended sessions",
    getRows: ({ state: { leftovers: report, now } }) =>
      report && [
        ...report.leftovers.map((leftover) => createLeftoverRow(leftover, false, now)),
        ...report.kept.map((leftover) => createLeftoverRow(leftover, true, now)),
      ],
    renderControls: ({ state }) =>
      Boolean(state.leftovers?.leftovers.length) &&
      renderButton(
        { class: "button", "data-needs": "full" },
        () => proposeAction({ kind: "clean_leftovers" }, "Clean up all"),
        "Clean up all",
      ),
  },
  {
    title: "Sessions and applications",
    getRows: (data) =>
      data.usage?.consumers.map((consumer) => createConsumerRow(consumer, data)) ?? null,
    renderControls: ({ sortKey, setSortKey }) =>
      h(
        "div",
        { role: "group", "aria-label": "Sort by" },
        renderTab("Memory", sortKey === "memory", () => setSortKey("memory")),
        renderTab("CPU", sortKey === "cpu", () => setSortKey("cpu")),
      ),
  },
  {
    title: "Processes",
    getRows: ({ usage, state }) =>
      usage?.processes.map((process) =>
        createProcessRow(
          process,
          findSessionName(process.session_id, state) ?? process.application,
        ),
      ) ?? null,
  },
  {
    title: "Duplicates",
    getRows: ({ state }) =>
      state.leftovers?.hoards.map((duplicates) => createDuplicatesRow(duplicates, state)) ?? null,
  },
  {
    title: "Idle for long",
    getRows: ({ state }) =>
      state.leftovers?.idle_sessions.map((idleSession) => createIdleRow(idleSession, state)) ??
      null,
  },
  { title: "Remedies", getRows: ({ remedies }) => remedies?.map(createRemedyRow) ?? null },
  {
    title: "Recent alerts",
    getRows: ({ recentAlerts, state }) =>
      recentAlerts?.map((alert) => createResolvedAlertRow(alert, state)) ?? null,
  },
];

/** @type {(text: string, label: string, request: Api.ActionRequest) => RowButton} */
function createActionButton(text, label, request) {
  return { text, label, onClick: () => proposeAction(request, label) };
}

/**
 * Return the session's display name, or null if it is not listed.
 * @type {(id: string | null, state: State) => string | null}
 */
export function findSessionName(id, state) {
  const session = state.sessions.get(id ?? "");
  return session ? formatSessionName(session, state) : null;
}

/** @param {number} count */
const formatProcessCount = (count) => count > 1 && `${count} processes`;

/** @type {(alert: Api.Alert, state: State) => string[]} */
function getAlertNotes(alert, state) {
  const notes = [alert.message, getUnmentionedFile(alert), formatAlertDiagnosis(alert, state)];
  return notes.filter((note) => note !== null);
}

/** @type {(alert: Api.Alert, state: State) => Row} */
function createAlertRow(alert, state) {
  const { now } = state;
  /** @type {RowButton} */
  const askButton = {
    text: "Ask",
    label: "Ask about this alert",
    needs: "read",
    onClick: () => sendAlertQuestion(alert),
  };
  const { suggestion, pause, snoozed_until: until } = alert;
  const isAlertSnoozed = isSnoozed(alert, now);
  const snoozeButton = isAlertSnoozed
    ? { text: "Resume", onClick: () => snoozeAlert(alert, 0) }
    : { text: "Ignore", onClick: () => snoozeAlert(alert, SNOOZE_MINUTES) };
  /** @type {RowButton[]} */
  const buttons = [];
  if (pause)
    buttons.push(createActionButton("Pause", formatActionLabel(pause, alert.process_name), pause));
  if (suggestion)
    buttons.push(
      createActionButton("Stop", formatActionLabel(suggestion, alert.process_name), suggestion),
    );
  if (!alert.host) buttons.push(askButton);
  buttons.push(snoozeButton);
  if (canMarkNormal(alert, state))
    buttons.push({
      text: "Normal",
      label: "This is normal",
      onClick: () => markAlertNormal(alert),
    });
  return {
    key: alert.alert_id,
    name: capitalize(alert.kind),
    level: ALERT_DISPLAY_LEVELS[alert.level],
    detail: joinParts(
      alert.level,
      isAlertSnoozed && until
        ? `ignored until ${formatTime(until)}`
        : formatDuration(now - alert.raised_at),
    ),
    notes: getAlertNotes(alert, state),
    buttons,
  };
}

/** @type {(alert: Api.Alert, state: State) => Row} */
const createResolvedAlertRow = (alert, state) => ({
  key: alert.alert_id,
  name: capitalize(alert.kind),
  detail: joinParts(alert.level, alert.outcome),
  value: `${formatShortDuration(state.now - (alert.resolved_at ?? alert.raised_at))} ago`,
  notes: getAlertNotes(alert, state),
});

/** @type {(pause: Api.Pause, now: number) => Row} */
const createPausedRow = (pause, now) => ({
  key: `${pause.host} ${pause.pid} ${pause.pid_birth}`,
  name: pause.name,
  detail: joinParts(
    `for ${formatShortDuration(now - pause.since)}`,
    formatProcessCount(pause.processes),
  ),
  hint: `pid ${pause.pid}`,
  value: formatSize(pause.memory_bytes),
  notes: [joinParts(pause.subject, PAUSE_CAUSE_LABELS[pause.cause])],
  buttons: [
    createActionButton("Continue", formatActionLabel(pause.unpause, pause.name), pause.unpause),
    createActionButton("Stop", formatActionLabel(pause.stop, pause.name), pause.stop),
  ],
});

/** @type {(host: Api.Host, data: MachineData) => Row} */
function createHostRow(
  { name, via, health, problem, fix, stale_since, read_only },
  { state, createExpander },
) {
  const row = { key: name, name, hint: via };
  if (!health) {
    const age = stale_since ? ` for ${formatShortDuration(state.now - stale_since)}` : "";
    const notes = [];
    if (problem) notes.push(`${capitalize(problem)}.`);
    if (fix) notes.push(fix);
    return { ...row, detail: problem ? `out of reach${age}` : "connecting…", notes };
  }
  const { memory, swap, load } = health;
  return {
    ...row,
    expander: read_only ? undefined : createExpander({ host: name }),
    level: health.level,
    detail: joinParts(
      `load ${load.avg_1m.toFixed(1)}`,
      swap.used_pct !== null && `swap ${formatPercent(swap.used_pct)}`,
    ),
    pct: memory.used_pct ?? 0,
    value: formatPercent(memory.used_pct ?? 0),
    notes: read_only ? ["Upgrade Irrlicht there to act on its sessions."] : [],
  };
}

/** @type {(consumer: Api.Consumer, data: MachineData) => Row} */
const createConsumerRow = (consumer, { state: { health }, createExpander }) => ({
  expander: consumer.session_id ? createExpander({ session_id: consumer.session_id }) : undefined,
  key: consumer.session_id ?? `application ${consumer.name}`,
  name: consumer.name,
  detail: joinParts(formatCpu(consumer.cpu_pct), formatProcessCount(consumer.processes)),
  trend: formatGrowth(consumer.growth_bytes_per_min),
  pct: (100 * consumer.memory_bytes) / (health?.memory.total_bytes ?? Infinity),
  value: formatSize(consumer.memory_bytes),
});

/** @type {(leftover: Api.Leftover, isKept: boolean, now: number) => Row} */
function createLeftoverRow(leftover, isKept, now) {
  const { pid, pid_birth, name, ports } = leftover;
  const text = isKept ? "Release" : "Keep";
  const toggleKept = () =>
    reportIfFailed(
      `${text.toLowerCase()} ${name}`,
      rpc.call("leftovers.keep", { pid, keep: !isKept }),
    );
  const stopButton = createActionButton("Stop", `Stop ${name}`, {
    kind: "clean_leftovers",
    pid,
    pid_birth,
  });
  const endedText = `${leftover.session_name} ended ${formatShortDuration(now - leftover.since)} ago`;
  return {
    key: `${pid} ${pid_birth}`,
    name,
    detail: joinParts(
      isKept && "kept",
      ports.map((port) => `:${port}`).join(" "),
      formatProcessCount(leftover.processes),
    ),
    hint: joinParts(`pid ${pid}`, leftover.command),
    value: formatSize(leftover.memory_bytes),
    notes: [endedText, capitalize(leftover.evidence)],
    buttons: [
      ...(isKept ? [] : [stopButton]),
      { text, label: `${text} ${name}`, onClick: toggleKept },
    ],
  };
}

/** @type {(duplicates: Api.Hoard, state: State) => Row} */
const createDuplicatesRow = (
  { session_id, holder, name, count, memory_bytes, suggestion },
  state,
) => ({
  key: `${suggestion.pid} ${name}`,
  name: `${count} × ${name}`,
  detail: findSessionName(session_id, state) ?? holder,
  value: formatSize(memory_bytes),
  buttons: [createActionButton("Stop all", formatActionLabel(suggestion, name), suggestion)],
});

/** @type {(idle: Api.IdleSession, state: State) => Row} */
function createIdleRow({ session_id: id, since, memory_bytes }, state) {
  const name = findSessionName(id, state) ?? id;
  return {
    key: id,
    name,
    detail: `for ${formatShortDuration(state.now - since)}`,
    value: formatSize(memory_bytes),
    buttons: [{ text: "Close", label: `Close ${name}`, onClick: () => proposeCloseSession(id) }],
  };
}

/** @type {(remedy: Api.Remedy) => Row} */
const createRemedyRow = ({ name, description }) => ({
  key: name,
  name,
  notes: description ? [description] : [],
  buttons: [createActionButton("Run", `Run ${name}`, { kind: "remedy", name })],
});
