/**
 * Holds the page's state and schedules rendering. A hidden page requests no frame and sets no
 * timer.
 */

const DEFAULT_REFRESH_S = 1;

/** @type {State} */
let state = {
  connection: "connecting",
  connectionError: null,
  access: "full",
  visible: true,
  now: 0,
  version: null,
  trayVersion: null,
  agents: [],
  sessions: new Map(),
  prompts: [],
  jumpResult: null,
  orchestrator: null,
  health: null,
  settings: null,
  quotas: [],
  alerts: [],
  leftovers: null,
  paused: [],
  limits: [],
  hosts: [],
  gaps: [],
  proposals: [],
  confirmation: null,
  chat: [],
  advisor: null,
  isDisclosureOpen: false,
  view: "sessions",
  filter: null,
  focusRequest: {},
  handled: [],
  dismissals: [],
  inputHint: null,
  tailed: null,
  incidents: [],
  isIncidentListOpen: false,
  incident: null,
  openedShutdownIds: new Set(),
  documentKind: null,
  forgetRequest: null,
  expandedIds: new Set(),
  errorMessage: null,
};
/** @type {(state: State) => void} */
let renderer = () => {};
/** @type {(state: State) => void} */
let stateListener = () => {};
let frameRequestId = 0;
let refreshTimer = 0;

/**
 * Merge `patch`, or its result for the current state, into the state, and schedule a render.
 * @param {Partial<State> | ((state: State) => Partial<State>)} patch
 */
export function updateState(patch) {
  state = { ...state, ...(typeof patch === "function" ? patch(state) : patch) };
  stateListener(state);
  scheduleRender();
}

/**
 * Set the function that is called on each state change, even while the page is hidden.
 * @param {(state: State) => void} listener
 */
export function setStateListener(listener) {
  stateListener = listener;
}

/**
 * Set the function that renders the state, and schedule the first render.
 * @param {(state: State) => void} render
 */
export function setRenderer(render) {
  renderer = render;
  scheduleRender();
}

/** Schedule one render for the next animation frame. Repeated calls are coalesced. */
export function scheduleRender() {
  clearTimeout(refreshTimer);
  if (state.visible) {
    frameRequestId ||= requestAnimationFrame(renderNow);
  } else {
    cancelAnimationFrame(frameRequestId);
    frameRequestId = 0;
  }
}

/** Render synchronously, for a key press whose effect depends on the updated DOM. */
export function renderNow() {
  cancelAnimationFrame(frameRequestId);
  clearTimeout(refreshTimer);
  frameRequestId = 0;
  const intervalS = Number(state.settings?.config.ui?.refresh_seconds ?? DEFAULT_REFRESH_S);
  const now = Date.now() / 1000;
  if (Math.abs(now - state.now) >= intervalS) state = { ...state, now };
  if (state.visible)
    refreshTimer = setTimeout(scheduleRender, 1000 * (state.now + intervalS - now));
  renderer(state);
}
