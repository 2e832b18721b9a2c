/** The message area: errors, warnings and the offer to undo a dismissal. */

import { openSessionTarget } from "../../core/jump.js";
import { findLastDismissed, undoDismissal } from "../../core/queue.js";
import { formatSessionName } from "../../core/session-text.js";
import { updateState } from "../../core/store.js";
import { h, MODIFIER_KEY, renderButton, renderIfText } from "../../shared/elements.js";
import { useListener } from "../../shared/hooks.js";
import { renderIcon, renderIconButton } from "../../shared/icon.js";

/**
 * Renders the messages. They are below the list, so a new one moves no row.
 * @type {Component}
 */
export function StatusMessages({ state }) {
  const { jumpResult, errorMessage } = state;
  const configError = state.connection === "online" && state.settings?.error;
  const versionMismatch = state.connection !== "offline" && formatVersionMismatch(state);
  const dismissButton = renderIconButton("close", "Dismiss", () =>
    updateState({ errorMessage: null }),
  );
  return h(
    "div",
    { class: "status-messages", role: "alert" },
    configError
      ? renderMessage("elevated", `Your config edit was not applied. ${configError}`)
      : null,
    versionMismatch && renderMessage("elevated", versionMismatch),
    jumpResult && renderInexactJump(jumpResult, state),
    h(UndoMessage, { state }),
    errorMessage && renderMessage("critical", errorMessage, dismissButton),
    renderIfText("p", "input-hint", state.inputHint),
  );
}

/**
 * Offers to undo the last dismissal, with a button and with Ctrl+Z.
 * @type {Component}
 */
function UndoMessage({ state }) {
  const session = state.connection === "online" ? findLastDismissed(state) : undefined;
  useListener(document, "keydown", (event) => {
    const isUndoKey = (event.ctrlKey || event.metaKey) && !event.shiftKey && /^z$/i.test(event.key);
    if (!session || !isUndoKey || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    if (!event.repeat) undoDismissal(session);
  });
  if (!session) return null;
  return h(
    "div",
    "status-message undo-message",
    h("p", "truncate", `Dismissed ${formatSessionName(session, state)}`),
    renderButton(
      { class: "button", title: `${MODIFIER_KEY}+Z` },
      () => undoDismissal(session),
      "Undo",
    ),
    renderIconButton("close", "Hide", () => updateState({ dismissals: [] })),
  );
}

/** @type {(level: Level, text: string, control?: VNode) => VNode} */
const renderMessage = (level, text, control) =>
  h(
    "div",
    { class: "status-message", "data-level": level },
    renderIcon("error"),
    h("p", "selectable", text),
    control,
  );

/**
 * Render a message that a jump missed the session's pane, with a button to open its directory.
 * @type {(jumpResult: Api.Jumped, state: State) => VNode}
 */
function renderInexactJump({ session_id: sessionId, reached, message }, { sessions }) {
  const clearJumpResult = () => updateState({ jumpResult: null });
  const prefix = reached === "window" ? "The jump was not exact." : "Could not jump.";
  const openDirectory = () => openSessionTarget(sessionId, "terminal").then(clearJumpResult);
  const { cwd, host } = sessions.get(sessionId) ?? {};
  const openButton =
    cwd && !host && renderButton("button", openDirectory, "Open its folder in a terminal");
  return h(
    "div",
    { class: "status-message", "data-level": "elevated" },
    renderIcon("jump"),
    h("div", "status-message-body", h("p", "selectable", `${prefix} ${message}`), openButton),
    renderIconButton("close", "Dismiss", clearJumpResult),
  );
}

/** @param {State} state */
function formatVersionMismatch({ version, trayVersion }) {
  if (!version || !trayVersion || version === trayVersion) return null;
  const isDaemonOlder = version.localeCompare(trayVersion, "en", { numeric: true }) < 0;
  const remedy = isDaemonOlder
    ? "Choose Restart daemon in the menu."
    : "Quit and restart Irrlicht.";
  return `The tray is version ${trayVersion} and the daemon ${version}. ${remedy}`;
}
