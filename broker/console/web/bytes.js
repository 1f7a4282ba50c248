// Keys and values as JSON, text or hexadecimal.

import { h } from "./dom.js";
import { visible } from "./format.js";

/** @import { Field } from "./replies.js" */

/** @param {Field} field */
export function bytesOf(field) {
  const binary = atob(field.bytes);
  return new Uint8Array(binary.length).map((_, i) => binary.charCodeAt(i));
}

/** @param {Uint8Array} bytes */
export const toBase64 = (bytes) => btoa(Array.from(bytes, (b) => String.fromCharCode(b)).join(""));

/**
 * The text of a field, or null if it is binary. One that was cut short may end inside a character.
 * @param {Field} field
 */
export function textOf(field) {
  const bytes = bytesOf(field);
  try {
    const text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(bytes, { stream: bytes.length < field.size });
    return bytes.some((b) => b < 9) ? null : text;
  } catch {
    return null;
  }
}

/** @param {string} text */
export function isJSON(text) {
  try {
    JSON.parse(text);
    return /^\s*[[{]/.test(text);
  } catch {
    return false;
  }
}

/** @param {Uint8Array} bytes */
const hex = (bytes) => Array.from(bytes, (b) => b.toString(16).padStart(2, "0")).join(" ");

/**
 * @param {Uint8Array} bytes
 * @param {number} from
 * @param {number} to
 */
export function hexDump(bytes, from, to) {
  const lines = [];
  for (let at = from; at < Math.min(to, bytes.length); at += 16) {
    const line = bytes.subarray(at, at + 16);
    const letters = Array.from(line, (b) => (b >= 32 && b < 127 ? String.fromCharCode(b) : "·")).join("");
    lines.push(`${at.toString(16).padStart(8, "0")}  ${hex(line).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n");
}

/** Above this many characters JSON is indented without colours, which would take an element for each word. */
const colouredLength = 100_000;
const deepestIndent = 20;

/**
 * Indents valid JSON. It copies the tokens, where parsing would round large numbers and drop repeated keys.
 * @param {string} text
 */
export function prettyJSON(text) {
  const tokens = text.match(/"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\],:]|[^\s{}[\],:"]+/g) ?? [];
  const out = new DocumentFragment();
  let [depth, plain] = [0, ""];
  const newLine = () => `\n${"  ".repeat(Math.min(depth, deepestIndent))}`;
  for (const [i, token] of tokens.entries()) {
    if (token === "{" || token === "[") {
      depth++;
      plain += /^[}\]]$/.test(tokens[i + 1] ?? "") ? token : token + newLine();
    } else if (token === "}" || token === "]") {
      depth--;
      plain += /^[{[]$/.test(tokens[i - 1] ?? "") ? token : newLine() + token;
    } else if (token === "," || token === ":") {
      plain += token === "," ? token + newLine() : ": ";
    } else if (text.length > colouredLength) {
      plain += visible(token);
    } else {
      const value = token.startsWith('"') ? "json-string" : "json-literal";
      out.append(plain, h("span", { class: tokens[i + 1] === ":" ? "json-key" : value }, visible(token)));
      plain = "";
    }
  }
  out.append(plain);
  return out;
}

/** @type {Record<string, string>} */
export const languages = { AVRO: "Avro", PROTOBUF: "Protobuf", JSON: "JSON Schema" };

/** How many bytes of a binary field its preview has. */
export const previewBytes = 64;

/**
 * A field in one line.
 * @param {Field | null} field
 * @returns {HTMLElement}
 */
export function preview(field) {
  if (field?.schema?.json) {
    const { type, subject, version, json } = field.schema;
    return h("span", {}, h("span", { class: "badge faint", title: `Version ${version} of ${visible(subject)}` }, languages[type]), " ", preview(json));
  }
  if (field === null || field.size === 0) {
    return h("i", { class: "faint" }, field === null ? "null" : "empty");
  }
  const [text, bytes] = [textOf(field), bytesOf(field)];
  if (text === null) {
    return h("span", {}, h("span", { class: "badge faint" }, "hex"),
      ` ${hex(bytes.subarray(0, previewBytes))}${field.size > previewBytes ? "…" : ""}`);
  }
  return h("bdi", {}, visible(text), bytes.length < field.size && "…");
}
