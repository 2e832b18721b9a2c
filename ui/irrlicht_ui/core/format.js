/** Formats numbers, sizes, costs and times for display. */

const GB = 2 ** 30;
const MB = 2 ** 20;
const compactFormat = new Intl.NumberFormat("en", { notation: "compact" });
const timeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "short" });
const exactTimeFormat = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const dateTimeFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "short",
});
const dayFormat = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" });

/**
 * Format a duration in up to two units: "2 h 5 min".
 * @param {number} seconds
 */
export function formatDuration(seconds) {
  const minutes = Math.floor(seconds / 60);
  const hours = Math.floor(minutes / 60);
  if (minutes < 1) return `${Math.max(0, Math.floor(seconds))} s`;
  if (hours < 1) return `${minutes} min`;
  if (hours < 24) return `${hours} h ${minutes % 60} min`;
  return `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

/**
 * Format a duration in one unit: "2 h".
 * @param {number} seconds
 */
export function formatShortDuration(seconds) {
  const hours = seconds / 3600;
  if (hours < 1) return formatDuration(seconds);
  return hours < 47.5 ? `${Math.round(hours)} h` : `${Math.round(hours / 24)} d`;
}

/**
 * Format a size as a number of gigabytes, without the unit.
 * @param {number} bytes
 */
export function formatGigabytes(bytes) {
  return (bytes / GB).toFixed(bytes < 100 * GB ? 1 : 0).replace(/\.0$/, "");
}

/**
 * Format a size in MB or GB.
 * @param {number} bytes
 */
export function formatSize(bytes) {
  return bytes < 1000 * MB ? `${Math.round(bytes / MB)} MB` : `${formatGigabytes(bytes)} GB`;
}

/**
 * Format memory growth as "↑ 1.2 GB/min". Return null if it is under 1 MB a minute.
 * @param {number | null} bytesPerMin
 */
export function formatGrowth(bytesPerMin) {
  if (!bytesPerMin || Math.abs(bytesPerMin) < MB) return null;
  return `${bytesPerMin > 0 ? "↑" : "↓"} ${formatSize(Math.abs(bytesPerMin))}/min`;
}

/**
 * Format CPU usage. Return null if it is zero or unknown.
 * @param {number | null} pct of one core
 */
export const formatCpu = (pct) => (pct ? `${pct}% CPU` : null);

/**
 * Format an estimated cost: "~$1.84".
 * @param {number} usd
 */
export function formatCostEstimate(usd) {
  return usd > 0 && usd < 0.01 ? "<$0.01" : `~$${usd.toFixed(2)}`;
}

/**
 * Format `totalUsd`, or if that is unknown, `pricedUsd` as a lower bound. Return null if neither is
 * known.
 * @type {(totalUsd: number | null, pricedUsd: number | null) => string | null}
 */
export function formatCost(totalUsd, pricedUsd) {
  if (totalUsd !== null) return formatCostEstimate(totalUsd);
  return pricedUsd && pricedUsd >= 0.01 ? `at least $${pricedUsd.toFixed(2)}` : null;
}

/**
 * Format a usage row's cost, which is a lower bound until the backfill is complete.
 * @type {(row: Api.UsageRow, backfill: Api.Backfill) => string}
 */
export const formatUsageCost = ({ cost_usd, priced_usd }, { complete }) =>
  formatCost(complete ? cost_usd : null, priced_usd) ?? "unknown";

export const PRICE_HINT = "Run “irrlicht prices refresh”.";

/**
 * Return the reasons why a report's cost is a lower bound, each with a leading space, or "".
 * @param {Api.UsageReport} report
 */
export function formatCostCaveats({ total, backfill, missing_hosts, gaps }) {
  const caveats = [];
  if (total.unpriced_models.length) {
    caveats.push(`A price is missing for ${total.unpriced_models.join(", ")}. ${PRICE_HINT}`);
  }
  if (missing_hosts.length) {
    caveats.push(`Not counted, for want of an answer: ${missing_hosts.join(", ")}.`);
  }
  if (gaps.length) {
    caveats.push(...gaps.map((gap) => gap.message));
  } else if (backfill.unreadable.length) {
    caveats.push(`Cannot read ${backfill.unreadable.join(", ")}.`);
  } else if (!backfill.complete) {
    caveats.push("Transcripts are still being counted.");
  }
  return caveats.map((caveat) => ` ${caveat}`).join("");
}

/**
 * Convert the first letter to upper case.
 * @param {string} word
 */
export const capitalize = (word) => word.charAt(0).toUpperCase() + word.slice(1);

/**
 * Format a count with its noun in the singular or plural: "3 files".
 * @type {(count: number, noun: string) => string}
 */
export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

/**
 * Format a percentage, rounded to an integer.
 * @param {number} value
 */
export const formatPercent = (value) => `${Math.round(value)}%`;

/**
 * Format a rate of messages per minute.
 * @param {number} perMinute
 */
export const formatMessageRate = (perMinute) => `${Number(perMinute.toFixed(1))} msg/min`;

/**
 * Format a number with thousands separators.
 * @param {number} value
 */
export const formatNumber = (value) => value.toLocaleString("en");

/**
 * Format a number in compact notation: "12K".
 * @param {number} value
 */
export const formatCompactNumber = (value) => compactFormat.format(value);

/**
 * Format the local time, to the minute.
 * @param {number} epochS
 */
export const formatTime = (epochS) => timeFormat.format(epochS * 1000);

/**
 * Format the local time, to the second.
 * @param {number} epochS
 */
export const formatExactTime = (epochS) => exactTimeFormat.format(epochS * 1000);

/**
 * Format the local date and time.
 * @param {number} epochS
 */
export const formatDateTime = (epochS) => dateTimeFormat.format(epochS * 1000);

/**
 * Format the local month and day.
 * @param {number} epochS
 */
export const formatDay = (epochS) => dayFormat.format(epochS * 1000);

/**
 * Return the start of the local day, `daysAgo` days before `epochS`, in epoch seconds.
 * @param {number} epochS
 * @param {number} [daysAgo]
 */
export function getMidnight(epochS, daysAgo = 0) {
  const date = new Date(epochS * 1000);
  return new Date(date.getFullYear(), date.getMonth(), date.getDate() - daysAgo).getTime() / 1000;
}

/**
 * Join the non-empty parts with " · ".
 * @param {(string | null | undefined | false)[]} parts
 */
export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * Return `format(value)`, or null if `value` is null.
 * @template T
 * @param {T | null} value
 * @param {(value: T) => string} format
 */
export const formatIfKnown = (value, format) => (value === null ? null : format(value));
