/** Displays the quotas that providers have reported, by account. */

import { formatDateTime, formatPercent, formatShortDuration } from "../../core/format.js";
import { getAgentLabel } from "../../core/session-text.js";
import { h } from "../../shared/elements.js";

const ELEVATED_PCT = 80;
const CRITICAL_PCT = 95;
const WINDOW_LABELS = { five_hour: "5-hour", weekly: "Weekly" };

/** @type {(pct: number) => Level} */
function getQuotaLevel(pct) {
  if (pct >= CRITICAL_PCT) return "critical";
  if (pct >= ELEVATED_PCT) return "elevated";
  return "healthy";
}

/**
 * Renders one line for each account, with its usage of each quota window.
 * @type {Component}
 */
export function Quotas({ state }) {
  const { connection, view, now } = state;
  const lines = groupQuotasByAccount(state).map(({ key, name, quotas }) => {
    const oldestReportAt = Math.min(...quotas.map((quota) => quota.reported_at));
    const title = "When the provider reported this";
    const age = h(
      "span",
      { class: "truncate", title },
      `as of ${formatShortDuration(now - oldestReportAt)} ago`,
    );
    const windows = Object.keys(WINDOW_LABELS).map((kind) =>
      quotas.find(({ window }) => window === kind),
    );
    return h(
      "div",
      { key, class: "quota" },
      h("span", "quota-part", h("strong", "truncate", name), age),
      windows.map((quota) => quota && renderQuota(quota, now)),
    );
  });
  if (connection !== "online" || lines.length === 0) return null;
  return h("section", { class: "quotas", "aria-label": "Quota", "data-view": view }, lines);
}

/** @type {(quota: Api.Quota, now: number) => VNode} */
function renderQuota({ window, used_pct: pct, resets_at: resetsAt }, now) {
  const title = `${formatPercent(pct)} used. Resets ${formatDateTime(resetsAt)}.`;
  const used = [h("strong", {}, formatPercent(pct)), h("span", "quota-used", " used")];
  return h(
    "span",
    { class: "quota-part", "data-level": getQuotaLevel(pct), title },
    h("span", "truncate", `${WINDOW_LABELS[window]} `, used),
    h("span", "truncate", `resets in ${formatShortDuration(resetsAt - now)}`),
  );
}

/**
 * Create a row with a meter for each account and quota window.
 * @type {(state: State) => import("../../shared/rows.js").Row[]}
 */
export const createQuotaRows = (state) =>
  groupQuotasByAccount(state).flatMap(({ key, name, quotas }) =>
    quotas.map(({ window, used_pct, resets_at, reported_at }) => ({
      key: `${key} ${window}`,
      name: `${name} · ${WINDOW_LABELS[window]}`,
      detail: `resets in ${formatShortDuration(resets_at - state.now)}`,
      hint: `Resets ${formatDateTime(resets_at)}. Reported ${formatShortDuration(state.now - reported_at)} ago.`,
      level: getQuotaLevel(used_pct),
      pct: used_pct,
      value: formatPercent(used_pct),
    })),
  );

/** @param {State} state */
function groupQuotasByAccount(state) {
  const currentQuotas = state.quotas.filter((quota) => quota.resets_at > state.now);
  const byAccount = new Map(
    currentQuotas.map((quota) => [`${quota.adapter}/${quota.profile}`, quota]),
  );
  return Array.from(byAccount, ([key, account]) => {
    const agentQuotas = currentQuotas.filter(({ adapter }) => adapter === account.adapter);
    const quotas = agentQuotas.filter(({ profile }) => profile === account.profile);
    const hasOtherAccounts = quotas.length < agentQuotas.length;
    const name = (hasOtherAccounts && account.profile) || getAgentLabel(account, state);
    return { key, name, quotas };
  });
}
