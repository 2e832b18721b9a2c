/** Layout building blocks for views: panes, sections and rows of statistics. */

import { useState } from "preact/hooks";
import { updateState } from "../core/store.js";
import { h, renderButton } from "./elements.js";
import { renderIconButton } from "./icon.js";

/** @typedef {{text: string, level?: Level, hint?: string}} Stat */

/**
 * Render a view that has no tab: a title bar with a back button, above `content`.
 * @param {{label: string, back: State["view"], bar?: Children[], look?: string}} options `bar`
 *   defaults to a heading with the label
 * @param {Children} content
 */
export function renderPane({ label, back, bar = [h("h2", {}, label)], look }, content) {
  const backButton = renderIconButton("back", `Back to ${back}`, () => updateState({ view: back }));
  const titleBar = h("div", { class: "view-bar", "data-look": look }, backButton, ...bar);
  return h("section", { class: "pane", "aria-label": label }, titleBar, content);
}

/**
 * Render a section with a title, and `controls` at the end of the title's line.
 * @type {(title: string, controls: Children, ...children: Children[]) => VNode}
 */
export function renderSection(title, controls, ...children) {
  const heading = h("div", "list-head", h("h2", "truncate", title), controls);
  return h("section", { "aria-label": title }, heading, ...children);
}

/**
 * Return the items to display, initially the first `limit`, and a button that shows all of them.
 * @type {<Item>(items: Item[], limit: number) => [Item[], Children]}
 */
export function useShowAll(items, limit) {
  const [isExpanded, setExpanded] = useState(false);
  const text = isExpanded ? "Show fewer" : `Show all ${items.length}`;
  const toggleButton =
    items.length > limit && renderButton("text-button", () => setExpanded(!isExpanded), text);
  return [isExpanded ? items : items.slice(0, limit), toggleButton];
}

/**
 * Render statistics side by side, each under its name.
 * @param {Record<string, Stat | null>} stats
 */
export function renderStats(stats) {
  const cells = Object.entries(stats).map(([name, stat]) => {
    const { text, level, hint } = stat ?? { text: "Unknown" };
    return h(
      "div",
      { "data-level": level, title: hint },
      h("dt", "truncate", name),
      h("dd", "truncate", text),
    );
  });
  return h("dl", "stats", cells);
}
