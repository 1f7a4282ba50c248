// Resetting a group's offsets.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { count } from "./format.js";
import { actionButton, caution, showPreviewed, textBox, withDoubt } from "./forms.js";
import { choice, digitsBox, faint, labelled, link, table } from "./widgets.js";

/** @import { PartitionReset } from "./replies.js" */
/** @import { Column } from "./widgets.js" */
/** @typedef {PartitionReset & { topic: string }} Move */

/** @param {string} group */
export const resetButton = (group) => actionButton("reset", "Reset offsets", () => resetOffsets(group));

/** @param {Move} move */
const distance = ({ previous, offset }) => (Number(previous) < 0 ? 0 : Number(offset) - Number(previous));

/** @param {Move} move */
function effect(move) {
  const by = distance(move);
  if (by === 0) {
    return faint(Number(move.previous) < 0 ? "Starts here" : "Stays");
  }
  return h("span", { class: by > 0 && "warn" }, by > 0 ? `Skips ${count(by)}` : `Reads ${count(-by)} again`);
}

/** @type {Column<Move>[]} */
const columns = [
  { title: "Topic", cell: (m) => m.topic, style: "wide whole" },
  { title: "Partition", cell: (m) => String(m.partition), style: "number" },
  { title: "Now", cell: (m) => (Number(m.previous) < 0 ? faint("None") : count(Number(m.previous))), style: "number" },
  { title: "New", cell: (m) => h("b", {}, count(Number(m.offset))), style: "number" },
  { title: "End offset", cell: (m) => count(Number(m.end)), style: "number" },
  { title: "Effect", cell: effect },
];

/** @param {string} group */
function resetOffsets(group) {
  const to = choice({ start: "The start", end: "The end", time: "A time", offset: "An offset" }, "to");
  const time = textBox("time", { required: true, placeholder: "2026-01-31T09:00:00Z, or 2h for two hours ago" });
  const offset = digitsBox({ name: "offset", required: true });
  const [timeLabel, offsetLabel] = [labelled("Time, with its zone", time), labelled("Offset", offset)];
  const showChosen = () => {
    timeLabel.hidden = time.disabled = to.value !== "time";
    offsetLabel.hidden = offset.disabled = to.value !== "offset";
  };
  to.addEventListener("change", showChosen);
  showChosen();
  const topic = textBox("topic", { placeholder: "All that it has offsets in" });
  const partition = digitsBox({ name: "partition", placeholder: "All" });
  const fields = [h("div", { class: "pair" }, labelled("Reset to", to), timeLabel, offsetLabel),
    h("div", { class: "pair" }, labelled("Topic", topic), labelled("Partition", partition))];
  showPreviewed(`Reset the offsets of ${group}`, "Reset", fields, async () => {
    const target = to.value === "time" ? { time: time.value } : { to: to.value === "offset" ? offset.value : to.value };
    const plan = await get("reset-plan", { group, topic: topic.value.trim(), partition: partition.value, ...target });
    const moves = plan.topics.flatMap((t) => t.partitions.map((p) => ({ ...p, topic: t.topic })));
    const skipped = moves.reduce((sum, move) => sum + Math.max(distance(move), 0), 0);
    return {
      shown: [table("New offsets", columns, moves, (m) => `${m.topic} ${m.partition}`),
        skipped > 0 && caution(`Offsets that the group will skip without reading them: ${count(skipped)}.`)],
      apply: async () => {
        await withDoubt("The offsets may have been reset. It is safe to press Reset again.", post("reset", plan));
        return { text: `Reset the offsets of ${group}.`, href: link("group", { name: group }) };
      },
    };
  }, "large");
}
