/** The chat input at the bottom of the page. */

import { useState } from "preact/hooks";
import { isAnswering, sendQuestion } from "../../core/advisor.js";
import { reportIfFailed, rpc } from "../../core/connection.js";
import { updateState } from "../../core/store.js";
import { h } from "../../shared/elements.js";
import { useElementRef, useListener } from "../../shared/hooks.js";
import { renderIconButton } from "../../shared/icon.js";

/** The daemon's limit for `chat.send`. */
const MAX_QUESTION_CHARS = 8000;

/**
 * Renders the chat input. Its text is cleared only after the daemon has accepted it.
 * @type {Component}
 */
export function Composer({ state }) {
  const [draft, setDraft] = useState("");
  const [isSending, setSending] = useState(false);
  const inputRef = useElementRef();
  const isOnline = state.connection === "online";
  const isStreaming = isOnline && isAnswering(state);
  const canSend = isOnline && !isSending && !isStreaming && draft.trim() !== "";

  useListener(window, "keydown", (event) => {
    if (event.key !== "/" || event.target instanceof HTMLInputElement) return;
    event.preventDefault();
    inputRef.current?.focus();
  });
  /** @param {Event} event */
  async function onSubmit(event) {
    event.preventDefault();
    if (!canSend) return;
    setSending(true);
    inputRef.current?.focus();
    const isAccepted = await sendQuestion(draft.trim());
    // Keep what the user has typed since submitting.
    if (isAccepted) setDraft((text) => (text.startsWith(draft) ? text.slice(draft.length) : text));
    setSending(false);
  }
  function stopAnswer() {
    inputRef.current?.focus();
    reportIfFailed("stop the answer", rpc.call("chat.stop", {}));
  }

  const input = h("input", {
    ref: inputRef,
    type: "text",
    value: draft,
    "aria-label": "Ask about your agents or your machine",
    placeholder: "Ask about your agents or machine…",
    maxLength: MAX_QUESTION_CHARS,
    autocomplete: "off",
    onInput: ({ currentTarget }) => setDraft(currentTarget.value),
  });
  const sendButton =
    !isStreaming &&
    renderIconButton("send", "Send", () => {}, { type: "submit", "aria-disabled": !canSend });
  const toggleChatView = () =>
    updateState(({ view }) => ({ view: view === "chat" ? "sessions" : "chat" }));
  return h(
    "footer",
    { class: "composer", "data-needs": "read" },
    renderIconButton("chat", "Chat", toggleChatView, {
      disabled: !isOnline,
      "aria-pressed": state.view === "chat",
    }),
    h(
      "form",
      { class: "composer-field", onSubmit },
      input,
      sendButton,
      isStreaming && renderIconButton("stop", "Stop answering", stopAnswer),
    ),
  );
}
