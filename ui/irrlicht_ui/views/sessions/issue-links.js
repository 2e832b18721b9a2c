/** A line of links above the session list, to a crash, unreachable hosts and leftover processes. */

import { canRead } from "../../core/access.js";
import { formatCount, formatSize } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { h, renderButton } from "../../shared/elements.js";
import { renderIcon } from "../../shared/icon.js";

/**
 * Renders the links, or nothing if there is no issue to report.
 * @type {Component}
 */
export function IssueLinks({ state }) {
  const crash = state.incidents.find(({ kind, seen }) => !seen && kind !== "alert");
  const leftovers = state.leftovers?.leftovers ?? [];
  const unreachableHosts = state.hosts
    .filter(({ state }) => state === "unreachable")
    .map(({ name }) => name);
  const leftoverBytes = leftovers.reduce((sum, { memory_bytes }) => sum + memory_bytes, 0);
  /** @type {(text: string, level: Level, patch: Partial<State>) => VNode} */
  const renderLink = (text, level, patch) =>
    renderButton(
      { class: "issue-link", "data-level": level, title: text },
      () => updateState(patch),
      h("span", "truncate", text),
      renderIcon("forward"),
    );
  const links = [
    crash && renderLink(crash.title, "critical", { view: "incident", incident: crash.incident_id }),
    unreachableHosts.length > 0 &&
      renderLink(`Out of reach: ${unreachableHosts.join(", ")}`, "elevated", { view: "machine" }),
    leftovers.length > 0 &&
      renderLink(
        `${formatCount(leftovers.length, "leftover")} · ${formatSize(leftoverBytes)}`,
        "healthy",
        {
          view: "machine",
        },
      ),
  ];
  return canRead(state) && links.some(Boolean) && h("div", "issue-links", links);
}
