/** Formats a session's name, status and age. The daemon supplies its `look`, `rank` and `label`. */

import { formatDuration, joinParts } from "./format.js";

/**
 * Format the status line: "Needs permission · 2 min" or "Done 3 min ago".
 * @param {Api.Session} session
 * @param {number} now
 */
export function formatStatus(
  { state, reason, label, idle, dismissed, state_since, stale_since },
  now,
) {
  if (stale_since) return joinParts(label, `as of ${formatDuration(now - stale_since)} ago`);
  const age = formatDuration(now - state_since);
  if (dismissed) return joinParts("Dismissed", label);
  if (state === "waiting") return joinParts(label, age);
  if (state === "working") return label;
  const isOngoing = reason === "new" || reason === "background";
  return joinParts(idle && "Idle", isOngoing ? label : `${label} ${age} ago`);
}

/**
 * Format the time since the session started. The daemon sends no event when `elapsed_s` grows, so
 * it is computed here for a running session.
 * @param {Api.Session} session
 * @param {number} now
 */
export function formatElapsed(session, now) {
  const { state, reason, first_seen, state_since } = session;
  if (reason === "exited")
    return formatDuration(session.metrics.elapsed_s ?? state_since - first_seen);
  const isFinishedSubagent = session.parent_session_id !== null && state === "finished";
  return formatDuration((isFinishedSubagent ? state_since : now) - first_seen);
}

/**
 * Return the display name of the agent.
 * @type {(source: {adapter: string}, state: State) => string}
 */
export const getAgentLabel = ({ adapter }, { agents }) =>
  agents.find(({ name }) => name === adapter)?.label ?? adapter;

/**
 * Shorten the model id for display beside the agent's name: "claude-haiku-4-5-20251001" becomes
 * "haiku 4.5".
 * @param {Api.Session} session
 */
export function formatModelName({ model }) {
  const name = model?.replace(/^(.*\/)?(claude-|gemini-)?/, "").replace(/-\d{8}\b/, "");
  return name?.replace(/^([a-z]+)-(\d+)-(\d+)\b/, "$1 $2.$3") ?? null;
}

/**
 * Shorten the session id to its first few significant characters.
 * @param {Api.Session} session
 */
export const formatShortId = ({ session_id: id }) =>
  /^proc-.*|^ses(sion)?_.{0,6}/.exec(id)?.[0] ?? id.slice(0, 8);

/**
 * Return "project · branch", or the agent's name if both are unknown.
 * @type {(session: Pick<Api.Session, "project" | "branch" | "adapter">, state: State) => string}
 */
export const formatSessionName = (session, state) =>
  joinParts(session.project, session.branch) || getAgentLabel(session, state);
