/** The confirmation dialog, which every action passes through. */

import { closeConfirmation, confirmAction, PROPOSER_LABELS } from "../../core/actions.js";
import { formatSize } from "../../core/format.js";
import { ignoreDoubleClick } from "../../shared/click-guard.js";
import { CopyButton, Dialog } from "../../shared/dialog.js";
import { h, renderButton, renderIfText } from "../../shared/elements.js";
import { useElementRef, useListener } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";
import { renderRows } from "../../shared/rows.js";

const STATUS_TITLES = {
  running: "Working…",
  done: "Done",
  failed: "It did not work",
  cancelled: "Cancelled",
  expired: "The proposal has expired",
  dry_run: "Dry run",
};
const REVERSIBLE_KINDS = ["change_setting", "pause_process", "unpause_process", "limit_session"];

/**
 * Renders an action's preview, and after confirmation its outcome.
 * @type {Component<{confirmation: ConfirmationState}>}
 */
export function Confirmation({ confirmation }) {
  const { action, isPending, label } = confirmation;
  const status = isPending && action?.status === "proposed" ? "running" : action?.status;
  const isProposed = status === "proposed";
  const isLoading = isPending && !action;
  const isProposedByOther = action !== null && action.proposed_by !== "user";
  const isIrreversible = !REVERSIBLE_KINDS.includes(action?.request.kind ?? "");
  // A preview becomes stale while the popover is hidden. An outcome stays, for its undo command.
  useListener(window, "blur", () => {
    if (isProposed) closeConfirmation(confirmation, false);
  });

  let title = label;
  if (isProposed) title = `${label}?`;
  else if (status) title = STATUS_TITLES[status];

  let cancelLabel = "Close";
  if (isProposed && isProposedByOther) cancelLabel = "Decline";
  else if (isProposed || isLoading) cancelLabel = "Cancel";

  const text = action?.outcome ?? action?.preview ?? (isLoading && "Checking…");
  const confirmButton = renderButton(
    "button dialog-confirm",
    ignoreDoubleClick(() => confirmAction(confirmation)),
    h("span", "truncate", label),
  );
  return h(
    Dialog,
    {
      title,
      note: isProposedByOther && `${PROPOSER_LABELS[action.proposed_by]} proposed this`,
      describedBy: "dialog-text",
      errorMessage: confirmation.errorMessage && `Not done: ${confirmation.errorMessage}`,
      cancelLabel,
      onCancel: () => closeConfirmation(confirmation, true),
      onEscape: () => closeConfirmation(confirmation, false),
      buttons: isProposed && confirmButton,
    },
    h(
      "div",
      "dialog-body scroller",
      renderIfText("p", { id: "dialog-text", class: "selectable", "aria-live": "polite" }, text),
      action && isProposed && renderPreview(action),
      action && isIrreversible && (isProposed || status === "done") && h(UndoCommand, { action }),
    ),
  );
}

/** @param {Api.Action} action */
function renderPreview({ warnings, targets, target_count }) {
  const lines = warnings.map((warning) => h("p", {}, renderIcon("error"), warning));
  const rows = targets.map(({ pid, name, command, memory_bytes }) => ({
    key: String(pid),
    name,
    detail: `pid ${pid} · ${command}`,
    value: formatSize(memory_bytes),
  }));
  const unlistedCount = target_count - targets.length;
  return [
    lines.length > 0 && h("div", "dialog-warnings", lines),
    renderRows(rows, "rows"),
    unlistedCount > 0 && h("p", "dialog-note", `and ${unlistedCount} smaller`),
  ];
}

/** @type {Component<{action: Api.Action}>} */
function UndoCommand({ action: { undo, status, request } }) {
  const sourceRef = useElementRef();
  const isDone = status === "done";
  if (!undo) return !isDone && h("p", "dialog-note", "This cannot be undone.");
  const command = h("code", { ref: sourceRef, class: "selectable" }, undo);
  const commandBox = h("div", "dialog-undo", command, isDone && h(CopyButton, { sourceRef }));
  return h(
    "div",
    {},
    h("p", "dialog-note", `To bring it back, run${request.host ? ` on ${request.host}` : ""}`),
    commandBox,
  );
}
