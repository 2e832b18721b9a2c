/** The placeholder screens: connecting, offline, no sessions, and a browser's connection errors. */

import { canAct } from "../../core/access.js";
import { notifyHost } from "../../core/connection.js";
import { hasGap } from "../../core/gaps.js";
import { h, renderButton } from "../../shared/elements.js";
import { renderIcon } from "../../shared/icon.js";

/** @typedef {{title: string, paragraphs: string[], commandHint?: [prefix: string, command: string]}} Placeholder */

const orListFormat = new Intl.ListFormat("en-GB", { type: "disjunction" });

/** @type {(agents: string) => Record<State["connection"], Placeholder>} */
const getPlaceholders = (agents) => ({
  connecting: {
    title: "Connecting…",
    paragraphs: ["If this takes more than a few seconds, restart the daemon."],
  },
  offline: {
    title: "The daemon is not running",
    paragraphs: [
      "Your agents are not affected. This panel reconnects as soon as the daemon is back.",
    ],
    commandHint: ["If it does not start, see why with", "irrlicht daemon run"],
  },
  online: {
    title: "No agents running",
    paragraphs: [`Start ${agents} and it appears here. There is nothing to set up.`],
    commandHint: ["To look around first, run", "irrlicht demo"],
  },
});

/** @type {Placeholder} */
const SESSIONS_UNKNOWN = {
  title: "Sessions are unknown",
  paragraphs: ["Agents may be running that Irrlicht cannot list now. They are not affected."],
};

/** @type {Record<ConnectionError, Placeholder>} */
const CONNECTION_ERRORS = {
  missing_token: {
    title: "This link has no token",
    paragraphs: ["Open the whole link, with all that follows the #."],
    commandHint: ["To get it, run", "irrlicht web"],
  },
  wrong_token: {
    title: "The token is not accepted",
    paragraphs: [
      "It has expired, belongs to another machine, or was cut short.",
      "Or another program has this port. The page tells it nothing, and keeps trying.",
    ],
    commandHint: ["For a new link, run", "irrlicht web"],
  },
  too_many_clients: {
    title: "Too many dashboards are open",
    paragraphs: ["This one connects as soon as another is closed."],
  },
  disconnected: {
    title: "No connection to the daemon",
    paragraphs: [
      "It has stopped, the dashboard is off, or the network or tunnel is down.",
      "Your agents are not affected. This page keeps trying.",
    ],
    commandHint: ["To start it again, run", "irrlicht web"],
  },
};

/**
 * Renders the placeholder that replaces the view while offline or without sessions.
 * @type {View}
 */
export function Splash({ state: { connection, agents, access, gaps } }) {
  if (connection === "online" && hasGap({ gaps }, "sessions")) {
    return h(
      "section",
      { class: "splash", "data-connection": connection },
      renderIcon("error"),
      renderPlaceholder(SESSIONS_UNKNOWN),
    );
  }
  const placeholder = getPlaceholders(orListFormat.format(agents.map(({ label }) => label)))[
    connection
  ];
  // The demo runs its own daemon and tray, so it would not appear in a browser.
  if (connection === "online" && !canAct({ access })) placeholder.commandHint = undefined;
  const restartButton = renderButton(
    { class: "button primary", "data-needs": "full" },
    () => notifyHost("host.restart_daemon"),
    "Restart daemon",
  );
  return h(
    "section",
    { class: "splash", "data-connection": connection },
    renderIcon(connection === "offline" ? "offline" : "light"),
    renderPlaceholder(placeholder, connection !== "online" && restartButton),
  );
}

/**
 * Renders the reason why a browser has no connection to the daemon.
 * @type {Component<{connectionError: ConnectionError}>}
 */
export function ConnectionErrorScreen({ connectionError }) {
  const attributes = /** @type {const} */ ({
    class: "splash",
    role: "alert",
    "data-connection-error": connectionError,
  });
  return h("section", attributes, renderPlaceholder(CONNECTION_ERRORS[connectionError]));
}

/** @type {(placeholder: Placeholder, control?: Children) => Children} */
const renderPlaceholder = ({ title, paragraphs, commandHint }, control) => [
  h("h2", {}, title),
  paragraphs.map((text) => h("p", {}, text)),
  control,
  h(
    "p",
    "splash-hint",
    commandHint && [`${commandHint[0]} `, h("code", "selectable", commandHint[1])],
  ),
];
