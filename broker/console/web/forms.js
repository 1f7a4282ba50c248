// How a form makes a change, and the forms that create a topic, a record or a schema.

import { CallError, get, post } from "./api.js";
import { languages, toBase64 } from "./bytes.js";
import { h, update } from "./dom.js";
import { visible } from "./format.js";
import { outcome } from "./outcomes.js";
import { choice, digitsBox, labelled, link, messageOf, modal, notices } from "./widgets.js";

/** @import { Attributes, Child } from "./dom.js" */
/** @import { Draft, Encoding, NewRecord, Producer, Schema } from "./replies.js" */

/**
 * A change that was made: what to say, the page that shows it, and whether to take a user who has waited there.
 * leaveFor is where to take that user if the change has removed what the page shows.
 * @typedef {{ text: string, href?: string, go?: boolean, leaveFor?: string }} Done
 */

/**
 * Shows a form that stays open, with what was typed, until act succeeds. Closing it cannot call back a change
 * that is under way, so the outcome is then reported wherever the user has gone.
 * @param {string} title
 * @param {string} verb
 * @param {Child[]} fields
 * @param {() => Promise<Done>} act
 * @param {{ style?: string, button?: HTMLElement, confirm?: HTMLButtonElement, destroys?: boolean }} [more]
 */
export function showForm(title, verb, fields, act, more = {}) {
  const [problems, { report, withdraw }] = [notices(), outcome()];
  const confirm = more.confirm ?? h("button", { class: more.destroys ? "primary destroys" : "primary" }, verb);
  const cancel = h("button", { type: "button", click: () => dialog.close() }, "Cancel");
  const busy = () => confirm.ariaDisabled === "true";
  let inDoubt = false;
  /** @param {Done} done */
  const succeeded = ({ text, href, go, leaveFor }) => {
    if (dialog.open && go && href) {
      location.hash = href;
    } else {
      report("good", text, ...(href ? [h("a", { href }, "Show it")] : []));
    }
    if (dialog.open && leaveFor) {
      location.hash = leaveFor;
    }
    dialog.close();
  };
  /** @param {unknown} error */
  const failed = (error) => {
    // A second try may be refused just because the first one worked.
    const earlier = inDoubt && !(error instanceof Doubt) ? " The earlier try may have taken effect." : "";
    inDoubt ||= error instanceof Doubt;
    problems.fail(messageOf(error).replace(/(?<!\.)$/, earlier && ".") + earlier);
    if (!dialog.open) {
      report("bad", `${title}: ${messageOf(error)}`, h("button", { type: "button", class: "link", click: reopen }, "Back to the form"));
    }
  };
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    if (!busy()) {
      [confirm.ariaDisabled, cancel.textContent] = ["true", "Close"];
      problems.warn(null);
      act().finally(() => ([confirm.ariaDisabled, cancel.textContent] = ["false", "Cancel"])).then(succeeded, failed);
    }
  };
  const form = h("form", { submit }, h("h2", {}, visible(title)), ...fields, problems.element,
    h("div", { class: "actions" }, cancel, more.button, confirm));
  const dialog = modal(title, form, more.style);
  dialog.addEventListener("close", () => busy() && report("warn", `${title}: this is under way, and cannot be called back.`));
  const reopen = () => {
    withdraw();
    document.body.append(dialog);
    dialog.showModal();
  };
  return problems;
}

/**
 * Shows a form whose change is made in two steps. preview checks the fields and changes nothing. What it returns is
 * shown, and is all that can be applied; an edit discards it.
 * @param {string} title
 * @param {string} verb
 * @param {Child[]} fields
 * @param {() => Promise<{ shown: Child[], apply: () => Promise<Done> }>} preview
 * @param {string} [style]
 */
export function showPreviewed(title, verb, fields, preview, style) {
  const shown = h("div", { class: "preview", role: "status" });
  const confirm = h("button", { class: "primary", disabled: true }, verb);
  const button = h("button", { id: "preview" }, "Preview"); // it comes first, so Enter in a field never applies
  /** @type {(() => Promise<Done>) | undefined} */
  let apply;
  let edits = 0;
  const discard = () => {
    [edits, apply, confirm.disabled] = [edits + 1, undefined, true];
    update(shown);
  };
  const act = async () => apply?.() ?? Promise.reject(new Error("Preview the change first."));
  const problems = showForm(title, verb, [...fields, shown], act, { style, button, confirm });
  button.form?.addEventListener("input", discard);
  button.addEventListener("click", (event) => {
    event.preventDefault();
    if (confirm.ariaDisabled === "true" || !button.form?.reportValidity()) {
      return;
    }
    discard();
    problems.warn(null);
    const asked = edits;
    preview().then((previewed) => {
      if (asked === edits) {
        [apply, confirm.disabled] = [previewed.apply, false];
        update(shown, ...previewed.shown);
      }
    }, (error) => asked === edits && problems.fail(error));
  });
}

/**
 * A button that opens a form, and is shown only with http.console.mode=manage.
 * @param {string} id
 * @param {string} text
 * @param {() => void | Promise<void>} open
 * @param {string} [style]
 */
export function actionButton(id, text, open, style = "") {
  const { report, withdraw } = outcome();
  const click = async () => {
    if (button.ariaDisabled !== "true") {
      button.ariaDisabled = "true"; // while it reads what the form begins with
      withdraw();
      await Promise.resolve(open()).catch((error) => report("bad", `${text}: ${messageOf(error)}`));
      button.ariaDisabled = null;
    }
  };
  const button = h("button", { id, type: "button", class: `manages ${style}`, click }, text);
  return button;
}

/** @param {string} text what a change will do */
export const caution = (text) => h("p", { class: "notice warn" }, text);

/**
 * @param {string} name
 * @param {Attributes} [attributes]
 */
export const textBox = (name, attributes) => h("input", { name, autocomplete: "off", spellcheck: "false", ...attributes });

/**
 * Whether a change may have been made although its call failed. Only a status from 400 to 499 is a refusal.
 * @param {unknown} error
 */
const leavesDoubt = (error) => !(error instanceof CallError && error.status >= 400 && error.status < 500);

/** The failure of a change that may have been made. */
class Doubt extends Error {}

/**
 * Waits for a change. If it fails and may have been made, the error says so.
 * @template Reply
 * @param {string} doubt
 * @param {Promise<Reply>} call
 */
export const withDoubt = (doubt, call) => call.catch((error) => {
  throw leavesDoubt(error) ? new Doubt(`${doubt} The cause: ${messageOf(error)}`) : error;
});

/**
 * Reads lines of name=value, and keeps their spaces.
 * @param {HTMLTextAreaElement} box
 * @returns {[string, string][]}
 */
function pairsIn(box) {
  return box.value.split("\n").filter((line) => line.trim() !== "").map((line) => {
    const at = line.indexOf("=");
    if (at < 1) {
      throw new Error(`"${line}" is not of the form name=value.`);
    }
    return [line.slice(0, at), line.slice(at + 1)];
  });
}

/**
 * @param {HTMLTextAreaElement} box
 * @returns {[string, string][]}
 */
export const trimmedPairsIn = (box) => pairsIn(box).map(([name, value]) => [name.trim(), value.trim()]);

/**
 * @param {HTMLInputElement} box a digitsBox
 * @param {number} most
 */
export function numberIn(box, most) {
  if (Number(box.value) > most) {
    throw new Error(`${box.value} is too large for the ${box.name}.`);
  }
  return box.value === "" ? null : Number(box.value);
}

const maxInt16 = 2 ** 15 - 1;
export const maxInt32 = 2 ** 31 - 1;

export function createTopic() {
  const name = h("input", { name: "name", required: true, maxlength: 249, autocomplete: "off", spellcheck: "false" });
  const partitions = digitsBox({ name: "partitions", placeholder: "Broker's default" });
  const replicas = digitsBox({ name: "replicas", placeholder: "Broker's default" });
  const settings = h("textarea", { name: "settings", rows: 3, placeholder: "retention.ms=86400000", spellcheck: "false" });
  const counts = h("div", { class: "pair" }, labelled("Partitions", partitions), labelled("Replicas", replicas));
  const fields = [labelled("Name", name), counts, labelled("Settings, one name=value on each line", settings)];
  showForm("Create a topic", "Create", fields, async () => {
    const request = { name: name.value.trim(), partitions: numberIn(partitions, maxInt32), replicas: numberIn(replicas, maxInt16),
      settings: Object.fromEntries(trimmedPairsIn(settings)) };
    await withDoubt("The topic may have been created.", post("topics", request));
    return { text: `Created topic ${request.name}.`, href: link("topic", { name: request.name }), go: true };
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

/**
 * Offers a subject's latest schema among the forms of a key or a value, if there is one. It becomes the default.
 * @param {string} subject
 * @param {HTMLSelectElement} form
 */
function offerSchema(subject, form) {
  const message = h("input", { name: `${form.name}-message`, placeholder: "The first", autocomplete: "off", spellcheck: "false" });
  const [messageLabel, about] = [labelled("Protobuf message", message), h("span", { class: "faint" })];
  const element = h("div", { class: "stack", hidden: true }, about, messageLabel);
  /** @type {Schema | undefined} */
  let schema;
  let chosen = false;
  form.addEventListener("change", () => {
    chosen = true;
    element.hidden = form.value !== "schema";
  });
  const offered = get("subject", { name: subject }).then((reply) => {
    schema = reply.schema;
    update(about, `Encoded as ${languages[schema.type]}, with version ${schema.version} of ${visible(schema.subject)}.`);
    messageLabel.hidden = schema.type !== "PROTOBUF";
    form.prepend(h("option", { value: "schema" }, "JSON for its schema"));
    form.value = chosen ? form.value : "schema";
    element.hidden = form.value !== "schema";
    form.parentElement?.removeAttribute("hidden");
  }, (error) => {
    if (!(error instanceof CallError && error.status === 404)) {
      update(about, `Whether ${visible(subject)} has a schema is unknown: ${visible(error.message)}`);
      [element.hidden, messageLabel.hidden] = [false, true];
    }
  });
  /** @returns {Promise<Encoding | null>} */
  const encoding = async () => {
    await offered; // or a quick Enter would send as text what was meant for the schema
    return schema && form.value === "schema" ? { subject: schema.subject, version: schema.version, message: message.value.trim() } : null;
  };
  return { element, encoding };
}

/** Returns a function that sends a record. A record that it is given again goes out under the same producer, and so is stored once. */
function sender() {
  /** @type {Map<string, Producer>} */
  const inDoubt = new Map();
  /** @param {NewRecord} record */
  return async (record) => {
    const [{ topic, partition, key, keySchema }, content] = [record, JSON.stringify(record)];
    const producer = inDoubt.get(content) ?? (await post("producers", { topic, partition, key, keySchema }));
    return post("records", { ...record, ...producer }).catch((error) => {
      if (!leavesDoubt(error) && !inDoubt.has(content)) {
        throw error;
      }
      inDoubt.set(content, producer);
      const advice = "Send it again from this form, unchanged, and it is stored only once.";
      throw new Error(`The record may have been stored. ${advice} The cause: ${messageOf(error)}`);
    });
  };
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
  const keyForm = choice({ text: "Text" }, "key-encoding");
  const keyFormLabel = labelled("The key is", keyForm);
  keyFormLabel.hidden = true;
  const [keyOffer, valueOffer] = [offerSchema(`${topic}-key`, keyForm), offerSchema(`${topic}-value`, form)];
  const fields = [labelled("Key", key), keyFormLabel, keyOffer.element, labelled("Value", value), options, valueOffer.element,
    labelled("Headers, one name=value on each line", headers)];
  const send = sender();
  showForm("Send a record", "Send", fields, async () => {
    const [keySchema, valueSchema] = [await keyOffer.encoding(), await valueOffer.encoding()];
    const encode = form.value === "hex" ? encodeHex : encodeText;
    const stored = await send({
      topic,
      partition: numberIn(partition, maxInt32),
      key: key.value === "" ? null : encodeText(key.value),
      value: form.value === "null" ? null : encode(value.value),
      headers: pairsIn(headers).map(([name, text]) => ({ key: name, value: encodeText(text) })),
      keySchema,
      valueSchema,
    });
    const href = link("topic", { name: topic, tab: "records", partition: stored.partition, from: "offset", offset: stored.offset });
    return { text: `Sent to partition ${stored.partition}, offset ${stored.offset}, of ${topic}.`, href };
  });
}

/** @param {Draft} [from] the version to begin with */
export function registerSchema(from) {
  const subject = h("input", { name: "subject", required: true, placeholder: "orders-value", autocomplete: "off", spellcheck: "false",
    value: from?.subject });
  const type = choice(languages, "type", from?.type);
  const text = h("textarea", { name: "schema", rows: 14, required: true, spellcheck: "false" }, from?.text);
  const references = h("textarea", { name: "references", rows: 2, spellcheck: "false" },
    from?.references.map((r) => `${r.name}=${r.subject}@${r.version}`).join("\n"));
  const verdict = h("div", { class: "notices", role: "status" });
  /** @returns {Draft} */
  const draft = () => ({
    subject: subject.value.trim(), type: type.value, text: text.value,
    references: trimmedPairsIn(references).map(([name, to]) => {
      const [, target = to, version = "0"] = /^(.*)@([1-9]\d{0,8})$/.exec(to) ?? [];
      return { name, subject: target, version: Number(version) };
    }),
  });
  let edits = 0;
  const forget = () => {
    edits++;
    update(verdict);
    problems.warn([]);
  };
  const check = async () => {
    forget();
    const asked = edits;
    const { subject: { name, compatibility, versions }, problems: broken = [] } = await post("schema-check", draft());
    const valid = versions ? `The schema is valid, and keeps the level ${compatibility}.` :
      `The schema is valid. ${name} has no version to compare it with.`;
    const lines = broken.length > 0 ? broken.map((why) => `Not compatible: ${why}`) : [valid];
    if (asked === edits) { // a verdict is never shown beside another text
      update(verdict, ...lines.map((line) => h("p", { class: `notice ${broken.length > 0 ? "bad" : "good"}` }, visible(line))));
    }
  };
  const button = h("button", { id: "check", type: "button" }, "Check");
  button.addEventListener("click", () => subject.form?.reportValidity() && check().catch(problems.fail));
  [subject, type, text, references].forEach((control) => control.addEventListener("input", forget));
  const fields = [h("div", { class: "pair" }, labelled("Subject", subject), labelled("Language", type)), labelled("Schema", text),
    labelled("References, one name=subject@version on each line", references), verdict];
  const problems = showForm("Register a schema", "Register", fields, async () => {
    forget();
    const stored = await post("schemas", draft());
    const href = link("schema", { name: stored.subject, version: stored.version });
    return { text: `Registered version ${stored.version} of ${stored.subject}.`, href, go: true };
  }, { style: "large", button });
}
