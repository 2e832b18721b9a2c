/** The modal dialog, and a button that copies text. */

import { useId, useLayoutEffect, useRef, useState } from "preact/hooks";
import { h, renderButton, renderIfText } from "./elements.js";
import { useFocusFallback } from "./focus.js";
import { useElementRef } from "./hooks.js";

/**
 * Renders a modal dialog, which is open while it is mounted. The cancel button has the initial
 * focus.
 * @param {object} props
 * @param {string} props.title
 * @param {string} [props.titleClass]
 * @param {string | false} [props.note] shown under the title
 * @param {string} [props.describedBy]
 * @param {string | null} props.errorMessage
 * @param {string} props.cancelLabel the label of the harmless choice
 * @param {(event: Event) => void} props.onCancel
 * @param {(event: Event) => void} [props.onEscape] defaults to `onCancel`
 * @param {Children} props.buttons shown after the cancel button
 * @param {Children} [props.children]
 */
export function Dialog({ title, titleClass = "truncate", note, errorMessage, onCancel, ...props }) {
  const id = useId();
  const cancelButtonRef = useElementRef();
  /** @type {Ref<HTMLDialogElement>} */
  const ref = useRef(null);
  useLayoutEffect(() => {
    if (ref.current?.open) return;
    ref.current?.showModal();
    cancelButtonRef.current?.focus();
  });
  // The browser restores the previous focus only if the dialog is closed before its removal.
  useLayoutEffect(() => ref.current?.close.bind(ref.current), []);
  useFocusFallback(ref, () => cancelButtonRef.current);
  return h(
    "dialog",
    {
      ref,
      class: "dialog",
      "aria-labelledby": id,
      "aria-describedby": props.describedBy,
      onCancel: props.onEscape ?? onCancel,
      // Keep keys from the page's handlers, unless the dialog has closed and only has the focus
      // left.
      onKeyDown: (event) => ref.current?.open && event.stopPropagation(),
    },
    h("div", {}, h("h2", { id, class: titleClass }, title), renderIfText("p", "dialog-note", note)),
    props.children,
    renderIfText("p", { class: "dialog-error selectable", role: "alert" }, errorMessage),
    h(
      "div",
      "dialog-buttons",
      renderButton({ class: "button", ref: cancelButtonRef }, onCancel, props.cancelLabel),
      props.buttons,
    ),
  );
}

/**
 * Renders a button that copies the text of `sourceRef` to the clipboard.
 * @type {Component<{sourceRef: Ref}>}
 */
export function CopyButton({ sourceRef }) {
  const [label, setLabel] = useState("Copy");
  const copySource = () => {
    if (sourceRef.current) getSelection()?.selectAllChildren(sourceRef.current);
    // Unlike navigator.clipboard, this needs no permission from the web view.
    setLabel(document.execCommand("copy") ? "Copied" : "Not copied");
  };
  return renderButton("button", copySource, label);
}
