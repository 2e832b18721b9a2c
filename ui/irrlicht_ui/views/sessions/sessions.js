/** The Sessions view: the filter field and the grouped list of cards. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { getQueue } from "../../core/queue.js";
import { formatSessionName } from "../../core/session-text.js";
import { updateState } from "../../core/store.js";
import { h, renderButton, renderIfText } from "../../shared/elements.js";
import { useFocusFallback } from "../../shared/focus.js";
import {
  ignorePointerUntilMoved,
  isUnderPointer,
  useFrozenValue,
} from "../../shared/freeze-layout.js";
import { useChanged, useElementRef } from "../../shared/hooks.js";
import { Card } from "./card.js";
import { Filter, matchesFilter } from "./filter.js";
import { formatOrchestratorError, getAssignments } from "./gas-town.js";
import { groupSessions } from "./grouping.js";
import { IssueLinks } from "./issue-links.js";
import { useQueueFocus } from "./queue-focus.js";

/** With more sessions than this, each card takes one line, except the selected one in the queue. */
const MAX_SESSIONS_BEFORE_DENSE = 5;

/**
 * Renders the list. Headings and cards are siblings, so a card keeps its DOM element when it
 * changes group.
 *
 * While the pointer is over the list, or the focus is in an expanded card, the layout is frozen.
 * Cards still show current data, new sessions are appended, and a button over the list announces
 * sessions that have entered the queue.
 * @type {View}
 */
export function Sessions({ state, visit }) {
  const scrollerRef = useElementRef();
  const listRef = useElementRef();
  const getCards = () => [...(listRef.current?.querySelectorAll("article") ?? [])];
  const focusedCard = getCards().find((card) => card.contains(document.activeElement));
  const isFocusRequested = useChanged(state.focusRequest);
  const hasFilterChanged = useChanged(state.filter);
  const isHovered = isUnderPointer(listRef) && !hasFilterChanged;
  const isReading = state.expandedIds.has(focusedCard?.dataset.session ?? "") && !isFocusRequested;
  const layoutState = useFrozenValue(state, isHovered || isReading);
  const { sessions: layoutSessions, orchestrator } = layoutState;
  const addedSessions = useRef(/** @type {Map<string, Api.Session>} */ (new Map())).current;
  if (!isHovered && !isReading) addedSessions.clear();
  for (const [id, session] of state.sessions) {
    if (!layoutSessions.has(id) && !addedSessions.has(id)) addedSessions.set(id, session);
  }

  const assignments = getAssignments(orchestrator);
  const roots = [...layoutSessions.values()].filter(
    (session) => !layoutSessions.has(session.parent_session_id ?? ""),
  );
  const isDense = roots.length > MAX_SESSIONS_BEFORE_DENSE;
  /** @param {Api.Session} session */
  const isMatch = (session) =>
    matchesFilter(state, session, assignments.get(session.session_id)?.text);
  const groups = groupSessions(layoutSessions, state.expandedIds, assignments, isMatch, isDense);
  const addedEntries = [...addedSessions.values()]
    .filter(isMatch)
    .map((session) => ({ session, depth: 0, children: [] }));
  if (addedEntries.length)
    groups.push({ key: "new", title: "New", isQueue: false, entries: addedEntries });

  const focusedIndex = focusedCard ? getCards().indexOf(focusedCard) : -1;
  useFocusFallback(listRef, () =>
    (getCards()[focusedIndex] ?? getCards().at(-1))?.querySelector(".summary"),
  );
  useScrollAnchor(scrollerRef, isReading && !isHovered ? focusedCard : undefined, state, groups);

  const queue = getQueue(layoutSessions).filter(isMatch);
  const fullCardId = useQueueFocus({ state, queue, listRef, isFrozen: isHovered, visit });

  const names = roots.map((root) => formatSessionName(root, state));
  const rows = groups.flatMap(({ key, title, isQueue, entries }) => {
    const hasHeading = !isDense || groups.length > 1 || isQueue;
    const heading =
      hasHeading &&
      h("h2", { key, class: "group-title truncate", dir: "auto", "data-queued": isQueue }, title);
    const cards = entries.map((entry) => {
      const id = entry.session.session_id;
      const sessionName = formatSessionName(entry.session, state);
      return h(Card, {
        key: `session ${id}`,
        entry,
        isQueued: isQueue,
        isDense,
        isCompact: isDense && id !== fullCardId && !state.expandedIds.has(id),
        hasDuplicateName: names.filter((name) => name === sessionName).length > 1,
        assignment: entry.depth === 0 ? assignments.get(id)?.text : undefined,
        isFrozen: isHovered,
        state,
      });
    });
    return [heading, ...cards];
  });
  const newlyQueued = getQueue(state.sessions).filter(
    (session) => session.need !== "unseen" && !layoutSessions.get(getSessionId(session))?.need,
  );
  const overlay = h(
    "div",
    "queue-overlay",
    newlyQueued.length > 0 && renderShowQueueButton(newlyQueued, state),
  );
  return h(
    "section",
    { ref: scrollerRef, class: "scroller", "aria-label": "Sessions" },
    h(Filter, { filter: state.filter, isFrozen: isHovered, scrollerRef }),
    renderIfText("p", "orchestrator-error selectable", formatOrchestratorError(orchestrator)),
    h(IssueLinks, { state: layoutState }),
    h("div", { ref: listRef, class: "session-list", "data-dense": isDense }, overlay, rows),
    rows.length === 0 && h("p", "empty", "No session matches. Esc clears the filter."),
  );
}

/** @param {Api.Session} session */
const getSessionId = ({ session_id }) => session_id;

/** @type {(newlyQueued: Api.Session[], state: State) => VNode} */
function renderShowQueueButton(newlyQueued, state) {
  const [first] = newlyQueued;
  const subject =
    first && newlyQueued.length === 1
      ? `${formatSessionName(first, state)} needs`
      : `${newlyQueued.length} more need`;
  function showQueue() {
    ignorePointerUntilMoved();
    updateState({ focusRequest: {} });
  }
  return renderButton("button", showQueue, h("span", "truncate", `${subject} you ↑`));
}

/**
 * Preserve the scroll position across a render, adjusted so that `anchorCard` does not move.
 * Chromium would otherwise scroll to a focused card that is reordered. Only expanding a card may
 * scroll the list.
 * @param {Ref} scrollerRef
 * @param {HTMLElement | undefined} anchorCard
 * @param {State} state
 * @param {import("./grouping.js").Group[]} groups
 */
function useScrollAnchor(scrollerRef, anchorCard, { expandedIds }, groups) {
  const isToggled = useChanged(expandedIds);
  const scrollTop = isToggled ? undefined : scrollerRef.current?.scrollTop;
  const isReordered = useChanged(
    groups.map(({ entries }) => entries.map((entry) => getSessionId(entry.session))).join(),
  );
  const previousOffset = anchorCard?.offsetTop ?? 0;
  useLayoutEffect(() => {
    const shiftPx = (anchorCard?.offsetTop ?? 0) - previousOffset;
    if (scrollTop !== undefined && (isReordered || shiftPx))
      scrollerRef.current?.scrollTo(0, scrollTop + shiftPx);
  });
}
