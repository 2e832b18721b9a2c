/**
 * The guard on every key and click that answers, chooses, replies or dismisses.
 *
 * A target is a card, a row or a dialog, from its top edge to the end of the guarded element. An
 * input is accepted once the target has been visible, with the same content and at the same
 * position, for `ARMING_MS`. A key also requires that the target has had the focus for that long; a
 * click designates its target by itself. A rejected input restarts the interval, so no series of
 * fast presses ever reaches the next target.
 *
 * Targets are measured after each render, scroll and focus change, and again at each input.
 */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { updateState } from "../core/store.js";

const ARMING_MS = 600;
const HINT_MS = 3000;
/** How much of a target may be clipped at each edge: its padding. */
const CLIP_TOLERANCE_PX = 8;
/** The fraction of the viewport by which a rejected input scrolls through a taller target. */
const PAGE_FRACTION = 0.8;

const HINTS = {
  repeat: "Ignored: the key is held down.",
  early: "Ignored: too soon. Check it, then press again.",
  hidden: "Ignored: not in view. Check it, then press again.",
  unfocused: "Ignored: no prompt had the focus.",
};

/**
 * @typedef {object} Target
 * @property {Ref} ref the guarded element
 * @property {string} content identifies what is displayed
 * @property {string} signature the content and the position at the last measurement
 * @property {boolean} isVisible
 * @property {number} stableSince when the signature last changed, by `performance.now()`
 * @property {number} focusedSince Infinity while the focus is elsewhere
 * @property {(phase: Phase) => void} setPhase
 *
 * @typedef {"settling" | "stable" | "armed"} Phase a stable target takes clicks, an armed one keys too
 * @typedef {ReturnType<typeof useInputGuard>} InputGuard
 */

/** @type {Set<Target>} */
const targets = new Set();
let lastAccepted = { target: /** @type {Target | null} */ (null), at: -Infinity };
let isPageVisible = true;
let isKeyRepeating = false;
let isMeasurementQueued = false;
let phaseTimer = 0;
let hintTimer = 0;

/**
 * Guard the controls of the target that contains `ref`.
 * @param {Ref} ref
 * @param {unknown[]} content the values that are displayed; a change restarts the interval
 */
export function useInputGuard(ref, content) {
  const [phase, setPhase] = useState(/** @type {Phase} */ ("settling"));
  /** @type {Target} */
  const target = useRef({
    ref,
    content: "",
    signature: "",
    isVisible: false,
    stableSince: Infinity,
    focusedSince: Infinity,
    setPhase,
  }).current;
  target.content = JSON.stringify(content);
  useLayoutEffect(() => {
    targets.add(target);
    return () => void targets.delete(target);
  }, []);
  useLayoutEffect(queueMeasurement);
  return {
    isArmed: phase === "armed",
    /** For each guarded control. `disabled` would drop the focus and swallow the click. */
    attributes: { "aria-disabled": phase === "settling" },
    /** @type {(action: () => unknown) => (event: Event) => void} */
    protect: (action) => (event) => {
      if (acceptInput(target, event)) action();
    },
  };
}

/** Measure every target once the current render is complete. */
export function queueMeasurement() {
  if (isMeasurementQueued) return;
  isMeasurementQueued = true;
  queueMicrotask(() => {
    isMeasurementQueued = false;
    measureTargets();
  });
}

/**
 * Record whether the host shows the window. Hiding it disarms every target.
 * @param {boolean} isVisible
 */
export function setPageVisible(isVisible) {
  if (isVisible === isPageVisible) return;
  isPageVisible = isVisible;
  // A page that is shown again is measured after its first render.
  if (!isVisible) measureTargets();
}

/**
 * Show, for `HINT_MS`, why an input was ignored.
 * @param {keyof typeof HINTS} reason
 */
export function explainIgnoredInput(reason) {
  clearTimeout(hintTimer);
  hintTimer = setTimeout(() => updateState({ inputHint: null }), HINT_MS);
  updateState({ inputHint: HINTS[reason] });
}

/** @type {(target: Target, event: Event) => boolean} */
function acceptInput(target, event) {
  const element = target.ref.current;
  const control = event.currentTarget;
  if (!element || !(control instanceof Element)) return false;
  measureTargets();
  const now = performance.now();
  const isPointer = event instanceof MouseEvent && event.detail > 0;
  const readySince = Math.max(
    target.stableSince,
    isPointer ? -Infinity : target.focusedSince,
    lastAccepted.target === target ? -Infinity : lastAccepted.at,
  );
  if (!isPointer && isKeyRepeating) {
    explainIgnoredInput("repeat");
  } else if (!target.isVisible || !(isPointer || isUncovered(control, measureBounds(control)))) {
    explainIgnoredInput("hidden");
    scrollToControl(element, control);
  } else if (!isPointer && target.focusedSince === Infinity) {
    explainIgnoredInput("unfocused");
  } else if (now - readySince < ARMING_MS) {
    explainIgnoredInput("early");
  } else {
    lastAccepted = { target, at: now };
    updateState({ inputHint: null });
    return true;
  }
  target.stableSince = now;
  measureTargets();
  return false;
}

/** Update each target's times and phase, and set a timer for the next change of phase. */
function measureTargets() {
  const now = performance.now();
  let nextPhaseAt = Infinity;
  for (const target of targets) {
    measureTarget(target, now);
    const stableAt = target.stableSince + ARMING_MS;
    const armedAt = target.isVisible
      ? Math.max(stableAt, target.focusedSince + ARMING_MS)
      : Infinity;
    if (now >= armedAt) {
      target.setPhase("armed");
    } else {
      target.setPhase(now >= stableAt ? "stable" : "settling");
      nextPhaseAt = Math.min(nextPhaseAt, now >= stableAt ? armedAt : stableAt);
    }
  }
  clearTimeout(phaseTimer);
  if (nextPhaseAt < Infinity) phaseTimer = setTimeout(measureTargets, nextPhaseAt - now + 1);
}

/** @type {(target: Target, now: number) => void} */
function measureTarget(target, now) {
  const element = target.ref.current;
  if (!element || !isPageVisible || document.hidden) {
    target.signature = "";
    target.isVisible = false;
    target.stableSince = Infinity;
    target.focusedSince = Infinity;
    return;
  }
  const scope = findScope(element);
  const bounds = measureBounds(element, scope);
  const isClipped = bounds.clippedPx > CLIP_TOLERANCE_PX && !bounds.exceedsViewport;
  target.isVisible = !isClipped && isUncovered(scope, bounds);
  const position = [bounds.top, bounds.bottom, bounds.centerX].map(Math.round);
  const signature = `${target.content} ${target.isVisible} ${position}`;
  if (signature !== target.signature) target.stableSince = now;
  target.signature = signature;
  const hasFocus = scope.contains(document.activeElement);
  target.focusedSince = hasFocus ? Math.min(target.focusedSince, now) : Infinity;
}

/** @param {Element} element */
const findScope = (element) => element.closest("article, li, dialog") ?? element;

/**
 * Measure the range from the top of `start` to the bottom of `end` against its scroll viewport.
 * @param {Element} end
 * @param {Element} start
 */
function measureBounds(end, start = end) {
  const { top, left, right } = start.getBoundingClientRect();
  const { bottom } = end.getBoundingClientRect();
  const viewport = start.closest(".scroller")?.getBoundingClientRect();
  const viewportTop = Math.max(viewport?.top ?? 0, 0);
  const viewportBottom = Math.min(viewport?.bottom ?? Infinity, window.innerHeight);
  return {
    top,
    bottom,
    centerX: (left + right) / 2,
    visibleTop: Math.max(top, viewportTop),
    visibleBottom: Math.min(bottom, viewportBottom),
    clippedPx: Math.max(viewportTop - top, bottom - viewportBottom),
    exceedsViewport: bottom - top > viewportBottom - viewportTop,
  };
}

/**
 * Return whether `element` is topmost at the center of its part of the viewport. It is not under a
 * dialog or a menu, or in a view that is behind another.
 * @type {(element: Element, bounds: ReturnType<typeof measureBounds>) => boolean}
 */
function isUncovered(element, { centerX, visibleTop, visibleBottom }) {
  if (visibleBottom - visibleTop <= CLIP_TOLERANCE_PX) return false;
  return element.contains(document.elementFromPoint(centerX, (visibleTop + visibleBottom) / 2));
}

/**
 * Scroll the target into view. One that exceeds the viewport is paged through, so none is skipped.
 * @type {(element: Element, control: Element) => void}
 */
function scrollToControl(element, control) {
  const scope = findScope(element);
  const scroller = scope.closest(".scroller");
  if (!scroller) return;
  const viewport = scroller.getBoundingClientRect();
  const bounds = measureBounds(element, scope);
  const isPaging = bounds.exceedsViewport && bounds.visibleBottom > bounds.visibleTop;
  const { top, bottom } = isPaging ? control.getBoundingClientRect() : bounds;
  const toTopPx = top - viewport.top;
  const distancePx = Math.min(toTopPx, Math.max(bottom - viewport.bottom, 0));
  const limitPx = isPaging ? PAGE_FRACTION * viewport.height : Infinity;
  scroller.scrollTop += Math.min(distancePx, limitPx);
}

/** @param {KeyboardEvent} event */
function trackKeyRepeat(event) {
  isKeyRepeating = event.repeat;
  // A held Enter would click each button that receives the focus.
  const isOnButton = event.target instanceof HTMLButtonElement;
  if (event.repeat && event.key === "Enter" && isOnButton) event.preventDefault();
}

window.addEventListener("keydown", trackKeyRepeat, { capture: true });
window.addEventListener("keyup", trackKeyRepeat, { capture: true });
window.addEventListener("focus", () => {
  isKeyRepeating = false;
  for (const target of targets) target.focusedSince = Infinity;
  queueMeasurement();
});
for (const type of ["scroll", "resize", "focusin", "visibilitychange"]) {
  window.addEventListener(type, queueMeasurement, { capture: true });
}
