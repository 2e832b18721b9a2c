/** Jumps to a session's terminal, opens its files, and hides the popover after a jump. */

import { notifyHost, reportIfFailed, rpc } from "./connection.js";
import { updateState } from "./store.js";

/** How long the popover stays open without the focus after an inexact jump, to report it. */
const HIDE_DELAY_MS = 5000;

let pendingJumpCount = 0;

/**
 * Focus the session's terminal. Hide the popover at once if its pane was reached.
 * @param {string} session_id
 */
export async function jumpToSession(session_id) {
  pendingJumpCount += 1;
  updateState({ jumpResult: null });
  let isExact = false;
  const onResult = (/** @type {Api.Jumped} */ jumpResult) => {
    isExact = jumpResult.reached === "pane";
    if (isExact) notifyHost("host.hide");
    else updateState({ jumpResult });
  };
  await reportIfFailed("jump", rpc.call("sessions.jump", { session_id }, onResult));
  if (!isExact) await new Promise((resolve) => setTimeout(resolve, HIDE_DELAY_MS));
  pendingJumpCount -= 1;
  if (!isExact && !document.hasFocus()) hideUnlessJumping();
}

/** Hide the popover, unless the result of a jump is pending or displayed. */
export function hideUnlessJumping() {
  if (pendingJumpCount === 0) notifyHost("host.hide");
}

/**
 * Open the session's transcript, or its directory in a terminal or an editor.
 * @type {(session_id: string, target: Api.OpenParams["target"]) => Promise<boolean>}
 */
export const openSessionTarget = (session_id, target) =>
  reportIfFailed(`open the ${target}`, rpc.call("sessions.open", { session_id, target }));
