/** The main area of the page, which stacks the views and shows the current one. */

import { useLayoutEffect, useRef } from "preact/hooks";
import { h } from "../../shared/elements.js";
import { focusElement } from "../../shared/focus.js";
import { clearHoverWithin } from "../../shared/freeze-layout.js";
import { useChanged } from "../../shared/hooks.js";
import { Splash } from "./splash.js";

/** @typedef {{ref: Ref, visit: number, content?: VNode, lastFocus?: Element | null}} Layer */

/**
 * Renders the current view. Visited views stay mounted underneath, so each keeps its scroll
 * position and regains its previous focus. Only the current view is re-rendered.
 * @type {Component<{state: State, views: Record<State["view"], View>}>}
 */
export function ViewStack({ state, views }) {
  const isEmpty = state.view === "sessions" && state.sessions.size === 0;
  const name = state.connection !== "online" || isEmpty ? "splash" : state.view;
  const layers = useRef(/** @type {Map<string, Layer>} */ (new Map())).current;
  const currentLayer = layers.get(name) ?? { ref: { current: null }, visit: 0 };
  layers.set(name, currentLayer);
  const hasSwitched = useChanged(name);
  if (hasSwitched) currentLayer.visit += 1;
  currentLayer.content = h(name === "splash" ? Splash : views[name], {
    state,
    visit: currentLayer.visit,
  });

  const focused = document.activeElement;
  useLayoutEffect(() => {
    if (!hasSwitched) return;
    const otherLayers = [...layers.values()].filter((layer) => layer !== currentLayer);
    for (const { ref } of otherLayers) {
      if (ref.current) clearHoverWithin(ref.current);
    }
    const previousLayer = otherLayers.find(({ ref }) => ref.current?.contains(focused));
    if (previousLayer) previousLayer.lastFocus = focused;
    // The splash screen appears without user action, so its button must not receive a stray key.
    if (name === "splash") return;
    // The view has already set the focus.
    if (currentLayer.ref.current?.contains(document.activeElement)) return;
    const isFocusLost = previousLayer !== undefined || focused === document.body;
    if (currentLayer.lastFocus?.isConnected && isFocusLost) {
      focusElement(currentLayer.lastFocus);
    } else if (previousLayer || focused?.matches('[aria-haspopup="menu"]')) {
      focusElement(currentLayer.ref.current?.querySelector("button"));
    }
  });

  // Preact skips a vnode that it has already rendered, so the other layers cost nothing.
  return Array.from(layers, ([key, { ref, content }]) =>
    h("div", { key, ref, class: "view", inert: key !== name }, content),
  );
}
