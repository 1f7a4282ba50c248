// Drives KafkaJS's producer; ../doc.go gives the protocol.
"use strict";

const { json } = require("node:stream/consumers");
const { CompressionTypes, Kafka, logLevel } = require("kafkajs");

/**
 * @typedef {{key: string, value: string}} Header
 * @typedef {{key: string | null, value: string | null, headers?: Header[], timestamp: number}} Sample
 * @typedef {{topic: string, partition: number, codec: "none" | "gzip", batches: Sample[][]}} Load
 */

const codecs = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };

/**
 * @param {string | null} text
 * @returns {Buffer | null}
 */
function decode(text) {
  return text === null ? null : Buffer.from(text, "base64");
}

/**
 * @param {Sample} sample
 * @param {number} partition
 * @returns {import("kafkajs").Message}
 */
function toMessage(sample, partition) {
  /** @type {Record<string, Buffer[]>} */
  const headers = {};
  for (const { key, value } of sample.headers ?? []) {
    (headers[key] ??= []).push(Buffer.from(value, "base64"));
  }
  return {
    partition,
    key: decode(sample.key),
    value: decode(sample.value),
    headers,
    timestamp: String(sample.timestamp),
  };
}

/**
 * @param {string} address
 * @param {Load[]} loads
 * @returns {Promise<void>}
 */
async function write(address, loads) {
  const producer = new Kafka({ brokers: [address], logLevel: logLevel.WARN }).producer();
  await producer.connect();
  try {
    for (const { topic, partition, codec, batches } of loads) {
      for (const batch of batches) {
        const messages = batch.map((sample) => toMessage(sample, partition));
        await producer.send({ topic, compression: codecs[codec], messages });
      }
    }
  } finally {
    await producer.disconnect();
  }
}

/** @returns {Promise<void>} */
async function main() {
  const [action, address] = process.argv.slice(2);
  if (action !== "write" || address === undefined) {
    throw new Error("usage: driver.cjs write HOST:PORT");
  }
  await write(address, /** @type {Load[]} */ (await json(process.stdin)));
}

main().catch((/** @type {unknown} */ error) => {
  console.error(error);
  process.exitCode = 1;
});
