// Takes KafkaJS through secured listeners; ../doc.go gives the protocol.
"use strict";

const { readFileSync } = require("node:fs");
const { json } = require("node:stream/consumers");
const { Kafka, logLevel } = require("kafkajs");

/**
 * @typedef {Record<"topic" | "address" | "authority" | "certificate" | "mechanism" | "user" | "password" | "tokenUrl", string>} Attempt
 */

/**
 * @param {Attempt} attempt
 * @returns {Promise<{value: string}>}
 */
async function fetchToken({ tokenUrl, user, password }) {
  const reply = await globalThis.fetch(tokenUrl, {
    method: "POST",
    headers: {
      authorization: `Basic ${Buffer.from(`${user}:${password}`).toString("base64")}`,
      "content-type": "application/x-www-form-urlencoded",
    },
    body: "grant_type=client_credentials",
  });
  return { value: /** @type {{access_token: string}} */ (await reply.json()).access_token };
}

/**
 * @param {Attempt} attempt
 * @returns {import("kafkajs").SASLOptions | undefined}
 */
function login(attempt) {
  const credentials = { username: attempt.user, password: attempt.password };
  switch (attempt.mechanism) {
    case "PLAIN":
      return { mechanism: "plain", ...credentials };
    case "SCRAM-SHA-256":
      return { mechanism: "scram-sha-256", ...credentials };
    case "SCRAM-SHA-512":
      return { mechanism: "scram-sha-512", ...credentials };
    case "OAUTHBEARER":
      return { mechanism: "oauthbearer", oauthBearerProvider: () => fetchToken(attempt) };
    default:
      return undefined;
  }
}

/**
 * @param {Attempt} attempt
 * @returns {Promise<{topic: string, value?: string, error?: string}>}
 */
async function make(attempt) {
  const { topic } = attempt;
  const own = attempt.certificate ? readFileSync(attempt.certificate) : undefined;
  const kafka = new Kafka({
    brokers: [attempt.address],
    logLevel: logLevel.NOTHING,
    connectionTimeout: 30000,
    ssl: { ca: readFileSync(attempt.authority), cert: own, key: own },
    sasl: login(attempt),
  });
  const producer = kafka.producer();
  const consumer = kafka.consumer({ groupId: topic, maxWaitTimeInMs: 100 });
  try {
    await producer.connect();
    await producer.send({ topic, messages: [{ value: topic }] });
    await consumer.connect();
    await consumer.subscribe({ topic, fromBeginning: true });
    return await new Promise((resolve, reject) => {
      consumer
        .run({
          eachMessage: ({ message }) => {
            resolve({ topic, value: String(message.value) });
            return Promise.resolve();
          },
        })
        .catch(reject);
    });
  } catch (error) {
    return { topic, error: String(error) };
  } finally {
    await Promise.all([producer.disconnect(), consumer.disconnect()]);
  }
}

/** @returns {Promise<void>} */
async function main() {
  const attempts = /** @type {Attempt[]} */ (await json(process.stdin));
  for (const outcome of await Promise.all(attempts.map(make))) {
    console.log(JSON.stringify(outcome));
  }
}

main().catch((/** @type {unknown} */ error) => {
  console.error(error);
  process.exitCode = 1;
});
