// The list of topics, and the page of one.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { count, rate, throughput } from "./format.js";
import { createTopic, sendRecord } from "./forms.js";
import { rateMeter } from "./rates.js";
import { recordsTab } from "./records.js";
import { keepFresh, refreshMillis } from "./refresh.js";
import { scheduleCard } from "./schedule.js";
import { topicActions } from "./topic-actions.js";
import { badge, bytes, cacheShare, faint, heading, link, notices, pager, restartable, row, searchBox, settingValue, sortable,
  table, tiles } from "./widgets.js";

/** @import { Rates } from "./rates.js" */
/** @import { Partition, Replica, Setting, Topic } from "./replies.js" */
/** @import { Column, Visit } from "./widgets.js" */

/** @param {Visit} visit */
export async function topicsPage(visit) {
  const [problems, total, list] = [notices(), faint(""), h("section", { class: "card", hidden: true })];
  const load = restartable(visit.signal, (signal) => {
    const measure = rateMeter();
    let cache = ""; // the first request leaves out the page cache, which is slow to measure
    return keepFresh(signal, problems, async () => {
      const { q, sort, reverse, page } = visit.parameters;
      const topics = await get("topics", { q, sort, reverse, page, cache }, signal);
      problems.warn(topics.warnings);
      total.textContent = count(topics.total);
      const whenEmpty = q ? "No topic has that in its name." : "There are no topics that you may see.";
      const rows = topics.rows.map((t) => ({ ...t, rates: measure(t.name, t.traffic) }));
      update(list, table("Topics", withRemote(topicColumns(visit), rows), rows, (t) => t.name, whenEmpty), pager(visit, topics));
      list.hidden = false;
      const pause = cache ? refreshMillis : 0;
      cache = "1";
      return pause;
    });
  });
  const create = h("button", { id: "create", type: "button", class: "primary", click: createTopic }, "Create topic");
  visit.main.append(heading("Topics", total, h("div", { class: "actions" }, searchBox(visit, "Search topics", load), create)),
    problems.element, list);
  await load();
}

/**
 * Adds the size in remote storage, if any of the rows is tiered.
 * @template {Topic | Partition} Row
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @returns {Column<Row>[]}
 */
function withRemote(columns, rows) {
  if (!rows.some((r) => r.remote)) {
    return columns;
  }
  return [...columns, { title: "In remote storage", cell: (r) => (r.remote ? bytes(r.remote.bytes) : ""), style: "number" }];
}

/** @param {Topic} t */
function health(t) {
  return h("span", { class: "stack" },
    t.leaderless > 0 && badge(`${count(t.leaderless)} without a leader`, "bad"),
    t.underReplicated > 0 && badge(`${count(t.underReplicated)} under-replicated`, "warn"),
    t.leaderless + t.underReplicated === 0 && badge("In sync", "good"),
  );
}

/** @type {[title: string, text: (rates: Rates) => string][]} */
const trafficFigures = [
  ["Records in", (rates) => rate(rates("recordsIn"))],
  ["Bytes in", (rates) => throughput(rates("bytesIn"))],
  ["Bytes out", (rates) => throughput(rates("bytesOut"))],
];

/** @param {Topic} t */
const recordCount = (t) => (t.records < 0 ? "Unknown" : count(t.records));

/**
 * @param {Topic} t
 * @param {Rates} rates
 */
function topicTiles(t, rates) {
  const traffic = trafficFigures.map(([title, text]) => /** @type {[string, string]} */ ([title, text(rates)]));
  /** @type {[string, HTMLElement][]} */
  const remote = t.remote ? [["In remote storage", bytes(t.remote.bytes)]] : [];
  return tiles([["Records", recordCount(t)], ["Size, all replicas", bytes(t.bytes)], ...remote, ...traffic]);
}

/**
 * @param {Visit} visit
 * @returns {Column<Topic & { rates: Rates }>[]}
 */
const topicColumns = (visit) => [
  { title: "Topic", cell: (t) => h("a", { href: link("topic", { name: t.name }), class: t.internal && "faint" }, t.name), style: "wide whole",
    sort: sortable(visit, "") },
  { title: "Health", cell: health, sort: sortable(visit, "health") },
  { title: "Partitions", cell: (t) => count(t.partitions), style: "number", sort: sortable(visit, "partitions") },
  { title: "Replicas", cell: (t) => count(t.replicas), style: "number" },
  { title: "Replica lag", cell: (t) => count(t.lag), style: "number" },
  { title: "Records", cell: recordCount, style: "number", sort: sortable(visit, "records") },
  { title: "Size, all replicas", cell: (t) => bytes(t.bytes), style: "number", sort: sortable(visit, "size") },
  ...trafficFigures.map(([title, text]) => ({ title, cell: (/** @type {{ rates: Rates }} */ t) => text(t.rates), style: "number" })),
  { title: "In page cache", cell: cacheShare, style: "number" },
];

const tabs = [
  { tab: "", title: "Partitions", open: partitionsTab },
  { tab: "records", title: "Records", open: recordsTab },
  { tab: "settings", title: "Settings", open: settingsTab },
];

/** @param {Visit} visit */
export async function topicPage(visit) {
  const name = visit.parameters.name ?? "";
  const current = tabs.find(({ tab }) => tab === visit.parameters.tab) ?? tabs[0];
  const send = h("button", { id: "send", type: "button", class: "primary", click: () => sendRecord(name) }, "Send a record");
  const links = tabs.map((t) => h("a", { id: `tab-${t.title}`, href: link("topic", { name, tab: t.tab }),
    "aria-current": t === current && "page" }, t.title));
  visit.main.append(heading(name, h("div", { class: "actions" }, ...topicActions(name), send)),
    h("nav", { "aria-label": "Topic" }, ...links));
  await current?.open(visit, name);
}

/** @param {Partition} p */
function worstLag(p) {
  const lags = p.replicas.filter((r) => r.node !== p.leader).map((r) => r.lag);
  return lags.includes(-1) ? -1 : Math.max(0, ...lags);
}

/**
 * @param {Replica} r
 * @param {number} leader
 */
function replica(r, leader) {
  if (r.down) {
    return badge(`${r.node}: down${r.lag > 0 ? `, ${count(r.lag)} behind` : ""}`, "bad");
  }
  if (r.inSync || leader < 0) {
    return badge(String(r.node), r.inSync ? "good" : "faint");
  }
  return badge(`${r.node}: ${r.lag > 0 ? `${count(r.lag)} behind` : "out of sync"}`, "warn");
}

/**
 * @param {Visit} visit
 * @param {string} name
 */
async function partitionsTab(visit, name) {
  const [problems, list] = [notices("describe this topic"), h("section", { class: "card", hidden: true })];
  /** @type {Column<Partition>[]} */
  const columns = [
    { title: "Partition", cell: (p) => h("a", { href: link("topic", { name, tab: "records", partition: p.partition }) },
      String(p.partition)) },
    { title: "Leader", cell: (p) => (p.leader < 0 ? badge("None", "bad") : `Node ${p.leader}`) },
    { title: "Replicas", cell: (p) => row(...p.replicas.map((r) => replica(r, p.leader))) },
    { title: "Replica lag", cell: (p) => count(worstLag(p)), style: "number" },
    { title: "Start offset", cell: (p) => count(p.start), style: "number" },
    { title: "End offset", cell: (p) => count(p.end), style: "number" },
    { title: "Size", cell: (p) => bytes(p.bytes), style: "number" },
    { title: "In page cache", cell: cacheShare, style: "number" },
  ];
  const [scheduled, figures, measure] = [scheduleCard(), h("div"), rateMeter()];
  visit.main.append(problems.element, figures, scheduled.element, list);
  await keepFresh(visit.signal, problems, async () => {
    const partitions = await get("partitions", { topic: name, page: visit.parameters.page }, visit.signal);
    problems.warn(partitions.warnings);
    update(figures, topicTiles(partitions.topic, measure(name, partitions.topic.traffic)));
    scheduled.show(partitions.schedule);
    const shown = withRemote(columns, partitions.rows);
    update(list, table("Partitions", shown, partitions.rows, (p) => String(p.partition)), pager(visit, partitions));
    list.hidden = false;
  });
}

/**
 * @param {Visit} visit
 * @param {string} name
 */
async function settingsTab(visit, name) {
  const [problems, list] = [notices("describe-configs on this topic"), h("section", { class: "card", hidden: true })];
  /** @type {Column<Setting>[]} */
  const columns = [
    { title: "Setting", cell: (s) => s.name, style: "mono" },
    { title: "Value", cell: settingValue, style: "mono wide whole" },
    { title: "Set on", cell: (s) => (s.own ? badge("This topic", "good") : faint("The broker")) },
  ];
  visit.main.append(problems.element, list);
  await keepFresh(visit.signal, problems, async () => {
    const settings = await get("settings", { topic: name }, visit.signal);
    problems.warn(null);
    settings.sort((a, b) => Number(b.own) - Number(a.own));
    update(list, table("Settings", columns, settings, (s) => s.name));
    list.hidden = false;
  });
}
