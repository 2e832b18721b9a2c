/** Queries the gaps: the kinds of data that a daemon reports as incomplete. */

/**
 * Return whether data of this `kind` is incomplete on `host`, which is null for this machine.
 * @type {(state: Pick<State, "gaps">, kind: string, host?: string | null) => boolean}
 */
export const hasGap = ({ gaps }, kind, host = null) =>
  gaps.some((gap) => gap.kind === kind && gap.host === host);

/**
 * Return a key that changes whenever the gaps do, for use as the `refreshKey` of `usePoll`.
 * @param {State} state
 */
export const getGapsKey = ({ gaps }) => gaps.map((gap) => `${gap.kind}@${gap.host}`).join();

export const COST_GAP_HINT = "Tokens and cost are not fully counted. Run “irrlicht doctor”.";
