/** Sorts alerts, maps their levels to colours, and snoozes or accepts them. */

import { reportIfFailed, rpc } from "./connection.js";
import { getSetting } from "./settings.js";

export const SNOOZE_MINUTES = 30;
const LEVEL_RANKS = { critical: 0, warning: 1, watching: 2 };

/** @type {Record<Api.Alert["level"], Level>} */
export const ALERT_DISPLAY_LEVELS = {
  critical: "critical",
  warning: "elevated",
  watching: "healthy",
};

/**
 * Return the alerts sorted by level, then those with a suggested action first, then oldest first.
 * @param {readonly Api.Alert[]} alerts
 */
export const sortByUrgency = (alerts) =>
  [...alerts].sort(
    (a, b) =>
      LEVEL_RANKS[a.level] - LEVEL_RANKS[b.level] ||
      Number(!a.suggestion) - Number(!b.suggestion) ||
      a.raised_at - b.raised_at,
  );

/**
 * Return the path of the growing file, or null if the alert's message already contains it.
 * @param {Api.Alert} alert
 */
export const getUnmentionedFile = ({ file, message }) =>
  file && !message.includes(file) ? file : null;

/**
 * Return whether the alert is snoozed at `now`.
 * @type {(alert: Api.Alert, now: number) => boolean}
 */
export const isSnoozed = (alert, now) => (alert.snoozed_until ?? 0) > now;

/**
 * Snooze an alert. Zero minutes ends the snooze.
 * @type {(alert: Api.Alert, minutes: number) => Promise<boolean>}
 */
export const snoozeAlert = ({ alert_id }, minutes) =>
  reportIfFailed("change the alert", rpc.call("alerts.snooze", { alert_id, minutes }));

/**
 * Return whether the user can mark the alert as normal.
 * @type {(alert: Api.Alert, state: State) => boolean}
 */
export const canMarkNormal = (alert, state) =>
  alert.can_be_normal && getSetting(state, "learning.enabled") !== false;

/**
 * Mark an alert as normal, which suppresses similar warnings.
 * @param {Api.Alert} alert
 */
export const markAlertNormal = ({ alert_id }) =>
  reportIfFailed("call it normal", rpc.call("alerts.accept", { alert_id }));
