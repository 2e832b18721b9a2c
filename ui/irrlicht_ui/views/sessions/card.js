/** A card: one session's row in the list, with its summary, answer area and details. */

import { useLayoutEffect } from "preact/hooks";
import { canAct, canRead } from "../../core/access.js";
import {
  formatCompactNumber,
  formatCost,
  formatCpu,
  formatGrowth,
  formatIfKnown,
  formatMessageRate,
  formatPercent,
  formatShortDuration,
  formatSize,
  joinParts,
  PRICE_HINT,
} from "../../core/format.js";
import { COST_GAP_HINT, hasGap } from "../../core/gaps.js";
import { jumpToSession } from "../../core/jump.js";
import { markSeen } from "../../core/queue.js";
import {
  formatElapsed,
  formatModelName,
  formatSessionName,
  formatShortId,
  formatStatus,
  getAgentLabel,
} from "../../core/session-text.js";
import { shouldShowCosts } from "../../core/settings.js";
import { updateState } from "../../core/store.js";
import {
  h,
  renderButton,
  renderIfText,
  renderName,
  renderTextLine,
} from "../../shared/elements.js";
import { getCssHeight, useFrozenHeight } from "../../shared/freeze-layout.js";
import { renderMeter } from "../../shared/gauge.js";
import { toggleMember, useChanged, useElementRef } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";
import { Answer, triggerShortcut } from "./answer.js";
import { Details } from "./details.js";
import { usePromptQueue } from "./prompt.js";

const LOW_CONFIDENCE_HINT =
  "Low confidence: it is inferred, and nothing that the agent reports confirms it.";
const CPU_HINT = "With all it started; 100% is one core";

/**
 * @typedef {object} CardProps
 * @property {import("./grouping.js").ListEntry} entry determines the layout, and has the session's
 *   earlier state while the list is frozen
 * @property {boolean} isQueued whether the card is in the "Needs you" group
 * @property {boolean} isDense whether the list has no project headings
 * @property {boolean} isCompact whether the card takes one line
 * @property {boolean} hasDuplicateName whether another session has the same name
 * @property {string | undefined} assignment the session's role and work unit in Gas Town
 * @property {boolean} isFrozen whether the card must keep its height
 * @property {State} state
 *
 * @typedef {{session: Api.Session, isExpanded: boolean, hasPrompt: boolean}} SummaryOptions
 */

/**
 * Renders a session's card.
 * @type {Component<CardProps>}
 */
export function Card(props) {
  const { entry, isQueued, isCompact, isFrozen, state } = props;
  const sessionId = entry.session.session_id;
  const cardRef = useElementRef();
  const summaryRef = useElementRef();
  const answerRef = useElementRef();
  const isRemoved = !state.sessions.has(sessionId);
  const session = state.sessions.get(sessionId) ?? entry.session;
  const look = isRemoved ? "exited" : session.look;
  const name = formatSessionName(session, state);
  const isExpanded = state.expandedIds.has(sessionId);
  const wasToggled = useChanged(isExpanded);
  const style = useFrozenHeight(summaryRef, isFrozen && !wasToggled);
  const needsUser = entry.depth === 0 && isQueued && !isCompact;
  const prompts = isCompact
    ? []
    : state.prompts.filter(({ session_id }) => session_id === sessionId);
  const queue = usePromptQueue(prompts, needsUser, isFrozen && !wasToggled, answerRef);
  useLayoutEffect(() => {
    // Scroll only for the keyboard: under the pointer, the row must stay where it was clicked.
    const wasToggledByKey =
      wasToggled && !isFrozen && document.activeElement === summaryRef.current;
    if (wasToggledByKey) cardRef.current?.scrollIntoView({ block: "nearest" });
  });

  function toggleExpanded() {
    if (!isExpanded && canAct(state)) markSeen(session);
    updateState(({ expandedIds }) => ({ expandedIds: toggleMember(expandedIds, sessionId) }));
  }
  /** @param {KeyboardEvent} event */
  function onKeyDown(event) {
    if (event.key === (isExpanded ? "ArrowLeft" : "ArrowRight")) toggleExpanded();
    if (event.key === "Enter" && event.shiftKey && canAct(state)) {
      event.preventDefault();
      jumpToSession(sessionId);
    }
  }
  /** @param {KeyboardEvent} event */
  function onShortcut(event) {
    if (cardRef.current) triggerShortcut(cardRef.current, event);
  }

  const summary = renderButton(
    { ref: summaryRef, class: "summary", style, "aria-expanded": isExpanded, onKeyDown },
    toggleExpanded,
    h("span", { class: "card-icon", role: "img", "aria-label": look }, renderIcon(look)),
    renderSummaryLines(props, { session, isExpanded, hasPrompt: queue.prompt !== undefined }),
  );
  // The wrapper has a position even while empty. Under the pointer it may grow, but not shrink.
  const answerArea = h(
    "div",
    { ref: answerRef, style: { minHeight: isFrozen ? getCssHeight(answerRef) : null } },
    h(Answer, { session, name, queue, summaryRef, isExpanded }),
  );
  const details =
    isExpanded &&
    h(Details, {
      session,
      subagents: entry.children,
      state,
      isFrozen,
      isJumpVisible: queue.isVisible,
    });
  const attributes = {
    ref: cardRef,
    class: "card",
    style: { "--depth": String(entry.depth) },
    "data-session": sessionId,
    "data-look": look,
    "data-reason": session.reason,
    "data-queued": isQueued,
    "data-subagent": entry.depth > 0,
    "data-need": entry.session.need,
    "data-compact": isCompact,
    "data-removed": isRemoved,
    "data-stale": session.stale,
    onKeyDown: onShortcut,
    "aria-label": joinParts(name, session.host, session.title),
  };
  return h("article", attributes, summary, answerArea, details);
}

/** @type {(props: CardProps, options: SummaryOptions) => Children} */
function renderSummaryLines(props, { session, isExpanded, hasPrompt }) {
  const { entry, isQueued, isDense, isCompact, assignment, state } = props;
  const isSubagent = entry.depth > 0;
  const layoutLook = entry.session.look;
  const hasMessageLine =
    layoutLook === "waiting" || layoutLook === "error" || (isQueued && !isSubagent);
  const isSingleLine = isCompact || (isSubagent && !hasMessageLine && !isExpanded);
  const isInactive = layoutLook === "idle" || layoutLook === "exited";
  const isUnconfirmed = session.confidence === "low" && !isInactive;
  const hasMetrics = isExpanded || !(isSubagent || isDense || isInactive || hasPrompt);
  const canShowMessage = !isCompact && !hasPrompt;
  const activity = getActivityText(session);
  const agentAndModel = joinParts(getAgentLabel(session, state), formatModelName(session));
  const terminalHint =
    session.terminal_only_reason && `Answer in its terminal: ${session.terminal_only_reason}.`;
  const statusLine = [
    renderIfText("span", "card-status", formatCardStatus(session, state)),
    isUnconfirmed &&
      h("span", { class: "card-unconfirmed", title: LOW_CONFIDENCE_HINT }, "unconfirmed"),
    renderIfText("span", "card-activity truncate", !hasMessageLine && !hasPrompt && activity),
    h("span", "card-meta card-agent truncate", agentAndModel),
  ];
  return [
    h("span", "card-line", renderTitleLine(props, session, isSingleLine)),
    renderIfText("span", "card-assignment truncate", !isCompact && assignment),
    !isSingleLine && h("span", "card-line card-status-line", statusLine),
    renderIfText("span", "card-message", canShowMessage && hasMessageLine && activity),
    renderIfText("span", "card-message", canShowMessage && terminalHint),
    hasMetrics && renderMetrics(session, state),
  ];
}

/** @type {(props: CardProps, session: Api.Session, isSingleLine: boolean) => Children} */
function renderTitleLine(props, session, isSingleLine) {
  const { entry, isQueued, isDense, isCompact, hasDuplicateName, state } = props;
  const isTopLevel = entry.depth === 0;
  // Under a project's heading, the branch is enough to name the session.
  const topLevelName = isQueued || isDense ? formatSessionName(session, state) : session.branch;
  const name = isTopLevel ? topLevelName : null;
  let title = session.title;
  if (!name) title ??= isTopLevel ? formatPlaceholderTitle(session, state) : "Subagent";

  let subtitle = null;
  if (isCompact) subtitle = getCompactText(session, title);
  else if (name) subtitle = title;
  else if (isSingleLine) subtitle = getActivityText(session);

  const cpu = formatCpu(session.metrics.cpu_pct);
  return [
    renderName("strong", "card-name", name ?? title ?? ""),
    isTopLevel && renderIfText("span", { class: "card-host", title: "Its host" }, session.host),
    isTopLevel &&
      hasDuplicateName &&
      renderTextLine("span", "card-disambiguator", formatDisambiguator(session)),
    renderTextLine("span", "card-title", subtitle),
    renderIfText("span", { class: "card-meta", title: CPU_HINT }, !isCompact && cpu),
    isCompact && renderMemory(session, "card-meta"),
    isCompact ? renderStateAge(session, state.now) : renderElapsed(session, state.now),
  ];
}

/** @param {Api.Session} session */
const getActivityText = ({ question, error, tool, last_words }) =>
  question ?? error ?? tool ?? last_words;

/**
 * Return the only text that a one-line card shows after the session's name.
 * @type {(session: Api.Session, title: string | null) => string}
 */
function getCompactText(session, title) {
  if (session.stale) return session.label;
  if (title !== null && !session.need) return title;
  return getActivityText(session) ?? session.label;
}

/**
 * Return the status text, or null if the description of the running tool replaces it.
 * @type {(session: Api.Session, state: State) => string | null}
 */
function formatCardStatus(session, { sessions, now }) {
  if (!sessions.has(session.session_id)) return "No longer listed";
  const isRunningTool = session.tool !== null && session.reason === "tool" && !session.stale;
  return isRunningTool ? null : formatStatus(session, now);
}

/** @type {(session: Api.Session, now: number) => VNode} */
function renderStateAge(session, now) {
  const age = formatShortDuration(now - (session.stale_since ?? session.state_since));
  return h("span", { class: "card-meta card-age", title: formatStatus(session, now) }, age);
}

/** @type {(session: Api.Session, now: number) => VNode} */
function renderElapsed(session, now) {
  const attributes = { class: "card-meta", title: "Time since it started" };
  return h("span", attributes, formatElapsed(session, now));
}

/**
 * Return a short text that distinguishes sessions with the same name.
 * @param {Api.Session} session
 */
const formatDisambiguator = ({ pane, session_id }) =>
  pane ?? session_id.replace(/@.*/, "").slice(-4);

/** @type {(session: Api.Session, className: string) => Children} */
function renderMemory({ metrics, pid_shared }, className) {
  const trend = formatGrowth(metrics.memory_growth_bytes_per_min);
  const arrow = trend ? ` ${trend[0]}` : "";
  const suffix = pid_shared ? ` shared${arrow}` : arrow;
  const memory = formatIfKnown(metrics.memory_bytes, (bytes) => formatSize(bytes) + suffix);
  const title = joinParts("Memory of the agent and all it started", trend);
  const attributes = {
    class: `metric-memory ${className}`,
    title,
    "data-rising": trend?.[0] === "↑",
  };
  return renderIfText("span", attributes, memory);
}

/** @type {(session: Api.Session, state: State) => string} */
function formatPlaceholderTitle(session, state) {
  // The session may have a title that the daemon withholds at this access level.
  if (!canRead(state)) return `${getAgentLabel(session, state)} session`;
  return session.reason === "new" ? "New session" : "Untitled session";
}

/** @type {(session: Api.Session, state: State) => Children} */
function renderCost({ metrics, host }, state) {
  const pricedUsd = metrics.total_priced_usd ?? metrics.cost_usd;
  if (hasGap(state, "cost", host)) {
    return h("span", { title: COST_GAP_HINT }, formatCost(null, pricedUsd) ?? "cost unknown");
  }
  const usd = metrics.total_cost_usd;
  const hasNoUsage = usd === 0 && !Object.values(metrics.usage ?? {}).some(Boolean);
  const hint = usd === null ? `A price is missing. ${PRICE_HINT}` : "Estimated at API prices";
  return renderIfText("span", { title: hint }, !hasNoUsage && formatCost(usd, pricedUsd));
}

/**
 * Render a card's line of metrics, omitting unknown ones.
 * @type {(session: Api.Session, state: State) => VNode}
 */
function renderMetrics(session, state) {
  const { metrics } = session;
  const { context_used_pct: pct, compaction_near: isCompactionNear } = metrics;
  const level = isCompactionNear ? "elevated" : "healthy";
  const context =
    formatIfKnown(pct, (value) => `${formatPercent(value)} context`) ??
    formatIfKnown(metrics.tokens_in, (value) => `${formatCompactNumber(value)} tokens`);
  const messageRate = formatIfKnown(metrics.msgs_per_min, formatMessageRate);
  const optionalMetrics = [
    context &&
      h(
        "span",
        { class: "metric-context", title: "Context in use", "data-level": level },
        pct !== null && renderMeter(pct, level),
        h("span", {}, context),
      ),
    shouldShowCosts(state) && renderCost(session, state),
    renderMemory(session, ""),
    renderIfText("span", { title: "Prompts and replies in the last minute" }, messageRate),
  ];
  return h(
    "span",
    "metrics",
    isCompactionNear &&
      h("span", { class: "metric-warning", title: "The context is nearly full" }, "Compacts soon"),
    h("span", "metric-list", optionalMetrics),
    h("span", { class: "metric-id", title: "Session id" }, formatShortId(session)),
  );
}
