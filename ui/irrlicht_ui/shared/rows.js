/** Renders lists whose rows have a name, a value and buttons. */

import { useRef } from "preact/hooks";
import { proposeAction } from "../core/actions.js";
import { formatCpu, formatGrowth, formatSize, joinParts } from "../core/format.js";
import { h, renderButton, renderIfText, renderName, renderTextLine } from "./elements.js";
import { renderMeter } from "./gauge.js";
import { renderIcon } from "./icon.js";

/**
 * @typedef {{text: string, label?: string, needs?: Access, onClick: () => void}} RowButton
 *
 * @typedef {object} Row
 * @property {string} key
 * @property {string} name
 * @property {string | null} [detail] secondary text beside the name
 * @property {string[]} [notes] lines below the name
 * @property {string} [hint]
 * @property {string | null} [trend]
 * @property {string} [value]
 * @property {number} [pct] rendered as a meter
 * @property {Level} [level]
 * @property {RowButton[]} [buttons]
 * @property {boolean} [isRemoved] the item no longer exists, but the list is frozen
 * @property {{isOpen: boolean, onToggle: () => void, content: Children}} [expander] opened by
 *   a click on the name
 */

export const PROCESSES_POLL_S = 3;
/** With more buttons than this, they get their own line, to leave width for the name. */
const MAX_INLINE_BUTTONS = 3;

/**
 * Render a list of rows, or nothing if there are none.
 * @type {(rows: Row[], className?: string) => VNode | null}
 */
export const renderRows = (rows, className = "rows panel") =>
  rows.length ? h("ul", className, rows.map(renderRow)) : null;

/**
 * Return the rows to display. While `isFrozen`, rows update in place, removed rows are dimmed, and
 * new rows are deferred.
 * @param {Row[] | null | undefined} rows null or undefined until they are loaded
 * @param {boolean} isFrozen
 */
export function useFrozenRows(rows, isFrozen) {
  const displayedRows = useRef(rows);
  /** @type {(previous: Row) => Row} */
  const refreshRow = (previous) =>
    rows?.find((row) => row.key === previous.key) ?? { ...previous, isRemoved: true };
  displayedRows.current =
    isFrozen && displayedRows.current ? displayedRows.current.map(refreshRow) : rows;
  return displayedRows.current ?? [];
}

/** @param {Row} row */
function renderRow({ key, hint, level, isRemoved, pct, notes = [], buttons = [], ...row }) {
  const controls = buttons.map(({ text, label, needs = "full", onClick }) =>
    renderButton(
      { class: "button", "aria-label": label, "data-needs": needs, disabled: isRemoved },
      onClick,
      text,
    ),
  );
  const buttonBar = controls.length > 0 && h("span", "row-buttons", controls);
  const hasButtonLine = controls.length > MAX_INLINE_BUTTONS;
  const mainLine = h(
    "div",
    "row-top",
    row.expander
      ? renderButton(
          { class: "row-name row-expander", "aria-expanded": row.expander.isOpen },
          row.expander.onToggle,
          [renderIcon("forward"), renderName("span", "", row.name)],
        )
      : renderName("span", "row-name", row.name),
    renderTextLine("span", "row-detail", row.detail),
    renderIfText("span", "row-trend", row.trend),
    pct !== undefined && renderMeter(pct, level ?? "healthy"),
    renderIfText("span", "row-value", row.value),
    !hasButtonLine && buttonBar,
  );
  const noteLines = notes.map((note) => h("p", {}, note));
  const noteBlock = noteLines.length > 0 && h("div", "row-notes", noteLines);
  return h(
    "li",
    { key, class: "row", title: hint, "data-level": level, "data-removed": isRemoved },
    mainLine,
    noteBlock,
    hasButtonLine && buttonBar,
    row.expander?.isOpen && row.expander.content,
  );
}

/**
 * Create the row of a process, with a Stop button if it can be stopped.
 * @type {(process: Api.Process, owner: string | null) => Row}
 */
export function createProcessRow(process, owner) {
  const { pid, pid_birth, name, host } = process;
  const label = `Stop ${name}`;
  const proposeStop = () =>
    proposeAction({ kind: "stop_process", pid, pid_birth, ...(host && { host }) }, label);
  return {
    key: `${pid} ${pid_birth}`,
    name,
    detail: joinParts(owner !== name && owner, formatCpu(process.cpu_pct)),
    hint: joinParts(`pid ${pid}`, process.protected && "protected", process.command),
    trend: formatGrowth(process.growth_bytes_per_min),
    value: formatSize(process.memory_bytes),
    buttons: process.can_stop ? [{ text: "Stop", label, onClick: proposeStop }] : [],
  };
}
