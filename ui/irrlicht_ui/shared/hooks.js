/**
 * General-purpose hooks. The page uses only layout effects, since Preact runs `useEffect` from a
 * timer.
 */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { rpc } from "../core/connection.js";

/**
 * Return a ref for a DOM element.
 * @returns {Ref}
 */
export const useElementRef = () => useRef(null);

/**
 * Return whether `value` differs from its value in the previous render.
 * @param {unknown} value
 */
export function useChanged(value) {
  const previous = useRef(value);
  const hasChanged = previous.current !== value;
  previous.current = value;
  return hasChanged;
}

/**
 * Return a copy of `set` with `member` removed if it was present, and added otherwise.
 * @type {<T>(set: ReadonlySet<T>, member: T) => Set<T>}
 */
export function toggleMember(set, member) {
  const copy = new Set(set);
  if (copy.has(member)) copy.delete(member);
  else copy.add(member);
  return copy;
}

/**
 * Listen for an event on `target` while the component is mounted.
 * @template {keyof WindowEventMap} Type
 * @param {Window | Document} target
 * @param {Type} type
 * @param {(event: WindowEventMap[Type]) => unknown} handler
 */
export function useListener(target, type, handler) {
  useLayoutEffect(() => {
    const listener = /** @type {EventListener} */ (handler);
    target.addEventListener(type, listener);
    return () => target.removeEventListener(type, listener);
  });
}

/**
 * Keep a container scrolled to its end across this render, if it was at the end before.
 * @param {Ref} scrollerRef
 * @param {boolean} shouldForce scroll to the end regardless of the position
 */
export function useScrollToEnd(scrollerRef, shouldForce) {
  const scroller = scrollerRef.current;
  // Use the previous height too, so that a container that has shrunk still counts as at the end.
  const previousHeight = useRef(0);
  const viewportHeight = Math.max(previousHeight.current, scroller?.clientHeight ?? 0);
  const isAtEnd = !scroller || scroller.scrollHeight - scroller.scrollTop - viewportHeight < 8;
  useLayoutEffect(() => {
    if (isAtEnd || shouldForce) scrollerRef.current?.scrollTo(0, scrollerRef.current.scrollHeight);
    previousHeight.current = scrollerRef.current?.clientHeight ?? 0;
  });
}

/**
 * Call `method` every `intervalS` and return the latest result. Calls are made during a render, so
 * polling stops while the page is hidden or the view is not the current one.
 * @template {keyof Methods} M
 * @param {M} method
 * @param {Params<M> | false} params a change triggers a call at once; false suspends polling
 * @param {number} now
 * @param {number} intervalS
 * @param {unknown} [refreshKey] a change triggers a call at once
 */
export function usePoll(method, params, now, intervalS, refreshKey) {
  const [{ value, errorMessage }, setResponse] = useState({
    value: /** @type {Result<M> | null} */ (null),
    errorMessage: /** @type {string | null} */ (null),
  });
  const lastRequest = useRef({ at: 0, params: "", refreshKey, isPending: false });
  useLayoutEffect(() => {
    const previous = lastRequest.current;
    const request = { at: now, params: JSON.stringify(params), refreshKey, isPending: true };
    const isUnchanged = previous.params === request.params && previous.refreshKey === refreshKey;
    const isDue = !isUnchanged || Math.abs(now - previous.at) >= intervalS;
    if (!params || previous.isPending || !isDue) return;
    lastRequest.current = request;
    /** @type {typeof setResponse} */
    const onResponse = (response) => {
      request.isPending = false;
      setResponse(response);
    };
    rpc.call(method, params).then(
      (value) => onResponse({ value, errorMessage: null }),
      ({ message }) => onResponse({ value: null, errorMessage: message }),
    );
  });
  /** @param {Result<M>} value */
  const setValue = (value) => setResponse({ value, errorMessage });
  return { value, errorMessage, setValue };
}

/** Return an error message state, with a factory for the `catch` handlers that set it. */
export function useErrorMessage() {
  const [errorMessage, setErrorMessage] = useState(/** @type {string | null} */ (null));
  /** @type {(prefix: string) => (error: Error) => void} */
  const createErrorHandler = (prefix) => (error) => setErrorMessage(`${prefix}: ${error.message}`);
  return { errorMessage, createErrorHandler };
}
