/** Pure functions that sort and group sessions into the rows of the list. */

/**
 * @typedef {object} ListEntry a session's row in the list
 * @property {Api.Session} session
 * @property {number} depth the nesting level: 0 for a top-level session, 1 for its subagents
 * @property {Api.Session[]} children
 *
 * @typedef {{key: string, title: string, isQueue: boolean, entries: ListEntry[]}} Group
 * @import { Assignment } from "./gas-town.js"
 */

/**
 * Group the sessions for display.
 *
 * The queue comes first, in the daemon's order. Projects follow by rank, and Gas Town's groups stay
 * adjacent among them. A dense list has one group for all projects. Subagents follow their parent:
 * all of them if it is expanded, and otherwise the unfinished ones, unless the list is dense.
 * @param {ReadonlyMap<string, Api.Session>} sessions
 * @param {ReadonlySet<string>} expandedIds
 * @param {ReadonlyMap<string, Assignment>} assignments
 * @param {(session: Api.Session) => boolean} isMatch a match includes its whole session tree
 * @param {boolean} isDense
 * @returns {Group[]}
 */
export function groupSessions(sessions, expandedIds, assignments, isMatch, isDense) {
  const oldestFirst = [...sessions.values()].sort((a, b) => a.first_seen - b.first_seen);
  const sessionsByParent = groupBy(oldestFirst, ({ parent_session_id: parentId }) =>
    parentId !== null && sessions.has(parentId) ? parentId : null,
  );
  /** @type {(session: Api.Session) => Api.Session[]} */
  const getChildren = (session) => sessionsByParent.get(session.session_id) ?? [];
  /** @type {(session: Api.Session) => Api.Session[]} */
  const getSubtree = (session) => [session, ...getChildren(session).flatMap(getSubtree)];
  /** @param {Api.Session} session */
  const isActive = (session) => getSubtree(session).some(({ state }) => state !== "finished");
  /** @param {Api.Session} session */
  const getAssignment = (session) => assignments.get(session.session_id);

  /** @type {(session: Api.Session, depth: number) => ListEntry[]} */
  function createEntries(session, depth) {
    const children = getChildren(session);
    const isExpanded = expandedIds.has(session.session_id);
    const visibleChildren = children.filter((child) => isExpanded || (!isDense && isActive(child)));
    const childEntries = visibleChildren.flatMap((child) => createEntries(child, depth + 1));
    return [{ session, depth, children }, ...childEntries];
  }

  /** @type {(key: string, title: string, members: Api.Session[]) => Group} */
  function createGroup(key, title, members) {
    const entries = members.flatMap((session) => createEntries(session, 0));
    return { key, title, isQueue: key === "queue", entries };
  }

  const roots = (sessionsByParent.get(null) ?? []).filter((root) => getSubtree(root).some(isMatch));
  const queued = roots
    .filter(({ need }) => need)
    .sort((a, b) => a.rank - b.rank || a.state_since - b.state_since);
  const unqueued = roots.filter(({ need }) => !need);

  const assigned = unqueued
    .filter(getAssignment)
    .sort((a, b) => (getAssignment(a)?.rank ?? 0) - (getAssignment(b)?.rank ?? 0));
  const sessionsByRig = groupBy(assigned, (root) => getAssignment(root)?.rig?.name ?? "");
  const rigGroups = sortByKey(sessionsByRig).map(([rig, members]) => ({
    rank: getMinRank(assigned),
    group: createGroup(`rig ${rig}`, `Gas Town · ${rig || "town-wide"}`, members),
  }));

  const unassigned = unqueued
    .filter((root) => !getAssignment(root))
    .sort((a, b) => a.rank - b.rank || (a.project ?? "").localeCompare(b.project ?? ""));
  const sessionsByProject = groupBy(unassigned, ({ project }) =>
    isDense ? "Others" : (project ?? "No project"),
  );
  const projectGroups = sortByKey(sessionsByProject).map(([title, members]) => ({
    rank: getMinRank(members),
    group: createGroup(`project ${title}`, title, members),
  }));

  const groups = [...projectGroups, ...rigGroups]
    .sort((a, b) => a.rank - b.rank)
    .map(({ group }) => group);
  if (queued.length) groups.unshift(createGroup("queue", "Needs you", queued));
  return groups;
}

/** @param {Map<string, Api.Session[]>} groups */
const sortByKey = (groups) => [...groups].sort(([a], [b]) => a.localeCompare(b));

/** @param {Api.Session[]} sessions */
const getMinRank = (sessions) => Math.min(...sessions.map(({ rank }) => rank));

/**
 * @template Item, Key
 * @param {Item[]} items
 * @param {(item: Item) => Key} getKey
 */
function groupBy(items, getKey) {
  /** @type {Map<Key, Item[]>} */
  const groups = new Map();
  for (const item of items) {
    const key = getKey(item);
    const group = groups.get(key);
    if (group) group.push(item);
    else groups.set(key, [item]);
  }
  return groups;
}
