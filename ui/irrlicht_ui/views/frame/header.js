/** The top of the page: the session counts, the menu, and the machine's gauges. */

import { useLayoutEffect, useState } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { setAdvisorEnabled } from "../../core/advisor.js";
import { notifyHost, reportIfFailed } from "../../core/connection.js";
import { joinParts } from "../../core/format.js";
import { hasGap } from "../../core/gaps.js";
import { updateState } from "../../core/store.js";
import { h, renderButton, renderIfText } from "../../shared/elements.js";
import { createMemoryReading, renderGauge, UNKNOWN_READING } from "../../shared/gauge.js";
import { useElementRef } from "../../shared/hooks.js";
import { renderIconButton } from "../../shared/icon.js";

/** @import { Reading } from "../../shared/gauge.js" */

/**
 * Renders the title bar with the session counts and the menu.
 * @type {Component}
 */
export function Header({ state }) {
  const [waitingText, otherCountsText] = summarizeSessions(state);
  const suffix = waitingText && otherCountsText ? ` · ${otherCountsText}` : otherCountsText;
  const toggleFilter = () =>
    updateState(({ filter }) => ({ view: "sessions", filter: filter ? null : "" }));
  const canFilter = state.connection === "online" && state.sessions.size > 1;
  return h(
    "header",
    "header",
    h("h1", {}, "Irrlicht"),
    h(
      "p",
      { class: "header-summary truncate", role: "status", title: otherCountsText },
      renderIfText("strong", {}, waitingText),
      suffix,
    ),
    canFilter && renderIconButton("search", "Filter by typing", toggleFilter),
    h(Menu, { state }),
    renderIconButton("close", "Close", () => notifyHost("host.hide"), { "data-needs": "full" }),
  );
}

/**
 * Put the number of waiting sessions in the title of a browser tab, which has no tray icon.
 * @param {State} state
 */
export function updateDocumentTitle(state) {
  const shouldCount = state.connection === "online" && !canAct(state);
  const waiting = shouldCount ? countSessions(state.sessions, "waiting") : 0;
  const title = waiting ? `(${waiting}) Irrlicht` : "Irrlicht";
  if (document.title !== title) document.title = title;
}

/**
 * Count the sessions with this `look`, by the same rule as the tray icon and the status line.
 * @type {(sessions: State["sessions"], look: Api.Session["look"]) => number}
 */
const countSessions = (sessions, look) =>
  [...sessions.values()].filter((session) => session.counted && session.look === look).length;

/**
 * @param {State} state
 * @returns {[string | null, string]} the text about waiting sessions, and that about the others
 */
function summarizeSessions({ connection, sessions, gaps }) {
  if (connection !== "online") return [null, connection === "offline" ? "Offline" : ""];
  /** @type {(look: Api.Session["look"], label: string) => string | false} */
  function formatLookCount(look, label) {
    const count = countSessions(sessions, look);
    return count > 0 && `${count} ${label}`;
  }
  const otherCountsText = joinParts(
    formatLookCount("error", "failed"),
    formatLookCount("working", "working"),
    formatLookCount("finished", "finished"),
  );
  const waiting = formatLookCount(
    "waiting",
    countSessions(sessions, "waiting") === 1 ? "needs you" : "need you",
  );
  if (waiting) return [waiting, otherCountsText];
  const isKnownIdle = sessions.size > 0 && !hasGap({ gaps }, "sessions");
  return [null, otherCountsText || (isKnownIdle ? "Nothing needs you" : "")];
}

/** @type {Component} */
function Menu({ state: { connection, advisor, version } }) {
  const [isOpen, setOpen] = useState(false);
  const ref = useElementRef();
  const menuButtonRef = useElementRef();
  const getVisibleItems = () =>
    [...(ref.current?.querySelectorAll("button") ?? [])].filter(
      (button) => button !== menuButtonRef.current && button.offsetParent,
    );
  useLayoutEffect(() => {
    if (isOpen) getVisibleItems()[0]?.focus();
  }, [isOpen]);
  function closeMenu() {
    menuButtonRef.current?.focus();
    setOpen(false);
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (!isOpen) return;
    event.stopPropagation();
    if (event.key === "Escape") return closeMenu();
    const items = getVisibleItems();
    const index = items.indexOf(/** @type {HTMLButtonElement} */ (event.target));
    const next = { ArrowDown: index + 1, ArrowUp: index - 1, Home: 0, End: items.length - 1 }[
      event.key
    ];
    if (next === undefined) return;
    event.preventDefault();
    items[next]?.focus();
  }
  /** @param {FocusEvent} event */
  function onFocusOut({ relatedTarget: next }) {
    if (!(next instanceof Node && ref.current?.contains(next))) setOpen(false);
  }
  /** @type {(label: string, action: () => void, needs?: Access) => VNode} */
  function renderMenuItem(label, action, needs = "full") {
    const onClick = () => {
      closeMenu();
      action();
    };
    return renderButton({ role: "menuitem", "data-needs": needs }, onClick, label);
  }

  const items = h(
    "div",
    { role: "menu", "aria-label": "Irrlicht" },
    connection === "online" && [
      renderMenuItem("Preferences", () => updateState({ view: "preferences" })),
      renderMenuItem("What it has learned", () => updateState({ view: "learned" }), "read"),
      renderMenuItem("Diagnostics", () => updateState({ view: "diagnostics" }), "read"),
    ],
    advisor?.enabled &&
      renderMenuItem("Turn off the advisor", () =>
        reportIfFailed("turn it off", setAdvisorEnabled(false)),
      ),
    renderMenuItem("Restart daemon", () => notifyHost("host.restart_daemon")),
    renderMenuItem("Quit Irrlicht", () => notifyHost("host.quit")),
  );
  const toggleMenu = isOpen ? closeMenu : () => setOpen(true);
  return h(
    "div",
    { ref, class: "menu", "data-needs": "read", onKeyDown, onFocusOut },
    renderIconButton("gear", "Menu", toggleMenu, {
      ref: menuButtonRef,
      "aria-haspopup": "menu",
      "aria-expanded": isOpen,
    }),
    isOpen && h("div", "menu-popup", items, version && h("p", {}, `Version ${version}`)),
  );
}

/**
 * Renders this machine's memory, swap and load.
 * @type {Component}
 */
export function Gauges({ state }) {
  const health = hasGap(state, "machine") ? null : state.health;
  return h(
    "section",
    { class: "gauges", "aria-label": "Machine" },
    renderGauge("Memory", health ? createUsageReading(health.memory) : UNKNOWN_READING),
    renderGauge("Swap", health ? createUsageReading(health.swap) : UNKNOWN_READING),
    renderGauge("Load", health ? createLoadReading(health.load) : UNKNOWN_READING),
  );
}

/** @type {(gauge: Api.Gauge) => Reading} */
function createUsageReading({ level, used_pct: pct, used_bytes, total_bytes }) {
  if (pct === null) return { ...UNKNOWN_READING, note: "None set up" };
  return createMemoryReading(level, pct, used_bytes, total_bytes);
}

/** @type {(load: Api.Load) => Reading} */
function createLoadReading({ level, avg_1m, avg_5m, avg_15m, cores }) {
  const [load1m, load5m, load15m] = [avg_1m, avg_5m, avg_15m].map((average) =>
    average.toFixed(average < 10 ? 1 : 0),
  );
  return {
    level,
    pct: (100 * avg_1m) / cores,
    value: `${load1m}`,
    note: `5m ${load5m} · 15m ${load15m}`,
    hint: `Averages over 1, 5 and 15 minutes. The bar is full at ${cores}, the number of cores.`,
  };
}
