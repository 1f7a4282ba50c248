// Figures and names as people read them.

const unknown = "–";
const whole = new Intl.NumberFormat();
const rounded = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => (n < 0 ? unknown : whole.format(n));

/** @param {number} n */
export const rate = (n) => `${compact.format(n)}/s`;

/** @param {number} n */
export function size(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  while (n / 1024 ** power >= 1000 && power < units.length - 1) {
    power++;
  }
  return n < 0 ? unknown : `${rounded.format(n / 1024 ** power)} ${units[power]}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1e-3) {
    return `${rounded.format(seconds * 1e6)} µs`;
  }
  return seconds < 1 ? `${rounded.format(seconds * 1e3)} ms` : `${rounded.format(seconds)} s`;
}

/**
 * A record's timestamp in the browser's time zone. Producers may put any number there.
 * @param {number} millis
 */
export function time(millis) {
  const local = new Date(millis - new Date(millis).getTimezoneOffset() * 60_000);
  if (millis < 0 || Number.isNaN(local.getTime())) {
    return millis === -1 ? unknown : String(millis);
  }
  return local.toISOString().slice(0, -1).replace("T", " ");
}

/**
 * Spells out the characters that would hide or reorder text: controls but for line feed and tab, and
 * the marks of direction.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\p{Bidi_Control}\u200b\ufeff]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
