/**
 * The details of an expanded card: actions, changed files, processes, properties and the
 * explanation of its state.
 */

import { useLayoutEffect, useState } from "preact/hooks";
import { canRead } from "../../core/access.js";
import { proposeAction, proposeCloseSession } from "../../core/actions.js";
import { sendSessionQuestion } from "../../core/advisor.js";
import {
  capitalize,
  formatCost,
  formatCpu,
  formatDateTime,
  formatDuration,
  formatGrowth,
  formatIfKnown,
  formatMessageRate,
  formatNumber,
  formatSize,
  joinParts,
  PRICE_HINT,
} from "../../core/format.js";
import { COST_GAP_HINT, hasGap } from "../../core/gaps.js";
import { openSessionTarget } from "../../core/jump.js";
import { shouldShowCosts } from "../../core/settings.js";
import { updateState } from "../../core/store.js";
import { getLabelAttributes, h, renderButton, renderTab } from "../../shared/elements.js";
import { isAbovePointer, useFrozenHeight, useFrozenValue } from "../../shared/freeze-layout.js";
import { useElementRef, usePoll } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";
import {
  createProcessRow,
  PROCESSES_POLL_S,
  renderRows,
  useFrozenRows,
} from "../../shared/rows.js";
import { renderJumpButton } from "./answer.js";
import { ChangedFiles } from "./changed-files.js";

/** @typedef {{session: Api.Session, state: State}} Props */

const MAX_PROCESSES = 6;
const GB = 2 ** 30;
/** The preset memory limits, as fractions of the machine's memory. */
const LIMIT_FRACTIONS = [1 / 8, 1 / 4, 1 / 2];
const EXPLAIN_POLL_S = 3;
const SOURCE_LABELS = {
  process: "Process",
  status_file: "Status file",
  server: "Server",
  terminal: "Terminal",
  hook: "Hooks",
  transcript: "Transcript",
};

/**
 * Renders the part of a card that is visible only when it is expanded.
 * @type {Component<Props & {subagents: Api.Session[], isFrozen: boolean, isJumpVisible: boolean}>}
 */
export function Details({ session, subagents, state, isFrozen, isJumpVisible }) {
  const { session_id: sessionId, transcript_path, cwd } = session;
  const ref = useElementRef();
  const style = useFrozenHeight(ref, isFrozen);
  /** @type {(target: Api.OpenParams["target"], label: string, path: string | null) => VNode} */
  const renderOpenButton = (target, label, path) =>
    renderButton(
      { ...getLabelAttributes(label), "data-needs": "full", disabled: !path },
      () => openSessionTarget(sessionId, target),
      [renderIcon(target), capitalize(target)],
    );
  const openTail = () => updateState({ view: "tail", tailed: { id: sessionId } });
  const actions = [
    !isJumpVisible && session.reason !== "exited" && renderJumpButton(sessionId),
    renderButton(
      { class: "button", disabled: !transcript_path },
      openTail,
      renderIcon("tail"),
      "Tail",
    ),
    !session.host && [
      renderButton(
        getLabelAttributes("Ask about this session"),
        () => sendSessionQuestion(sessionId),
        renderIcon("chat"),
        "Ask",
      ),
      renderOpenButton("transcript", "Open transcript", transcript_path),
      renderOpenButton("terminal", "Open folder in terminal", cwd),
      renderOpenButton("editor", "Open in editor", cwd),
    ],
  ];
  return h(
    "div",
    "details",
    h("div", { class: "actions", "data-needs": "read" }, actions),
    h(ChangedFiles, { session, state }),
    h(Processes, { session, state, isFrozen }),
    renderProperties(Object.entries(getProperties(session, subagents, state)), { ref, style }),
    h(StateExplanation, { session, state }),
  );
}

/**
 * Render name-value pairs, omitting those without a value.
 * @type {(pairs: [string, string | null][], attributes?: Attributes<"dl">) => VNode}
 */
function renderProperties(pairs, attributes) {
  const lines = pairs
    .filter(([, text]) => text)
    .map(([key, text]) => h("div", { key }, h("dt", {}, key), h("dd", {}, text)));
  return h("dl", { class: "properties selectable", ...attributes }, lines);
}

/** @type {Component<Props & {isFrozen: boolean}>} */
function Processes({ session, state, isFrozen }) {
  const { session_id, pid, parent_session_id: parent, reason } = session;
  const ref = useElementRef();
  const hasProcesses =
    canRead(state) && pid !== null && !session.pid_shared && parent === null && reason !== "exited";
  const params = hasProcesses && { session_id, limit: MAX_PROCESSES };
  const { value, errorMessage } = usePoll("processes.list", params, state.now, PROCESSES_POLL_S);
  const latestRows = value?.processes.map((process) =>
    createProcessRow(process, `pid ${process.pid}`),
  );
  const rows = useFrozenRows(
    hasProcesses ? latestRows : null,
    isFrozen && isAbovePointer(ref, "top"),
  );
  if (!useFrozenValue(hasProcesses, isFrozen && value !== null)) return null;
  const title = h(
    "h3",
    "truncate",
    errorMessage ? `Could not list processes: ${errorMessage}` : "Processes",
  );
  const closeButton =
    hasProcesses &&
    session.state !== "working" &&
    renderButton(
      { class: "button", "data-needs": "full" },
      () => proposeCloseSession(session_id),
      "Close session",
    );
  const heading = h("div", "list-head", title, closeButton);
  return h(
    "div",
    { ref, class: "processes" },
    heading,
    renderRows(rows, "rows"),
    renderLimitSelector(session, state),
  );
}

/** @type {(session: Api.Session, state: State) => Api.Limit | undefined} */
const findLimit = ({ session_id }, { limits }) =>
  limits.find((limit) => limit.session_id === session_id);

/** @type {(session: Api.Session, state: State) => VNode | null} */
function renderLimitSelector(session, state) {
  const { session_id, pid_proven } = session;
  const currentBytes = findLimit(session, state)?.limit_bytes ?? null;
  const { health } = state.hosts.find(({ name }) => name === session.host) ?? state;
  if (!health || !(pid_proven || currentBytes)) return null;
  const totalBytes = health.memory.total_bytes;
  const limits = new Set(
    LIMIT_FRACTIONS.map((fraction) => Math.max(1, Math.round((fraction * totalBytes) / GB)) * GB),
  );
  if (currentBytes !== null) limits.add(currentBytes);
  const amounts = [...limits].sort((a, b) => a - b);
  const choices = [null, ...amounts].map((bytes) => {
    const value = bytes ? `${Math.round(bytes / 2 ** 20)}M` : "none";
    const label = bytes ? `Limit to ${formatSize(bytes)}` : "Lift the limit";
    function proposeLimit() {
      if (bytes !== currentBytes)
        proposeAction({ kind: "limit_session", session_id, value }, label);
    }
    return renderTab(bytes ? formatSize(bytes) : "None", bytes === currentBytes, proposeLimit);
  });
  return h(
    "div",
    { class: "list-head", role: "group", "aria-label": "Memory limit", "data-needs": "full" },
    h("h3", "truncate", "Memory limit"),
    h("div", "limit-choices", choices),
  );
}

/**
 * Renders what each source reports about the session. It polls only while it is open.
 * @type {Component<Props>}
 */
function StateExplanation({ session: { session_id, reason }, state: { now } }) {
  const ref = useElementRef();
  const [isOpen, setOpen] = useState(false);
  const { value, errorMessage } = usePoll(
    "sessions.explain",
    isOpen && { session_id },
    now,
    EXPLAIN_POLL_S,
    reason,
  );
  const hasResponse = Boolean(value ?? errorMessage);
  useLayoutEffect(() => {
    if (isOpen) ref.current?.scrollIntoView({ block: "nearest" });
  }, [isOpen, hasResponse]);
  /** @type {(clue: Api.Clue) => [string, string]} */
  const formatClue = ({ source, says, at }) => [
    SOURCE_LABELS[source],
    joinParts(says, at !== null && `${formatDuration(now - at)} ago`),
  ];
  return h(
    "details",
    {
      ref,
      class: "explanation",
      "data-needs": "read",
      onToggle: (event) => setOpen(event.currentTarget.open),
    },
    h("summary", { tabIndex: 0 }, "Why this state"),
    h("p", "selectable", value?.summary ?? (errorMessage ? `Unknown: ${errorMessage}` : "Asking…")),
    renderProperties(value?.clues.map(formatClue) ?? []),
  );
}

/** @type {(session: Api.Session, subagents: Api.Session[], state: State) => Record<string, string | null>} */
function getProperties(session, subagents, state) {
  const { metrics } = session;
  const limit = findLimit(session, state);
  const finishedCount = subagents.filter((child) => child.state === "finished").length;
  return {
    Question: session.question,
    Error: session.error,
    Tool: session.tool,
    Said: session.last_words,
    Title: session.title,
    Branch: session.branch,
    Host: session.host,
    Folder: session.cwd,
    Pane: session.pane,
    Model: session.model,
    Context: formatContext(metrics),
    Tokens: formatIfKnown(metrics.usage, formatTokens),
    Cost: shouldShowCosts(state) ? formatCosts(metrics, hasGap(state, "cost", session.host)) : null,
    Subagents: subagents.length ? `${finishedCount} of ${subagents.length} finished` : null,
    Process: joinParts(
      formatIfKnown(session.pid, String),
      formatIfKnown(metrics.memory_bytes, formatSize),
      formatGrowth(metrics.memory_growth_bytes_per_min),
      formatCpu(metrics.cpu_pct),
    ),
    Limit: limit ? `${formatSize(limit.limit_bytes)}. ${limit.description}` : null,
    Started: formatDateTime(session.first_seen),
    Activity: joinParts(
      `Last ${formatDuration(state.now - (session.active_at ?? session.state_since))} ago`,
      formatIfKnown(metrics.msgs_per_min, formatMessageRate),
    ),
    Session: session.session_id,
    Transcript: session.transcript_path,
  };
}

/** @param {Api.Metrics} metrics */
function formatContext({ tokens_in: used, context_capacity: capacity }) {
  if (used === null)
    return formatIfKnown(
      capacity,
      (tokenCount) => `Unknown, of ${formatNumber(tokenCount)} tokens`,
    );
  if (capacity === null) return `${formatNumber(used)} tokens; the window's size is unknown`;
  return `${formatNumber(used)} of ${formatNumber(capacity)} tokens`;
}

/** @param {Api.Usage} usage */
function formatTokens({ input, output, cache_read, cache_write }) {
  return [
    `${formatNumber(input)} in · ${formatNumber(output)} out`,
    `Cache: ${formatNumber(cache_read)} read · ${formatNumber(cache_write)} written`,
  ].join("\n");
}

/** @type {(metrics: Api.Metrics, isIncomplete: boolean) => string | null} */
function formatCosts(
  { cost_usd, priced_usd, total_cost_usd, total_priced_usd, usage },
  isIncomplete,
) {
  if (isIncomplete) return `${formatCost(null, total_priced_usd) ?? "Unknown"}\n${COST_GAP_HINT}`;
  if (!usage && cost_usd === null) return null;
  const sessionCost = formatCost(cost_usd, priced_usd) ?? "Unknown";
  const totalCost = formatCost(total_cost_usd, total_priced_usd) ?? "Unknown";
  const hint =
    total_cost_usd === null ? `A price is missing. ${PRICE_HINT}` : "An estimate at API prices";
  return `${joinParts(sessionCost, totalCost !== sessionCost && `${totalCost} with subagents`)}\n${hint}`;
}
