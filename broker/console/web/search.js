// Reads a page of records. A search for a key may take many calls to fill one.

import { get } from "./api.js";
import { count } from "./format.js";

/** @import { Entries } from "./replies.js" */

const pageSize = 50;

/** One page, read so far. */
export class Search {
  /** @type {Entries | undefined} */
  entries;

  /**
   * @param {string} topic
   * @param {Record<string, string>} asked the parameters of the address, in which before or after is the cursor of a later page
   */
  constructor(topic, { partition, key, match, schemas, from = "newest", offset, time, before, after }) {
    this.filter = { topic, partition, key, match, schemas };
    this.start = before || after ? { from: before ? "before" : "after", cursor: before || after } : { from, offset, time };
    this.backward = ["newest", "before"].includes(this.start.from);
  }

  /** How many offsets are left in the direction of reading. */
  get left() {
    return (this.backward ? this.entries?.older : this.entries?.newer) ?? 0;
  }

  get done() {
    return this.entries !== undefined && (!this.filter.key || this.left === 0 || this.entries.records.length >= pageSize);
  }

  /**
   * Makes the next call. After a failure it can be made again.
   * @param {AbortSignal} signal
   */
  async advance(signal) {
    const had = this.entries;
    const onward = had && { from: this.backward ? "before" : "after", cursor: this.backward ? had.before : had.after,
      limit: pageSize - had.records.length };
    const got = await get("records", { ...this.filter, ...(onward ?? this.start) }, signal);
    this.backward &&= !got.recreated; // the node then reads the new topic from its start
    this.entries = had && !got.recreated ? joined(had, got, this.backward) : got;
    return this.entries;
  }

  /** What is shown and, of a search, how much it has covered. */
  get summary() {
    const { entries, filter: { key, match, partition } } = this;
    if (!entries) {
      return key ? "Searching…" : "Reading…";
    }
    const shown = `${count(entries.records.length)} shown`;
    if (!key) {
      return shown;
    }
    const searched = `${shown}, of ${count(entries.searched)} searched${entries.indexed && match !== "part" ? " with the key index" : ""}.`;
    if (this.left > 0) {
      return `${searched} Not searched yet: ${count(this.left)} ${this.backward ? "older" : "newer"}.`;
    }
    if (entries.unread + entries.omitted > 0) {
      return `${searched} Partitions not searched: ${count(entries.unread + entries.omitted)}.`;
    }
    if (entries.older + entries.newer > 0) {
      return `${searched} The search has reached the ${this.backward ? "oldest" : "newest"} record.`;
    }
    return `${searched} The search has covered the whole ${partition ? "partition" : "topic"}.`;
  }
}

/**
 * @param {Entries} had
 * @param {Entries} got the range next to it
 * @param {boolean} backward
 * @returns {Entries}
 */
function joined(had, got, backward) {
  const [low, high] = backward ? [got, had] : [had, got];
  const records = [...low.records, ...high.records];
  if (records.some((r) => r.partition !== records[0]?.partition)) {
    records.sort((a, b) => a.timestamp - b.timestamp); // a call gets further in one partition than in another
  }
  return { ...got, records, before: low.before, older: low.older, after: high.after, newer: high.newer,
    searched: had.searched + got.searched, foreign: had.foreign || got.foreign, jumps: [...(had.jumps ?? []), ...(got.jumps ?? [])] };
}
