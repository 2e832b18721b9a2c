/** Arrow-key navigation: ↑ and ↓ move the focus between rows, and ← and → within a row. */

const FOCUSABLE_SELECTOR = 'button, input, summary, [tabindex="0"]';
/** The fraction of a scroll container's height that one key press scrolls. */
const SCROLL_FRACTION = 0.7;

/**
 * Move the focus in response to an arrow key, Home or End.
 * @param {KeyboardEvent} event
 */
export function onArrowKey(event) {
  const { key, target } = event;
  const hasModifier = event.altKey || event.ctrlKey || event.metaKey || event.shiftKey;
  if (hasModifier || event.isComposing || !(target instanceof HTMLElement)) return;
  if (!/^(Arrow|Home$|End$)/.test(key) || target.closest('[role="menu"]')) return;
  const isVertical = key === "ArrowDown" || key === "ArrowUp";
  // The browser handles caret movement in a text field, and Home and End in a scroll container.
  if (!isVertical && target.matches("input, .scroller") && !isCaretAtEdge(target, key)) return;

  const dialog = target.closest("dialog");
  const rows = findFocusableRows(dialog ?? document.body);
  const index = rows.findIndex((row) => row.includes(target));
  const row = rows[index];
  const step = key === "ArrowUp" || key === "ArrowLeft" ? -1 : 1;
  if (key === "Home" || key === "End" || !row) {
    // The first key press focuses the view or the dialog, and Home and End stay within it.
    const contentRows = rows.filter(([firstElement]) =>
      firstElement?.matches(":is(main, dialog) :not(input)"),
    );
    getRowEntry(contentRows.at(key === "End" ? -1 : 0) ?? rows[0])?.focus();
  } else if (isVertical) {
    const next = getRowEntry(rows[index + step]);
    if (!scrollBeforeFocusMove(next, target, step)) next?.focus();
  } else {
    row[row.indexOf(target) + step]?.focus();
  }
  event.preventDefault();
}

/**
 * Return whether `key` would move the caret past the start or the end of a text field.
 * @type {(element: HTMLElement, key: string) => boolean}
 */
function isCaretAtEdge(element, key) {
  if (!(element instanceof HTMLInputElement)) return false;
  if (key === "ArrowLeft") return element.selectionEnd === 0;
  return key === "ArrowRight" && element.selectionStart === element.value.length;
}

/**
 * Return the visible, enabled controls in `scope`, grouped into rows by their position.
 * @param {HTMLElement} scope
 */
function findFocusableRows(scope) {
  const enabledElements = /** @type {HTMLElement[]} */ ([
    ...scope.querySelectorAll(FOCUSABLE_SELECTOR),
  ]).filter(
    (element) =>
      element.getClientRects().length > 0 &&
      !element.matches(":disabled, [inert], [inert] *, details:not([open]) > :not(summary) *"),
  );
  // A scroll container takes the focus only if it contains no other focusable element.
  const focusTargets = enabledElements.filter(
    (element, index) => !element.contains(enabledElements[index + 1] ?? null),
  );
  /** @type {HTMLElement[][]} */
  const rows = [];
  for (const element of focusTargets) {
    const last = rows.at(-1)?.at(-1);
    if (last && isOnSameLine(last, element)) rows.at(-1)?.push(element);
    else rows.push([element]);
  }
  return rows;
}

/** @type {(a: HTMLElement, b: HTMLElement) => boolean} */
function isOnSameLine(a, b) {
  const [left, right] = [a.getBoundingClientRect(), b.getBoundingClientRect()];
  const overlapPx = Math.min(left.bottom, right.bottom) - Math.max(left.top, right.top);
  return overlapPx > 4 && a.closest(".scroller") === b.closest(".scroller");
}

/**
 * Return the control that takes the focus on entering `row`: the selected one, or the first.
 * @param {HTMLElement[] | undefined} row
 */
const getRowEntry = (row) =>
  row?.find((element) => element.matches('[aria-pressed="true"]')) ?? row?.[0];

/**
 * Scroll if moving the focus to `next` would skip content that has not been visible. Return whether
 * it scrolled.
 * @type {(next: HTMLElement | undefined, current: HTMLElement, step: number) => boolean}
 */
function scrollBeforeFocusMove(next, current, step) {
  const scroller = current.closest(".scroller");
  if (!scroller) return false;
  const distance = SCROLL_FRACTION * scroller.clientHeight;
  if (next && scroller.contains(next)) {
    const viewport = scroller.getBoundingClientRect();
    const bounds = next.getBoundingClientRect();
    const offscreenPx = step > 0 ? bounds.top - viewport.bottom : viewport.top - bounds.bottom;
    if (offscreenPx < distance / 2) return false;
  }
  const previousTop = scroller.scrollTop;
  scroller.scrollTop += step * distance;
  return Math.abs(scroller.scrollTop - previousTop) > 16;
}
