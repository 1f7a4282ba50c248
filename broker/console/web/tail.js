// Follows the end of a topic, and keeps the latest records.

import { get } from "./api.js";
import { count } from "./format.js";

/** @import { Entries, Entry } from "./replies.js" */

/**
 * Offsets that a tail passed over. They end at the cursor, just before the record.
 * @typedef {{ offsets: number, cursor: string, next: Entry }} Gap
 */

const maxRows = 500;
/** How many of the node's notices a tail keeps. */
const maxJumps = 5;

export class Tail {
  /** @type {Entries | undefined} all that is kept, as one page */
  entries;
  /** @type {{ got: Entries, gap?: Gap }[]} The replies are dropped whole, since only their edges have a cursor to page from. */
  #replies = [];
  #passedOver = 0;
  #dropped = 0;

  /**
   * @param {string} topic
   * @param {Record<string, string>} asked the parameters of the address
   */
  constructor(topic, { partition, key, match, schemas }) {
    this.filter = { topic, partition, key, match, schemas };
  }

  /** @param {AbortSignal} signal */
  async advance(signal) {
    const had = this.entries;
    // A tail shows what is happening now, so it passes over records rather than fall behind. One that looks for a key must miss none.
    const from = had ? (this.filter.key ? "after" : "tail") : "newest";
    const got = await get("records", { ...this.filter, from, cursor: had?.after }, signal);
    if (got.recreated) {
      [this.#replies, this.#passedOver, this.#dropped] = [[], 0, 0];
    }
    const [next] = got.records;
    const gap = from === "tail" && got.older > 0 && next ? { offsets: got.older, cursor: got.before, next } : undefined;
    this.#passedOver += gap?.offsets ?? 0;
    if (next || this.#replies.length === 0) {
      this.#replies.push({ got, gap });
    }
    const records = this.#replies.flatMap((reply) => reply.got.records);
    while (records.length > maxRows) {
      this.#dropped += records.splice(0, this.#replies.shift()?.got.records.length).length;
    }
    const { before, older } = this.#replies[0]?.got ?? got;
    const jumps = [...(had?.jumps ?? []), ...(got.jumps ?? [])].slice(-maxJumps);
    this.entries = { ...got, records, jumps, before, older: older + this.#dropped };
    return this.entries;
  }

  get gaps() {
    return this.#replies.flatMap(({ gap }) => gap ?? []);
  }

  /** Says what the list lacks, if anything. */
  get losses() {
    return [
      this.#passedOver > 0 && `Records came faster than they could be listed. Offsets passed over: ${count(this.#passedOver)}.`,
      this.#dropped > 0 && `The list keeps up to ${count(maxRows)} records; Older shows those before.`,
    ].filter(Boolean).join(" ");
  }
}
