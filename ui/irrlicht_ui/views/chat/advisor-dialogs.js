/** The advisor's dialogs: the disclosure before it is turned on, and its requests to use a tool. */

import { useLayoutEffect, useState } from "preact/hooks";
import { canAct } from "../../core/access.js";
import { setAdvisorEnabled } from "../../core/advisor.js";
import { rpc } from "../../core/connection.js";
import { joinParts } from "../../core/format.js";
import { updateState } from "../../core/store.js";
import { escapeInvisible } from "../../shared/click-guard.js";
import { Dialog } from "../../shared/dialog.js";
import { getScrollerAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { useElementRef, useErrorMessage, usePoll } from "../../shared/hooks.js";
import { useInputGuard } from "../../shared/input-guard.js";

/**
 * Renders the offer to download the `advisor` extra, which Claude needs, and the progress.
 * @type {Component}
 */
function ExtraInstaller({ state }) {
  const params = /** @type {const} */ ({ name: "advisor" });
  const { value: extra, setValue: setExtra } = usePoll("extras.get", params, state.now, 1);
  const { errorMessage, createErrorHandler } = useErrorMessage();
  if (!extra || (extra.state === "installed" && !extra.progress)) return null;
  const installExtra = () =>
    rpc.call("extras.add", params, setExtra).catch(createErrorHandler("Could not fetch it"));
  const text = {
    missing: `Claude needs about ${extra.size_mb} MB more. Gemini works without that.`,
    fetching: "Fetching what Claude needs. It goes on if you close this.",
    installed: "What Claude needs is installed.",
  }[extra.state];
  return h(
    "div",
    { role: "status" },
    h("h3", {}, "Download"),
    h("p", {}, text),
    renderIfText(
      "p",
      "dialog-note truncate",
      errorMessage ?? (extra.state !== "installed" && extra.progress),
    ),
    extra.state === "missing" && renderButton("button", installExtra, "Fetch it"),
  );
}

/**
 * Renders what the advisor would send and to whom. "Turn on" is enabled once that has loaded.
 * @type {Component}
 */
export function DisclosureDialog({ state }) {
  const [disclosure, setDisclosure] = useState(/** @type {Api.Disclosure | null} */ (null));
  const { errorMessage, createErrorHandler } = useErrorMessage();
  useLayoutEffect(() => {
    rpc
      .call("advisor.disclosure", {}, setDisclosure)
      .catch(createErrorHandler("Could not read what would be sent"));
  }, []);
  const closeDialog = () => updateState({ isDisclosureOpen: false });
  const enableAdvisor = () =>
    setAdvisorEnabled(true).then(closeDialog, createErrorHandler("Could not turn it on"));
  /** @type {(title: string, items: string[]) => VNode} */
  const renderList = (title, items) =>
    h(
      "div",
      {},
      h("h3", {}, title),
      h(
        "ul",
        {},
        items.map((text) => h("li", {}, text)),
      ),
    );
  const body = disclosure && [
    renderList("Who receives it", disclosure.recipients),
    renderList("What is sent", disclosure.summary),
    h(ExtraInstaller, { state }),
    h(
      "details",
      { onToggle: ({ currentTarget: details }) => details.open && details.scrollIntoView() },
      h("summary", { tabIndex: 0 }, "Show what it would send now"),
      renderIfText("pre", "dialog-code selectable", disclosure.sample),
    ),
  ];
  const title = "Turn on the AI advisor?";
  const note = "It explains and suggests. Turn it off in the gear menu.";
  const buttons = renderButton(
    { class: "button primary", disabled: !disclosure },
    enableAdvisor,
    "Turn on",
  );
  return h(
    Dialog,
    {
      title,
      titleClass: "",
      note,
      errorMessage,
      cancelLabel: "Not now",
      onCancel: closeDialog,
      buttons,
    },
    body && h("div", "dialog-body scroller disclosure", body),
  );
}

/**
 * Renders the advisor's oldest tool request, unless another dialog is open.
 * @type {Component}
 */
export function ToolRequestDialog({ state }) {
  const { advisor, confirmation, isDisclosureOpen, inputHint } = state;
  if (confirmation || isDisclosureOpen || !canAct(state)) return null;
  const [request, ...others] = advisor?.tool_requests ?? [];
  if (!request) return null;
  return h(ToolRequest, {
    key: request.request_id,
    request,
    otherCount: others.length,
    hint: inputHint,
  });
}

/** @type {Component<{request: Api.ToolRequest, otherCount: number, hint: string | null}>} */
function ToolRequest({
  request: { request_id, tool, expires_at, arguments: input },
  otherCount,
  hint,
}) {
  const { errorMessage, createErrorHandler } = useErrorMessage();
  const [hasOverflow, setHasOverflow] = useState(false);
  const ref = useElementRef();
  const guard = useInputGuard(ref, [request_id]);
  // Scroll bars may be hidden, and the end of a command matters as much as its start.
  useLayoutEffect(() => {
    if (ref.current) setHasOverflow(ref.current.scrollHeight > ref.current.clientHeight);
  }, []);
  /** @param {boolean} allow */
  const sendAnswer = (allow) =>
    rpc.call("advisor.permit", { request_id, allow }).catch(createErrorHandler("Not answered"));
  const remainingS = Math.max(0, Math.round(expires_at - Date.now() / 1000));
  return h(
    Dialog,
    {
      title: `Let the advisor use ${escapeInvisible(tool)}?`,
      titleClass: "selectable",
      note:
        hint ??
        joinParts(
          `Denied in ${remainingS} s if unanswered`,
          otherCount > 0 && `${otherCount} more waiting`,
        ),
      errorMessage,
      cancelLabel: "Deny",
      onCancel: guard.protect(() => sendAnswer(false)),
      onEscape(event) {
        event.preventDefault();
        guard.protect(() => sendAnswer(false))(event);
      },
      buttons: renderButton(
        { class: "button primary", ...guard.attributes },
        guard.protect(() => sendAnswer(true)),
        "Allow once",
      ),
    },
    h(
      "pre",
      { ...getScrollerAttributes("dialog-code selectable", "Arguments"), ref },
      escapeInvisible(input),
    ),
    hasOverflow && h("p", "dialog-note", "There is more. Scroll to read it all."),
  );
}
