/** The History view: search, cost, quotas, the timeline and incidents. */

import { useState } from "preact/hooks";
import { formatCount, getMidnight } from "../../core/format.js";
import { hasGap } from "../../core/gaps.js";
import { updateState } from "../../core/store.js";
import { h, renderTab } from "../../shared/elements.js";
import { renderRows } from "../../shared/rows.js";
import { renderSection } from "../../shared/section.js";
import { createQuotaRows } from "../frame/quotas.js";
import { IncidentList } from "../incidents/incident-list.js";
import { SearchField, SearchResults } from "./search.js";
import { SpendBy, SpendByDay, useUsageReport } from "./spend.js";
import { Timeline } from "./timeline.js";

const RANGE_DAYS = { Today: 1, "7 days": 7, "30 days": 30 };
const NO_QUOTA = "No provider has reported a quota.";

/**
 * Renders the search results if there is a query, and otherwise the selected period or the
 * incidents.
 * @type {View}
 */
export function History({ state, visit }) {
  const [days, setDays] = useState(RANGE_DAYS["7 days"]);
  const [query, setQuery] = useState("");
  const { isIncidentListOpen, incidents } = state;
  const reportPoll = useUsageReport(state, "day", days);
  const since = reportPoll.value?.since ?? getMidnight(state.now, days - 1);
  const noQuotaText = hasGap(state, "quotas") ? "Quotas are unknown." : NO_QUOTA;
  const rangeTabs = Object.entries(RANGE_DAYS).map(([text, rangeDays]) =>
    renderTab(text, !isIncidentListOpen && rangeDays === days, () => {
      setDays(rangeDays);
      updateState({ isIncidentListOpen: false });
    }),
  );
  const incidentsTab = renderTab(
    incidents.length ? formatCount(incidents.length, "incident") : "Incidents",
    isIncidentListOpen,
    () => updateState({ isIncidentListOpen: true }),
    { class: "tab history-incidents" },
  );
  const tabs = h(
    "div",
    { class: "history-ranges", role: "group", "aria-label": "Show" },
    rangeTabs,
    incidentsTab,
  );

  function renderPeriod() {
    const quotas = renderRows(createQuotaRows(state)) ?? h("p", "panel empty", noQuotaText);
    return [
      h(SpendByDay, { state, days, reportPoll }),
      h(SpendBy, { state, days, by: "project" }),
      h(SpendBy, { state, days, by: "model" }),
      renderSection("Quota", null, quotas),
      h(Timeline, { state, since }),
    ];
  }
  function renderContent() {
    if (query) return h(SearchResults, { key: query, query, state });
    return [tabs, isIncidentListOpen ? h(IncidentList, { state, visit }) : renderPeriod()];
  }

  return h(
    "section",
    { class: "panels scroller", "aria-label": "History" },
    h(SearchField, { query, onSearch: setQuery }),
    renderContent(),
  );
}
