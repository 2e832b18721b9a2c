/** The Preferences view, and the table of the config keys that it offers. */

import { updateState } from "../../core/store.js";
import { h } from "../../shared/elements.js";
import { renderPane, renderSection } from "../../shared/section.js";
import {
  createField,
  createProtectedNames,
  createSafetySwitch,
  createSelector,
  createSwitch,
  Preference,
} from "./controls.js";

/** @import { Control } from "./controls.js" */
/** @typedef {[label: string, controls: Control | Control[], hint?: string]} PreferenceDefinition */

const PROVIDERS = { gemini: "Gemini", claude: "Claude" };
const NOTE =
  "Changes go into config.toml, which keeps your comments. An empty field means the default.";

/** @type {(name: string, unit?: string) => Control[]} */
const createThresholdFields = (name, unit) =>
  ["warning", "critical"].map((part) => createField(`thresholds.${name}_${part}`, { unit, part }));

/** @type {Record<string, PreferenceDefinition[]>} */
const GROUPS = {
  Appearance: [
    [
      "Glyphs in the icon",
      createSelector("ui.glyph_style", { shapes: "Shapes", dots: "Dots", single: "Single" }),
    ],
    ["Keep finished sessions for", createField("general.finished_ttl_minutes", { unit: "min" })],
    ["Refresh every", createField("ui.refresh_seconds", { unit: "s" })],
    [
      "Panel size",
      [
        createField("ui.dropdown_width", { unit: "↔", part: "width" }),
        createField("ui.dropdown_height", { unit: "↕", part: "height" }),
      ],
    ],
    ["Show costs", createSwitch("ui.show_costs")],
    [
      "Show the icon",
      createSwitch("ui.show_menu_bar_icon"),
      "To get it back:\nirrlicht config set ui.show_menu_bar_icon true",
    ],
  ],
  Notifications: [
    ["Show notifications", createSwitch("notification.enabled")],
    ["When a session needs you", createSwitch("notification.when_waiting")],
    ["When one fails", createSwitch("notification.when_failed")],
    ["When a long turn ends", createSwitch("notification.when_finished")],
    ["A turn is long from", createField("notification.long_turn_seconds", { unit: "s" })],
    ["Near a context or quota limit", createSwitch("notification.when_near_limit")],
    ["Quiet hours", createField("notification.quiet_hours", { example: "e.g. 22:00-07:30" })],
    ["Play a sound", createSwitch("notification.sound")],
    ["Read warnings aloud", createSwitch("notification.speech")],
  ],
  "Tell me once when the agents have cost": [
    ["In a day", createField("spend.daily_limit_usd", { unit: "$" })],
    ["In one session", createField("spend.session_limit_usd", { unit: "$" })],
  ],
  "Thresholds: warning, then critical": [
    ["Memory", createThresholdFields("memory", "%")],
    ["Swap", createThresholdFields("swap", "%")],
    ["Load", createThresholdFields("load")],
    ["Growth an hour", createThresholdFields("memory_growth_rate", "GB")],
    ["Learn what is normal here", createSwitch("learning.enabled")],
  ],
  Safety: [
    [
      "Ask before stopping anything",
      createSafetySwitch("safety.require_confirmation", "Act without asking"),
      "Off lets the guardian pause a culprit in a crisis, and stop it if that is not enough.",
    ],
    [
      "Act only if the advisor agrees",
      createSafetySwitch("safety.require_diagnosis", "Act without a diagnosis"),
    ],
    ["Protected processes", createProtectedNames("safety.protected_processes")],
  ],
  Advisor: [
    [
      "Use the AI advisor",
      createSwitch("intelligence.enabled", { on: () => updateState({ isDisclosureOpen: true }) }),
    ],
    ["For diagnoses", createSelector("intelligence.primary_provider", PROVIDERS)],
    ["For the chat", createSelector("intelligence.premium_provider", PROVIDERS)],
    ["Daily budget", createField("budget.daily_limit_cents", { unit: "¢" })],
    ["Warn at", createField("budget.warn_at_percent", { unit: "%" })],
    ["Pause at", createField("budget.pause_at_percent", { unit: "%" })],
    ["Prefer the free tier", createSwitch("budget.prefer_free_tier")],
  ],
};

/**
 * Renders each group of preferences as a section.
 * @type {View}
 */
export function Preferences({ state }) {
  const sections = Object.entries(GROUPS).map(([title, definitions]) => {
    const rows = definitions.map(([label, controls, hint]) =>
      h(Preference, { label, controls, hint, state }),
    );
    return renderSection(title, null, h("div", "rows panel", rows));
  });
  const content = h("div", "panels scroller", sections, h("p", "footnote", NOTE));
  return renderPane({ label: "Preferences", back: "sessions" }, content);
}
