/** The root component, which renders the whole page from the store's state. */

import { h } from "./shared/elements.js";
import { useElementRef } from "./shared/hooks.js";
import { DisclosureDialog, ToolRequestDialog } from "./views/chat/advisor-dialogs.js";
import { Chat } from "./views/chat/chat.js";
import { Composer } from "./views/chat/composer.js";
import { Confirmation } from "./views/confirmation/confirmation.js";
import { Diagnostics } from "./views/diagnostics/diagnostics.js";
import { Banners } from "./views/frame/banners.js";
import { Gauges, Header } from "./views/frame/header.js";
import { Quotas } from "./views/frame/quotas.js";
import { ConnectionErrorScreen } from "./views/frame/splash.js";
import { StatusMessages } from "./views/frame/status-messages.js";
import { Tabs } from "./views/frame/tabs.js";
import { ViewStack } from "./views/frame/view-stack.js";
import { History } from "./views/history/history.js";
import { DocumentDialog } from "./views/incidents/document-dialog.js";
import { PostMortem } from "./views/incidents/post-mortem.js";
import { ForgetDialog, Learned } from "./views/learned/learned.js";
import { Machine } from "./views/machine/machine.js";
import { Preferences } from "./views/preferences/preferences.js";
import { Sessions } from "./views/sessions/sessions.js";
import { Tail } from "./views/tail/tail.js";

export const VIEWS = {
  sessions: Sessions,
  machine: Machine,
  history: History,
  incident: PostMortem,
  learned: Learned,
  preferences: Preferences,
  diagnostics: Diagnostics,
  tail: Tail,
  chat: Chat,
};

/**
 * Renders the frame, the current view and any open dialog.
 * @type {Component}
 */
export function App({ state }) {
  const mainRef = useElementRef();
  const { connectionError, confirmation, incident, documentKind, forgetRequest } = state;
  return [
    connectionError && h(ConnectionErrorScreen, { connectionError }),
    h(Header, { state }),
    h(Gauges, { state }),
    h(Banners, { state, contentRef: mainRef }),
    h("main", { class: "views", ref: mainRef }, h(ViewStack, { state, views: VIEWS })),
    h(StatusMessages, { state }),
    h(Quotas, { state }),
    h(Tabs, { state }),
    h(Composer, { state }),
    confirmation && h(Confirmation, { key: confirmation.id, confirmation }),
    state.isDisclosureOpen && h(DisclosureDialog, { state }),
    documentKind &&
      incident &&
      h(DocumentDialog, { key: documentKind, kind: documentKind, incident }),
    forgetRequest && h(ForgetDialog, forgetRequest),
    h(ToolRequestDialog, { state }),
  ];
}
