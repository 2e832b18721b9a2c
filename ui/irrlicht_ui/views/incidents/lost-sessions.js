/** Lists the sessions that a crash or a shutdown ended, and resumes those that the user selects. */

import { useState } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { reportIfFailed, rpc } from "../../core/connection.js";
import { joinParts } from "../../core/format.js";
import { formatSessionName, getAgentLabel } from "../../core/session-text.js";
import { ignoreDoubleClick } from "../../shared/click-guard.js";
import { h, renderButton, renderIfText, renderTextLine } from "../../shared/elements.js";
import { toggleMember, useElementRef, usePoll } from "../../shared/hooks.js";
import { renderIcon, renderIconButton } from "../../shared/icon.js";
import { useInputGuard } from "../../shared/input-guard.js";
import { renderSection } from "../../shared/section.js";

const POLL_S = 5;
const RESUME_TIMEOUT_S = 60;
/** The daemon's limit for `recovery.resume`. */
const MAX_SESSIONS_PER_CALL = 100;
const TMUX_HINT = "In tmux if it is installed, else in terminals";

/**
 * Renders the lost sessions with checkboxes; with `limitTo`, only those in that list.
 * @type {Component<{state: State, visit: number, limitTo?: Api.Resumable[]}>}
 */
export function LostSessions({ state, visit, limitTo }) {
  const [excludedIds, setExcludedIds] = useState(/** @type {Set<string>} */ (new Set()));
  const [outcomes, setOutcomes] = useState(/** @type {Api.Reopened[]} */ ([]));
  const [isResuming, setResuming] = useState(false);
  const poll = usePoll("recovery.list", {}, state.now, POLL_S, `${visit} ${isResuming}`);
  /** @param {{session_id: string}} session */
  const isIncluded = ({ session_id: id }) =>
    limitTo?.some((session) => session.session_id === id) ?? true;
  const lostSessions = poll.value?.sessions.filter(isIncluded) ?? [];
  const includedOutcomes = outcomes.filter(isIncluded);
  const resumable = canAct(state) ? lostSessions.filter((session) => session.command) : [];
  const selected = resumable
    .filter(({ session_id: id }) => !excludedIds.has(id))
    .slice(0, MAX_SESSIONS_PER_CALL);
  if (!lostSessions.length && !includedOutcomes.length && !poll.errorMessage) return null;

  /** @param {Api.ResumeParams["where"]} where */
  async function resumeSelected(where) {
    const names = new Map(
      selected.map((session) => [session.session_id, formatSessionName(session, state)]),
    );
    const params = { session_ids: [...names.keys()], where, wait_s: RESUME_TIMEOUT_S };
    setResuming(true);
    const call = rpc.call("recovery.resume", params, ({ sessions }) =>
      setOutcomes(
        sessions.map((outcome) => ({
          ...outcome,
          message: `${names.get(outcome.session_id)}: ${outcome.message}`,
        })),
      ),
    );
    await reportIfFailed("resume the sessions", call);
    setResuming(false);
  }

  /** @param {Api.Resumable} session */
  function renderSession(session) {
    const { session_id: key, cwd, command } = session;
    const name = formatSessionName(session, state);
    const checkbox = renderButton(
      {
        class: "row-top lost-session-checkbox",
        role: "checkbox",
        "aria-checked": selected.includes(session),
        disabled: !resumable.includes(session),
      },
      () => setExcludedIds(toggleMember(excludedIds, key)),
      renderIcon("finished"),
      renderTextLine("span", "row-name", name),
      renderTextLine("span", "row-detail", joinParts(getAgentLabel(session, state), session.title)),
    );
    const dismissSession = () =>
      reportIfFailed(
        "dismiss the session",
        rpc.call("recovery.forget", { session_ids: [key] }, poll.setValue),
      );
    const directory = renderIfText("p", {}, cwd && !command?.includes(cwd) && cwd);
    return h(
      "li",
      { key, class: "row lost-session" },
      checkbox,
      h(DismissButton, { name, onDismiss: dismissSession }),
      h("div", "row-notes selectable", directory, renderIfText("code", {}, command)),
    );
  }

  const disabled = isResuming || selected.length === 0;
  const buttons = [
    renderButton(
      { class: "button", disabled },
      ignoreDoubleClick(() => resumeSelected("terminal")),
      "Resume in terminals",
    ),
    renderButton(
      { class: "button primary", title: TMUX_HINT, disabled },
      ignoreDoubleClick(() => resumeSelected(null)),
      isResuming ? "Resuming…" : `Resume ${selected.length || ""}`.trim(),
    ),
  ];
  const results = includedOutcomes.map(({ ok, message }) =>
    h(
      "p",
      { class: "recovery-outcome selectable", "data-level": ok ? "healthy" : "critical" },
      message,
    ),
  );
  const toggleAll = () =>
    setExcludedIds(new Set(selected.length ? resumable.map((session) => session.session_id) : []));
  return renderSection(
    "Lost sessions",
    resumable.length > 1 &&
      renderButton("text-button", toggleAll, selected.length ? "Choose none" : "Choose all"),
    h(
      "div",
      "panel",
      poll.errorMessage && h("p", "empty", `Could not read them: ${poll.errorMessage}`),
      h("ul", "rows", lostSessions.map(renderSession)),
      resumable.length > 0 && h("div", "recovery-buttons", buttons),
      h("div", { role: "status" }, results),
    ),
  );
}

/** @type {Component<{name: string, onDismiss: () => unknown}>} */
function DismissButton({ name, onDismiss }) {
  const ref = useElementRef();
  const guard = useInputGuard(ref, [name]);
  return renderIconButton("close", "Dismiss", guard.protect(onDismiss), {
    ...guard.attributes,
    ref,
    "aria-label": `Dismiss ${name}`,
    "data-needs": "full",
  });
}
