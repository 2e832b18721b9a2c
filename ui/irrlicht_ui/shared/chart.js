/** The chart of memory, swap and load over time. */

import { useState } from "preact/hooks";
import { formatIfKnown, formatPercent, formatSize, formatTime, joinParts } from "../core/format.js";
import { h } from "./elements.js";

/** An interval of more than this many steps means that the machine slept, and breaks the line. */
const GAP_STEPS = 3;

/**
 * Renders memory and swap in percent above a strip for the load, with the values at the pointer.
 * @param {object} props
 * @param {Api.HistoryPoint[]} props.points
 * @param {number} props.start epoch seconds at the left edge
 * @param {number} props.spanS
 * @param {number} props.stepS the normal interval between points
 * @param {number} props.cores the minimum upper bound of the load axis
 * @param {Level | undefined} props.level
 * @param {string} props.summary
 * @param {Children} [props.controls] beside the legend; hidden while the legend shows values
 */
export function Chart({ points, start, spanS, stepS, cores, level, summary, controls }) {
  // From 0 at the left edge to 1 at the right.
  const [cursorFraction, setCursorFraction] = useState(/** @type {number | null} */ (null));
  const cursorPoint =
    cursorFraction === null ? undefined : findNearestPoint(points, start + cursorFraction * spanS);
  const segments = splitAtGaps(points, GAP_STEPS * stepS);
  const maxLoad = Math.ceil(Math.max(cores, ...points.map((point) => point.load)));
  /** @type {(point: Api.HistoryPoint) => string} */
  const formatX = ({ at }) => ((100 * (at - start)) / spanS).toFixed(2);
  /** @type {(pct: number | null) => number | null} */
  const toPlotY = (pct) => (pct === null ? null : 70 - 0.7 * pct);
  /**
   * Render a series as a line, or with `baseline` as a filled area.
   * @type {(name: string, getY: (point: Api.HistoryPoint) => number | null, baseline?: number) => VNode}
   */
  function renderSeries(name, getY, baseline) {
    const subpaths = segments.map((segment) => {
      const knownPoints = segment.filter((point) => getY(point) !== null);
      const firstPoint = knownPoints[0];
      if (!firstPoint) return "";
      const line = knownPoints
        .map((point) => `${formatX(point)} ${getY(point)?.toFixed(2)}`)
        .join("L");
      if (baseline) return `M${line}V${baseline}H${formatX(firstPoint)}Z`;
      // With round caps, "h0" shows a single point as a dot.
      return `M${line}h0`;
    });
    return h("path", { class: `chart-${name}`, d: subpaths.join("") });
  }

  const plot = h(
    "svg",
    {
      viewBox: "0 0 100 100",
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Memory, swap and load. ${summary}`,
      onPointerMove({ clientX, currentTarget }) {
        const { left, width } = currentTarget.getBoundingClientRect();
        setCursorFraction((clientX - left) / width);
      },
      onPointerLeave: () => setCursorFraction(null),
    },
    h("path", { class: "chart-grid", d: "M0 0H100M0 35H100M0 70H100M0 100H100" }),
    renderSeries("area", (point) => toPlotY(point.memory_pct), 70),
    renderSeries("swap", (point) => toPlotY(point.swap_pct)),
    renderSeries("memory", (point) => toPlotY(point.memory_pct)),
    renderSeries("load", (point) => 100 - (20 * point.load) / maxLoad),
    cursorPoint && h("path", { class: "chart-cursor", d: `M${formatX(cursorPoint)} 0V100` }),
  );
  const legend = [
    h("span", "legend-memory", "Memory ", cursorPoint && formatPercent(cursorPoint.memory_pct)),
    h(
      "span",
      "legend-swap",
      "Swap ",
      cursorPoint && formatIfKnown(cursorPoint.swap_pct, formatPercent),
    ),
    h("span", "legend-load", "Load ", cursorPoint?.load.toFixed(1)),
  ];
  const axis = ["100%", "50%", `load ${maxLoad}`].map((text) => h("span", {}, text));
  return h(
    "div",
    { class: "chart", "data-level": level },
    h("div", "chart-top", h("div", "chart-legend", legend), !cursorPoint && controls),
    h("div", "chart-plot", plot, h("div", "chart-axis", axis)),
    h("p", "chart-caption truncate", cursorPoint ? describePoint(cursorPoint) : summary),
  );
}

/** @type {(points: Api.HistoryPoint[], gapS: number) => Api.HistoryPoint[][]} */
function splitAtGaps(points, gapS) {
  /** @type {Api.HistoryPoint[][]} */
  const segments = [];
  for (const point of points) {
    const segment = segments.at(-1);
    if (segment && point.at - (segment.at(-1)?.at ?? 0) <= gapS) segment.push(point);
    else segments.push([point]);
  }
  return segments;
}

/** @type {(points: Api.HistoryPoint[], at: number) => Api.HistoryPoint | undefined} */
const findNearestPoint = (points, at) =>
  [...points].sort((a, b) => Math.abs(a.at - at) - Math.abs(b.at - at))[0];

/** @param {Api.HistoryPoint} point */
const describePoint = ({ at, largest }) =>
  joinParts(
    formatTime(at),
    ...largest.map((share) => `${share.name} ${formatSize(share.memory_bytes)}`),
  );
