// Rates, from one reading of the nodes' counters to the next.

/** @import { Readings } from "./replies.js" */
/** @typedef {(counter: string) => number} Rates gives a counter's rise per second, or -1 if that is unknown */

/** Over a shorter time, a busy topic might well count nothing. */
const leastMillis = 1000;

/** @type {Rates} */
const unknownRates = () => -1;

/**
 * Sums over the nodes. It is unknown unless both readings are of the same nodes, and no counter has begun anew.
 * @param {Readings} before
 * @param {Readings} after
 * @returns {Rates}
 */
export function ratesBetween(before, after) {
  const nodes = Object.entries(after);
  if (nodes.length === 0 || nodes.length !== Object.keys(before).length) {
    return unknownRates;
  }
  return (counter) => {
    let sum = 0;
    for (const [node, now] of nodes) {
      const then = before[node];
      const rise = (now.counts[counter] ?? 0) - (then?.counts[counter] ?? 0);
      if (!then || now.millis <= then.millis || rise < 0) {
        return -1;
      }
      sum += (1000 * rise) / (now.millis - then.millis);
    }
    return sum;
  };
}

/** Returns a function that takes each new reading of something, by its name, and gives the latest rates. */
export function rateMeter() {
  /** @type {Map<string, { readings: Readings, takenMillis: number, rates: Rates }>} */
  const last = new Map();
  /** @type {(name: string, readings: Readings | null) => Rates} */
  return (name, readings) => {
    const [before, takenMillis] = [last.get(name), performance.now()];
    if (readings === null) {
      last.delete(name);
      return unknownRates;
    }
    if (before && takenMillis - before.takenMillis < leastMillis) {
      return before.rates;
    }
    const rates = ratesBetween(before?.readings ?? {}, readings);
    last.set(name, { readings, takenMillis, rates });
    return rates;
  };
}
