/** The bar under the views, with their tabs, the advisor's budget and today's cost. */

import { canRead } from "../../core/access.js";
import { formatCostCaveats, formatNumber, formatTime, formatUsageCost } from "../../core/format.js";
import { COST_GAP_HINT, getGapsKey, hasGap } from "../../core/gaps.js";
import { shouldShowCosts } from "../../core/settings.js";
import { updateState } from "../../core/store.js";
import { h, renderTab } from "../../shared/elements.js";
import { usePoll } from "../../shared/hooks.js";

const COST_POLL_S = 30;
const COST_HINT = "All sessions since the daemon's midnight, estimated at API prices.";
const BUDGET_DISPLAY_LEVELS = { ok: "healthy", warning: "elevated", paused: "critical" };

/**
 * Renders the tab bar.
 * @type {Component}
 */
export function Tabs({ state }) {
  const isOnline = state.connection === "online";
  /** @type {(text: string, view: State["view"], needs?: Access) => VNode} */
  const renderViewTab = (text, view, needs) =>
    renderTab(text, view === state.view, () => updateState({ view }), {
      disabled: !isOnline,
      "data-needs": needs,
    });
  const tabs = [
    renderViewTab("Sessions", "sessions"),
    renderViewTab("Machine", "machine"),
    renderViewTab("History", "history", "read"),
  ];
  return h(
    "div",
    "tabs",
    h("nav", { "aria-label": "Views" }, tabs),
    state.advisor?.enabled && renderBudget(state.advisor.budget),
    isOnline && canRead(state) && shouldShowCosts(state) && h(CostToday, { state }),
  );
}

/** @type {Component} */
function CostToday({ state }) {
  const gapsKey = getGapsKey(state);
  const poll = usePoll("usage.report", { by: "day", days: 1 }, state.now, COST_POLL_S, gapsKey);
  const report = poll.value;
  if (!report?.rows.length) {
    if (!report?.gaps.length && !hasGap(state, "cost")) return null;
    return renderAmount("Today", "unknown", { "aria-label": "Cost today", title: COST_GAP_HINT });
  }
  const attributes = { "aria-label": "Cost today", title: COST_HINT + formatCostCaveats(report) };
  return renderAmount("Today", formatUsageCost(report.total, report.backfill), attributes);
}

/** @param {number} amount */
const formatCents = (amount) =>
  amount > 0 && amount < 0.1 ? "<0.1¢" : `${Number(amount.toFixed(1))}¢`;

/** @param {Api.Budget} budget the advisor's usage since the daily reset */
function renderBudget({
  level,
  free_requests: freeRequests,
  free_requests_limit: freeLimit,
  ...budget
}) {
  const spent = `${formatCents(budget.spent_cents)} of ${formatCents(budget.limit_cents)}`;
  const title = [
    `Paid use: ${spent}${level === "paused" ? ", paused" : ""}`,
    `Free requests: ${formatNumber(freeRequests)} of ${formatNumber(freeLimit)}`,
    `Resets at ${formatTime(budget.resets_at)}`,
  ].join("\n");
  const attributes = {
    "aria-label": "Advisor's budget",
    "data-level": BUDGET_DISPLAY_LEVELS[level],
    title,
  };
  return renderAmount("AI", level === "paused" ? "budget used up" : spent, attributes);
}

/** @type {(name: string, value: string, attributes: Attributes<"span">) => VNode} */
const renderAmount = (name, value, attributes) =>
  h(
    "span",
    { class: "amount", role: "group", ...attributes },
    h("span", {}, name),
    h("strong", {}, value),
  );
