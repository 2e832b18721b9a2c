/** Full-text search in the transcripts of past and running sessions. */

import { useLayoutEffect, useState } from "preact/hooks";
import { reportIfFailed, rpc } from "../../core/connection.js";
import { formatCount, formatPercent, formatShortDuration, joinParts } from "../../core/format.js";
import { jumpToSession } from "../../core/jump.js";
import { formatSessionName, getAgentLabel } from "../../core/session-text.js";
import { updateState } from "../../core/store.js";
import { h } from "../../shared/elements.js";
import { renderIcon } from "../../shared/icon.js";
import { renderRows } from "../../shared/rows.js";
import { renderSection } from "../../shared/section.js";

const MAX_HITS = 100;

/** @typedef {{hits: Api.Hit[], note: string}} SearchProgress */

/**
 * Renders the search field. Enter searches, and Esc clears it.
 * @type {Component<{query: string, onSearch: (query: string) => void}>}
 */
export function SearchField({ query, onSearch }) {
  const input = h("input", {
    type: "search",
    "aria-label": "Search all sessions",
    placeholder: "Search what any session said, and press Enter",
    autocomplete: "off",
    maxLength: 500,
    onInput({ currentTarget }) {
      if (!currentTarget.value) onSearch("");
    },
    onKeyDown(event) {
      if (event.isComposing) return;
      if (event.key === "Enter") onSearch(event.currentTarget.value.trim());
      if (event.key !== "Escape" || !query) return;
      event.stopPropagation();
      event.currentTarget.value = "";
      onSearch("");
    },
  });
  return h("label", "field history-search", renderIcon("search"), input);
}

/**
 * Renders the matching sessions, with buttons to read, jump to or resume each.
 * @type {Component<{query: string, state: State}>}
 */
export function SearchResults({ query, state }) {
  const { hits, note } = useSearch(query);
  const [outcomes, setOutcomes] = useState(/** @type {Record<string, string>} */ ({}));
  /** @param {string} sessionId */
  async function resumeSession(sessionId) {
    /** @param {string} text */
    const setOutcome = (text) => setOutcomes((previous) => ({ ...previous, [sessionId]: text }));
    setOutcome("Reopening…");
    const call = rpc
      .call("recovery.resume", { session_ids: [sessionId], wait_s: 30 })
      .then(({ sessions }) => setOutcome(sessions[0]?.message ?? ""));
    const hasSucceeded = await reportIfFailed("resume it", call);
    if (!hasSucceeded) setOutcome("");
  }
  /** @type {(hit: Api.Hit) => import("../../shared/rows.js").Row} */
  function createHitRow(hit) {
    const { session_id: sessionId, is_running: isRunning } = hit;
    const primaryButton = isRunning
      ? { text: "Jump", onClick: () => jumpToSession(sessionId) }
      : { text: "Resume", onClick: () => resumeSession(sessionId) };
    return {
      key: sessionId,
      name: hit.title ?? formatSessionName(hit, state),
      notes: [
        joinParts(
          `${getAgentLabel(hit, state)} in ${formatSessionName(hit, state)}`,
          isRunning ? "running" : `${formatShortDuration(state.now - hit.at)} ago`,
        ),
        hit.excerpt,
        ...(outcomes[sessionId] ? [outcomes[sessionId]] : []),
      ],
      buttons: [
        {
          text: "Read",
          needs: "read",
          onClick: () => updateState({ view: "tail", tailed: { id: sessionId, hit } }),
        },
        ...(isRunning || hit.resume_command ? [primaryButton] : []),
      ],
    };
  }
  return renderSection(
    "Found",
    h("p", { class: "truncate", role: "status" }, note),
    renderRows(hits.map(createHitRow)),
  );
}

/**
 * Fetch the hits page by page, and return those found so far with a progress note.
 * @param {string} query
 */
function useSearch(query) {
  const [result, setResult] = useState(
    /** @type {SearchProgress} */ ({ hits: [], note: "Searching…" }),
  );
  useLayoutEffect(() => {
    let isCancelled = false;
    /** @type {(hits: Api.Hit[], cursor: string | null) => Promise<void>} */
    async function fetchPage(previousHits, cursor) {
      const page = await rpc.call("sessions.search", { words: query, cursor });
      if (isCancelled) return;
      const hits = [...previousHits, ...page.hits];
      if (hits.length > MAX_HITS)
        return setResult({ hits: hits.slice(0, MAX_HITS), note: `The newest ${MAX_HITS}` });
      const progress = `Searching… ${formatPercent((100 * page.scanned_bytes) / (page.total_bytes || 1))}`;
      setResult({ hits, note: page.cursor ? progress : formatCount(hits.length, "session") });
      if (page.cursor) await fetchPage(hits, page.cursor);
    }
    fetchPage([], null).catch(({ message }) => setResult(({ hits }) => ({ hits, note: message })));
    return () => {
      isCancelled = true;
    };
  }, [query]);
  return result;
}
