/**
 * Lists the files that a session has changed. Git runs when the card opens, and after each turn.
 */

import { canRead } from "../../core/access.js";
import { formatCount } from "../../core/format.js";
import { h } from "../../shared/elements.js";
import { usePoll } from "../../shared/hooks.js";
import { renderRows } from "../../shared/rows.js";
import { useShowAll } from "../../shared/section.js";

const MAX_FILES = 5;
const NO_REPEAT_S = 1e9;

/**
 * Renders the changed files with their counts of added and removed lines.
 * @type {Component<{session: Api.Session, state: State}>}
 */
export function ChangedFiles({ session, state }) {
  const { session_id, state_since } = session;
  const shouldLoad = canRead(state) && session.state !== "working" && !session.parent_session_id;
  const { value, errorMessage } = usePoll(
    "sessions.changes",
    shouldLoad && { session_id },
    state.now,
    NO_REPEAT_S,
    state_since,
  );
  const [files, showAllButton] = useShowAll(value?.files ?? [], MAX_FILES);
  if (!value) {
    return (
      errorMessage && h("p", "prompt-note processes", `No changes are known: ${errorMessage}.`)
    );
  }
  const rows = files.map(({ path, status, added, removed }) => ({
    key: path,
    name: path,
    hint: status,
    trend: status === "modified" ? null : status,
    value: added === null ? "binary" : `+${added} −${removed}`,
  }));
  const total = value.files.length + value.omitted;
  const title = total ? `${formatCount(total, "file")} changed` : "No file changed";
  const heading = h("div", "list-head", h("h3", "truncate", title), showAllButton);
  return h("div", "processes", heading, renderRows(rows, "rows"));
}
