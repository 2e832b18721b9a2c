/** The Chat view: the conversation with the advisor, and suggested questions. */

import { useMemo } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { isAnswering, runDiagnosis, sendQuestion } from "../../core/advisor.js";
import { reportIfFailed, rpc } from "../../core/connection.js";
import { capitalize } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { getScrollerAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { useChanged, useElementRef, useScrollToEnd } from "../../shared/hooks.js";
import { renderMarkdown } from "../../shared/markdown.js";
import { renderPane } from "../../shared/section.js";

const SUGGESTIONS = ["Who needs me?", "What uses memory?", "Why is load high?"];
const BUILT_IN_RESPONDER = "measurements";
const ADVISOR_OFF_HINT =
  "The AI advisor is off. To turn it on, use the popover, or run on that machine: ";

/**
 * Renders the conversation, and scrolls to the end when the user asks a question.
 * @type {View}
 */
export function Chat({ state }) {
  const { chat, advisor } = state;
  const ref = useElementRef();
  const lastQuestion = chat.filter(({ role }) => role === "user").at(-1);
  useScrollToEnd(ref, useChanged(lastQuestion?.message_id));
  const clearChat = () => reportIfFailed("start a new conversation", rpc.call("chat.clear", {}));
  const bar = [
    h("h2", {}, "Chat"),
    chat.length > 0 && renderButton("text-button", clearChat, "New conversation"),
  ];
  const messages = chat.map((message) => h(Message, { key: message.message_id, message }));
  const suggestionButtons = SUGGESTIONS.map((text) =>
    renderButton("chip", () => sendQuestion(text), text),
  );
  const diagnosisButton =
    advisor?.enabled && canAct(state) && renderButton("chip", runDiagnosis, "Run a full diagnosis");
  const enableOffer = canAct(state)
    ? renderButton(
        "text-button",
        () => updateState({ isDisclosureOpen: true }),
        "Turn on the AI advisor…",
      )
    : h("p", "footnote", ADVISOR_OFF_HINT, h("code", "selectable", "irrlicht advisor on"));
  const content = h(
    "div",
    { ...getScrollerAttributes("chat", "Conversation"), ref },
    h("div", { class: "chat-messages", role: "log", "aria-label": "Messages" }, messages),
    chat.length === 0 && h("p", "chat-intro", "Ask below, or start with one of these."),
    !isAnswering(state) && h("div", "chat-suggestions", suggestionButtons, diagnosisButton),
    advisor?.enabled === false && enableOffer,
  );
  return renderPane({ label: "Chat", back: "sessions", bar }, content);
}

/** @type {Component<{message: Api.ChatMessage}>} */
function Message({ message }) {
  const { role, text, done, answered_by: responder, problem } = message;
  const isFromAi = role === "assistant" && responder !== BUILT_IN_RESPONDER;
  const body = useMemo(
    () => (isFromAi ? renderMarkdown(text) : h("p", {}, text)),
    [isFromAi, text],
  );
  return h(
    "div",
    { class: "message", "data-role": role, "aria-busy": !done },
    h("span", "sr-only", role === "user" ? "You:" : "Irrlicht:"),
    h("div", "markdown selectable", body),
    renderIfText("small", "message-error selectable", problem),
    renderIfText("small", {}, done ? formatSource(message) : formatProgress(message)),
  );
}

/** @param {Api.ChatMessage} message */
function formatSource({ text, answered_by: responder }) {
  if (!responder || !text) return null;
  return responder === BUILT_IN_RESPONDER
    ? "From measurements, no AI"
    : `Answered by ${capitalize(responder)}`;
}

/** @param {Api.ChatMessage} message */
function formatProgress({ text, activity, answered_by: responder }) {
  if (activity) return `Running ${activity}…`;
  return `${responder ? capitalize(responder) : "The advisor"} is ${text ? "writing" : "thinking"}…`;
}
