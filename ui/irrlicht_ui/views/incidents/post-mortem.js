/** The post-mortem view of one incident. */

import { useLayoutEffect } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { formatDiagnosis } from "../../core/advisor.js";
import { ALERT_DISPLAY_LEVELS } from "../../core/alerts.js";
import { reportIfFailed, rpc } from "../../core/connection.js";
import {
  capitalize,
  formatDay,
  formatExactTime,
  formatGrowth,
  formatPercent,
  formatSize,
  formatTime,
  getMidnight,
  joinParts,
} from "../../core/format.js";
import { formatSessionName, getAgentLabel } from "../../core/session-text.js";
import { updateState } from "../../core/store.js";
import { Chart } from "../../shared/chart.js";
import { getScrollerAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { useElementRef, usePoll } from "../../shared/hooks.js";
import { renderRows } from "../../shared/rows.js";
import { renderPane, renderSection } from "../../shared/section.js";
import { formatIncidentInfo } from "./incident-list.js";
import { LostSessions } from "./lost-sessions.js";

/** @import { Row } from "../../shared/rows.js" */

const POLL_S = 10;

/**
 * Renders the incident `state.incident`, and marks it as seen.
 * @type {View}
 */
export function PostMortem({ state, visit }) {
  const incident_id = state.incident ?? "";
  const { value, errorMessage } = usePoll("incidents.get", { incident_id }, state.now, POLL_S);
  const incident = value?.incident_id === incident_id ? value : null;
  const ref = useElementRef();
  useLayoutEffect(() => {
    ref.current?.scrollTo(0, 0);
    if (!incident || incident.seen || !canAct(state)) return;
    reportIfFailed("mark the incident as seen", rpc.call("incidents.seen", { incident_id }));
  }, [incident?.incident_id]);

  const label = "What happened";
  const exportButton = renderButton(
    "text-button",
    () => updateState({ documentKind: "markdown" }),
    "Export as Markdown…",
  );
  const placeholder = h(
    "p",
    "empty",
    errorMessage ? `Could not read the incident: ${errorMessage}` : "Reading…",
  );
  const content = incident ? renderSections(incident, state, visit) : placeholder;
  return renderPane(
    { label, back: "history", bar: [h("h2", "truncate", label), incident && exportButton] },
    h("div", { ...getScrollerAttributes("panels", "Post-mortem"), ref }, content),
  );
}

/** @type {(incident: Api.Incident, state: State, visit: number) => Children} */
function renderSections(incident, state, visit) {
  const { diagnoses, crash_records: records, evidence } = incident;
  const reportButton = renderButton(
    "button",
    () => updateState({ documentKind: "report" }),
    "Draft a bug report…",
  );
  return [
    h(
      "div",
      { class: "panel incident-head", "data-level": ALERT_DISPLAY_LEVELS[incident.level] },
      h("h3", "selectable", incident.title),
      h("p", "footnote", formatIncidentInfo(incident)),
      renderIfText("p", "selectable", incident.conclusion),
      h(
        "ul",
        "evidence selectable",
        evidence.map((text) => h("li", {}, text)),
      ),
    ),
    h(LostSessions, { state, visit, limitTo: incident.sessions }),
    renderMemoryChart(incident),
    renderTextSection("Timeline", renderTimeline(incident)),
    renderRowSection("Largest processes", createProcessRows(incident, state)),
    renderRowSection("Sessions at the time", createSessionRows(incident, state)),
    renderTextSection(
      "Diagnoses",
      diagnoses.map((diagnosis) => h("p", {}, formatDiagnosis(diagnosis))),
    ),
    renderTextSection(
      "What the system recorded",
      records.map(({ source, text }) => [h("strong", {}, source), h("pre", {}, text)]),
    ),
    incident.application && !incident.host && h("p", "incident-end", reportButton),
  ];
}

/** @type {(title: string, parts: Children[]) => Children} */
const renderTextSection = (title, parts) =>
  parts.length > 0 &&
  renderSection(title, null, h("div", "panel incident-prose selectable", parts));

/** @type {(title: string, rows: Row[]) => Children} */
const renderRowSection = (title, rows) =>
  rows.length > 0 && renderSection(title, null, renderRows(rows));

/** @param {Api.Incident} incident */
function renderMemoryChart({ points, level }) {
  const first = points[0];
  const last = points.at(-1);
  if (!first || !last || first.at === last.at) return null;
  const intervals = points.slice(1).map((point, index) => point.at - (points[index]?.at ?? 0));
  const medianIntervalS = intervals.sort((a, b) => a - b)[Math.floor(intervals.length / 2)] ?? 0;
  const peakPct = Math.max(...points.map((point) => point.memory_pct));
  /** @param {Api.HistoryPoint} point */
  const formatPoint = (point) => `${formatPercent(point.memory_pct)} at ${formatTime(point.at)}`;
  const chart = h(Chart, {
    points,
    start: first.at,
    spanS: last.at - first.at,
    // A thrashing machine records its last samples late, which must not break the line.
    stepS: Math.max(60, medianIntervalS),
    cores: 1,
    level: ALERT_DISPLAY_LEVELS[level],
    summary: `From ${formatPoint(first)} to ${formatPoint(last)}; peak ${formatPercent(peakPct)}`,
  });
  return renderSection("Memory", null, h("div", "panel", chart));
}

/** @param {Api.Incident} incident */
function renderTimeline({ timeline: events, actions }) {
  const actionEvents = actions.map(({ at, event, by, message }) => ({
    at,
    text: `${capitalize(event.replaceAll("_", " "))} (${by}): ${message}`,
  }));
  const allEvents = [...events, ...actionEvents].sort((a, b) => a.at - b.at);
  const entries = allEvents.flatMap(({ at, text }, index) => {
    const isSameDay = getMidnight(at) === getMidnight(allEvents[index - 1]?.at ?? at);
    return [
      h("dt", {}, isSameDay ? formatExactTime(at) : `${formatDay(at)}\n${formatExactTime(at)}`),
      h("dd", {}, text),
    ];
  });
  return entries.length ? [h("dl", {}, entries)] : [];
}

/** @type {(incident: Api.Incident, state: State) => Row[]} */
const createProcessRows = ({ processes, culprit, sessions, level, kills }, state) =>
  processes.map((process) => {
    const session = sessions.find((candidate) => candidate.session_id === process.session_id);
    const isCulprit = process.pid === culprit?.pid;
    const kill = kills.find((candidate) => candidate.pid === process.pid);
    return {
      key: `${process.pid} ${process.pid_birth}`,
      name: process.name,
      detail: joinParts(
        isCulprit && "culprit",
        kill && (kill.is_certain ? "killed" : "probably killed"),
        session
          ? formatSessionName(session, state)
          : process.application !== process.name && process.application,
      ),
      hint: joinParts(`pid ${process.pid}`, process.command),
      level: isCulprit ? ALERT_DISPLAY_LEVELS[level] : "healthy",
      trend: formatGrowth(process.growth_bytes_per_min),
      value: formatSize(process.memory_bytes),
    };
  });

/** @type {(incident: Api.Incident, state: State) => Row[]} */
const createSessionRows = ({ sessions }, state) =>
  sessions.map((session) => ({
    key: session.session_id,
    name: formatSessionName(session, state),
    detail: session.title,
    hint: joinParts(getAgentLabel(session, state), session.cwd),
    value: session.lost ? `${session.state}, lost` : session.state,
  }));
