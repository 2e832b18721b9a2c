/** The banners above the views, for alerts, incomplete data, paused processes and proposals. */

import { canAct } from "../../core/access.js";
import {
  formatActionLabel,
  PROPOSER_LABELS,
  proposeAction,
  reviewAction,
} from "../../core/actions.js";
import { formatAlertDiagnosis, sendAlertQuestion } from "../../core/advisor.js";
import * as alerts from "../../core/alerts.js";
import { formatCount, formatSize } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { getLabelAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { isUnderPointer, useFrozenHeight } from "../../shared/freeze-layout.js";
import { useElementRef } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";

const IGNORE_HINT = `For ${alerts.SNOOZE_MINUTES} minutes, or until it turns critical`;
const NORMAL_HINT = "Similar warnings stay quiet, until you reset what was learned";

/**
 * Renders the most urgent alert, the gaps, the latest paused process and the oldest pending
 * proposal. While the pointer is over `contentRef`, a new banner overlaps that element instead of
 * moving it.
 * @type {Component<{state: State, contentRef: Ref}>}
 */
export function Banners({ state, contentRef }) {
  const ref = useElementRef();
  const style = useFrozenHeight(ref, isUnderPointer(contentRef));
  return h(
    "div",
    { ref, class: "banners", style },
    h(AlertBanner, { state }),
    h(GapBanner, { state }),
    h(PausedBanner, { state }),
    h(ProposalBanner, { state }),
  );
}

/** @type {Component} */
function AlertBanner({ state }) {
  const activeAlerts = alerts
    .sortByUrgency(state.alerts)
    .filter((alert) => !alerts.isSnoozed(alert, state.now));
  const [alert, ...others] = activeAlerts;
  if (!alert) return null;
  const { level, message, suggestion, pause } = alert;
  const file = alerts.getUnmentionedFile(alert);
  const diagnosis = formatAlertDiagnosis(alert, state);
  const canAccept = level === "warning" && canAct(state) && alerts.canMarkNormal(alert, state);
  const moreLabel = others.length > 0 && formatCount(others.length, "more alert");
  /** @type {(request: Api.ActionRequest, isPrimary: boolean) => VNode} */
  const renderActionButton = (request, isPrimary) => {
    const label = formatActionLabel(request, alert.process_name);
    const attributes = isPrimary ? { class: "button banner-action" } : getLabelAttributes(label);
    const text = isPrimary ? h("span", "truncate", label) : "Stop";
    return renderButton(
      { ...attributes, "data-needs": "full" },
      () => proposeAction(request, label),
      text,
    );
  };
  /** @type {(title: string, onClick: () => void, text: string) => VNode} */
  const renderSilenceButton = (title, onClick, text) =>
    renderButton({ class: "button", "data-needs": "full", title }, onClick, text);
  const buttons = [
    moreLabel &&
      renderButton(
        { ...getLabelAttributes(moreLabel), class: "banner-more" },
        () => updateState({ view: "machine" }),
        (canAccept || pause) && suggestion ? `+${others.length}` : moreLabel,
      ),
    pause && renderActionButton(pause, true),
    suggestion && renderActionButton(suggestion, !pause),
    !alert.host &&
      renderButton(
        { ...getLabelAttributes("Ask about this alert"), "data-needs": "read" },
        () => sendAlertQuestion(alert),
        "Ask",
      ),
    renderSilenceButton(
      IGNORE_HINT,
      () => alerts.snoozeAlert(alert, alerts.SNOOZE_MINUTES),
      "Ignore",
    ),
    canAccept &&
      renderSilenceButton(NORMAL_HINT, () => alerts.markAlertNormal(alert), "This is normal"),
  ];
  const isBrief = !suggestion && !moreLabel && !diagnosis && !canAccept;
  const icon = renderIcon(level === "watching" ? "watching" : "error");
  const texts = [
    h("p", { class: "banner-text", "aria-live": "polite", title: message }, message),
    renderIfText("p", { class: "banner-text banner-detail", title: file }, file),
    renderIfText("p", { class: "banner-text banner-detail", title: diagnosis }, diagnosis),
  ];
  const displayLevel = alerts.ALERT_DISPLAY_LEVELS[level];
  return h(
    "section",
    { class: "banner", "aria-label": "Alert", "data-level": displayLevel, "data-brief": isBrief },
    h("span", { class: "banner-icon", role: "img", "aria-label": level }, icon),
    h("div", {}, texts),
    h("div", "banner-buttons", buttons),
  );
}

/** @type {Component} */
function GapBanner({ state: { gaps } }) {
  if (!gaps.length) return null;
  const text = gaps.map((gap) => gap.message).join(" ");
  const command = h("code", "selectable", "irrlicht doctor");
  return h(
    "section",
    { class: "banner", "aria-label": "Incomplete data", "data-level": "elevated" },
    h("span", "banner-icon", renderIcon("error")),
    h(
      "div",
      { "aria-live": "polite" },
      h("p", { class: "banner-text", title: text }, h("strong", {}, "Incomplete data:"), " ", text),
      h("p", "banner-text banner-detail", "To see the cause, run ", command),
    ),
  );
}

/** @type {Component} */
function PausedBanner({ state: { paused } }) {
  const latest = paused.at(-1);
  if (!latest) return null;
  const text = `${latest.subject} · ${formatSize(latest.memory_bytes)}`;
  const moreLabel = `${paused.length - 1} more paused`;
  /** @type {(request: Api.ActionRequest, caption: string) => VNode} */
  const renderActionButton = (request, caption) => {
    const label = formatActionLabel(request, latest.name);
    const attributes = { ...getLabelAttributes(label), "data-needs": "full" };
    return renderButton(attributes, () => proposeAction(request, label), caption);
  };
  const buttons = [
    paused.length > 1 &&
      renderButton(
        { ...getLabelAttributes(moreLabel), class: "banner-more" },
        () => updateState({ view: "machine" }),
        `+${paused.length - 1}`,
      ),
    renderActionButton(latest.unpause, "Continue"),
    renderActionButton(latest.stop, "Stop"),
  ];
  return h(
    "section",
    { class: "banner", "aria-label": "Paused", "data-level": "elevated", "data-brief": true },
    h("span", "banner-icon", renderIcon("paused")),
    h("p", { class: "banner-text", title: text }, h("strong", {}, "Paused:"), " ", text),
    h("div", "banner-buttons", buttons),
  );
}

/** @type {Component} */
function ProposalBanner({ state: { proposals, now } }) {
  const pendingProposals = proposals.filter(
    (proposal) => proposal.proposed_by !== "user" && proposal.expires_at > now,
  );
  const [action] = pendingProposals;
  if (!action) return null;
  const { preview } = action;
  const proposer = h("strong", {}, `${PROPOSER_LABELS[action.proposed_by]} asks:`);
  const text = pendingProposals.length > 1 ? `Review 1 of ${pendingProposals.length}` : "Review";
  return h(
    "section",
    {
      class: "banner proposal",
      "aria-label": "Proposal",
      "data-level": "elevated",
      title: preview,
    },
    h("span", "banner-icon", renderIcon("waiting")),
    h("p", { class: "truncate", "aria-live": "polite" }, proposer, " ", preview),
    renderButton({ class: "button", "data-needs": "full" }, () => reviewAction(action), text),
  );
}
