/** The answer area of a card: the session's prompt or a reply field, with Jump and Dismiss. */

import { useState } from "preact/hooks";
import { rpc } from "../../core/connection.js";
import { jumpToSession } from "../../core/jump.js";
import { canDismiss, dismissSession, markHandled, undoDismissal } from "../../core/queue.js";
import { CONNECTION_LOST, UNCONFIRMED } from "../../core/rpc.js";
import { updateState } from "../../core/store.js";
import { h, MODIFIER_KEY, renderButton, renderIfText } from "../../shared/elements.js";
import { useFocusFallback } from "../../shared/focus.js";
import { useElementRef } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";
import { useInputGuard } from "../../shared/input-guard.js";
import { usePromptForm } from "./prompt.js";

const MAX_REPLY_CHARS = 16000;

/**
 * Render the button that jumps to the session's terminal.
 * @param {string} sessionId
 */
export const renderJumpButton = (sessionId) =>
  renderButton(
    { class: "button", "data-needs": "full", title: "Go to its terminal (Shift+Enter)" },
    () => jumpToSession(sessionId),
    renderIcon("jump"),
    "Jump",
  );

/**
 * Activate the control in `card` whose `data-key` matches the event. A key therefore can do no more
 * than a click, and passes through the same input guard.
 * @type {(card: HTMLElement, event: KeyboardEvent) => void}
 */
export function triggerShortcut(card, event) {
  if (event.target instanceof HTMLInputElement || event.isComposing || event.altKey) return;
  const key = event.key === "Delete" ? "Backspace" : event.key;
  const shortcut = `${event.ctrlKey || event.metaKey ? "Mod+" : ""}${key}`;
  const controls = /** @type {HTMLElement[]} */ ([...card.querySelectorAll("[data-key]")]);
  const control = controls.find(
    ({ dataset, offsetParent }) => dataset.key === shortcut && offsetParent,
  );
  // Without a control, Ctrl+Enter would click the focused button.
  if (control || shortcut === "Mod+Enter") event.preventDefault();
  if (control instanceof HTMLInputElement) {
    if (!event.repeat) control.focus();
  } else {
    control?.click();
  }
}

/**
 * Renders the answer area, if the session needs the user or its card is expanded.
 * @param {object} props
 * @param {Api.Session} props.session
 * @param {string} props.name the session's display name
 * @param {ReturnType<typeof import("./prompt.js").usePromptQueue>} props.queue
 * @param {Ref} props.summaryRef takes the focus when the focused control is removed
 * @param {boolean} props.isExpanded
 */
export function Answer({ session, name, queue, summaryRef, isExpanded }) {
  const { session_id: sessionId, incident_id: incident, reason } = session;
  const { prompt, isVisible, position, length, showNext } = queue;
  const ref = useElementRef();
  const { state_since, need, question } = session;
  const guard = useInputGuard(ref, [
    state_since,
    need,
    question,
    prompt?.prompt_id,
    prompt?.digest,
  ]);
  const form = usePromptForm({
    prompt,
    isOpen: position >= 0,
    sessionName: name,
    guard,
    onAnswered() {
      if (length <= 1) markHandled(session, prompt?.prompt_id);
    },
  });
  const reply = useReplyBox(session, guard);
  useFocusFallback(ref, () => summaryRef.current);
  const isAtPrompt =
    session.state !== "working" &&
    session.need !== "blocked" &&
    reason !== "exited" &&
    !session.stale;
  const canReply = (isAtPrompt || reply.isInUse) && !prompt && !session.parent_session_id;
  const buttonBar = h(
    "div",
    "reply-bar",
    isVisible && reason !== "exited" && renderJumpButton(sessionId),
    incident &&
      renderButton("button", () => updateState({ view: "incident", incident }), "What happened"),
    position >= 0 &&
      length > 1 &&
      renderButton("text-button", showNext, `${position + 1} of ${length} · Next`),
    canReply && reply.field,
    canDismiss(session) &&
      renderButton(
        {
          ...guard.attributes,
          key: state_since,
          class: "button",
          "data-needs": "full",
          "data-key": "Backspace",
          title: "Until it has news (Delete)",
        },
        guard.protect(() => dismissSession(session)),
        "Dismiss",
      ),
    session.dismissed &&
      isExpanded &&
      renderButton(
        { class: "button", "data-needs": "full" },
        () => undoDismissal(session),
        "Undo dismissal",
      ),
    form?.buttons,
  );
  const hasControls = canReply || session.dismissed || incident !== null;
  if (!isVisible && !(isExpanded && hasControls)) return null;
  const attributes = {
    ref,
    class: "reply",
    "data-needs": incident ? "read" : "full",
    "data-armed": guard.isArmed,
  };
  return h("div", attributes, form?.text, reply.error, buttonBar);
}

/**
 * Return the reply field and its error element. A reply carries the session's `state_since` from
 * the first keystroke, or from the last refusal, so the daemon can refuse one that is outdated.
 * @param {Api.Session} session
 * @param {import("../../shared/input-guard.js").InputGuard} guard
 */
function useReplyBox({ session_id, state_since }, guard) {
  const [draft, setDraft] = useState({ text: "", stateSince: /** @type {number | null} */ (null) });
  const [isSending, setSending] = useState(false);
  const [errorMessage, setErrorMessage] = useState(/** @type {string | null} */ (null));

  async function sendReply() {
    setSending(true);
    setErrorMessage(null);
    try {
      const displayedSince = draft.stateSince ?? state_since;
      await rpc.call("sessions.reply", {
        session_id,
        text: draft.text,
        state_since: displayedSince,
      });
      setDraft({ text: "", stateSince: null });
      markHandled({ session_id, state_since });
    } catch (error) {
      setDraft({ ...draft, stateSince: null });
      const { code, message } = /** @type {Error & { code?: number }} */ (error);
      const isUnconfirmed = code === UNCONFIRMED || code === CONNECTION_LOST;
      setErrorMessage(`${isUnconfirmed ? "Possibly sent" : "Not sent"}: ${message}.`);
    }
    setSending(false);
  }

  const input = h("input", {
    type: "text",
    value: draft.text,
    readOnly: isSending,
    "aria-label": "Reply",
    placeholder: `Reply… (${MODIFIER_KEY}+Enter)`,
    "data-key": "Mod+Enter",
    autocomplete: "off",
    maxLength: MAX_REPLY_CHARS,
    onInput({ currentTarget: { value } }) {
      const stateSince = value ? (draft.stateSince ?? state_since) : null;
      setDraft({ text: value, stateSince });
    },
    onKeyDown(event) {
      if (event.key !== "Enter" || event.isComposing || isSending || !draft.text.trim()) return;
      guard.protect(sendReply)(event);
    },
  });
  return {
    isInUse: draft.text !== "",
    field: h("label", { class: "field reply-field", "aria-busy": isSending }, input),
    error: renderIfText("p", { class: "prompt-error selectable", role: "alert" }, errorMessage),
  };
}
