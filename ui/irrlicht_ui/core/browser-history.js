/** Stores the view and the filter in the browser's history, for reloads and the Back button. */

import { updateState } from "./store.js";

/** @typedef {Pick<State, "view" | "filter" | "tailed" | "incident">} Route */

const isBrowser = location.protocol !== "file:";
/** @type {Route | null} */
let savedRoute = history.state;

/** Restore the saved route now, and on each Back or Forward. */
export function restoreRouteFromHistory() {
  if (!isBrowser) return;
  if (savedRoute) updateState(savedRoute);
  window.addEventListener("popstate", ({ state }) => {
    savedRoute = state;
    if (savedRoute) updateState(savedRoute);
  });
}

/**
 * Save the current route. A change of view adds a history entry.
 * @param {State} state
 */
export function saveRoute({ view, filter, tailed, incident }) {
  if (!isBrowser) return;
  const route = { view, filter, tailed, incident };
  if (history.state && JSON.stringify(route) === JSON.stringify(savedRoute)) return;
  if (savedRoute && savedRoute.view !== view) history.pushState(route, "");
  else history.replaceState(route, "");
  savedRoute = route;
}
