/** Gauges and meter bars, which show how much of a resource is in use. */

import { formatGigabytes, formatPercent } from "../core/format.js";
import { h, renderIfText } from "./elements.js";
import { renderIcon } from "./icon.js";

/** @typedef {{level: Level, pct: number | null, value: string, note: string, hint?: string}} Reading */

/** @type {Reading} */
export const UNKNOWN_READING = { level: "healthy", pct: null, value: "–", note: "Unknown" };

/**
 * Render a bar. It is hidden from screen readers, because its value is always shown beside it.
 * @type {(pct: number | null, level: Level) => VNode}
 */
export function renderMeter(pct, level) {
  const fill = h("span", { style: { width: `${Math.min(100, pct ?? 0)}%` } });
  return h("span", { class: "meter", "aria-hidden": true, "data-level": level }, fill);
}

/**
 * Render a named gauge with its value, bar and note.
 * @type {(name: string, reading: Reading) => VNode}
 */
export function renderGauge(name, { level, pct, value, note, hint }) {
  const warning =
    level !== "healthy" && h("span", { role: "img", "aria-label": level }, renderIcon("error"));
  return h(
    "div",
    { class: "gauge", role: "group", "aria-label": name, "data-level": level, title: hint },
    h("span", "gauge-top", h("span", "gauge-name truncate", name), warning, h("strong", {}, value)),
    renderMeter(pct, level),
    renderIfText("span", "gauge-note truncate", note),
  );
}

/**
 * Create the reading of a memory gauge.
 * @type {(level: Level, pct: number, usedBytes: number, totalBytes: number) => Reading}
 */
export function createMemoryReading(level, pct, usedBytes, totalBytes) {
  return {
    level,
    pct,
    value: formatPercent(pct),
    note: `${formatGigabytes(usedBytes)} of ${formatGigabytes(totalBytes)} GB`,
  };
}
