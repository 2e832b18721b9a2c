/** Reads and changes the config. A key has the form `section.name`. */

import { rpc } from "./connection.js";

/**
 * Return the current value of a config key.
 * @type {(state: State, key: string) => unknown}
 */
export function getSetting({ settings }, key) {
  const [section = "", name = ""] = key.split(".");
  return settings?.config[section]?.[name];
}

/**
 * Return whether the display of costs is on.
 * @param {State} state
 */
export const shouldShowCosts = (state) => getSetting(state, "ui.show_costs") !== false;

/**
 * Set a config key without a confirmation dialog. Reject with the daemon's error if that fails.
 * @param {string} key
 * @param {unknown} value null restores the default
 */
export async function saveSetting(key, value) {
  if (!key.startsWith("safety.")) {
    await rpc.call("config.set", { key, value });
    return;
  }
  // The daemon changes a safety setting only through an action.
  const { action_id } = await rpc.call("actions.propose", createSettingRequest(key, value));
  const { status, outcome } = await rpc.call("actions.confirm", { action_id });
  if (status !== "done") throw new Error(outcome ?? `The change is ${status}.`);
}

/**
 * Create the action request that sets the config key `name`.
 * @type {(name: string, value: unknown) => Api.ActionRequest}
 */
export const createSettingRequest = (name, value) => ({ kind: "change_setting", name, value });
