/** The Machine view: the memory chart, GPUs, alerts, and what uses the machine's resources. */

import { useRef, useState } from "preact/hooks";
import { canRead } from "../../core/access.js";
import {
  formatIfKnown,
  formatPercent,
  formatSize,
  formatTime,
  joinParts,
} from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { Chart } from "../../shared/chart.js";
import { h, renderButton, renderTab } from "../../shared/elements.js";
import { isAbovePointer, isUnderPointer } from "../../shared/freeze-layout.js";
import { createMemoryReading, renderGauge, UNKNOWN_READING } from "../../shared/gauge.js";
import { toggleMember, useElementRef, usePoll } from "../../shared/hooks.js";
import {
  createProcessRow,
  PROCESSES_POLL_S,
  renderRows,
  useFrozenRows,
} from "../../shared/rows.js";
import { renderSection, renderStats } from "../../shared/section.js";
import { findSessionName, LISTS } from "./lists.js";

/** @import { Reading } from "../../shared/gauge.js" */
/** @import { Stat } from "../../shared/section.js" */
/** @import { ListDefinition, MachineData } from "./lists.js" */

const MAX_ROWS = 8;
const MAX_GPU_PROCESSES = 5;
const SLOW_POLL_S = 10;
/** Each GPU reading spawns a process, so it is polled less often. */
const GPU_POLL_S = 5;
const CHART_SPANS_S = { "10 min": 600, "1 h": 3600, "2 h": 7200 };
/** The daemon stores a point every `STEP_S`, and downsamples a response to `MAX_POINTS`. */
const STEP_S = 10;
const MAX_POINTS = 240;
const PRESSURE_LABELS = { healthy: "Low", elevated: "Elevated", critical: "Critical" };

/**
 * Polls the machine's data, and renders the chart and the lists.
 * @type {View}
 */
export function Machine({ state }) {
  const { now, health } = state;
  const hasReadAccess = canRead(state);
  const alerts = usePoll("alerts.list", {}, now, PROCESSES_POLL_S);
  const [sortKey, setSortKey] = useState(/** @type {MachineData["sortKey"]} */ ("memory"));
  const usage = usePoll(
    "processes.list",
    hasReadAccess && { limit: MAX_ROWS, by: sortKey },
    now,
    PROCESSES_POLL_S,
  );
  const [openKeys, setOpenKeys] = useState(/** @type {ReadonlySet<string>} */ (new Set()));
  /** @type {MachineData["createExpander"]} */
  const createExpander = (owner) => ({
    isOpen: openKeys.has(JSON.stringify(owner)),
    onToggle: () => setOpenKeys(toggleMember(openKeys, JSON.stringify(owner))),
    content: h(OwnerProcesses, { owner, sortKey, now }),
  });
  const actions = usePoll("actions.list", hasReadAccess && {}, now, SLOW_POLL_S);
  const devices = usePoll("gpu.list", hasReadAccess && {}, now, GPU_POLL_S);
  const errorMessage =
    usage.errorMessage ?? alerts.errorMessage ?? actions.errorMessage ?? devices.errorMessage;
  const ref = useElementRef();
  // A sort order that the user selects unfreezes the list once the re-sorted response arrives.
  const lastSorted = useRef({ sortKey, usage: usage.value }).current;
  const isResorted = lastSorted.sortKey !== sortKey && lastSorted.usage !== usage.value;
  if (lastSorted.sortKey === sortKey || isResorted) {
    lastSorted.sortKey = sortKey;
    lastSorted.usage = usage.value;
  }
  const isFrozen = isUnderPointer(ref) && !isResorted;
  const recentAlerts = alerts.value?.recent ?? null;
  const remedies = actions.value?.remedies ?? null;
  const data = {
    state,
    usage: usage.value,
    sortKey,
    setSortKey,
    createExpander,
    recentAlerts,
    remedies,
  };
  const stats = renderStats({
    Growth: health && createGrowthStat(health),
    Pressure: health && createPressureStat(health),
    Disk: health && createDiskStat(health),
  });
  const learnedButton = renderButton(
    "text-button",
    () => updateState({ view: "learned" }),
    "What it has learned…",
  );
  return h(
    "section",
    { class: "panels scroller", "aria-label": "Machine details", tabIndex: 0 },
    h("div", "panel", hasReadAccess && h(RecentChart, { state }), stats),
    errorMessage && h("p", "tail-note", `Could not read everything: ${errorMessage}`),
    h(
      "div",
      { ref },
      devices.value?.gpus.map((gpu, index) =>
        h(Gpu, { key: `${index} ${gpu.name}`, gpu, state, isFrozen }),
      ),
      LISTS.map((list) => h(ListSection, { list, data, isFrozen })),
    ),
    hasReadAccess && h("p", "panels-end", learnedButton),
  );
}

/** @type {Component<{list: ListDefinition, data: MachineData, isFrozen: boolean}>} */
function ListSection({ list: { title, getRows, renderControls }, data, isFrozen }) {
  const ref = useElementRef();
  const rowList = renderRows(useFrozenRows(getRows(data), isFrozen && isAbovePointer(ref, "top")));
  // The wrapper has a position even while it is empty.
  return h("div", { ref }, rowList && renderSection(title, renderControls?.(data), rowList));
}

/** @type {Component<{owner: Api.ProcessParams, sortKey: MachineData["sortKey"], now: number}>} */
function OwnerProcesses({ owner, sortKey, now }) {
  const ref = useElementRef();
  const params = { ...owner, by: sortKey, limit: MAX_ROWS };
  const { value } = usePoll("processes.list", params, now, PROCESSES_POLL_S);
  const rows = value?.processes.map((process) => createProcessRow(process, `pid ${process.pid}`));
  return h("div", { ref }, renderRows(useFrozenRows(rows, isUnderPointer(ref)), "rows"));
}

/** @type {Component} */
function RecentChart({ state: { now, health } }) {
  const [spanS, setSpanS] = useState(CHART_SPANS_S["10 min"]);
  const { value, errorMessage } = usePoll("health.history", { span_s: spanS }, now, STEP_S);
  const start = now - spanS;
  const points = value?.points.filter((point) => point.at >= start) ?? [];
  return h(Chart, {
    points,
    start,
    spanS,
    stepS: Math.max(STEP_S, spanS / MAX_POINTS),
    cores: health?.load.cores ?? 1,
    level: health?.memory.level,
    summary: errorMessage ?? (value ? summarizePoints(points) : "Reading…"),
    controls: Object.entries(CHART_SPANS_S).map(([text, seconds]) =>
      renderTab(text, seconds === spanS, () => setSpanS(seconds)),
    ),
  });
}

/** @param {Api.HistoryPoint[]} points */
function summarizePoints(points) {
  const first = points[0];
  const last = points.at(-1);
  if (!first || !last || first === last) return `The chart gains a point every ${STEP_S} s.`;
  const peakPct = Math.max(...points.map((point) => point.memory_pct));
  const range = `${formatPercent(first.memory_pct)} to ${formatPercent(last.memory_pct)}`;
  return `Memory went from ${range} since ${formatTime(first.at)}; peak ${formatPercent(peakPct)}`;
}

/** @type {Component<{gpu: Api.Gpu, state: State, isFrozen: boolean}>} */
function Gpu({ gpu, state, isFrozen }) {
  const pct = gpu.used_pct;
  const usageReading =
    pct === null
      ? UNKNOWN_READING
      : { ...UNKNOWN_READING, pct, value: formatPercent(pct), note: "" };
  const rows = gpu.processes.slice(0, MAX_GPU_PROCESSES).map((process) => ({
    key: String(process.pid),
    name: process.name ?? `pid ${process.pid}`,
    detail: joinParts(
      process.used_pct !== null && `${process.used_pct}% GPU`,
      findSessionName(process.session_id, state),
    ),
    value: formatIfKnown(process.memory_bytes, formatSize) ?? "unknown",
  }));
  const gauges = h(
    "div",
    "gpu-gauges",
    renderGauge("GPU use", usageReading),
    renderGauge("GPU memory", createGpuMemoryReading(gpu)),
  );
  return renderSection(
    gpu.name,
    null,
    h("div", "panel", gauges, renderRows(useFrozenRows(rows, isFrozen), "rows")),
  );
}

/** @type {(gpu: Api.Gpu) => Reading} */
function createGpuMemoryReading({ memory_used_bytes: used, memory_total_bytes: total }) {
  if (used === null) return UNKNOWN_READING;
  if (!total)
    return { ...UNKNOWN_READING, value: formatSize(used), note: "Shared with the machine" };
  return createMemoryReading("healthy", (100 * used) / total, used, total);
}

/** @type {(health: Api.Health) => Stat} */
function createGrowthStat({ growth_bytes_per_hour: bytes }) {
  if (bytes === null) return { text: "Measuring…", hint: "It takes five minutes of readings." };
  const text = `${bytes < 0 ? "−" : "+"}${formatSize(Math.abs(bytes))}/h`;
  return { text, hint: "Memory and swap in use, over the last 15 minutes" };
}

/** @type {(health: Api.Health) => Stat | null} */
function createPressureStat({ pressure }) {
  if (!pressure) return null;
  const { level, stalled_pct: pct } = pressure;
  if (pct === null || pct < 1) return { level, text: PRESSURE_LABELS[level] };
  const hint = "The share of the last 10 s in which a process waited for memory";
  return { level, text: `${PRESSURE_LABELS[level]} · ${formatPercent(pct)}`, hint };
}

/** @type {(health: Api.Health) => Stat | null} */
function createDiskStat({ disk }) {
  if (!disk) return null;
  const hint = `Of ${formatSize(disk.total_bytes)}, under ${disk.path}`;
  return { level: disk.level, text: `${formatSize(disk.free_bytes)} free`, hint };
}
