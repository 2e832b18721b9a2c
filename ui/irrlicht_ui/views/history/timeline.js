/** The History view's timeline, which shows each session's states over time. */

import { useMemo } from "preact/hooks";
import {
  formatDay,
  formatDuration,
  formatTime,
  getMidnight,
  joinParts,
} from "../../core/format.js";
import { hasGap } from "../../core/gaps.js";
import { formatSessionName } from "../../core/session-text.js";
import { h, renderIfText, renderTextLine } from "../../shared/elements.js";
import { usePoll } from "../../shared/hooks.js";
import { renderSection, useShowAll } from "../../shared/section.js";

const POLL_S = 10;
const MAX_ROWS = 8;
/** The daemon's limit for `sessions.timeline`. */
const MAX_TRACKS = 100;
/** Each state's [top, height] out of 10, in paint order, so that states differ in shape too. */
const BANDS = { finished: [4, 2], working: [2, 6], error: [2, 6], waiting: [0, 10] };
const LEGEND_LABELS = {
  working: "Working",
  waiting: "Waiting",
  finished: "Finished",
  error: "Failed",
};

/**
 * Renders one track for each session, from its first to its last activity since `since`.
 * @type {Component<{state: State, since: number}>}
 */
export function Timeline({ state, since }) {
  const { value, errorMessage } = usePoll("sessions.timeline", { since }, state.now, POLL_S);
  const [tracks, showAllButton] = useShowAll(value?.tracks ?? [], MAX_ROWS);
  const rows = useMemo(
    () => tracks.map((track) => renderTrack(track, state)),
    [value, tracks.length],
  );
  const loadingText = errorMessage ? `Could not read the timeline: ${errorMessage}` : "Reading…";
  const isIncomplete = hasGap(state, "timeline") || hasGap(state, "sessions");
  const emptyText = isIncomplete
    ? "The timeline is incomplete."
    : "No session has worked or waited in this time.";
  const legend = Object.entries(LEGEND_LABELS).map(([look, text]) =>
    h("span", { "data-look": look }, text),
  );
  const content = value?.tracks.length
    ? [
        h("p", "timeline-summary", summarizeTracks(value.tracks)),
        h("p", { class: "timeline-legend", "aria-hidden": true }, legend),
        h("ul", "rows", rows),
      ]
    : h("p", "empty", value ? emptyText : loadingText);
  return renderSection("Timeline", showAllButton, h("div", "panel timeline", content));
}

/** @param {Api.Track[]} tracks */
function summarizeTracks(tracks) {
  /** @param {"working_s" | "waiting_s"} key */
  const formatTotal = (key) =>
    formatDuration(tracks.reduce((total, track) => total + track[key], 0));
  const limitNote = tracks.length >= MAX_TRACKS && `in the latest ${MAX_TRACKS} sessions`;
  return joinParts(
    `Waited ${formatTotal("waiting_s")} for you`,
    `worked ${formatTotal("working_s")}`,
    limitNote,
  );
}

/** @type {(track: Api.Track, state: State) => VNode} */
function renderTrack(track, state) {
  const { spans } = track;
  const start = spans[0]?.start ?? state.now;
  const end = spans.at(-1)?.end ?? state.now;
  /** @param {number} seconds */
  const toPlotWidth = (seconds) => (1000 * seconds) / (end - start || 1);
  const bands = Object.entries(BANDS).map(([look, [top, height]]) => {
    const bandSpans = spans.filter(
      (span) => (span.reason === "error" ? "error" : span.state) === look,
    );
    // A minimum width keeps short spans visible.
    const boxes = bandSpans.map((span) => {
      const width = Math.max(3, toPlotWidth(span.end - span.start)).toFixed(1);
      return `M${toPlotWidth(span.start - start).toFixed(1)} ${top}h${width}v${height}h-${width}Z`;
    });
    return h("path", { "data-look": look, d: boxes.join("") || null });
  });
  const worked = formatDuration(track.working_s);
  const waited = formatDuration(track.waiting_s);
  const label = joinParts(`Worked ${worked}`, `waited ${waited} for you`);
  const period =
    spans.length > 0 && `${formatTimestamp(start, state.now)} – ${formatTimestamp(end, start)}`;
  const titleLine = [
    renderTextLine("span", "row-name", formatSessionName(track, state)),
    renderTextLine("span", "row-detail", track.title),
    track.waiting_s >= 1 && h("span", "track-waited", `waited ${waited}`),
  ];
  const svgAttributes = {
    viewBox: "0 0 1000 10",
    preserveAspectRatio: "none",
    "aria-label": label,
  };
  return h(
    "li",
    { key: track.session_id, class: "row track" },
    h("div", "row-top", titleLine),
    h("svg", { ...svgAttributes, role: "img" }, bands),
    h(
      "p",
      "track-notes",
      renderIfText("span", "truncate", period),
      h("span", {}, `worked ${worked}`),
    ),
  );
}

/**
 * Format a time, with its day unless that is the day of `referenceAt`.
 * @type {(at: number, referenceAt: number) => string}
 */
const formatTimestamp = (at, referenceAt) =>
  getMidnight(at) === getMidnight(referenceAt)
    ? formatTime(at)
    : `${formatDay(at)}, ${formatTime(at)}`;
