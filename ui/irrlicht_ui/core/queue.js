/**
 * The queue of sessions that need the user. The daemon ranks them; the page tracks which ones the
 * user has handled.
 */

import { reportIfFailed, rpc } from "./connection.js";
import { updateState } from "./store.js";

const MAX_HISTORY_LENGTH = 50;

/**
 * Return the sessions that need the user, by rank and then longest-waiting first.
 * @param {State["sessions"]} sessions
 */
export const getQueue = (sessions) =>
  [...sessions.values()]
    .filter(({ need }) => need)
    .sort((a, b) => a.rank - b.rank || a.state_since - b.state_since);

/**
 * Record that the user has dealt with a session, so that the focus advances before the daemon has
 * taken it out of the queue.
 * @param {DisplayedSession} session
 * @param {string} [prompt_id] the prompt that was answered
 */
export function markHandled({ session_id, state_since }, prompt_id) {
  const entry = { session_id, state_since, ...(prompt_id && { prompt_id }) };
  updateState(({ expandedIds, handled }) => ({
    expandedIds: new Set([...expandedIds].filter((other) => other !== session_id)),
    handled: [...handled, entry].slice(-MAX_HISTORY_LENGTH),
  }));
}

/**
 * Return whether the user has dealt with `session`, and it has asked for nothing since.
 * @type {(state: State, session: Api.Session) => boolean}
 */
export function isHandled({ handled, prompts }, session) {
  const entry = handled.filter(({ session_id }) => session_id === session.session_id).at(-1);
  if (entry?.state_since !== session.state_since) return false;
  return prompts.every(
    ({ session_id, prompt_id }) => session_id !== entry.session_id || prompt_id === entry.prompt_id,
  );
}

/**
 * Return whether the session can be dismissed. One that is blocked on the user cannot.
 * @param {Api.Session} session
 */
export const canDismiss = ({ need }) => need !== null && need !== "blocked";

/**
 * Remove a session from the queue until its state changes.
 * @param {Api.Session} session
 */
export async function dismissSession({ session_id, state_since }) {
  const call = rpc.call("sessions.dismiss", { session_id, state_since });
  if (!(await reportIfFailed("dismiss it", call))) return;
  markHandled({ session_id, state_since });
  updateState(({ dismissals }) => ({
    dismissals: [...dismissals, { session_id, state_since }].slice(-MAX_HISTORY_LENGTH),
  }));
}

/**
 * Return the most recently dismissed session whose state has not changed since.
 * @param {State} state
 */
export function findLastDismissed({ dismissals, sessions }) {
  const dismissal = [...dismissals].reverse().find(({ session_id, state_since }) => {
    const session = sessions.get(session_id);
    return session?.dismissed && session.state_since === state_since;
  });
  return dismissal && sessions.get(dismissal.session_id);
}

/**
 * Return a dismissed session to the queue.
 * @param {DisplayedSession} session
 */
export async function undoDismissal({ session_id, state_since }) {
  const call = rpc.call("sessions.undismiss", { session_id, state_since });
  if (!(await reportIfFailed("undo the dismissal", call))) return;
  /** @param {DisplayedSession} entry */
  const isOther = (entry) => entry.session_id !== session_id;
  updateState(({ dismissals, handled }) => ({
    dismissals: dismissals.filter(isOther),
    handled: handled.filter(isOther),
    focusRequest: {},
  }));
}

/**
 * Mark a session as seen. The daemon ignores this if the state has changed in the meantime.
 * @param {Api.Session} session
 */
export function markSeen({ session_id, state_since, need, seen }) {
  if (need && !seen) rpc.call("sessions.seen", { session_id, state_since }).catch(() => {});
}
