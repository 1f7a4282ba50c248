// The form that says which records to read.

import { h, update } from "./dom.js";
import { count, localTime } from "./format.js";
import { choice, digitsBox, labelled } from "./widgets.js";

/** @import { Entries } from "./replies.js" */

/**
 * The digits of an offset that is written plainly, or just as the console shows numbers in this locale.
 * Any other separator might be a decimal mark, and gives null.
 * @param {string} typed
 */
function offsetDigits(typed) {
  const local = Array.from({ length: 10 }, (_, digit) => count(digit));
  const digits = [...typed].map((c) => (local.includes(c) ? local.indexOf(c) : c)).join("").replace(/\D/g, "");
  /** @param {string} text whose kind of space may have changed on the clipboard */
  const spaced = (text) => text.trim().replace(/\s/g, " ");
  return digits !== "" && [digits, spaced(count(Number(digits)))].includes(spaced(typed)) ? digits : null;
}

/** @param {string | undefined} value */
function offsetBox(value) {
  const box = digitsBox({ id: "offset", required: true, pattern: undefined, title: undefined, value });
  const check = () => box.setCustomValidity(offsetDigits(box.value) ? "" : `Give a whole number, such as 12345 or ${count(12345)}.`);
  box.addEventListener("input", check);
  check();
  return box;
}

/**
 * @param {Record<string, string>} asked the parameters of the address
 * @param {() => void} submitted
 */
export function seekForm(asked, submitted) {
  const partition = digitsBox({ id: "partition", placeholder: "All", value: asked.partition });
  const from = choice({ newest: "Newest", oldest: "Oldest", offset: "Offset", time: "Time" }, "from", asked.from);
  const offset = offsetBox(asked.offset);
  const instant = h("input", { id: "time", type: "datetime-local", step: 1, required: true,
    value: localTime(Number(asked.time || Date.now())).slice(0, 19).replace(" ", "T") });
  const key = h("input", { id: "search", type: "search", "aria-keyshortcuts": "/", value: asked.key });
  const match = choice({ whole: "The whole key", part: "Part of the key" }, "match", asked.match);
  const [keyName, matchLabel] = [h("span", {}, "Key contains"), labelled("Match", match)];
  matchLabel.hidden = true;
  const schemas = choice({ "": "This topic's subjects", any: "Any subject" }, "schemas", asked.schemas);
  const schemasLabel = labelled("Decode with", schemas);
  schemasLabel.hidden = schemas.value === "";
  const [offsetLabel, instantLabel] = [labelled("Offset", offset), labelled("Local time", instant)];
  const reveal = () => {
    offsetLabel.hidden = offset.disabled = from.value !== "offset";
    instantLabel.hidden = instant.disabled = from.value !== "time";
  };
  from.addEventListener("change", reveal);
  reveal();
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    submitted();
  };
  return {
    form: h("form", { class: "toolbar", submit }, labelled("Partition", partition), labelled("Start from", from), offsetLabel, instantLabel,
      labelled(keyName, key), matchLabel, schemasLabel, h("button", { id: "show" }, "Show")),
    /** What the form now says, as parameters of the address. */
    answers: () => ({
      partition: partition.value, from: from.value, key: key.value, match: match.value === "part" ? "part" : "", schemas: schemas.value,
      offset: offset.disabled ? "" : (offsetDigits(offset.value) ?? ""),
      time: instant.disabled ? "" : String(new Date(instant.value).getTime()),
    }),
    chooseNewest: () => {
      from.value = "newest";
      reveal();
    },
    /** @param {Entries} entries tell whether the topic has a key index, and whether a record fits another subject's schema */
    offerChoices: ({ indexed, foreign }) => {
      matchLabel.hidden = !indexed;
      update(keyName, indexed ? "Key" : "Key contains");
      schemasLabel.hidden &&= !foreign;
    },
  };
}
