// Changing a topic's settings, adding partitions to it, and deleting it.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { actionButton, caution, maxInt32, numberIn, showForm, showPreviewed, textBox, trimmedPairsIn, withDoubt } from "./forms.js";
import { digitsBox, faint, labelled, link, settingValue, table } from "./widgets.js";

/** @import { Column } from "./widgets.js" */
/** @typedef {{ name: string, before: string | null, after: string | null }} Difference after is null for the broker's value */

/** @param {string} topic */
export const topicActions = (topic) => [
  actionButton("change-settings", "Change settings", () => changeSettings(topic)),
  actionButton("add-partitions", "Add partitions", () => addPartitions(topic)),
  actionButton("delete-topic", "Delete", () => deleteTopic(topic)),
];

/** @type {Column<Difference>[]} */
const differenceColumns = [
  { title: "Setting", cell: (d) => d.name, style: "mono" },
  { title: "Now", cell: (d) => settingValue({ name: d.name, value: d.before, own: true }), style: "mono whole" },
  { title: "New", cell: (d) => (d.after === null ? faint("The broker's") : settingValue({ name: d.name, value: d.after, own: true })),
    style: "mono whole" },
];

/** The settings that decide which records are kept. */
const removesRecords = /retention\.|^cleanup\.policy$|compaction\.|^remote\./;

/** @param {string} topic */
async function changeSettings(topic) {
  const own = new Map((await get("settings", { topic })).filter((s) => s.own).map((s) => [s.name, s.value ?? ""]));
  const box = h("textarea", { name: "settings", rows: 6, placeholder: "retention.ms=86400000", spellcheck: "false" },
    [...own].map(([name, value]) => `${name}=${value}\n`).join(""));
  const fields = [labelled("The topic's own settings, one name=value on each line", box),
    faint("Remove a line to go back to the broker's value.")];
  showPreviewed(`Change the settings of ${topic}`, "Change", fields, async () => {
    const pairs = trimmedPairsIn(box);
    const typed = new Map(pairs);
    if (typed.size < pairs.length) {
      throw new Error("A setting is on two lines.");
    }
    // Only what was edited is sent, so that somebody else's change of another setting stands.
    const edited = [...new Set([...own.keys(), ...typed.keys()])].filter((name) => own.get(name)?.trim() !== typed.get(name));
    if (edited.length === 0) {
      throw new Error("Nothing has been changed.");
    }
    const settings = Object.fromEntries(edited.map((name) => [name, typed.get(name) ?? null]));
    await post("settings", { topic, settings, validateOnly: true });
    const now = new Map((await get("settings", { topic })).map((s) => [s.name, s.value]));
    const differences = edited.map((name) => ({ name, before: now.get(name) ?? null, after: typed.get(name) ?? null }));
    return {
      shown: [table("Changes", differenceColumns, differences, (d) => d.name), edited.some((name) => removesRecords.test(name)) &&
        caution("Records that the new settings do not keep are deleted for good.")],
      apply: async () => {
        await withDoubt("The settings may have been changed.", post("settings", { topic, settings, validateOnly: false }));
        return { text: `Changed the settings of ${topic}.`, href: link("topic", { name: topic, tab: "settings" }) };
      },
    };
  });
}

/** @param {string} topic */
async function addPartitions(topic) {
  const { id, partitions: had } = await get("topic", { topic });
  const total = digitsBox({ name: "partitions", required: true });
  showPreviewed(`Add partitions to ${topic}`, "Add", [labelled(`The new total; it has ${count(had)} now`, total)], async () => {
    const partitions = numberIn(total, maxInt32) ?? 0;
    await post("partitions", { topic, id, partitions, validateOnly: true });
    return {
      shown: [caution(`From ${count(had)} to ${count(partitions)} partitions. This cannot be undone. Most keys will go to another ` +
        "partition, so their new records may be read before their old ones.")],
      apply: async () => {
        await withDoubt("The partitions may have been added.", post("partitions", { topic, id, partitions, validateOnly: false }));
        return { text: `${topic} now has ${count(partitions)} partitions.`, href: link("topic", { name: topic }) };
      },
    };
  });
}

/** @param {string} topic */
async function deleteTopic(topic) {
  const { id } = await get("topic", { topic });
  const name = textBox("name", { required: true });
  const fields = [caution("All of its records, and the groups' offsets in it, are deleted. This cannot be undone."),
    labelled("Type the topic's name to confirm", name)];
  showForm(`Delete ${topic}`, "Delete", fields, async () => {
    if (name.value.trim() !== topic) {
      throw new Error("That is not the topic's name. Nothing was deleted.");
    }
    await withDoubt("The topic may have been deleted.", post("topic-deletion", { topic, id }));
    return { text: `Deleted topic ${topic}.`, leaveFor: link("topics") };
  }, { destroys: true });
}
