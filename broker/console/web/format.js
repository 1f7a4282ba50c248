// Figures and names as people read them.

const unknown = "–";
const whole = new Intl.NumberFormat();
const rounded = new Intl.NumberFormat(undefined, { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => (n < 0 ? unknown : whole.format(n));

/** @param {number} n */
export const rate = (n) => (n < 0 ? unknown : `${compact.format(n)}/s`);

/** @param {number} n bytes a second */
export const throughput = (n) => (n < 0 ? unknown : `${size(n)}/s`);

/** @param {number} n */
export function size(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB"];
  let power = 0;
  while (n / 1024 ** power >= 1024 && power < units.length - 1) {
    power++;
  }
  const scaled = n / 1024 ** power;
  return n < 0 ? unknown : `${scaled < 1000 ? rounded.format(scaled) : whole.format(Math.floor(scaled))} ${units[power]}`;
}

/** @type {[seconds: number, unit: string][]} */
const timeUnits = [[86_400, "d"], [3600, "h"], [60, "min"], [1, "s"], [1e-3, "ms"], [1e-6, "µs"]];

/** @param {number} seconds */
export function duration(seconds) {
  const [length, unit] = timeUnits.find(([least]) => seconds >= least) ?? [1e-3, "ms"];
  return `${rounded.format(seconds / length)} ${unit}`;
}

/**
 * A setting's value as a duration or a size, if its name gives the unit. Otherwise, or if that is no clearer, it is empty.
 * @param {string} name
 * @param {string} value
 */
export function readableSetting(name, value) {
  const [unit, n] = [/\.(ms|bytes)$/.exec(name)?.[1], Number(value)];
  if (!unit || !/^-?\d+$/.test(value)) {
    return "";
  }
  if (value === "9223372036854775807" || (n === -1 && name.includes("retention."))) {
    return "no limit";
  }
  if (n < (unit === "ms" ? 1000 : 1024)) {
    return "";
  }
  return unit === "ms" ? duration(n / 1000) : size(n);
}

/**
 * The browser's offset from UTC at some time, such as UTC+05:30.
 * @param {number} millis
 */
export function zone(millis) {
  const minutes = -new Date(millis).getTimezoneOffset();
  return minutes ? `UTC${minutes < 0 ? "-" : "+"}${new Date(Math.abs(minutes) * 60_000).toISOString().slice(11, 16)}` : "UTC";
}

/**
 * A time on the browser's clock, with no zone. It is empty if the number is no time.
 * @param {number} millis
 */
export function localTime(millis) {
  const local = new Date(millis - new Date(millis).getTimezoneOffset() * 60_000);
  return millis < 0 || Number.isNaN(local.getTime()) ? "" : local.toISOString().slice(0, -1).replace("T", " ");
}

/**
 * A record's timestamp in the browser's time zone, which it names. Producers may put any number there.
 * @param {number} millis
 */
export function time(millis) {
  const local = localTime(millis);
  if (!local) {
    return millis === -1 ? unknown : String(millis);
  }
  return `${local} ${zone(millis)}`;
}

/**
 * Spells out the characters that would hide or reorder text: controls but for line feed and tab, and
 * the marks of direction.
 * @param {string} text
 */
export function visible(text) {
  return text.replace(/[^\P{Cc}\n\t]|[\p{Bidi_Control}\u200b\ufeff]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, "0")}`);
}
