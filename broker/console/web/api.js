// Calls to the node that served the page.

/** @import { Reads, Writes } from "./replies.js" */
/** @typedef {Record<string, string | number | null | undefined>} Parameters */

/**
 * Encodes parameters, without the empty ones.
 * @param {Parameters} parameters
 */
export function query(parameters) {
  const pairs = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return pairs.length === 0 ? "" : `?${new URLSearchParams(pairs.map(([name, value]) => [name, String(value)]))}`;
}

/** A node that works replies sooner than this, if only with an error. */
const timeoutMillis = 10_000;

/** The failure of a call. */
export class CallError extends Error {
  /**
   * @param {string} message
   * @param {number} status of the reply, or 0 if none came
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Whether a call failed because its user lacks a right.
 * @param {unknown} error
 */
export const isDenial = (error) => error instanceof CallError && error.status === 403;

/**
 * @param {string} path
 * @param {RequestInit} init
 */
async function call(path, init) {
  // The location, unlike the document's base, never has a password in it, which fetch would refuse.
  const url = new URL(`api/${path}`, location.origin + location.pathname);
  const signal = AbortSignal.any([AbortSignal.timeout(timeoutMillis), ...(init.signal ? [init.signal] : [])]);
  const unanswered = () => {
    throw new CallError("This node does not answer. The console of any other shows the same cluster.", 0);
  };
  const response = await fetch(url, { ...init, signal, headers: { "Millrace-Console": "1" } }).catch(unanswered);
  const text = await response.text().catch(unanswered);
  if (response.status === 401) {
    throw new CallError("Your login is no longer accepted. Reload the page to log in again.", response.status);
  }
  if (!response.ok) {
    throw new CallError(text.trim() || `The node answered with status ${response.status}.`, response.status);
  }
  return JSON.parse(text);
}

/**
 * @template {keyof Reads} Path
 * @param {Path} path
 * @param {Parameters} parameters
 * @param {AbortSignal} [signal]
 * @returns {Promise<Reads[Path]>}
 */
export function get(path, parameters, signal) {
  return call(path + query(parameters), { signal });
}

/**
 * @template {keyof Writes} Path
 * @param {Path} path
 * @param {Writes[Path]["request"]} request
 * @returns {Promise<Writes[Path]["reply"]>}
 */
export function post(path, request) {
  return call(path, { method: "POST", body: JSON.stringify(request) });
}

/**
 * Runs step at once, and again after each pause until the signal aborts, but not while the tab is hidden.
 * A refused login ends it too, since each further step would be another failed login.
 * A step may return the length of the next pause. The promise resolves after the first step.
 * @param {AbortSignal} signal
 * @param {number} pauseMillis
 * @param {() => Promise<number | void>} step
 * @param {(error: unknown) => void} failed
 */
export async function repeat(signal, pauseMillis, step, failed) {
  let pause;
  try {
    pause = await step();
  } catch (error) {
    if (!signal.aborted) {
      failed(error);
    }
    if (error instanceof CallError && error.status === 401) {
      return;
    }
  }
  const again = () => {
    if (signal.aborted) {
      return;
    }
    if (document.hidden) {
      document.addEventListener("visibilitychange", again, { once: true, signal });
    } else {
      repeat(signal, pauseMillis, step, failed);
    }
  };
  setTimeout(again, pause ?? pauseMillis);
}
