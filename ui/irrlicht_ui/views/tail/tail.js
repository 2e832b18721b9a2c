/** The Tail view, which shows the end of a session's conversation as it grows. */

import { useMemo, useRef } from "preact/hooks";
import { formatTime } from "../../core/format.js";
import { formatSessionName, formatStatus, getAgentLabel } from "../../core/session-text.js";
import { getScrollerAttributes, h, renderIfText } from "../../shared/elements.js";
import { useElementRef, usePoll, useScrollToEnd } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";
import { renderMarkdown } from "../../shared/markdown.js";
import { renderPane } from "../../shared/section.js";

const ENTRIES_PER_CALL = 100;
const MAX_ENTRIES = 500;
/** A transcript can grow without a session event, so the view also polls. */
const POLL_S = 2;

/**
 * Renders the conversation of `state.tailed`.
 * @type {View}
 */
export const Tail = ({ state }) =>
  state.tailed && h(Conversation, { key: state.tailed.id, ...state.tailed, state });

/** @type {Component<{id: string, hit?: Api.Hit, state: State}>} */
function Conversation({ id, hit, state }) {
  const listedSession = state.sessions.get(id);
  const params = listedSession || hit ? { session_id: id, limit: ENTRIES_PER_CALL } : false;
  const { value, errorMessage } = usePoll(
    "sessions.tail",
    params,
    state.now,
    POLL_S,
    listedSession,
  );
  const cache = useRef({
    session: listedSession ?? hit,
    entries: /** @type {Api.TailEntry[]} */ ([]),
  }).current;
  cache.session = listedSession ?? cache.session;
  if (value) cache.entries = mergeEntries(cache.entries, value.entries);
  const { session, entries } = cache;
  const ref = useElementRef();
  useScrollToEnd(ref, false);

  const look = listedSession?.look ?? "exited";
  const bar = [
    h("h2", "truncate", session && formatSessionName(session, state)),
    h("span", "card-icon", renderIcon(look)),
    h(
      "span",
      "view-note",
      listedSession ? formatStatus(listedSession, state.now) : "Session ended",
    ),
  ];
  const emptyText = value ? "Nothing has been said yet. Messages appear here live." : "Reading…";
  const note = errorMessage
    ? `Could not read the transcript: ${errorMessage}`
    : params && !entries.length && emptyText;
  const log = h(
    "div",
    { ...getScrollerAttributes("", "Conversation"), ref, role: "log" },
    h(
      "div",
      "tail-entries selectable",
      renderEntries(entries, session ? getAgentLabel(session, state) : "Agent"),
    ),
    renderIfText("p", "tail-note", note),
  );
  return renderPane({ label: "Tail", back: hit ? "history" : "sessions", bar, look }, log);
}

/** @param {Api.TailEntry} entry */
const getEntryKey = ({ at, role, text }) => `${at} ${role} ${text}`;

/**
 * Append the latest entries to those already loaded, so that the text does not shift for a reader.
 * @type {(loaded: Api.TailEntry[], latest: Api.TailEntry[]) => Api.TailEntry[]}
 */
function mergeEntries(loaded, latest) {
  if (loaded.at(-1) === latest.at(-1)) return loaded;
  const overlapIndex = latest[0] ? loaded.map(getEntryKey).indexOf(getEntryKey(latest[0])) : 0;
  return [...loaded.slice(0, Math.max(0, overlapIndex)), ...latest].slice(-MAX_ENTRIES);
}

/** @type {(entries: Api.TailEntry[], agentName: string) => VNode[]} */
function renderEntries(entries, agentName) {
  /** @type {Map<string, number>} */
  const occurrenceCounts = new Map();
  return entries.map((entry) => {
    const { at, role, text } = entry;
    const entryKey = getEntryKey(entry);
    const occurrence = occurrenceCounts.get(entryKey) ?? 0;
    occurrenceCounts.set(entryKey, occurrence + 1);
    const speaker = (role === "user" && "You") || (role === "agent" && agentName);
    return h(
      "div",
      { key: `${occurrence} ${entryKey}`, class: "tail-entry", "data-role": role },
      speaker && h("div", "tail-byline", h("strong", {}, speaker), h("time", {}, formatTime(at))),
      role === "agent" ? h(Message, { text }) : h("p", {}, text),
    );
  });
}

/** @type {Component<{text: string}>} */
const Message = ({ text }) =>
  h(
    "div",
    "markdown",
    useMemo(() => renderMarkdown(text), [text]),
  );
