/**
 * The History view's sections about cost. If the display of costs is off, they show token counts.
 */

import {
  formatCompactNumber,
  formatCostCaveats,
  formatDay,
  formatUsageCost,
} from "../../core/format.js";
import { COST_GAP_HINT, getGapsKey, hasGap } from "../../core/gaps.js";
import { shouldShowCosts } from "../../core/settings.js";
import { h, renderIfText } from "../../shared/elements.js";
import { usePoll } from "../../shared/hooks.js";
import { renderRows } from "../../shared/rows.js";
import { renderSection, useShowAll } from "../../shared/section.js";

const POLL_S = 30;
const DAY_MS = 86_400_000;
const MAX_ROWS = 5;
/** The longest period whose columns are wide enough for labels. */
const LABELLED_DAYS = 7;

/** @param {Api.UsageRow} row */
const sumTokens = ({ usage }) => usage.input + usage.output + usage.cache_read + usage.cache_write;

/**
 * @typedef {object} Measure how to size and label a usage row
 * @property {(row: Api.UsageRow) => number} getAmount
 * @property {(row: Api.UsageRow) => string} formatAmount
 * @property {(row: Api.UsageRow) => string} formatLabel short enough to fit above a column
 */

/** @type {(state: State, report: Api.UsageReport) => Measure} */
function getMeasure(state, { backfill }) {
  if (shouldShowCosts(state)) {
    return {
      getAmount: (row) => row.priced_usd,
      formatAmount: (row) => formatUsageCost(row, backfill),
      formatLabel: (row) => formatCostLabel(row, backfill),
    };
  }
  /** @param {Api.UsageRow} row */
  const formatTokens = (row) => formatCompactNumber(sumTokens(row));
  return { getAmount: sumTokens, formatAmount: formatTokens, formatLabel: formatTokens };
}

/**
 * Poll the usage report of the last `days` days, grouped by `by`.
 * @type {(state: State, by: Api.UsageParams["by"], days: number) => {value?: Api.UsageReport | null, errorMessage?: string | null}}
 */
export const useUsageReport = (state, by, days) =>
  usePoll("usage.report", { by, days }, state.now, POLL_S, getGapsKey(state));

/**
 * Renders the period's total and a column chart by day.
 * @type {Component<{state: State, days: number, reportPoll: ReturnType<typeof useUsageReport>}>}
 */
export function SpendByDay({ state, days, reportPoll: { value: report, errorMessage } }) {
  const attributes = { class: "panel", "aria-label": "By day" };
  if (!report && hasGap(state, "cost")) {
    return h("section", attributes, h("p", "empty", `The cost is unknown. ${COST_GAP_HINT}`));
  }
  if (!report?.rows.length) {
    const loadingText = errorMessage ? `Could not read the history: ${errorMessage}` : "Reading…";
    const prefix = report?.gaps.length
      ? "The usage is unknown."
      : "No tokens were used in this time.";
    const note = report ? prefix + formatCostCaveats(report) : loadingText;
    return h("section", attributes, h("p", "empty", note));
  }
  const { getAmount, formatAmount, formatLabel } = getMeasure(state, report);
  const showCosts = shouldShowCosts(state);
  const maxAmount = Math.max(...report.rows.map(getAmount)) || 1;
  const rowsByDay = new Map(report.rows.map((row) => [row.key, row]));
  const hasLabels = days <= LABELLED_DAYS;
  const emptyDayText = report.gaps.length ? "unknown" : "nothing";
  const columns = Array.from({ length: days }, (_, index) => {
    const daysAgo = days - 1 - index;
    // The dates are in the daemon's time zone. The local one is used only to format them.
    const date = new Date(Date.parse(report.today) - daysAgo * DAY_MS).toISOString().slice(0, 10);
    const noonAt = Date.parse(`${date}T12:00`) / 1000;
    const row = rowsByDay.get(date);
    const title = `${formatDay(noonAt)}: ${row ? formatAmount(row) : emptyDayText}`;
    const style = { height: `${row ? (100 * getAmount(row)) / maxAmount : 0}%` };
    const valueLabel = renderIfText("span", "day-value", hasLabels && row && formatLabel(row));
    return h(
      "div",
      { key: noonAt, class: "day", role: "img", "aria-label": title, title },
      h("span", { class: "day-bar", style }, valueLabel),
      (hasLabels || daysAgo % 7 === 1) && h("span", "day-label", formatDay(noonAt)),
    );
  });
  const unit = showCosts
    ? `at API prices · ${formatCompactNumber(sumTokens(report.total))} tokens`
    : "tokens";
  return h(
    "section",
    attributes,
    h("p", "spend-total", h("strong", {}, formatAmount(report.total)), h("span", "truncate", unit)),
    days > 1 && h("div", "days", columns),
    renderIfText(
      "p",
      "footnote",
      report.hosts.map((row) => `${formatAmount(row)} on ${row.key}`).join(" · "),
    ),
    renderIfText(
      "p",
      "footnote",
      (showCosts || report.gaps.length > 0) && formatCostCaveats(report).trim(),
    ),
  );
}

/**
 * Format a cost in few characters: "$12", "≥$3.50" for a lower bound, or "?" if it is unknown.
 * @type {(row: Api.UsageRow, backfill: Api.Backfill) => string}
 */
function formatCostLabel({ cost_usd, priced_usd }, { complete }) {
  if (!complete || cost_usd === null) return priced_usd >= 0.01 ? `≥${formatUsd(priced_usd)}` : "?";
  return cost_usd > 0 && cost_usd < 0.01 ? "<$0.01" : formatUsd(cost_usd);
}

/** @param {number} usd from $10, it is shown without cents */
function formatUsd(usd) {
  const roundedUsd = Number(usd.toFixed(2));
  return `$${roundedUsd.toFixed(roundedUsd >= 10 ? 0 : 2)}`;
}

/**
 * Renders the period's usage by project or by model, largest first.
 * @type {Component<{state: State, days: number, by: "project" | "model"}>}
 */
export function SpendBy({ state, days, by }) {
  const report = useUsageReport(state, by, days).value;
  const [rows, showAllButton] = useShowAll(
    report ? createShareRows(state, report, `No ${by}`) : [],
    MAX_ROWS,
  );
  return rows.length > 0 && renderSection(`By ${by}`, showAllButton, renderRows(rows));
}

/** @type {(state: State, report: Api.UsageReport, fallbackName: string) => import("../../shared/rows.js").Row[]} */
function createShareRows(state, report, fallbackName) {
  const { getAmount, formatAmount } = getMeasure(state, report);
  return [...report.rows]
    .sort((a, b) => getAmount(b) - getAmount(a))
    .map((row) => ({
      key: row.key ?? "",
      name: row.key ?? fallbackName,
      hint: `${row.key ?? fallbackName}: ${formatCompactNumber(sumTokens(row))} tokens`,
      pct: (100 * getAmount(row)) / (getAmount(report.total) || 1),
      value: formatAmount(row),
    }));
}
