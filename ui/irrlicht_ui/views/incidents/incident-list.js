/** The list of incidents in the History view. */

import { ALERT_DISPLAY_LEVELS } from "../../core/alerts.js";
import { formatDay, formatDuration, formatTime, joinParts } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { h, renderButton } from "../../shared/elements.js";
import { renderIcon } from "../../shared/icon.js";
import { renderSection, useShowAll } from "../../shared/section.js";
import { LostSessions } from "./lost-sessions.js";

const MAX_ROWS = 5;
const KIND_LABELS = { alert: "Alert", crash: "Unexpected exit", shutdown: "Unclean shutdown" };
const EMPTY_TEXT = "None so far. An alert, a crash or an unclean shutdown gets a post-mortem here.";

/**
 * Format an incident's kind, start and duration: "Alert · Jan 15, 8:00 · 4 min".
 * @param {Api.IncidentSummary} incident
 */
export function formatIncidentInfo({ kind, started_at: start, ended_at: end }) {
  const duration = end !== null && kind === "alert" && formatDuration(end - start);
  const startText = `${formatDay(start)}, ${formatTime(start)}`;
  return joinParts(KIND_LABELS[kind], startText, end === null ? "ongoing" : duration);
}

/**
 * Renders the stored incidents, newest first, and the sessions that have not been resumed.
 * @type {View}
 */
export function IncidentList({ state, visit }) {
  const [incidents, showAllButton] = useShowAll(state.incidents, MAX_ROWS);
  const list = incidents.length
    ? h("ul", "rows panel", incidents.map(renderIncidentLink))
    : h("p", "panel empty", EMPTY_TEXT);
  return [renderSection("Incidents", showAllButton, list), h(LostSessions, { state, visit })];
}

/** @param {Api.IncidentSummary} incident */
function renderIncidentLink(incident) {
  const { incident_id: key, level, title } = incident;
  const iconAttributes = {
    class: "incident-icon",
    "data-level": ALERT_DISPLAY_LEVELS[level],
    "aria-label": level,
  };
  const lines = [
    h("span", "incident-title", title),
    h("span", "row-notes", formatIncidentInfo(incident)),
  ];
  const openIncident = () => updateState({ view: "incident", incident: key });
  const content = [
    h("span", { ...iconAttributes, role: "img" }, renderIcon("error")),
    h("span", {}, lines),
    renderIcon("forward"),
  ];
  return h("li", { key, class: "row" }, renderButton("incident-link", openIncident, content));
}
