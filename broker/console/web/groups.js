// The list of consumer groups and share groups, and the page of one.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { count, visible } from "./format.js";
import { keepFresh } from "./refresh.js";
import { resetButton } from "./reset.js";
import { badge, faint, heading, link, notices, pager, restartable, searchBox, settingValue, sortable, table, tiles } from "./widgets.js";

/** @import { Group, Member, Progress, Setting } from "./replies.js" */
/** @import { Column, Visit } from "./widgets.js" */

/** @param {Group} group */
function state(group) {
  if (group.counts?.blocked) {
    return badge("Blocked", "bad");
  }
  const tone = group.state === "Stable" ? "good" : "warn";
  return badge(group.state.replace(/(?<=.)[A-Z]/g, (c) => ` ${c.toLowerCase()}`), group.state === "Empty" ? "faint" : tone);
}

/** A group may read thousands of topics. Its own page has them all. */
const topicsListed = 3;

/** @param {Group} group */
function topicsOf({ topics }) {
  const more = topics.length > topicsListed ? ` and ${count(topics.length - topicsListed)} more` : "";
  return topics.slice(0, topicsListed).join(", ") + more || faint("–");
}

/** @param {number} offsets */
const lag = (offsets) => (offsets < 0 ? "Unknown" : count(offsets));

/** @type {[title: string, key: "inFlight" | "retrying" | "archiving" | "dead"][]} */
const counted = [["In flight", "inFlight"], ["Retrying", "retrying"], ["Archiving", "archiving"], ["Dead", "dead"]];

/** @type {Column<Group | Progress>[]} */
const countColumns = counted.map(([title, key]) => ({ title, cell: (row) => (row.counts ? lag(row.counts[key]) : ""), style: "number" }));

/** @param {Visit} visit */
export async function groupsPage(visit) {
  const [problems, total, list] = [notices(), faint(""), h("section", { class: "card", hidden: true })];
  /**
   * @param {boolean} shared whether any of the groups is a share group
   * @returns {Column<Group>[]}
   */
  const columns = (shared) => [
    { title: "Group", cell: (g) => h("a", { href: link("group", { name: g.name }) }, visible(g.name) || "(no name)"), style: "wide whole",
      sort: sortable(visit, "") },
    { title: "State", cell: state },
    { title: "Topics", cell: topicsOf, style: "short whole" },
    { title: "Protocol", cell: (g) => g.type },
    { title: "Members", cell: (g) => count(g.members), style: "number" },
    ...(shared ? countColumns : []),
    { title: "Lag", cell: (g) => h("b", {}, lag(g.lag)), style: "number", sort: sortable(visit, "lag") },
  ];
  const load = restartable(visit.signal, (signal) => keepFresh(signal, problems, async () => {
    const { q, sort, reverse, page } = visit.parameters;
    const groups = await get("groups", { q, sort, reverse, page }, signal);
    problems.warn(groups.warnings);
    total.textContent = groups.partial ? `${count(groups.total)} known` : count(groups.total);
    const none = q ? "No group has that in its name." : "There are no groups that you may see.";
    const whenEmpty = groups.partial ? "The groups are unknown." : none;
    update(list, table("Groups", columns(groups.rows.some((g) => g.counts)), groups.rows, (g) => g.name, whenEmpty), pager(visit, groups));
    list.hidden = false;
  }));
  visit.main.append(heading("Groups", total, h("div", { class: "actions" }, searchBox(visit, "Search groups", load))),
    problems.element, list);
  await load();
}

/** @type {Column<Member>[]} */
const memberColumns = [
  { title: "Member", cell: (m) => visible(m.id), style: "mono wide whole" },
  { title: "Client", cell: (m) => visible(m.client), style: "short whole" },
  { title: "Host", cell: (m) => m.host.replace(/^\//, ""), style: "mono" },
  { title: "Partitions", cell: (m) => count(m.partitions), style: "number" },
];

/** @type {Column<Setting>[]} */
const settingColumns = [
  { title: "Setting", cell: (s) => s.name, style: "mono" },
  { title: "Value", cell: (s) => (s.name === "errors.deadletterqueue.topic.name" && s.value ?
    h("a", { href: link("topic", { name: s.value, tab: "records" }) }, s.value) : settingValue(s)), style: "mono wide whole" },
];

/**
 * @param {Group} group
 * @returns {[name: string, value: string][]}
 */
function figuresOf({ counts, ...group }) {
  /** @type {[name: string, value: string][]} */
  const common = [["Members", count(group.members)], ["Protocol", group.type], ["Coordinator", `Node ${group.coordinator}`]];
  if (!counts) {
    return [["Lag", lag(group.lag)], ...common];
  }
  return [["Backlog", lag(group.lag)], ...counted.map(([title, key]) => /** @type {[string, string]} */ ([title, lag(counts[key])])), ...common];
}

/** @param {Visit} visit */
export async function groupPage(visit) {
  const { name = "", sort, reverse, page } = visit.parameters;
  const [problems, status, figures] = [notices(), h("span"), h("div")];
  const card = () => h("section", { class: "card", hidden: true });
  const [offsets, members, settings] = [card(), card(), card()];
  /** @param {Progress} p */
  const nextToRead = (p) => link("topic", { name: p.topic, tab: "records", partition: p.partition, from: "offset", offset: p.committed });
  /** @param {Progress} p */
  const committed = (p) => (p.committed < 0 ? faint("None") :
    h("a", { href: nextToRead(p), title: "Show the records from here on" }, count(p.committed)));
  /** @type {Column<Progress>[]} */
  const columns = [
    { title: "Topic", cell: (p) => h("a", { href: link("topic", { name: p.topic }) }, p.topic), style: "short whole",
      sort: sortable(visit, "") },
    { title: "Partition", cell: (p) => String(p.partition), style: "number" },
    { title: "Member", cell: (p) => visible(p.member) || faint("–"), style: "mono wide whole" },
    { title: "Committed", cell: committed, style: "number" },
    { title: "End offset", cell: (p) => count(p.end), style: "number" },
    { title: "Lag", cell: (p) => h("b", {}, lag(p.lag)), style: "number", sort: sortable(visit, "lag") },
  ];
  /** @type {Column<Progress>[]} */
  const shareColumns = [
    ...columns.slice(0, 2),
    { title: "Members", cell: (p) => count(p.members), style: "number" },
    { title: "Start offset", cell: committed, style: "number" },
    ...countColumns,
    { title: "Backlog", cell: (p) => h("b", {}, lag(p.lag)), style: "number", sort: sortable(visit, "lag") },
    { title: "State", cell: (p) => (p.counts?.blocked ? h("span", { title: visible(p.counts.blocked) }, badge("Blocked", "bad")) : "") },
  ];
  visit.main.append(heading(name, status, h("div", { class: "actions" }, resetButton(name))),
    problems.element, figures, offsets, members, settings);
  await keepFresh(visit.signal, problems, async () => {
    const group = await get("group", { group: name, sort, reverse, page }, visit.signal);
    const blocked = group.counts?.blocked ? [`The group is blocked: ${group.counts.blocked}`] : [];
    problems.warn([...blocked, ...(group.warnings ?? [])]);
    update(status, state(group));
    update(figures, tiles(figuresOf(group)));
    const progress = table("Offsets", group.counts ? shareColumns : columns, group.offsets.rows, (p) => `${p.topic} ${p.partition}`,
      "No commits or assignments are known.");
    const unstarted = group.counts ? "whose backlog is unknown, since they have no known start offset" :
      "that count from their start, since they have no commit yet";
    const unread = group.uncommitted > 0 && h("p", { class: "faint" }, `Partitions ${unstarted}: ${count(group.uncommitted)}.`);
    const pastEnd = group.pastEnd > 0 && h("p", { class: "faint" },
      `Partitions whose lag is unknown, since their commit is past their end: ${count(group.pastEnd)}.`);
    update(offsets, h("h2", {}, "Offsets"), unread, pastEnd, progress, pager(visit, group.offsets));
    const truncated = group.members > group.memberRows.length &&
      h("div", { class: "foot" }, `The first ${count(group.memberRows.length)} are shown.`);
    const none = group.members < 0 ? "The members are unknown." : "The group has no members.";
    update(members, h("h2", {}, "Members"), table("Members", memberColumns, group.memberRows, (m) => m.id, none), truncated);
    update(settings, h("h2", {}, "Settings"), table("Settings", settingColumns, group.settings ?? [], (s) => s.name));
    offsets.hidden = members.hidden = false;
    settings.hidden = !group.settings?.length;
  });
}
