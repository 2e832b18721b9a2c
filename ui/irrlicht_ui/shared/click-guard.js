/** Safeguards for confirmations: every character is visible, and an accidental click is ignored. */

/** Characters that are invisible or reorder their neighbours, other than line breaks and tabs. */
const INVISIBLE_CHARACTERS = /(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/**
 * Replace each invisible character with its escape sequence.
 * @param {string} text
 */
export const escapeInvisible = (text) =>
  text.replace(
    INVISIBLE_CHARACTERS,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );

/**
 * Wrap `action` in a click handler that ignores the second click of a double click, whose first
 * click may have revealed the button.
 * @type {(action: () => unknown) => (event: MouseEvent) => unknown}
 */
export const ignoreDoubleClick = (action) => (event) => event.detail < 2 && action();
