/** Calls to the chat and the advisor, and the formatting of diagnoses. */

import { reportIfFailed, rpc } from "./connection.js";
import { capitalize, formatPercent } from "./format.js";
import { saveSetting } from "./settings.js";
import { updateState } from "./store.js";

const VERDICT_LABELS = {
  normal_high_usage: "Normal high usage",
  investigate: "Worth a look",
  urgent: "Urgent",
  critical: "Critical",
};

/**
 * Send a question and open the chat view.
 * @param {string} text
 * @param {Omit<Api.ChatParams, "text">} [subject] the session or alert that it is about
 * @returns {Promise<boolean>} whether the daemon accepted it
 */
export function sendQuestion(text, subject = {}) {
  updateState({ view: "chat" });
  return reportIfFailed("send your question", rpc.call("chat.send", { text, ...subject }));
}

// The next two questions contain no title, branch or process name, because the model trusts a
// question as the user's own input.

/**
 * Ask the chat about a session.
 * @param {string} session_id
 */
export const sendSessionQuestion = (session_id) =>
  sendQuestion("What is this session doing, and does it need me?", { session_id });

/**
 * Ask the chat about an alert.
 * @param {Api.Alert} alert
 */
export const sendAlertQuestion = ({ alert_id, kind }) =>
  sendQuestion(`What is behind this ${kind} alert, and what should I do?`, { alert_id });

/** Request a full diagnosis from the advisor. */
export const runDiagnosis = () =>
  reportIfFailed("run the diagnosis", rpc.call("advisor.diagnose", {}));

/**
 * Turn the advisor on or off.
 * @param {boolean} value
 */
export const setAdvisorEnabled = (value) => saveSetting("intelligence.enabled", value);

/**
 * Return whether a chat response is still streaming.
 * @param {State} state
 */
export const isAnswering = ({ chat }) => chat.some((message) => !message.done);

/**
 * Return the text of the alert's latest diagnosis, or null if it has none.
 * @param {Api.Alert} alert
 * @param {State} state
 */
export function formatAlertDiagnosis({ alert_id }, { advisor }) {
  const latestDiagnosis = advisor?.diagnoses.find((diagnosis) => diagnosis.alert_id === alert_id);
  return latestDiagnosis ? formatDiagnosis(latestDiagnosis) : null;
}

/**
 * Format a diagnosis: "Claude: Urgent, 90% sure. The test leaks."
 * @param {Api.Diagnosis} diagnosis
 */
export function formatDiagnosis({ provider, verdict, confidence, reason }) {
  return `${capitalize(provider)}: ${VERDICT_LABELS[verdict]}, ${formatPercent(100 * confidence)} sure. ${reason}`;
}
