/**
 * The controls of the Preferences view. Each shows the daemon's value and saves a change at once.
 */

import { useLayoutEffect, useRef, useState } from "preact/hooks";
import { proposeAction } from "../../core/actions.js";
import { formatCount } from "../../core/format.js";
import { createSettingRequest, getSetting, saveSetting } from "../../core/settings.js";
import { renderNow } from "../../core/store.js";
import {
  getLabelAttributes,
  h,
  renderButton,
  renderIfText,
  renderTab,
} from "../../shared/elements.js";
import { useElementRef } from "../../shared/hooks.js";
import { renderIcon } from "../../shared/icon.js";

/**
 * @typedef {object} ControlProps
 * @property {string} label
 * @property {State} state
 * @property {(key: string, value: unknown) => Promise<boolean>} commit resolves to true if saved
 * @property {() => void} clearError
 *
 * @typedef {Component<ControlProps>} Control
 */

const TEXT_INPUT_ATTRIBUTES = /** @type {const} */ ({
  type: "text",
  autocomplete: "off",
  maxLength: 200,
});

/**
 * Describe why a value was refused, without the config file's path and keys, since the message is
 * shown at the field. Fall back to the error's message if it is not about a value.
 * @param {import("../../core/rpc.js").RpcError} error
 */
function formatSaveError({ message, data }) {
  if (!data?.value_errors) return message;
  // The two fields of a threshold are labelled by the suffixes of their keys.
  return data.value_errors.join("\n").replace(/\b[a-z_]+_(warning|critical)\b/g, "$1");
}

/**
 * Renders one preference: its label, its controls, and the error if a value is refused.
 * @type {Component<{label: string, controls: Control | Control[], hint?: string, state: State}>}
 */
export function Preference({ label, controls, hint, state }) {
  const [errorMessage, setErrorMessage] = useState(/** @type {string | null} */ (null));
  const clearError = () => setErrorMessage(null);
  const ref = useElementRef();
  useLayoutEffect(() => {
    ref.current?.scrollIntoView({ block: "nearest" });
  }, [errorMessage]);
  /** @type {ControlProps["commit"]} */
  async function commit(key, value) {
    clearError();
    if (key.endsWith("_percent") && typeof value === "number" && value > 100) {
      setErrorMessage("Not saved: it should be at most 100.");
      return false;
    }
    try {
      await saveSetting(key, value);
      return true;
    } catch (error) {
      const reason = formatSaveError(/** @type {import("../../core/rpc.js").RpcError} */ (error));
      setErrorMessage(`Not saved: ${reason}`);
      return false;
    }
  }
  const parts = [controls]
    .flat()
    .map((control) => h(control, { label, state, commit, clearError }));
  return h(
    "div",
    "row preference",
    h("div", "preference-line", h("span", {}, label), parts),
    renderIfText("p", "row-notes selectable", hint),
    renderIfText("p", { ref, class: "preference-error selectable", role: "alert" }, errorMessage),
  );
}

/**
 * Create a switch for a boolean key.
 * @param {string} key
 * @param {{on?: () => void, off?: () => void}} [overrides] called instead of saving, for a change
 *   that needs confirmation
 * @returns {Control}
 */
export function createSwitch(key, overrides = {}) {
  return function Switch({ label, state, commit }) {
    const isOn = getSetting(state, key) === true;
    const override = isOn ? overrides.off : overrides.on;
    const onClick = override ?? (() => commit(key, !isOn));
    return renderButton(
      { class: "switch", role: "switch", "aria-label": label, "aria-checked": isOn },
      onClick,
    );
  };
}

/**
 * Create a switch for a safety setting. Turning it off opens the confirmation dialog.
 * @type {(key: string, actionLabel: string) => Control}
 */
export const createSafetySwitch = (key, actionLabel) =>
  createSwitch(key, { off: () => proposeAction(createSettingRequest(key, false), actionLabel) });

/**
 * Create a segmented control. `options` maps each value to its label.
 * @type {(key: string, options: Record<string, string>) => Control}
 */
export function createSelector(key, options) {
  return function Selector({ label, state, commit }) {
    const segments = Object.entries(options).map(([value, text]) =>
      renderTab(text, getSetting(state, key) === value, () => commit(key, value)),
    );
    return h("div", { class: "segments", role: "group", "aria-label": label }, segments);
  };
}

/**
 * Create a field that saves on Enter or on blur. Refused text stays only while the field has the
 * focus, and an empty field restores the default.
 * @param {string} key
 * @param {{unit?: string, part?: string, example?: string}} options `part` distinguishes the fields
 *   of one preference. A field with an `example` takes text, and any other a number.
 * @returns {Control}
 */
export const createField = (key, { unit, part, example }) =>
  function Field({ label, state, commit, clearError }) {
    const [draft, setDraft] = useState(
      /** @type {{text: string, isRefused?: true} | null} */ (null),
    );
    const submitted = useRef(draft);
    const ref = useElementRef();

    async function submitDraft() {
      if (!draft) return;
      submitted.current = draft;
      const trimmed = draft.text.trim();
      // Anything but a plain number is sent as a string, so that the daemon reports the error.
      const isNumber = !example && /^-?(\d+\.?\d*|\.\d+)$/.test(trimmed);
      const isSaved = await commit(key, isNumber ? Number(trimmed) : trimmed || null);
      // Render synchronously, or the old value would be visible until the next frame.
      if (isSaved) renderNow();
      const shouldKeepDraft = !isSaved && document.activeElement === ref.current;
      setDraft((current) => {
        const wasEdited = current !== draft;
        if (wasEdited) return current;
        return shouldKeepDraft ? { ...draft, isRefused: true } : null;
      });
    }

    const input = h("input", {
      ...TEXT_INPUT_ATTRIBUTES,
      ref,
      value: draft?.text ?? String(getSetting(state, key) ?? ""),
      inputMode: example ? null : "decimal",
      placeholder: example,
      "aria-label": [label, part].filter(Boolean).join(", "),
      "aria-invalid": draft?.isRefused,
      onInput: ({ currentTarget }) => setDraft({ text: currentTarget.value }),
      onBlur() {
        if (draft?.isRefused) setDraft(null);
        else if (draft !== submitted.current) submitDraft();
      },
      onKeyDown(event) {
        if (event.isComposing || !draft) return;
        if (event.key === "Enter") submitDraft();
        if (event.key !== "Escape") return;
        event.stopPropagation();
        clearError();
        setDraft(null);
      },
    });
    const attributes = { class: "field", "data-text": Boolean(example), title: part };
    return h("label", attributes, input, renderIfText("span", {}, unit));
  };

/**
 * Create the editor of the protected process names. Adding one applies at once; removing one needs
 * confirmation.
 * @type {(key: string) => Control}
 */
export const createProtectedNames = (key) =>
  function ProtectedNames({ state, commit }) {
    const names = /** @type {string[] | undefined} */ (getSetting(state, key)) ?? [];
    const input = h("input", {
      ...TEXT_INPUT_ATTRIBUTES,
      "aria-label": "Protect a process",
      placeholder: "Add a name",
      async onKeyDown({ key: pressedKey, isComposing, currentTarget: field }) {
        const text = field.value;
        const addedNames = text
          .split(",")
          .map((name) => name.trim())
          .filter(Boolean);
        if (pressedKey !== "Enter" || isComposing || addedNames.length === 0) return;
        const isSaved = await commit(key, [...new Set([...names, ...addedNames])]);
        if (isSaved && field.value === text) field.value = "";
      },
    });
    /** @param {string} name */
    function renderNameChip(name) {
      const label = `Stop protecting ${name}`;
      const remainingNames = names.filter((other) => other !== name);
      const proposeRemoval = () => proposeAction(createSettingRequest(key, remainingNames), label);
      return renderButton(
        { key: name, ...getLabelAttributes(label) },
        proposeRemoval,
        h("span", "truncate", name),
        renderIcon("close"),
      );
    }
    const sorted = [...new Set(names)].sort((a, b) => a.localeCompare(b, "en"));
    const nameList = h(
      "details",
      {
        onToggle: ({ currentTarget: details }) =>
          details.open && details.scrollIntoView({ block: "nearest" }),
      },
      h(
        "summary",
        { tabIndex: 0 },
        `${formatCount(names.length, "name")}, never stopped automatically`,
      ),
      h("div", {}, sorted.map(renderNameChip)),
    );
    return h("div", "names", h("label", { class: "field", "data-text": true }, input), nameList);
  };
