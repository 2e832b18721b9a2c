/** SVG icons on a 16 by 16 grid, used instead of ● ◔ ✓, which fonts render inconsistently. */

import { h, renderButton } from "./elements.js";

/** @type {(radius: number, x?: number, y?: number) => string} */
const buildCirclePath = (r, x = 8, y = 8) =>
  `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const GEAR_PATH = `${Array.from({ length: 32 }, (_, corner) => {
  const radius = corner % 4 < 2 ? 6.5 : 4.9;
  const angle = ((corner - 0.5) * Math.PI) / 16;
  return `${corner ? "L" : "M"}${8 + radius * Math.cos(angle)} ${8 + radius * Math.sin(angle)}`;
}).join("")}Z`;

/** Each is a path to stroke, then a path to fill. */
const ICONS = {
  working: ["", buildCirclePath(4.75)],
  waiting: [buildCirclePath(5.75), "M8 8V4a4 4 0 0 1 4 4Z"],
  finished: ["M3.5 8.5l3 3 6-7", ""],
  error: ["M8 2.25l6.25 11H1.75ZM8 6.5v2.75", buildCirclePath(0.8, 8, 11.25)],
  ready: [buildCirclePath(4.25), ""],
  idle: ["M12.75 9.75A5.25 5.25 0 0 1 6.25 3.25a5.25 5.25 0 1 0 6.5 6.5Z", ""],
  exited: ["M4.5 8h7", ""],
  paused: ["M5.75 3.5v9M10.25 3.5v9", ""],
  watching: ["M1.5 8Q8 0 14.5 8 8 16 1.5 8Z", buildCirclePath(1.9)],
  gear: [GEAR_PATH + buildCirclePath(1.9), ""],
  close: ["M4 4l8 8M12 4l-8 8", ""],
  back: ["M10 3.5L5.5 8l4.5 4.5", ""],
  forward: ["M6 3.5L10.5 8 6 12.5", ""],
  send: ["M8 12.5v-9M4 7.5l4-4 4 4", ""],
  stop: ["", "M4 4h8v8H4Z"],
  chat: [
    "M4 2.75h8a2 2 0 0 1 2 2v4.5a2 2 0 0 1-2 2H8l-3 2.5v-2.5H4a2 2 0 0 1-2-2v-4.5a2 2 0 0 1 2-2Z",
    "",
  ],
  jump: ["M4.5 11.5l7-7M5.5 4.5h6v6", ""],
  search: [`${buildCirclePath(4.25, 7, 7)}M10.25 10.25l3.25 3.25`, ""],
  tail: ["M2.5 4h11M2.5 8h11M2.5 12h6", ""],
  transcript: ["M3.75 2h5l3.5 3.5V14h-8.5ZM8.5 2.25v3.5H12", ""],
  terminal: ["M3 4.5L6.5 8 3 11.5M8.5 12h5", ""],
  editor: ["M5.5 4.5L2 8l3.5 3.5M10.5 4.5L14 8l-3.5 3.5", ""],
  light: [buildCirclePath(6.5), buildCirclePath(2.75)],
  offline: [`${buildCirclePath(6.5)}M3.4 3.4l9.2 9.2`, ""],
};

/** @typedef {keyof typeof ICONS} IconName */

/**
 * Render a decorative icon.
 * @param {IconName} name
 */
export function renderIcon(name) {
  const paths = ICONS[name].map((d) => h("path", { d: d || null }));
  return h("svg", { class: "icon", viewBox: "0 0 16 16", "aria-hidden": true }, paths);
}

/**
 * Render a button that shows only an icon, with `label` as its accessible name and tooltip.
 * @type {(name: IconName, label: string, onClick: (event: Event) => void, attributes?: Attributes<"button">) => VNode}
 */
export const renderIconButton = (name, label, onClick, attributes) =>
  renderButton(
    { class: "icon-button", "aria-label": label, title: label, ...attributes },
    onClick,
    renderIcon(name),
  );
