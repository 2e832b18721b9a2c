/** Preserves the focus and the text selection across renders. */

import { useLayoutEffect } from "preact/hooks";

/** @type {Element | null} an element that was hidden while focused, such as on a disconnect */
let hiddenFocusedElement = null;

/**
 * Call `render`, then restore the focus and the selection. Moving an element loses both, and
 * appending to a text node loses the selection.
 * @param {() => void} render
 */
export function renderPreservingFocus(render) {
  const focused =
    document.activeElement === document.body ? hiddenFocusedElement : document.activeElement;
  const restoreSelection = saveSelection();
  render();
  restoreSelection?.();
  if (document.activeElement === document.body && focused !== document.body) focusElement(focused);
  const isHidden = focused?.isConnected && focused.getClientRects().length === 0;
  hiddenFocusedElement = isHidden ? focused : null;
}

/** Return a function that restores the current selection, or null if nothing is selected. */
function saveSelection() {
  const selection = getSelection();
  if (!selection || selection.isCollapsed) return null;
  const { anchorNode, anchorOffset, focusNode, focusOffset } = selection;
  if (!anchorNode || !focusNode) return null;
  const endpoints = [anchorNode, focusNode].map((node) => ({ node, text: node.textContent ?? "" }));
  return () => {
    const isIntact = endpoints.every(
      ({ node, text }) => node.isConnected && node.textContent?.startsWith(text),
    );
    const hasMoved =
      selection.anchorNode !== anchorNode ||
      selection.anchorOffset !== anchorOffset ||
      selection.focusNode !== focusNode ||
      selection.focusOffset !== focusOffset;
    if (isIntact && hasMoved) {
      selection.setBaseAndExtent(anchorNode, anchorOffset, focusNode, focusOffset);
    }
  };
}

/**
 * Focus `element` without scrolling.
 * @param {Element | null | undefined} element
 */
export function focusElement(element) {
  if (element instanceof HTMLElement) element.focus({ preventScroll: true });
}

/**
 * Focus `getFallback()` if this render removes or disables the focused control in `scopeRef`.
 * @type {(scopeRef: Ref, getFallback: () => Element | null | undefined) => void}
 */
export function useFocusFallback(scopeRef, getFallback) {
  const focused = scopeRef.current?.contains(document.activeElement)
    ? document.activeElement
    : null;
  useLayoutEffect(() => {
    const isLost = focused && (!focused.isConnected || focused.matches(":disabled"));
    const hasMoved = document.activeElement !== focused && document.activeElement !== document.body;
    if (isLost && !hasMoved) focusElement(getFallback());
  });
}
