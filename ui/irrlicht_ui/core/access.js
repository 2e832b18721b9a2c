/**
 * Checks of the page's access level. The daemon enforces the level; the page only hides controls
 * that would be refused. The stylesheet hides an element whose `data-needs` exceeds the level.
 */

/**
 * Return whether the page may answer, run actions and change settings.
 * @param {{access: Access}} state
 */
export const canAct = ({ access }) => access === "full";

/**
 * Return whether the page may read transcripts and other text, and not only metrics.
 * @param {{access: Access}} state
 */
export const canRead = ({ access }) => access !== "figures";
