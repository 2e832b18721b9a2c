/** The entry point: renders `App` on each state change, binds global keys, and connects. */

import { render } from "preact";
import { App } from "./app.js";
import { onArrowKey } from "./core/arrow-keys.js";
import { restoreRouteFromHistory, saveRoute } from "./core/browser-history.js";
import { connectToDaemon, notifyHost } from "./core/connection.js";
import { hideUnlessJumping } from "./core/jump.js";
import { scheduleRender, setRenderer, setStateListener } from "./core/store.js";
import { h } from "./shared/elements.js";
import { renderPreservingFocus } from "./shared/focus.js";
import { queueMeasurement, setPageVisible } from "./shared/input-guard.js";
import { updateDocumentTitle } from "./views/frame/header.js";

setRenderer((state) => {
  const { dataset } = document.documentElement;
  if (dataset.access !== state.access) dataset.access = state.access;
  renderPreservingFocus(() => render(h(App, { state }), document.body));
  saveRoute(state);
  queueMeasurement();
});
setStateListener((state) => {
  updateDocumentTitle(state);
  setPageVisible(state.visible);
});

window.addEventListener("resize", scheduleRender);
window.addEventListener("blur", hideUnlessJumping);
window.addEventListener("keydown", onArrowKey, { capture: true });
window.addEventListener("keydown", (event) => {
  // An input method uses Esc to close its candidate list.
  if (event.key !== "Escape" || event.isComposing) return;
  // WebKitGTK passes an unhandled key back to the window. If the window is hidden by then, it drops
  // the next key.
  event.preventDefault();
  notifyHost("host.hide");
});

restoreRouteFromHistory();
connectToDaemon();
