// Keeps a page up to date, and says when it is not.

import { isDenial, repeat } from "./api.js";

/** @import { Notices } from "./widgets.js" */

/** How often a page reads its figures again. */
export const refreshMillis = 3000;

/** Each refusal is a line in the audit log, so what is refused is seldom asked for again. */
export const refusedPauseMillis = 60_000;

/** Longer than a node waits for another that is silent. */
const overdueMillis = 3000;

/**
 * Runs work, and calls overdue if it is slow to end.
 * @template Result
 * @param {Promise<Result>} work
 * @param {(error: Error) => void} overdue
 */
export function watched(work, overdue) {
  const timer = setTimeout(overdue, overdueMillis, new Error("This node is slow to answer."));
  return work.finally(() => clearTimeout(timer));
}

/**
 * Repeats a step that reads and shows a page's figures, and passes its warnings to problems.warn.
 * While a step is overdue, and after one fails, the figures are marked as old.
 * @param {AbortSignal} signal
 * @param {Notices} problems
 * @param {() => Promise<number | void>} step
 */
export function keepFresh(signal, problems, step) {
  /** @param {unknown} error */
  const slowDownIfDenied = (error) => {
    if (!isDenial(error)) {
      throw error;
    }
    problems.outdated(error);
    return refusedPauseMillis;
  };
  return repeat(signal, refreshMillis, () => watched(step(), problems.outdated).catch(slowDownIfDenied), problems.outdated);
}
