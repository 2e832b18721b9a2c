/** The filter field of the session list, and the matching of sessions against it. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { formatModelName, formatStatus, getAgentLabel } from "../../core/session-text.js";
import { renderNow, updateState } from "../../core/store.js";
import { h } from "../../shared/elements.js";
import { useElementRef, useListener } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";

/**
 * Renders the filter field. Typing anywhere in the list opens and focuses it.
 * @type {Component<{filter: State["filter"], isFrozen: boolean, scrollerRef: Ref}>}
 */
export function Filter({ filter, isFrozen, scrollerRef }) {
  const inputRef = useElementRef();
  const isVisible = useRef(false);
  // Hiding the field when a click on a card blurs it would move that card away from the pointer.
  if (filter !== null || !isFrozen) isVisible.current = filter !== null;
  useLayoutEffect(() => {
    if (filter === "") inputRef.current?.focus();
  });

  useListener(document, "keydown", (event) => {
    if (scrollerRef.current?.closest("[inert]") || event.isComposing) return;
    if (event.key === "Escape" && isVisible.current) {
      event.stopPropagation();
      isVisible.current = false;
      inputRef.current?.blur();
      return updateState({ filter: null, focusRequest: {} });
    }
    const isPrintable = /^[^\s/]$/u.test(event.key) && !event.ctrlKey && !event.metaKey;
    if (!isPrintable || event.defaultPrevented || event.target instanceof HTMLInputElement) return;
    updateState(({ filter }) => ({ filter: filter ?? "" }));
    renderNow();
    inputRef.current?.focus();
  });

  const input = h("input", {
    ref: inputRef,
    type: "search",
    value: filter ?? "",
    "aria-label": "Filter sessions",
    placeholder: "Project, branch, title, agent or state",
    autocomplete: "off",
    spellcheck: false,
    maxLength: 200,
    onInput({ currentTarget }) {
      scrollerRef.current?.scrollTo(0, 0);
      updateState({ filter: currentTarget.value });
    },
    onBlur({ currentTarget }) {
      if (!currentTarget.value) updateState({ filter: null });
    },
    onKeyDown(event) {
      if (event.key !== "Enter" || event.isComposing) return;
      event.preventDefault();
      renderNow();
      const firstSummary = scrollerRef.current?.querySelector(".summary");
      if (firstSummary instanceof HTMLElement) firstSummary.focus();
    },
  });
  return h(
    "div",
    { class: "filter", hidden: !isVisible.current },
    h("label", "field", renderIcon("search"), input),
  );
}

/** Convert to lower case and remove accents. */
const normalizeText = (/** @type {string} */ text) =>
  text
    .normalize("NFKD")
    .replace(/[\u0300-\u036f]/g, "")
    .normalize("NFC")
    .toLowerCase();

/**
 * Return whether every term of the filter occurs in the text of the session's card.
 * @type {(state: State, session: Api.Session, assignment: string | undefined) => boolean}
 */
export function matchesFilter(state, session, assignment) {
  if (!state.filter) return true;
  const { project, branch, title, model, question, tool, error, look, session_id } = session;
  const identityFields = [
    getAgentLabel(session, state),
    model,
    formatModelName(session),
    session.pane,
    session.host,
    assignment,
  ];
  const contentFields = [
    `${project ?? ""}/${branch ?? ""}`,
    title,
    question,
    tool,
    error,
    session.last_words,
  ];
  const statusFields = [
    look,
    formatStatus(session, session.state_since),
    session.need && "needs you",
  ];
  const text = normalizeText([...identityFields, ...contentFields, ...statusFields].join(" "));
  const terms = normalizeText(state.filter).split(/\s+/);
  return terms.every((term) => text.includes(term) || session_id.startsWith(term));
}
