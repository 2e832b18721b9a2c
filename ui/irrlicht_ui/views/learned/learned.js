/** The view of what the guardian has learned, and the dialog that deletes it. */

import { rpc } from "../../core/connection.js";
import { formatCount } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { ignoreDoubleClick } from "../../shared/click-guard.js";
import { Dialog } from "../../shared/dialog.js";
import { getScrollerAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { useErrorMessage, usePoll } from "../../shared/hooks.js";
import { renderPane, renderSection } from "../../shared/section.js";

/** @typedef {{key: string, text: string, note?: string, forgetParams?: Api.ForgetParams}} LearnedItem */

const POLL_S = 10;

/** @type {Record<string, (learned: Api.Learned) => LearnedItem[]>} */
const LISTS = {
  Patterns: ({ patterns }) =>
    patterns.map(({ names, description, suggestion }) => ({
      key: names.join("\n"),
      text: suggestion,
      note: description,
    })),
  "Learned from you": ({ preferences }) =>
    preferences.map(({ kind, subject, description }) => ({
      key: `${kind} ${subject}`,
      text: description,
      forgetParams: { what: "preferences", name: subject ?? kind },
    })),
  "Normal on this machine": ({ baselines }) =>
    baselines.map(({ kind, application, hours, description }) => ({
      key: `${kind} ${application}`,
      text: description,
      note: `From ${formatCount(hours, "calm hour")}`,
      forgetParams: { what: "baselines", name: application ?? kind },
    })),
};

/**
 * Renders the learned patterns, preferences and baselines, with their evidence.
 * @type {View}
 */
export function Learned({ state, visit }) {
  const {
    value: learned,
    errorMessage,
    setValue: setLearned,
  } = usePoll("learning.get", {}, state.now, POLL_S, visit);
  /** @type {(attributes: Attributes<"button">, params: Api.ForgetParams, text: string) => VNode} */
  const renderForgetButton = (attributes, params, text) =>
    renderButton(
      { "data-needs": "full", ...attributes },
      () => updateState({ forgetRequest: { params, onDone: setLearned } }),
      text,
    );
  /** @param {LearnedItem} item */
  const renderItem = ({ key, text, note, forgetParams }) =>
    h(
      "li",
      { key, class: "row learned-item" },
      h("div", {}, h("p", {}, text), renderIfText("p", "row-notes", note)),
      forgetParams &&
        renderForgetButton(
          { class: "button", "aria-label": `Forget ${forgetParams.name}` },
          forgetParams,
          "Forget",
        ),
    );
  const lists = Object.entries(LISTS).map(([title, getItems]) => {
    const rows = learned ? getItems(learned).map(renderItem) : [];
    return rows.length > 0 && renderSection(title, null, h("ul", "rows panel", rows));
  });
  const loadingText = errorMessage ? `Could not read it: ${errorMessage}` : "Reading…";
  const coverageText =
    learned && `${formatCount(learned.hours, "hour")} on record, of the last 30 days.`;
  const resetButton =
    Boolean(learned?.hours || learned?.preferences.length) &&
    renderForgetButton({ class: "text-button" }, { what: "all", name: null }, "Reset all…");
  const label = "What it has learned";
  return renderPane(
    { label, back: "machine", bar: [h("h2", "truncate", label), resetButton] },
    h(
      "div",
      getScrollerAttributes("panels", "Lessons"),
      renderIfText(
        "p",
        "panel empty learned-note selectable",
        learned ? learned.note : loadingText,
      ),
      lists,
      coverageText && h("p", "footnote", `${coverageText} Critical thresholds never move.`),
    ),
  );
}

/**
 * Renders the confirmation before up to a month of learned data is deleted.
 * @type {Component<NonNullable<State["forgetRequest"]>>}
 */
export function ForgetDialog({ params, onDone }) {
  const { errorMessage, createErrorHandler } = useErrorMessage();
  const closeDialog = () => updateState({ forgetRequest: null });
  const deleteLearnedData = () =>
    rpc
      .call("learning.forget", params, onDone)
      .then(closeDialog, createErrorHandler("Not forgotten"));
  const title = params.name ? `Forget ${params.name}?` : "Forget all that it learned?";
  const buttons = renderButton(
    "button dialog-confirm",
    ignoreDoubleClick(deleteLearnedData),
    "Forget",
  );
  const text = h("p", "selectable scroller", describeDeletion(params));
  return h(
    Dialog,
    { title, errorMessage, cancelLabel: "Cancel", onCancel: closeDialog, buttons },
    text,
  );
}

/** @param {Api.ForgetParams} params */
function describeDeletion({ what, name }) {
  if (what === "preferences") return `Warnings about ${name} will notify you again.`;
  const subject = what === "all" ? "Baselines, patterns and your dismissals are" : "Its record is";
  return `${subject} deleted. The configured thresholds apply until it has learned again, which takes days.`;
}
