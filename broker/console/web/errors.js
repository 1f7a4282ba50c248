// Replies by error code, on the cluster's page.

import { h, update } from "./dom.js";
import { count, rate } from "./format.js";
import { rateMeter } from "./rates.js";
import { table } from "./widgets.js";

/** @import { Cluster } from "./replies.js" */
/** @import { Column } from "./widgets.js" */
/** @typedef {{ counter: string, total: number, perSecond: number }} Row a counter's name is an API, a space and an error */

/** @type {Column<Row>[]} */
const columns = [
  { title: "Error", cell: (r) => r.counter.split(" ")[1], style: "mono wide whole" },
  { title: "API", cell: (r) => r.counter.split(" ")[0] },
  { title: "Now", cell: (r) => h("b", { class: r.perSecond > 0 && "warn" }, rate(r.perSecond)), style: "number" },
  { title: "Since the nodes started", cell: (r) => count(r.total), style: "number" },
];

/** A card that lists first the errors that are occurring now. */
export function errorsCard() {
  const [element, measure] = [h("section", { id: "errors", class: "card", hidden: true }), rateMeter()];
  /** @param {Cluster} cluster */
  const show = ({ nodes, errors }) => {
    const [rates, readings] = [measure("", errors), Object.values(errors)];
    const rows = [...new Set(readings.flatMap((r) => Object.keys(r.counts)))].sort().map((counter) =>
      ({ counter, total: readings.reduce((sum, r) => sum + (r.counts[counter] ?? 0), 0), perSecond: rates(counter) }));
    rows.sort((a, b) => b.perSecond - a.perSecond || b.total - a.total);
    const missing = nodes.filter((n) => !errors[n.id]).map((n) => `node ${n.id}`);
    const note = missing.length > 0 && h("p", { class: "faint" }, `Unknown, and left out: the replies of ${missing.join(", ")}.`);
    const whenEmpty = readings.length === 0 ? "The errors are unknown." :
      `None on ${missing.length > 0 ? "the other" : "the"} nodes since they started.`;
    update(element, h("h2", {}, "Replies with errors"), note, table("Replies with errors", columns, rows, (r) => r.counter, whenEmpty));
    element.hidden = false;
  };
  return { element, show };
}
