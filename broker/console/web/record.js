// One record, whole.

import { get } from "./api.js";
import { preview, previewBytes, textOf } from "./bytes.js";
import { h } from "./dom.js";
import { count, time } from "./format.js";
import { viewer } from "./viewer.js";
import { faint, modal, notices, table } from "./widgets.js";

/** @import { Entry, Field, Header } from "./replies.js" */
/** @import { Column } from "./widgets.js" */

/** A header's name or value of up to this many bytes of text is shown as it is, without a viewer. */
const shortBytes = 256;

/**
 * @param {string} title
 * @param {Field | null} field
 */
function headerCell(title, field) {
  const short = field === null || field.size <= previewBytes || (field.size <= shortBytes && textOf(field) !== null);
  return short ? preview(field) : viewer(title, field);
}

/** @type {Column<Header>[]} */
const headerColumns = [
  { title: "Name", cell: (header) => headerCell("Header name", header.key), style: "mono" },
  { title: "Value", cell: (header) => headerCell("Header value", header.value), style: "mono" },
];

/** @param {Entry} record */
function headersOf({ headers = [], headerCount }) {
  const title = headers.length < headerCount ? `The first ${count(headers.length)} of ${count(headerCount)} headers` : "Headers";
  return headers.length > 0 ?
    [h("section", { class: "headers" }, h("h3", {}, title), table("Headers", headerColumns, headers, () => ""))] : [];
}

/**
 * @param {string} topic
 * @param {Entry} listed
 * @param {string} [schemas] "any" to decode with those of other subjects too
 */
export function showRecord(topic, { partition, offset, timestamp }, schemas) {
  const [title, problems] = [`Partition ${partition}, offset ${offset}`, notices()];
  const close = h("button", { type: "button", class: "actions", click: () => dialog.close() }, "Close");
  const content = h("div", {}, h("div", { class: "heading" }, h("h2", {}, title), faint(time(timestamp)), close), problems.element);
  const dialog = modal(title, content, "large");
  get("records", { topic, partition, from: "offset", offset, whole: 1, schemas }).then(({ records: [record], warnings }) => {
    if (record?.offset === offset) {
      problems.warn(warnings);
      content.append(viewer("Key", record.key), viewer("Value", record.value), ...headersOf(record));
    } else {
      problems.warn(["Retention or compaction has removed this record."]);
    }
  }, problems.fail);
}
