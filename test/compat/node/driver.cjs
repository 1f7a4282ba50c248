// Drives KafkaJS; ../doc.go gives the protocol.
"use strict";

const { once } = require("node:events");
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

/**
 * @param {string} address
 * @param {string} groupId
 * @param {string} topic
 * @returns {Promise<void>}
 */
async function join(address, groupId, topic) {
  const kafka = new Kafka({ brokers: address.split(","), logLevel: logLevel.WARN });
  const consumer = kafka.consumer({
    groupId,
    sessionTimeout: 6000,
    heartbeatInterval: 300,
    maxWaitTimeInMs: 300,
  });
  const leave = once(process, "SIGTERM");
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({
    eachMessage: ({ partition, message }) => {
      console.log(`${String(partition)} ${message.offset}`);
      return Promise.resolve();
    },
  });
  await leave;
  await consumer.disconnect();
}

/** @returns {Promise<void>} */
async function main() {
  const [action, address, group, topic] = process.argv.slice(2);
  if (action === "write" && address) {
    await write(address, /** @type {Load[]} */ (await json(process.stdin)));
  } else if (action === "join" && address && group && topic) {
    await join(address, group, topic);
  } else {
    throw new Error("usage: driver.cjs write|join HOST:PORT [GROUP TOPIC]");
  }
}

main().catch((/** @type {unknown} */ error) => {
  console.error(error);
  process.exitCode = 1;
});
