/**
 * The dialog that shows a document about an incident: its Markdown export or a draft bug report.
 */

import { useLayoutEffect, useState } from "preact/hooks";
import { rpc } from "../../core/connection.js";
import { updateState } from "../../core/store.js";
import { escapeInvisible, ignoreDoubleClick } from "../../shared/click-guard.js";
import { CopyButton, Dialog } from "../../shared/dialog.js";
import { getScrollerAttributes, h, renderButton, renderIfText } from "../../shared/elements.js";
import { useElementRef, useErrorMessage } from "../../shared/hooks.js";

/** @typedef {{text: string, note: string, command?: string, url?: string | null}} Content */

const DOCUMENT_KINDS = {
  markdown: { title: "Export as Markdown", errorPrefix: "Not exported", load: loadMarkdown },
  report: { title: "Draft of a bug report", errorPrefix: "No draft", load: loadReport },
};

const closeDialog = () => updateState({ documentKind: null });

/**
 * Loads and renders the document, with a button to copy it.
 * @type {Component<{kind: keyof typeof DOCUMENT_KINDS, incident: string}>}
 */
export function DocumentDialog({ kind, incident }) {
  const { title, errorPrefix, load } = DOCUMENT_KINDS[kind];
  const [content, setContent] = useState(/** @type {Content | null} */ (null));
  const { errorMessage, createErrorHandler } = useErrorMessage();
  const sourceRef = useElementRef();
  useLayoutEffect(() => {
    load(incident).then(setContent, createErrorHandler(errorPrefix));
  }, []);
  const url = content?.url;
  const openReport = () =>
    url &&
    rpc.call("host.open_report", { url }).then(closeDialog, createErrorHandler("Not opened"));
  const buttons = [
    content && h(CopyButton, { sourceRef }),
    url &&
      renderButton("button primary document-open", ignoreDoubleClick(openReport), "Open on GitHub"),
  ];
  const text = h("pre", { ref: sourceRef, class: "selectable" }, content?.text);
  return h(
    Dialog,
    { title, errorMessage, cancelLabel: "Close", onCancel: closeDialog, buttons },
    content &&
      h("div", { ...getScrollerAttributes("dialog-code", title), "data-document": kind }, text),
    h(
      "p",
      "dialog-note selectable",
      content?.note,
      " ",
      renderIfText("code", {}, content?.command),
    ),
  );
}

/** @type {(incident_id: string) => Promise<Content>} */
async function loadMarkdown(incident_id) {
  const { markdown } = await rpc.call("incidents.markdown", { incident_id });
  const command = `irrlicht incidents ${incident_id} --markdown > incident.md`;
  return { text: markdown, note: "It has your paths and titles. For a file, run", command };
}

/**
 * Load the draft of a bug report. Nothing leaves the machine until the user, who sees the whole
 * draft, opens it on GitHub.
 * @type {(incident_id: string) => Promise<Content>}
 */
async function loadReport(incident_id) {
  const draft = await rpc.call("incidents.draft", { incident_id });
  const { grounds, title, body, repository, url } = draft;
  const instructions = url
    ? `Opening it sends this text to GitHub, as the form for a new issue in ${repository}. It is public only once you submit that.`
    : "Copy it to the application's makers. To open it on GitHub, name their repository under [reports] in the config.";
  return { text: escapeInvisible(`${title}\n\n${body}`), note: `${grounds} ${instructions}`, url };
}
