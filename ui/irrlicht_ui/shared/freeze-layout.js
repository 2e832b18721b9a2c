/** Freezes the layout under the pointer, so that an update cannot move a click's target. */

import { useRef } from "preact/hooks";
import { scheduleRender } from "../core/store.js";

let pointerX = 0;
let pointerY = 0;
let isPointerIgnored = false;
/** @type {EventTarget[]} the element under the pointer, and its ancestors */
let hoveredPath = [];
/** @type {WeakSet<EventTarget>} the elements that need a render when the pointer leaves them */
const frozenElements = new WeakSet();

/** @param {EventTarget[]} path */
function setHoveredPath(path) {
  if (hoveredPath.some((element) => frozenElements.has(element) && !path.includes(element)))
    scheduleRender();
  hoveredPath = path;
}

/** Unfreeze the layout until the pointer next moves, such as while the user types. */
export function ignorePointerUntilMoved() {
  isPointerIgnored = true;
  setHoveredPath([]);
}

for (const type of /** @type {const} */ (["pointerover", "pointermove"])) {
  window.addEventListener(type, (event) => {
    if (isPointerIgnored && event.clientX === pointerX && event.clientY === pointerY) return;
    pointerX = event.clientX;
    pointerY = event.clientY;
    isPointerIgnored = false;
    setHoveredPath(event.composedPath());
  });
}
window.addEventListener("keydown", ignorePointerUntilMoved, { capture: true });
window.addEventListener("pointerout", ({ relatedTarget }) => {
  if (!relatedTarget) setHoveredPath([]);
});
// A window that is hidden from under the pointer gets no pointerout.
window.addEventListener("blur", () => setHoveredPath([]));

/**
 * Clear the hover state in a view that is no longer current. A keyboard switch sends no pointer
 * event.
 * @param {Element} view
 */
export const clearHoverWithin = (view) =>
  setHoveredPath(
    hoveredPath.filter((element) => !(element instanceof Node && view.contains(element))),
  );

/**
 * Return whether the pointer is over the element, and register it for a render when the pointer
 * leaves.
 * @param {Ref} ref
 */
export function isUnderPointer({ current: element }) {
  if (element) frozenElements.add(element);
  return element !== null && hoveredPath.includes(element);
}

/**
 * Return whether the element's `edge` is above the pointer. Changes below the pointer move no
 * target.
 * @type {(ref: Ref, edge: "top" | "bottom") => boolean}
 */
export const isAbovePointer = ({ current: element }, edge) =>
  element !== null && element.getBoundingClientRect()[edge] <= pointerY;

/**
 * Return `value`, or while `isFrozen`, its last value from before the freeze.
 * @type {<T>(value: T, isFrozen: boolean) => T}
 */
export function useFrozenValue(value, isFrozen) {
  const lastValue = useRef(value);
  if (!isFrozen) lastValue.current = value;
  return lastValue.current;
}

/**
 * Return the element's current height as a CSS length.
 * @param {Ref} ref
 */
export const getCssHeight = ({ current: element }) =>
  element && `${element.getBoundingClientRect().height}px`;

/**
 * Return a style that fixes the element's height while `isFrozen`.
 * @type {(ref: Ref, isFrozen: boolean) => {height: string | null}}
 */
export function useFrozenHeight(ref, isFrozen) {
  const height = useRef(/** @type {string | null} */ (null));
  height.current = isFrozen ? (height.current ?? getCssHeight(ref)) : null;
  return { height: height.current };
}
