// The list of subjects, and the page of one.

import { get } from "./api.js";
import { languages, prettyJSON } from "./bytes.js";
import { h, update } from "./dom.js";
import { count, visible } from "./format.js";
import { registerSchema } from "./forms.js";
import { keepFresh } from "./refresh.js";
import { choice, faint, heading, labelled, link, notices, pager, relink, restartable, searchBox, table,
  tiles } from "./widgets.js";

/** @import { Comparison, Reference, Schema, Subject, Verdict } from "./replies.js" */
/** @import { Column, Visit } from "./widgets.js" */

/** @param {string} type */
const language = (type) => languages[type] ?? visible(type);

/** @type {Column<Subject>[]} */
const subjectColumns = [
  { title: "Subject", cell: (s) => h("a", { href: link("schema", { name: s.name }) }, visible(s.name)), style: "wide whole" },
  { title: "Language", cell: (s) => language(s.type) },
  { title: "Compatibility", cell: (s) => visible(s.compatibility) },
  { title: "Versions", cell: (s) => count(s.versions.length), style: "number" },
  { title: "Latest id", cell: (s) => String(s.id), style: "number" },
];

/** @param {Visit} visit */
export async function schemasPage(visit) {
  const [problems, total, list] = [notices(), faint(""), h("section", { class: "card", hidden: true })];
  const load = restartable(visit.signal, (signal) => keepFresh(signal, problems, async () => {
    const { q, page } = visit.parameters;
    const subjects = await get("subjects", { q, page }, signal);
    problems.warn([]);
    total.textContent = count(subjects.total);
    const whenEmpty = q ? "No subject has that in its name." : "There are no subjects that you may see.";
    update(list, table("Subjects", subjectColumns, subjects.rows, (s) => s.name, whenEmpty), pager(visit, subjects));
    list.hidden = false;
  }));
  const register = h("button", { id: "register", type: "button", class: "primary", click: () => registerSchema() }, "Register a schema");
  visit.main.append(heading("Schemas", total, h("div", { class: "actions" }, searchBox(visit, "Search subjects", load), register)),
    problems.element, list);
  await load();
}

/** @type {Column<Reference>[]} */
const referenceColumns = [
  { title: "Name", cell: (r) => visible(r.name), style: "mono" },
  { title: "Subject", cell: (r) => visible(r.subject), style: "wide whole" },
  { title: "Version", cell: (r) => String(r.version), style: "number" },
];

/** @param {Schema} schema */
function schemaCards(schema) {
  const text = schema.type === "PROTOBUF" ? visible(schema.text) : prettyJSON(schema.text);
  return [
    h("section", { class: "card", "aria-label": "Schema" }, h("h2", {}, `Version ${schema.version}`), h("pre", { tabindex: 0 }, text)),
    ...(schema.references.length === 0 ? [] :
      [h("section", { class: "card" }, h("h2", {}, "References"), table("References", referenceColumns, schema.references, (r) => r.name))]),
  ];
}

/** @param {Comparison} compared */
function comparisonCards({ from, to, diff, backward, forward }) {
  /** @type {(direction: string, reader: number, writer: number, verdict: Verdict) => HTMLElement} */
  const sentence = (direction, reader, writer, { compatible, why = "" }) => h("p", { class: `notice ${compatible ? "good" : "warn"}` },
    compatible ? `${direction}: version ${reader} reads what version ${writer} writes.` :
      `${direction}: version ${reader} cannot read all that version ${writer} writes: ${visible(why)}`);
  /** @type {Record<string, string>} */
  const tones = { "+": "good", "-": "bad", "@": "faint" };
  const lines = h("pre", { tabindex: 0 }, diff.length === 0 && "The texts and references are the same.");
  diff.forEach((line) => lines.append(h("div", { class: tones[line.charAt(0)] }, visible(line))));
  return [
    h("div", { class: "notices" }, sentence("Backward", to, from, backward), sentence("Forward", from, to, forward)),
    h("section", { class: "card", "aria-label": "Changes" }, h("h2", {}, `Changes from version ${from} to version ${to}`), lines),
  ];
}

/**
 * Chooses the version, and another to compare it with.
 * @param {Visit} visit
 * @param {number[]} versions
 * @param {number} shown
 */
function versionForm(visit, versions, shown) {
  const all = Object.fromEntries(versions.map((v) => [v, `Version ${v}`]));
  const version = choice(all, "version", String(shown));
  const from = choice({ ...all, "": "Nothing" }, "from", visit.parameters.from ?? "");
  /** @param {Event} event */
  const submit = (event) => {
    event.preventDefault();
    location.hash = relink(visit, { version: version.value, from: from.value });
  };
  return h("form", { class: "toolbar", submit }, labelled("Show", version), labelled("Compare with", from), h("button", { id: "show" }, "Show"));
}

/** @param {Visit} visit */
export async function schemaPage(visit) {
  const { name = "", version, from } = visit.parameters;
  const [problems, actions] = [notices(), h("div", { class: "actions" })];
  visit.main.append(heading(name, actions), problems.element);
  try {
    const { schema, versions, compatibility } = await get("subject", { name, version }, visit.signal);
    actions.append(h("button", { id: "register", type: "button", class: "primary", click: () => registerSchema(schema) }, "New version"));
    visit.main.append(
      tiles([["Language", language(schema.type)], ["Id", String(schema.id)], ["Versions", count(versions.length)],
        ["Compatibility", visible(compatibility)]]),
      versionForm(visit, versions, schema.version));
    const compared = from ? comparisonCards(await get("comparison", { name, from, to: schema.version }, visit.signal)) : [];
    visit.main.append(...compared, ...schemaCards(schema));
  } catch (error) {
    problems.fail(error);
  }
}
