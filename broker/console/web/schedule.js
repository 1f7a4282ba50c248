// What a schedule has yet to deliver, on its topic's page.

import { h, update } from "./dom.js";
import { count, duration, time, visible } from "./format.js";
import { badge, link, row, table } from "./widgets.js";

/** @import { Schedule, SchedulePartition } from "./replies.js" */
/** @import { Column } from "./widgets.js" */

/** @param {SchedulePartition} p */
function state(p) {
  if (p.blocked) {
    return row(badge("Blocked", "bad"), visible(p.blocked));
  }
  if (!p.counts) {
    return row(badge("Unknown", "warn"), visible(p.unknown ?? ""));
  }
  return row(badge("Delivering", "good"), p.counts.ignored > 0 && badge(`${count(p.counts.ignored)} without a valid header`, "warn"));
}

/** @type {Column<SchedulePartition>[]} */
const columns = [
  { title: "Partition", cell: (p) => String(p.partition) },
  { title: "State", cell: state, style: "wide wrap" },
  { title: "Pending", cell: (p) => count(p.counts?.pending ?? -1), style: "number" },
  { title: "Refused", cell: (p) => count(p.counts?.refused ?? -1), style: "number" },
  { title: "Next due", cell: (p) => time(p.counts?.next_due_ms ?? -1), style: "number" },
  { title: "Overdue", cell: (p) => (p.counts ? duration(p.counts.overdue_ms / 1000) : count(-1)), style: "number" },
];

/** A card that stays hidden unless the topic is a schedule. */
export function scheduleCard() {
  const element = h("section", { id: "scheduled", class: "card", hidden: true });
  /** @param {Schedule | undefined} schedule */
  const show = (schedule) => {
    element.hidden = !schedule;
    if (schedule) {
      update(element, h("h2", {}, "Scheduled for ", h("a", { href: link("topic", { name: schedule.target }) }, schedule.target)),
        table("Scheduled records", columns, schedule.partitions, (p) => String(p.partition)));
    }
  };
  return { element, show };
}
