/**
 * Keeps the focus on the head of the queue until the user moves it. Tracking resumes after an
 * answer, when the session that the user selected leaves the queue, and on each
 * `state.focusRequest`.
 */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { isHandled } from "../../core/queue.js";
import { updateState } from "../../core/store.js";
import { focusElement } from "../../shared/focus.js";
import { isUnderPointer } from "../../shared/freeze-layout.js";
import { useChanged, useListener } from "../../shared/hooks.js";
import { explainIgnoredInput } from "../../shared/input-guard.js";

/**
 * Move the focus, and return the id of the queued session that a dense list shows in full.
 * @param {object} options
 * @param {State} options.state
 * @param {Api.Session[]} options.queue the queued sessions that are listed, in order
 * @param {Ref} options.listRef
 * @param {boolean} options.isFrozen whether the list is frozen under the pointer
 * @param {number} options.visit
 */
export function useQueueFocus({ state, queue, listRef, isFrozen, visit }) {
  /** The focus may be taken from this element, because the user did not put it there. */
  const autoFocused = useRef(/** @type {Element | null} */ (null));
  const scrolledToKey = useRef("");
  const [selectedId, setSelectedId] = useState(/** @type {string | undefined} */ (undefined));
  const queuedIds = queue.map(({ session_id }) => session_id);
  const active = document.activeElement;
  const focusedId = findSessionId(active);
  const isExpanded = state.expandedIds.has(focusedId ?? "");

  const isRequested = useChanged(state.focusRequest);
  const isAnswered = useChanged(state.handled) && state.handled.at(-1)?.session_id === focusedId;
  // A view that becomes current again restores its own previous focus.
  const isReturning = useChanged(visit);
  const isUnfocused = active === document.body && !isReturning && !getSelection()?.toString();
  const isSelectionDequeued = focusedId === selectedId && !queuedIds.includes(focusedId ?? "");
  const isIdle =
    active === autoFocused.current || (isSelectionDequeued && !!active?.matches(".summary"));
  const isTyping = active instanceof HTMLInputElement && active.value !== "";
  const hasAnsweredFocused = isAnswered && focusedId !== undefined;
  const isFocusAvailable = !isTyping && (isRequested || isUnfocused || (isIdle && !isExpanded));
  const isFollowing =
    canAct(state) && !active?.closest("dialog") && (hasAnsweredFocused || isFocusAvailable);
  const head =
    isFollowing && !isFrozen ? queue.find((session) => !isHandled(state, session)) : undefined;
  const headId = head?.session_id;

  /** @param {string | undefined} id */
  const findCard = (id) =>
    [...(listRef.current?.querySelectorAll("article") ?? [])].find(
      (card) => findSessionId(card) === id,
    );

  useLayoutEffect(() => {
    if (!isFollowing) return;
    const card = findCard(headId ?? (isAnswered ? focusedId : undefined));
    focusElement(card?.querySelector(".summary"));
    autoFocused.current = document.activeElement;
    if (!card || !headId) return;
    setSelectedId(headId);
    // Scroll only when the head changes, so that the user can scroll away from it.
    const prompt = state.prompts.find(({ session_id }) => session_id === headId);
    const headKey = `${headId} ${head.state_since} ${prompt?.prompt_id}`;
    if (headKey === scrolledToKey.current && !isRequested) return;
    scrolledToKey.current = headKey;
    listRef.current?.closest(".scroller")?.scrollTo(0, 0);
    card.scrollIntoView({ block: "nearest" });
  });
  useLayoutEffect(() => {
    // The keyboard has selected a card, which may have grown.
    const card = findCard(selectedId);
    const hasFocus = card?.querySelector(".summary") === document.activeElement;
    if (hasFocus && !isFrozen) card?.scrollIntoView({ block: "nearest" });
  }, [selectedId]);

  useListener(document, "focusin", ({ target }) => {
    const id = findSessionId(target);
    if (id && !isUnderPointer(listRef)) setSelectedId(queuedIds.includes(id) ? id : undefined);
  });
  useListener(document, "keydown", (event) => {
    const isAnswerKey = (event.ctrlKey || event.metaKey) && /^(Enter|Backspace)$/.test(event.key);
    const isHandledByTarget =
      event.target instanceof Element && event.target.closest("article, input");
    if (!isAnswerKey || isHandledByTarget || !canAct(state) || listRef.current?.closest("[inert]"))
      return;
    event.preventDefault();
    explainIgnoredInput("unfocused");
    updateState({ focusRequest: {} });
  });

  return [headId, selectedId, queuedIds[0]].find((id) => id && queuedIds.includes(id));
}

/** @param {EventTarget | null} node */
const findSessionId = (node) =>
  node instanceof Element ? node.closest("article")?.dataset.session : undefined;
