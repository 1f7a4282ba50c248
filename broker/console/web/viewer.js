// A key, value or header in each of the forms that it has.

import { bytesOf, hexDump, isJSON, prettyJSON, preview, textOf } from "./bytes.js";
import { h } from "./dom.js";
import { size, visible } from "./format.js";
import { faint, link } from "./widgets.js";

/** @import { Field } from "./replies.js" */
/** @typedef {(() => Node | string)[]} Parts each renders one part of a field */

// A browser takes seconds to lay out a megabyte, so a long field is shown a part at a time.
const partCharacters = 32 << 10;
const partBytes = 8 << 10;

/**
 * @param {string} text
 * @returns {Parts}
 */
function textParts(text) {
  /** @param {number} at moved back if it is inside a surrogate pair */
  const edge = (at) => ((text.codePointAt(at - 1) ?? 0) > 0xffff ? at - 1 : at);
  return Array.from({ length: Math.ceil(text.length / partCharacters) },
    (_, i) => () => visible(text.slice(edge(i * partCharacters), edge((i + 1) * partCharacters))));
}

/**
 * @param {string} text
 * @returns {Parts}
 */
const jsonParts = (text) => (text.length <= partCharacters ? [() => prettyJSON(text)] : textParts(prettyJSON(text).textContent ?? ""));

/**
 * @param {Uint8Array} bytes
 * @returns {Parts}
 */
const hexParts = (bytes) => Array.from({ length: Math.ceil(bytes.length / partBytes) },
  (_, i) => () => hexDump(bytes, i * partBytes, (i + 1) * partBytes));

/**
 * The forms of a field by name, the best first.
 * @param {Field} field
 * @param {Uint8Array} bytes
 */
function formsOf(field, bytes) {
  const [text, decoded] = [textOf(field), field.schema?.json];
  /** @type {Map<string, () => Parts>} */
  const forms = new Map();
  if (decoded) {
    const json = textOf(decoded) ?? "";
    forms.set("Decoded", () => (bytesOf(decoded).length < decoded.size ? textParts(`${json}…`) : jsonParts(json)));
  }
  if (text === null) {
    return forms.set("Hex", () => hexParts(bytes)).set("Text", () => textParts(new TextDecoder().decode(bytes)));
  }
  if (isJSON(text)) {
    forms.set("JSON", () => jsonParts(text));
  }
  return forms.set("Text", () => textParts(text)).set("Hex", () => hexParts(bytes));
}

/**
 * Saves bytes as a file, which the browser will not open as a page.
 * @param {string} name
 * @param {Uint8Array<ArrayBuffer>} bytes
 */
function save(name, bytes) {
  const href = URL.createObjectURL(new Blob([bytes], { type: "application/octet-stream" }));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

/**
 * Shows a field in the best form that it has, with buttons for the others.
 * @param {string} title
 * @param {Field | null} field
 */
export function viewer(title, field) {
  if (field === null || (field.size === 0 && !field.schema)) {
    return h("section", { "aria-label": title }, h("div", { class: "heading" }, h("h3", {}, title), preview(field)));
  }
  const [bytes, content, part] = [bytesOf(field), h("pre", { tabindex: 0 }), h("select", { "aria-label": "Part" })];
  /** @type {Parts} */
  let parts = [];
  const showPart = () => {
    content.replaceChildren(parts[part.selectedIndex]?.() ?? "");
    content.scrollTop = 0;
  };
  part.addEventListener("change", showPart);
  const buttons = [...formsOf(field, bytes)].map(([name, split]) => {
    const button = h("button", { type: "button" }, name);
    button.addEventListener("click", () => {
      buttons.forEach((b) => (b.ariaPressed = String(b === button)));
      parts = split();
      part.replaceChildren(...parts.map((_, i) => h("option", {}, `Part ${i + 1} of ${parts.length}`)));
      part.hidden = parts.length < 2;
      content.classList.toggle("hex", name === "Hex");
      showPart();
    });
    return button;
  });
  buttons[0]?.click();
  const { schema } = field;
  const origin = schema?.json && h("a", { href: link("schema", { name: schema.subject, version: schema.version }) },
    `${visible(schema.subject)}, version ${schema.version}`);
  const misfit = schema?.why !== undefined && h("p", { class: "notice warn" }, `This is shown as it is stored: ${visible(schema.why)}.`);
  const cut = bytes.length < field.size;
  const extent = cut ? `the first ${size(bytes.length)} of ${size(field.size)}` : size(field.size);
  const file = `${title.toLowerCase().replace(" ", "-")}.bin`;
  const saver = !cut && h("button", { type: "button", class: "save", click: () => save(file, bytes) }, "Save");
  return h("section", { "aria-label": title }, h("div", { class: "heading" }, h("h3", {}, title), faint(extent), origin,
    h("span", { class: "actions" }, part, ...buttons, saver)), misfit, content);
}
