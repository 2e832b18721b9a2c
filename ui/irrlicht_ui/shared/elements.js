/** Helpers that create Preact elements. A string always becomes a text node, never HTML. */

import { createElement } from "preact";

/** The name of the shortcut modifier key on this platform. */
export const MODIFIER_KEY = navigator.platform.startsWith("Mac") ? "⌘" : "Ctrl";

/**
 * Create an element like Preact's `h`. A string in place of the props is the class name, and null
 * attributes and false `data-` attributes are omitted.
 */
export const h = /** @type {CreateElement} */ (
  (
    /** @type {string} */ type,
    /** @type {string | object} */ attributes,
    /** @type {Children[]} */ ...children
  ) => {
    /** @type {Record<string, unknown>} */
    const props = typeof attributes === "string" ? { class: attributes } : { ...attributes };
    const isComponent = typeof type !== "string";
    if (isComponent) return createElement(type, props, ...children);
    for (const name of Object.keys(props)) {
      const value = props[name];
      if (value === null || (value === false && name.startsWith("data-"))) props[name] = undefined;
    }
    return createElement(type, props, ...children);
  }
);

/**
 * Render an element that contains `text`, or nothing if `text` is empty.
 * @template {keyof Elements} Tag
 * @param {Tag} tag
 * @param {string | Attributes<Tag>} attributes
 * @param {string | null | undefined | false} text
 */
export const renderIfText = (tag, attributes, text) => (text ? h(tag, attributes, text) : null);

/**
 * Render external text on one line. Right-to-left text is truncated on the left.
 * @type {(tag: "span" | "strong", className: string, text?: string | null) => Children}
 */
export const renderTextLine = (tag, className, text) =>
  renderIfText(tag, { class: `${className} truncate`, dir: "auto" }, text);

/**
 * Render a name on one line. A long name is truncated in the middle, since names often differ at
 * the end.
 * @type {(tag: "span" | "strong", className: string, text: string) => Children}
 */
export function renderName(tag, className, text) {
  const [, start, end] = /^([ -~·]{8,})([!-~]{8})$/.exec(text) ?? [];
  if (!end) return renderTextLine(tag, className, text);
  const parts = [h("span", "truncate", start), h("span", {}, end)];
  return h(tag, { class: `${className} name`, title: text }, parts);
}

/**
 * Render a button. A string in place of `attributes` is the class name.
 * @param {string | Attributes<"button">} attributes
 * @param {(event: MouseEvent) => unknown} onClick
 * @param {Children[]} children
 */
export function renderButton(attributes, onClick, ...children) {
  const attributeObject = typeof attributes === "string" ? { class: attributes } : attributes;
  // WebKit on macOS tabs to a button, and focuses it on a click, only if it has a tabindex.
  return h("button", { type: "button", tabIndex: 0, onClick, ...attributeObject }, ...children);
}

/**
 * Render a toggle button in the style of a tab.
 * @type {(text: string, isSelected: boolean, onClick: () => void, attributes?: Attributes<"button">) => VNode}
 */
export const renderTab = (text, isSelected, onClick, attributes) =>
  renderButton({ class: "tab", "aria-pressed": isSelected, ...attributes }, onClick, text);

/**
 * Return the attributes of a button whose accessible label is more specific than its text.
 * @param {string} label
 */
export const getLabelAttributes = (label) => ({
  class: "button",
  "aria-label": label,
  title: label,
});

/**
 * Return the attributes of a scroll container that can take the keyboard focus.
 * @type {(className: string, label: string) => Attributes<"div"> & Attributes<"pre">}
 */
export const getScrollerAttributes = (className, label) => ({
  class: `${className} scroller`,
  role: "group",
  "aria-label": label,
  tabIndex: 0,
});
