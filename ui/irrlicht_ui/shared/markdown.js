/**
 * Renders the subset of Markdown that models write. Links, images and HTML are not parsed, so they
 * appear as literal text. Any prefix of a document is valid input, which allows streaming.
 */

import { h } from "./elements.js";

/** @typedef {(lines: string[], depth: number) => VNode | null} BlockParser consumes one block */

const MAX_DEPTH = 6;
const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,})/;
const HEADING = /^ {0,3}#{1,6} +/;
const RULE = /^ {0,3}([-*_])(?: *\1){2,} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)(?:[-*+]|(\d{1,9})[.)]) +/;
const DIVIDER_CELL = /^:?-+:?$/;

// Spans have a maximum length, so that parsing takes linear time even with unclosed delimiters.
const SPAN = new RegExp(
  [
    /\\(?<escaped>[\\`*_|#~])/,
    /(?<!`)(?<ticks>`{1,3})(?<code>[^`].{0,999}?)(?<!`)\k<ticks>(?!`)/,
    /(?<![\p{L}\d*])(?<stars>\*{1,3})(?<starred>[^\s*].{0,999}?)(?<![\s*\\])\k<stars>(?!\*)/u,
    /(?<![\p{L}\d_/])_(?<underscored>[^\s_][^_]{0,999})(?<!\s)_(?![\p{L}\d_])/u,
  ]
    .map((pattern) => pattern.source)
    .join("|"),
  "gsu",
);

/**
 * Render Markdown text as elements.
 * @param {string} text
 */
export const renderMarkdown = (text) => parseBlocks(text.split(/\r?\n/), 0);

/** @type {(lines: string[], depth: number) => VNode[]} */
function parseBlocks(lines, depth) {
  if (depth > MAX_DEPTH) return [h("p", {}, lines.join("\n"))];
  const nodes = [];
  while (lines.length) {
    if (!lines[0]?.trim()) lines.shift();
    else nodes.push(parseNonParagraph(lines, depth) ?? parseParagraph(lines));
  }
  return nodes;
}

/** @type {BlockParser} */
function parseNonParagraph(lines, depth) {
  const first = lines[0] ?? "";
  if (FENCE.test(first)) return parseCodeBlock(lines);
  if (HEADING.test(first))
    return h("h3", {}, parseSpans(lines.shift()?.replace(HEADING, "") ?? ""));
  if (RULE.test(first) && lines.shift()) return h("hr", {});
  if (ITEM.test(first)) return parseList(lines, depth);
  if (isTableStart(lines)) return parseTable(lines);
  if (!QUOTE.test(first)) return null;
  const quoted = consumeLines(lines, (line) => QUOTE.test(line)).map((line) =>
    line.replace(QUOTE, ""),
  );
  return h("blockquote", {}, parseBlocks(quoted, depth + 1));
}

/** @type {(lines: string[], predicate: (line: string) => boolean) => string[]} */
function consumeLines(lines, predicate) {
  const consumed = [];
  while (lines[0] !== undefined && predicate(lines[0])) consumed.push(...lines.splice(0, 1));
  return consumed;
}

/** @param {string[]} lines */
function parseParagraph(lines) {
  /** @param {string} line */
  const isContinuation = (line) =>
    line.trim() !== "" &&
    ![FENCE, HEADING, RULE, QUOTE, ITEM].some((start) => start.test(line)) &&
    !isTableStart(lines);
  return h(
    "p",
    {},
    parseSpans([lines.shift(), ...consumeLines(lines, isContinuation)].join("\n").trim()),
  );
}

/** @type {(line: string, columns: number) => string} */
const stripIndent = (line, columns) => line.slice(Math.min(columns, line.search(/[^ ]|$/)));

/** @param {string[]} lines */
function parseCodeBlock(lines) {
  const [, indent = "", fence = ""] = FENCE.exec(lines.shift() ?? "") ?? [];
  const closing = new RegExp(`^ *${fence}+ *$`);
  const body = consumeLines(lines, (line) => !closing.test(line));
  lines.shift();
  return h("pre", {}, body.map((line) => stripIndent(line, indent.length)).join("\n"));
}

/** @type {BlockParser} */
function parseList(lines, depth) {
  const start = ITEM.exec(lines[0] ?? "")?.[2];
  const items = [];
  for (let marker = ITEM.exec(lines[0] ?? ""); marker; marker = ITEM.exec(lines[0] ?? "")) {
    const [{ length: width }, indent = "", number] = marker;
    const isSameListType = Boolean(number) === Boolean(start);
    if (!isSameListType) break;
    const first = lines.shift()?.slice(width) ?? "";
    const continuationLines = consumeLines(
      lines,
      (line) => !line.trim() || line.startsWith(`${indent} `),
    );
    items.push(
      h(
        "li",
        {},
        parseBlocks(
          [first, ...continuationLines.map((line) => stripIndent(line, width))],
          depth + 1,
        ),
      ),
    );
  }
  return start ? h("ol", { start: Number(start) }, items) : h("ul", {}, items);
}

/** @param {string} line */
const splitCells = (line) =>
  line
    .trim()
    .replace(/^\||(?<!\\)\|$/g, "")
    .split(/(?<!\\)\|/)
    .map((cell) => cell.trim().replaceAll("\\|", "|"));

/** @param {string[]} lines */
const isTableStart = ([head = "", divider = ""]) =>
  head.includes("|") &&
  divider.includes("|") &&
  splitCells(divider).every((cell) => DIVIDER_CELL.test(cell));

/** @param {string[]} lines */
function parseTable(lines) {
  const [head = "", divider = "", ...body] = consumeLines(lines, (line) => line.includes("|"));
  const isRightAligned = splitCells(divider).map(
    (cell) => cell.endsWith(":") && !cell.startsWith(":"),
  );
  /** @type {(tag: "th" | "td", line: string) => VNode} */
  const renderRow = (tag, line) =>
    h(
      "tr",
      {},
      splitCells(line).map((cell, index) =>
        h(tag, { "data-right": isRightAligned[index] }, parseSpans(cell)),
      ),
    );
  const rows = [renderRow("th", head), ...body.map((line) => renderRow("td", line))];
  return h("div", "markdown-table", h("table", {}, rows));
}

/** @type {(text: string, depth?: number) => Children[]} */
function parseSpans(text, depth = 0) {
  if (depth > MAX_DEPTH) return [text];
  /** @type {Children[]} */
  const nodes = [];
  let end = 0;
  for (const match of text.matchAll(SPAN)) {
    const { escaped, code: literal, stars = "*", starred, underscored } = match.groups ?? {};
    const emphasized = starred ?? underscored;
    nodes.push(text.slice(end, match.index));
    if (emphasized)
      nodes.push(h(stars.length > 1 ? "strong" : "em", {}, parseSpans(emphasized, depth + 1)));
    else nodes.push(escaped ?? h("code", {}, literal));
    end = match.index + match[0].length;
  }
  return [...nodes, text.slice(end)].filter(Boolean);
}
