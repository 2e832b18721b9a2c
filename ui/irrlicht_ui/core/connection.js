/**
 * Synchronizes the store with the daemon and with the page's host: the popover's process, or
 * transport.js in a browser.
 */

import { canAct } from "./access.js";
import { RpcClient } from "./rpc.js";
import { updateState } from "./store.js";
import { openTransport } from "./transport.js";

const MAX_CHAT_MESSAGES = 200;
const MAX_INCIDENTS = 200;

/** @type {number | undefined} how many times the host has shown the window */
let showCount;

export const rpc = new RpcClient({
  session_created: upsertSession,
  session_updated: upsertSession,
  session_deleted: removeSession,
  health_updated: ({ health }) => updateState({ health }),
  alert_raised: upsertAlert,
  alert_updated: upsertAlert,
  alert_resolved: upsertAlert,
  leftovers_updated: (leftovers) => updateState({ leftovers }),
  paused_updated: ({ paused }) => updateState({ paused }),
  limits_updated: ({ limits }) => updateState({ limits }),
  gaps_updated: ({ gaps }) => updateState({ gaps }),
  action_updated: upsertAction,
  incident_updated: upsertIncident,
  quota_updated: ({ quotas }) => updateState({ quotas }),
  settings_updated: ({ settings }) => updateState({ settings }),
  chat_updated: upsertChatMessage,
  prompts_updated: ({ prompts }) => updateState({ prompts }),
  orchestrator_state: ({ orchestrator }) => updateState({ orchestrator }),
  chat_cleared: () => updateState({ chat: [] }),
  advisor_updated: (advisor) => updateState({ advisor }),
  host_updated: upsertHost,
  host_removed: ({ host: { name } }) =>
    updateState(({ hosts, incidents }) => ({
      hosts: hosts.filter((host) => host.name !== name),
      incidents: incidents.filter(({ host }) => host !== name),
    })),
  "host.online": onOnline,
  "host.offline": onOffline,
  "host.shown": onShown,
  "host.hidden": onHidden,
});

/** Open the transport, and notify the host that the page is ready. */
export async function connectToDaemon() {
  rpc.send = await openTransport((message) => rpc.receive(message));
  notifyHost("host.ready");
}

/**
 * Send a notification to the page's host.
 * @param {"host.ready" | "host.hide" | "host.quit" | "host.restart_daemon"} method
 */
export function notifyHost(method) {
  rpc.notify(method, method === "host.hide" ? { showing: showCount } : {});
}

/**
 * Await a call that the user started, and show an error message if it fails.
 * @param {string} operation completes "Could not …"
 * @param {Promise<unknown>} call
 * @returns {Promise<boolean>} whether it succeeded
 */
export async function reportIfFailed(operation, call) {
  updateState({ errorMessage: null });
  try {
    await call;
    return true;
  } catch (error) {
    updateState({
      errorMessage: `Could not ${operation}: ${/** @type {Error} */ (error).message}`,
    });
    return false;
  }
}

/**
 * Subscribe to the daemon's events, and replace the state with its snapshot.
 * @param {Notifications["host.online"]} host
 */
function onOnline({ tray_version, access = "full" }) {
  updateState({ trayVersion: tray_version ?? null, access, connectionError: null });
  const call = rpc.call("events.subscribe", {}, ({ sessions, actions, prompts, ...snapshot }) => {
    // A 0.1 daemon's snapshot is too incomplete to render, so the page only asks for a restart.
    if (!snapshot.agents)
      return updateState({ connection: "connecting", version: snapshot.version });
    updateState({
      ...snapshot,
      connection: "online",
      sessions: new Map(sessions.map((session) => [session.session_id, session])),
      proposals: actions.filter((action) => action.status === "proposed"),
      prompts: canAct({ access }) ? prompts : [],
    });
    updateState(openUnseenShutdown);
  });
  reportIfFailed("load the sessions", call);
}

/** @param {Notifications["host.offline"] | undefined} host */
function onOffline(host) {
  rpc.rejectPendingCalls();
  updateState(({ confirmation }) => ({
    connection: "offline",
    connectionError: host?.error ?? null,
    health: null,
    alerts: [],
    prompts: [],
    jumpResult: null,
    leftovers: null,
    paused: [],
    limits: [],
    hosts: [],
    gaps: [],
    advisor: null,
    isDisclosureOpen: false,
    documentKind: null,
    forgetRequest: null,
    // Proposals are lost with the daemon, but a finished action's undo command remains valid.
    proposals: [],
    confirmation: confirmation?.action?.outcome ? confirmation : null,
  }));
}

/** Reset transient state. The popover clears its filter, whereas a browser tab keeps it. */
function onHidden() {
  updateState((state) => ({
    visible: false,
    errorMessage: null,
    jumpResult: null,
    handled: [],
    dismissals: [],
    inputHint: null,
    filter: canAct(state) ? null : state.filter,
  }));
}

/**
 * Resume rendering. If a session needs the user, open the session list and focus the queue.
 * @param {Notifications["host.shown"] | undefined} host
 */
function onShown(host) {
  showCount = host?.showing;
  updateState(({ sessions, access, view }) => {
    if (!canAct({ access })) return { visible: true, now: 0 };
    const isUrgent = [...sessions.values()].some(({ need }) => need && need !== "unseen");
    const shouldFocusQueue = isUrgent || view === "sessions";
    if (!shouldFocusQueue) return { visible: true, now: 0 };
    return { visible: true, now: 0, view: "sessions", focusRequest: {} };
  });
  updateState(openUnseenShutdown);
}

/**
 * Return the patch that opens the post-mortem of an unseen unclean shutdown, once per incident.
 * @type {(state: State) => Partial<State>}
 */
function openUnseenShutdown({ visible, incidents, openedShutdownIds }) {
  const unseenIds = incidents
    .filter(
      ({ kind, seen, incident_id: id }) =>
        kind === "shutdown" && !seen && !openedShutdownIds.has(id),
    )
    .map(({ incident_id }) => incident_id);
  if (!visible || !unseenIds[0]) return {};
  return {
    view: "incident",
    incident: unseenIds[0],
    isIncidentListOpen: true,
    openedShutdownIds: new Set([...openedShutdownIds, ...unseenIds]),
  };
}

/** @param {{incident: Api.IncidentSummary}} event */
function upsertIncident({ incident }) {
  updateState(({ incidents }) => ({
    incidents: [
      incident,
      ...incidents.filter((other) => other.incident_id !== incident.incident_id),
    ]
      .sort((a, b) => b.started_at - a.started_at)
      .slice(0, MAX_INCIDENTS),
  }));
}

/** @param {{host: Api.Host}} event */
function upsertHost({ host }) {
  updateState(({ hosts }) => ({
    hosts: hosts.some(({ name }) => name === host.name)
      ? hosts.map((other) => (other.name === host.name ? host : other))
      : [...hosts, host],
  }));
}

/** @param {{session: Api.Session}} event */
function upsertSession({ session }) {
  updateState(({ sessions }) => ({ sessions: new Map(sessions).set(session.session_id, session) }));
}

/** @param {{session: Api.Session}} event */
function removeSession({ session }) {
  updateState((state) => {
    const sessions = new Map(state.sessions);
    sessions.delete(session.session_id);
    return { sessions };
  });
}

/** @param {{alert: Api.Alert}} event */
function upsertAlert({ alert }) {
  updateState(({ alerts }) => {
    const others = alerts.filter((other) => other.alert_id !== alert.alert_id);
    return { alerts: alert.resolved_at === null ? [...others, alert] : others };
  });
}

/** @param {{action: Api.Action}} event */
function upsertAction({ action }) {
  updateState(({ proposals, confirmation }) => {
    const others = proposals.filter((other) => other.action_id !== action.action_id);
    // Events redact the undo command; only the response to `actions.confirm` has it in full.
    const displayedAction =
      confirmation?.action?.action_id === action.action_id ? confirmation.action : null;
    return {
      proposals: action.status === "proposed" ? [...others, action] : others,
      confirmation:
        confirmation && displayedAction
          ? { ...confirmation, action: { ...action, undo: displayedAction.undo } }
          : confirmation,
    };
  });
}

/** @param {{message: Api.ChatMessage}} event */
function upsertChatMessage({ message }) {
  updateState(({ chat }) => ({
    chat: [...chat.filter((other) => other.message_id !== message.message_id), message]
      .sort((a, b) => a.message_id - b.message_id)
      .slice(-MAX_CHAT_MESSAGES),
  }));
}
