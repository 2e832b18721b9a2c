/** Pure functions that map sessions to their roles in Gas Town, an orchestrator of agents. */

import { capitalize, joinParts } from "../../core/format.js";

/**
 * @typedef {object} Assignment a session's role in Gas Town
 * @property {Api.Codebase | null} rig Gas Town's term for a repository; null for a global agent
 * @property {number} rank the role's sort order, supervising roles first
 * @property {string} text "Polecat toast · gt-4f2"
 */

const ROLES = ["mayor", "deacon", "boot", "dog", "witness", "refinery", "crew", "polecat"];

/**
 * Return the assignment of each session that the orchestrator manages.
 * @param {Api.Orchestrator | null} orchestrator
 * @returns {Map<string, Assignment>} by session id
 */
export function getAssignments(orchestrator) {
  if (!orchestrator) return new Map();
  /** @type {(workers: Api.Worker[], rig: Api.Codebase | null) => [string, Assignment][]} */
  const assignWorkers = (workers, rig) =>
    workers.flatMap(({ name, role, work_unit, session_ids }) => {
      const workerName = capitalize(role) + (name === role ? "" : ` ${name}`);
      const rank = ROLES.includes(role) ? ROLES.indexOf(role) : ROLES.length;
      const assignment = {
        rig,
        rank,
        text: joinParts(workerName, work_unit, orchestrator.stale && "stale"),
      };
      return session_ids.map((id) => /** @type {[string, Assignment]} */ ([id, assignment]));
    });
  const rigAssignments = orchestrator.codebases.flatMap((rig) =>
    rig.worktrees.flatMap((worktree) => assignWorkers(worktree.workers, rig)),
  );
  return new Map([...assignWorkers(orchestrator.global_agents, null), ...rigAssignments]);
}

/**
 * Return a warning if the orchestrator's state is stale, and otherwise null.
 * @param {Api.Orchestrator | null} orchestrator
 */
export function formatOrchestratorError(orchestrator) {
  if (!orchestrator?.stale) return null;
  return `Gas Town's state is stale: ${orchestrator.problem ?? "it does not answer"}`;
}
