/** Displays a session's prompts one at a time, and sends the user's answers. */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { rpc } from "../../core/connection.js";
import { joinParts } from "../../core/format.js";
import { CONNECTION_LOST, UNCONFIRMED } from "../../core/rpc.js";
import { scheduleRender, updateState } from "../../core/store.js";
import { escapeInvisible } from "../../shared/click-guard.js";
import { h, MODIFIER_KEY, renderButton, renderIfText } from "../../shared/elements.js";
import { isAbovePointer, useFrozenValue } from "../../shared/freeze-layout.js";
import { toggleMember, useElementRef } from "../../shared/hooks.js";

/**
 * @import { InputGuard } from "../../shared/input-guard.js"
 * @typedef {Record<string, string[]>} Answers the selected labels, by each question's text
 *
 * @typedef {object} Progress the state of the form for one prompt
 * @property {string | undefined} id the prompt's id and digest
 * @property {boolean} [isTruncated] part of the prompt's text is hidden
 * @property {boolean} [isExpanded] the user has chosen "Show all"
 * @property {Answers} [selection]
 * @property {boolean} [isSending]
 * @property {string} [outcome] set once the prompt takes no further answer
 * @property {string | null} [errorMessage]
 */

const ACCEPT_LABELS = { permission: "Allow", plan: "Approve plan", question: "Send answers" };
const NOT_FOUND = -32001;

/** @type {Set<string | undefined>} the ids of the prompts whose answer awaits its outcome */
const pendingIds = new Set();

/**
 * Select the prompt to display.
 *
 * While the list is frozen, a closed prompt stays, and a new one is deferred if it would push down
 * the row under the pointer. A prompt whose answer is pending also stays.
 * @param {Api.Prompt[]} openPrompts
 * @param {boolean} needsUser whether the answer area is visible even without a prompt
 * @param {boolean} isListFrozen
 * @param {Ref} containerRef the answer area's wrapper
 */
export function usePromptQueue(openPrompts, needsUser, isListFrozen, containerRef) {
  const displayed = useRef(/** @type {Api.Prompt | undefined} */ (undefined));
  const nextRequested = useRef(false);
  const shouldAdvance = nextRequested.current;
  nextRequested.current = false;
  const getPosition = () =>
    openPrompts.findIndex(({ prompt_id }) => prompt_id === displayed.current?.prompt_id);

  const isFrozen = isListFrozen && isAbovePointer(containerRef, "bottom") && !shouldAdvance;
  const isPending = pendingIds.has(displayed.current?.prompt_id) && !shouldAdvance;
  const index = shouldAdvance ? getPosition() + 1 : getPosition();
  const candidate = openPrompts[index % openPrompts.length] ?? openPrompts[0];
  if (!isFrozen && !isPending && (candidate || !isListFrozen)) displayed.current = candidate;
  return {
    prompt: displayed.current,
    isVisible: useFrozenValue(needsUser || displayed.current !== undefined, isFrozen),
    position: getPosition(),
    length: openPrompts.length,
    showNext() {
      nextRequested.current = true;
      scheduleRender();
    },
  };
}

/**
 * Return the text and the buttons of one prompt. Each prompt gets new DOM elements, so that a mouse
 * press on one cannot complete as a click on the next.
 * @param {object} options
 * @param {Api.Prompt | undefined} options.prompt
 * @param {boolean} options.isOpen
 * @param {string} options.sessionName
 * @param {InputGuard} options.guard
 * @param {() => unknown} options.onAnswered
 */
export function usePromptForm({ prompt, isOpen, sessionName, guard, onAnswered }) {
  const id = prompt && `${prompt.prompt_id} ${prompt.digest}`;
  const [storedProgress, setProgress] = useState(/** @type {Progress} */ ({ id }));
  const progress = storedProgress.id === id ? storedProgress : { id };
  const {
    isTruncated = false,
    isExpanded = false,
    selection = {},
    isSending,
    outcome,
    errorMessage,
  } = progress;
  /** @param {Partial<Progress>} patch */
  const updateProgress = (patch) =>
    setProgress((previous) => (previous.id === id ? { ...previous, ...patch } : previous));
  const displayedId = useRef(id);
  displayedId.current = isOpen ? id : undefined;
  const ref = useElementRef();
  useLayoutEffect(() => {
    // The end of a command matters as much as its start, so Allow is offered only if all is
    // visible.
    const { scrollHeight = 0, clientHeight = 0 } = ref.current ?? {};
    const hasOverflow = !isExpanded && scrollHeight > clientHeight;
    if (storedProgress.id !== id || hasOverflow !== isTruncated)
      setProgress({ ...progress, isTruncated: hasOverflow });
  });
  useLayoutEffect(() => {
    if (isExpanded) ref.current?.focus({ preventScroll: true });
  }, [isExpanded]);
  if (!prompt) return null;

  const { prompt_id, digest, kind, tool, questions } = prompt;
  const isClosed = !isSending && (!isOpen || outcome !== undefined);
  const disabled = isSending || isClosed;
  const isQuestion = kind === "question";
  // A prompt with one single-choice question is submitted by selecting an option.
  const submitsOnSelect = isQuestion && questions.length === 1 && !questions[0]?.multiple;
  const isIncomplete =
    isQuestion && !questions.every(({ question }) => getSelectedLabels(selection, question).length);

  /** @type {(allow: boolean, answers?: Answers) => Promise<void>} */
  async function sendAnswer(allow, answers) {
    if (disabled || pendingIds.has(prompt_id)) return;
    pendingIds.add(prompt_id);
    updateProgress({ isSending: true, errorMessage: null });
    try {
      const optional = { ...(digest && { digest }), ...(answers && { answers }) };
      await rpc.call("prompts.answer", { prompt_id, allow, ...optional });
      const acceptedOutcome = answers ? "Answered" : "Allowed";
      updateProgress({ isSending: false, outcome: allow ? acceptedOutcome : "Denied" });
      onAnswered();
    } catch (error) {
      reportFailure(/** @type {import("../../core/rpc.js").RpcError} */ (error));
    }
    pendingIds.delete(prompt_id);
    scheduleRender();
  }
  /**
   * Show why an answer failed: on the card while the prompt can be answered again, and otherwise
   * under the list, because the card may have moved or collapsed.
   * @param {import("../../core/rpc.js").RpcError} error
   */
  function reportFailure({ code, message }) {
    const isUnconfirmed = code === UNCONFIRMED || code === CONNECTION_LOST;
    if (isUnconfirmed || code === NOT_FOUND) {
      const outcome = isUnconfirmed ? "Unconfirmed" : "Superseded";
      updateProgress({ isSending: false, ...(code !== CONNECTION_LOST && { outcome }) });
      updateState({ errorMessage: `${outcome} answer to ${sessionName}: ${message}` });
    } else if (displayedId.current === id) {
      updateProgress({ isSending: false, errorMessage: `Not answered: ${message}` });
    } else {
      updateProgress({ isSending: false });
      updateState({ errorMessage: `Could not answer ${sessionName}: ${message}` });
    }
  }
  /** @param {Answers} selection */
  function onSelect(selection) {
    updateProgress({ selection });
    if (submitsOnSelect) sendAnswer(true, selection);
  }

  const isShellTool = /^(bash|.*shell.*)$/i.test(tool);
  const toolName = kind === "permission" && !isShellTool && escapeInvisible(tool);

  function renderQuestions() {
    const hasDigitKeys = questions.length === 1;
    const fieldsets = questions.map((question) =>
      renderQuestion(question, selection, disabled, onSelect, hasDigitKeys, guard),
    );
    return h("div", "choices", fieldsets);
  }
  /** @param {Api.Prompt} prompt */
  function renderText({ is_diff, body }) {
    return h(
      "pre",
      {
        ref,
        class: "prompt-text selectable",
        role: "group",
        "aria-label": "What it asks for",
        tabIndex: isExpanded ? 0 : null,
        "data-kind": kind,
        "data-collapsed": !isExpanded,
        "data-truncated": isTruncated,
      },
      is_diff ? renderDiffLines(body) : escapeInvisible(body),
    );
  }

  const body = isQuestion ? renderQuestions() : renderText(prompt);
  const sendAcceptance = () => sendAnswer(true, isQuestion ? selection : undefined);
  const answerButtons = [
    renderButton(
      { class: "button", ...guard.attributes, ...getShortcutAttributes("Backspace") },
      guard.protect(() => sendAnswer(false)),
      isQuestion ? "Decline" : "Deny",
    ),
    isTruncated &&
      renderButton(
        { class: "button primary", ...guard.attributes, ...getShortcutAttributes("Enter") },
        guard.protect(() => updateProgress({ isExpanded: true, isTruncated: false })),
        "Show all",
      ),
    !isTruncated &&
      !submitsOnSelect &&
      renderButton(
        {
          class: "button primary",
          disabled: isIncomplete,
          ...guard.attributes,
          ...getShortcutAttributes("Enter"),
        },
        guard.protect(sendAcceptance),
        ACCEPT_LABELS[kind],
      ),
  ];
  const statusText = h(
    "span",
    { class: "prompt-note truncate", "aria-live": "polite" },
    isSending ? "Waiting for the agent…" : (outcome ?? "No longer open"),
  );
  return {
    text: h(
      "div",
      { key: id },
      renderIfText(
        "p",
        "prompt-note",
        joinParts(toolName, prompt.subagent_id && "Asked by a subagent"),
      ),
      body,
      renderIfText("p", { class: "prompt-error selectable", role: "alert" }, errorMessage),
    ),
    buttons: h("span", { key: id, class: "prompt-buttons" }, disabled ? statusText : answerButtons),
  };
}

/** @param {string} key */
const getShortcutAttributes = (key) => ({
  "data-key": `Mod+${key}`,
  title: `${MODIFIER_KEY}+${key}`,
});

/** @param {string} diff its first two lines name the file */
const renderDiffLines = (diff) =>
  escapeInvisible(diff)
    .split("\n")
    .map((line, index) =>
      h("span", { "data-sign": index < 2 ? "@" : line.charAt(0) }, `${line}\n`),
    );

/** @type {(selection: Answers, question: string) => string[]} */
const getSelectedLabels = (selection, question) =>
  (Object.hasOwn(selection, question) && selection[question]) || [];

/**
 * @param {Api.Question} question
 * @param {Answers} selection
 * @param {boolean} disabled
 * @param {(selection: Answers) => void} onSelect
 * @param {boolean} hasDigitKeys whether a digit key selects an option
 * @param {InputGuard} guard
 */
function renderQuestion(
  { question, options, multiple },
  selection,
  disabled,
  onSelect,
  hasDigitKeys,
  guard,
) {
  const selectedLabels = new Set(getSelectedLabels(selection, question));
  /** @param {string} label */
  function selectOption(label) {
    const labels = multiple ? [...toggleMember(selectedLabels, label)] : [label];
    onSelect({ ...selection, [question]: labels });
  }
  const buttons = options.map(({ label, description }, index) =>
    renderButton(
      {
        ...guard.attributes,
        class: "choice",
        "data-key": hasDigitKeys ? String(index + 1) : null,
        "data-multiple": multiple,
        "aria-pressed": selectedLabels.has(label),
        disabled,
      },
      guard.protect(() => selectOption(label)),
      [h("strong", {}, escapeInvisible(label)), " ", h("span", {}, escapeInvisible(description))],
    ),
  );
  const hint = multiple && [" ", h("span", "prompt-note", "Choose one or more.")];
  return h("fieldset", {}, h("legend", "selectable", escapeInvisible(question), hint), buttons);
}
