/** The client side of an action: propose it, show the preview, then confirm or cancel it. */

import { rpc } from "./connection.js";
import { updateState } from "./store.js";

export const PROPOSER_LABELS = {
  user: "You",
  agent: "An agent",
  guardian: "The guardian",
  advisor: "The advisor",
};

let lastConfirmationId = 0;

/**
 * Propose an action and open the dialog with its preview. Nothing runs before `confirmAction`.
 * @param {Api.ActionRequest} request
 * @param {string} label what the user chose, such as "Stop pytest"
 */
export function proposeAction(request, label) {
  callForConfirmation(openConfirmation(label, null), "actions.propose", request);
}

/**
 * Propose to close a session.
 * @param {string} session_id
 */
export const proposeCloseSession = (session_id) =>
  proposeAction({ kind: "close_session", session_id }, "Close session");

/**
 * Open the dialog for an action that an agent, the guardian or the advisor has proposed.
 * @param {Api.Action} action
 */
export function reviewAction(action) {
  openConfirmation(formatActionLabel(action.request, action.targets[0]?.name ?? null), action);
}

/**
 * Confirm the previewed action, unless a call is pending.
 * @param {ConfirmationState} confirmation
 */
export function confirmAction({ id, action, isPending }) {
  if (!action || isPending) return;
  callForConfirmation(id, "actions.confirm", { action_id: action.action_id });
}

/**
 * Close the dialog, and cancel the proposal if the user made it or has declined it.
 * @param {ConfirmationState} confirmation
 * @param {boolean} isDeclined whether to cancel another proposer's action too
 */
export function closeConfirmation({ action, isPending }, isDeclined) {
  updateState({ confirmation: null });
  if (!action || isPending) return;
  if (isDeclined || action.proposed_by === "user") cancelProposal(action);
}

/**
 * Return the label of a button that proposes `request`, such as "Stop pytest".
 * @param {Api.ActionRequest} request
 * @param {string | null} processName
 */
export function formatActionLabel({ kind, name }, processName) {
  if (kind === "close_session") return "Close session";
  if (kind === "clean_leftovers") return "Clean up";
  if (kind === "change_setting") return "Change setting";
  if (kind === "limit_session") return "Change the limit";
  if (kind === "remedy") return `Run ${name}`;
  const target = name ? `all ${name}` : (processName ?? "it");
  if (kind === "unpause_process") return `Continue ${target}`;
  if (kind === "pause_process") return `Pause ${target}`;
  return `Stop ${target}`;
}

/**
 * Open the confirmation dialog, and return its id.
 * @type {(label: string, action: Api.Action | null) => number}
 */
function openConfirmation(label, action) {
  lastConfirmationId += 1;
  const id = lastConfirmationId;
  updateState({ confirmation: { id, label, action, isPending: false, errorMessage: null } });
  return id;
}

/**
 * Call `method` and show the result in the dialog `id`. If that has closed, cancel the proposal.
 * @template {"actions.propose" | "actions.confirm"} M
 * @param {number} id
 * @param {M} method
 * @param {Params<M>} params
 */
function callForConfirmation(id, method, params) {
  updateConfirmation(id, { isPending: true, errorMessage: null });
  /** @param {Api.Action} action */
  function onResult(action) {
    const isOpen = updateConfirmation(id, { isPending: false, action });
    if (!isOpen) cancelProposal(action);
  }
  rpc.call(method, params, onResult).catch(({ message }) => {
    const isOpen = updateConfirmation(id, { isPending: false, errorMessage: message });
    if (!isOpen) updateState({ errorMessage: message });
  });
}

/**
 * Apply `patch` to the dialog `id`, and return whether that dialog is still open.
 * @type {(id: number, patch: Partial<ConfirmationState>) => boolean}
 */
function updateConfirmation(id, patch) {
  let isOpen = false;
  updateState(({ confirmation }) => {
    if (confirmation?.id !== id) return {};
    isOpen = true;
    return { confirmation: { ...confirmation, ...patch } };
  });
  return isOpen;
}

/** @param {Api.Action} action */
function cancelProposal({ action_id, status }) {
  // A proposal that cannot be cancelled has ended already, or will expire.
  if (status === "proposed") rpc.call("actions.cancel", { action_id }).catch(() => {});
}
