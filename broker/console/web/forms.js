// The two things that the console can change.

import { post } from "./api.js";
import { toBase64 } from "./bytes.js";
import { h } from "./dom.js";
import { choice, digitsBox, labelled, link, modal, notices } from "./widgets.js";

/**
 * Shows a form that stays open, with what was typed, until act succeeds and gives the page to go to.
 * @param {string} title
 * @param {string} verb
 * @param {HTMLElement[]} fields
 * @param {() => Promise<string>} act
 */
function showForm(title, verb, fields, act) {
  const [problems, confirm] = [notices(), h("button", { class: "primary" }, verb)];
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled !== "true") {
      confirm.ariaDisabled = "true";
      act().then((next) => {
        dialog.close();
        location.hash = next;
      }, problems.fail).finally(() => (confirm.ariaDisabled = "false"));
    }
  };
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const dialog = modal(title, h("form", { submit }, h("h2", {}, title), ...fields, problems.element,
    h("div", { class: "actions" }, cancel, confirm)));
}

/**
 * Reads lines of name=value.
 * @param {HTMLTextAreaElement} box
 * @returns {[string, string][]}
 */
function pairsIn(box) {
  return box.value.split("\n").filter((line) => line.trim() !== "").map((line) => {
    const at = line.indexOf("=");
    if (at < 1) {
      throw new Error(`"${line}" is not of the form name=value.`);
    }
    return [line.slice(0, at).trim(), line.slice(at + 1).trim()];
  });
}

/**
 * @param {HTMLInputElement} box a digitsBox
 * @param {number} most
 */
function numberIn(box, most) {
  if (Number(box.value) > most) {
    throw new Error(`${box.value} is too large for the ${box.name}.`);
  }
  return box.value === "" ? null : Number(box.value);
}

const [maxInt16, maxInt32] = [2 ** 15 - 1, 2 ** 31 - 1];

export function createTopic() {
  const name = h("input", { name: "name", required: true, maxlength: 249, autocomplete: "off", spellcheck: "false" });
  const partitions = digitsBox({ name: "partitions", placeholder: "Broker's default" });
  const replicas = digitsBox({ name: "replicas", placeholder: "Broker's default" });
  const settings = h("textarea", { name: "settings", rows: 3, placeholder: "retention.ms=86400000", spellcheck: "false" });
  const counts = h("div", { class: "pair" }, labelled("Partitions", partitions), labelled("Replicas", replicas));
  const fields = [labelled("Name", name), counts, labelled("Settings, one name=value on each line", settings)];
  showForm("Create a topic", "Create", fields, async () => {
    const request = { name: name.value.trim(), partitions: numberIn(partitions, maxInt32), replicas: numberIn(replicas, maxInt16),
      settings: Object.fromEntries(pairsIn(settings)) };
    return link("topic", { name: (await post("topics", request)).name });
  });
}

/** @param {string} text */
const encodeText = (text) => toBase64(new TextEncoder().encode(text));

/** @param {string} text */
function encodeHex(text) {
  const digits = text.replace(/\s/g, "");
  if (digits.length % 2 !== 0 || /[^0-9a-f]/i.test(digits)) {
    throw new Error("The value is not hexadecimal: it needs two digits for each byte.");
  }
  return toBase64(Uint8Array.from(digits.match(/../g) ?? [], (pair) => parseInt(pair, 16)));
}

/** @param {string} topic */
export function sendRecord(topic) {
  const key = h("input", { name: "key", placeholder: "Null", autocomplete: "off", spellcheck: "false" });
  const value = h("textarea", { name: "value", rows: 6, spellcheck: "false" });
  const form = choice({ text: "Text", hex: "Hexadecimal", null: "Null (a tombstone)" }, "encoding");
  const partition = digitsBox({ name: "partition", placeholder: "By key" });
  const headers = h("textarea", { name: "headers", rows: 2, spellcheck: "false" });
  form.addEventListener("change", () => (value.disabled = form.value === "null"));
  const options = h("div", { class: "pair" }, labelled("The value is", form), labelled("Partition", partition));
  const fields = [labelled("Key", key), labelled("Value", value), options, labelled("Headers, one name=value on each line", headers)];
  showForm("Send a record", "Send", fields, async () => {
    const encode = form.value === "hex" ? encodeHex : encodeText;
    const stored = await post("records", {
      topic,
      partition: numberIn(partition, maxInt32),
      key: key.value === "" ? null : encodeText(key.value),
      value: form.value === "null" ? null : encode(value.value),
      headers: pairsIn(headers).map(([name, text]) => ({ key: name, value: encodeText(text) })),
    });
    return link("topic", { name: topic, tab: "records", partition: stored.partition, from: "offset", offset: stored.offset });
  });
}
