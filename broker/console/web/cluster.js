// The first page: nodes, their health, and the traffic.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { errorsCard } from "./errors.js";
import { count, size, visible } from "./format.js";
import { startPlots } from "./plots.js";
import { keepFresh } from "./refresh.js";
import { badge, bar, bytes, faint, heading, link, notices, pager, row, table, tiles } from "./widgets.js";

/** @import { Attention, Cluster, ClusterNode, Disk } from "./replies.js" */
/** @import { Column, Visit } from "./widgets.js" */

const mayBeCutOff = "This page shows only what this node can reach. If it is cut off, the others may be working: open the console of another.";

/** @param {Visit} visit */
export async function clusterPage(visit) {
  const [problems, health, figures] = [notices(), h("span", { class: "row" }), h("div")];
  const plots = h("div", { class: "plots", hidden: true });
  const nodes = h("section", { class: "card", hidden: true });
  const attention = h("section", { class: "card", hidden: true });
  const errors = errorsCard();
  visit.main.append(heading("Cluster", health), problems.element, figures, plots, nodes, attention, errors.element);
  const refresh = async () => {
    const cluster = await get("cluster", { page: visit.parameters.page }, visit.signal);
    const { leader, why } = cluster.controller;
    problems.warn([...(leader < 0 ? [`The controller has no leader: ${why}`, mayBeCutOff] : cluster.problems), ...(cluster.warnings ?? [])]);
    update(health, healthBadge(cluster), h("span", { class: "faint mono" }, cluster.id));
    update(figures, summary(cluster));
    update(nodes, h("h2", {}, "Nodes"), table("Nodes", nodeColumns(leader), cluster.nodes, (n) => String(n.id),
      "No node has registered yet."));
    const list = table("Partitions that need attention", attentionColumns, cluster.attention.rows, (p) => `${p.topic} ${p.partition}`);
    update(attention, h("h2", {}, "Partitions that need attention"), list, pager(visit, cluster.attention));
    errors.show(cluster);
    [nodes.hidden, attention.hidden] = [false, cluster.attention.total === 0];
    if (plots.hidden) {
      plots.hidden = false;
      startPlots(plots, visit.signal);
    }
  };
  await keepFresh(visit.signal, problems, refresh);
}

/** @param {Cluster} cluster */
function healthBadge(cluster) {
  if (cluster.leaderless > 0 || cluster.controller.leader < 0) {
    return badge("Partly unavailable", "bad");
  }
  return cluster.healthy ? badge("Healthy", "good") : badge("Degraded", "warn");
}

/** @param {Cluster} cluster */
function summary({ nodes, controller, partitions, leaderless, underReplicated }) {
  const up = nodes.filter((n) => n.up).length;
  const silent = controller.leader < 0 || nodes.some((n) => n.up && n.disks.length === 0);
  const unsynced = silent ? -1 : nodes.flatMap((n) => n.disks).reduce((sum, d) => sum + d.unsynced, 0);
  return tiles([
    ["Nodes up", `${up} of ${nodes.length}`, up < nodes.length ? "warn" : undefined],
    ["Partitions", count(partitions)],
    ["Without a leader", count(leaderless), leaderless > 0 ? "bad" : undefined],
    ["Under-replicated", count(underReplicated), underReplicated > 0 ? "warn" : undefined],
    ["Not yet synced", bytes(unsynced)],
  ]);
}

/** @param {ClusterNode} n */
function nodeState(n) {
  if (!n.up) {
    return h("span", {}, badge("Down", "bad"), " ", faint(visible(n.problem ?? "")));
  }
  const unready = n.disk_stalled ? badge("Disk stalled", "bad") : badge("Catching up", "warn");
  const running = n.ready ? badge("Ready", "good") : unready;
  return row(n.stopping ? badge("Stopping", "warn") : running, n.draining && badge("Draining", "warn"),
    n.disk_full && badge("Disk full", "bad"));
}

/** @param {Disk} d */
function disk(d) {
  if (d.lost) {
    return row(badge("Lost", "bad"), visible(d.path));
  }
  if (d.stalled) {
    return row(badge("Stalled", "bad"), visible(d.path));
  }
  const used = d.total > 0 ? 1 - d.free / d.total : 0;
  return h("span", { class: "row", title: `${d.path}: ${count(d.free)} bytes free of ${count(d.total)}` },
    bar(used, used > 0.9 ? "bad" : undefined), `${size(d.free)} free of ${size(d.total)}`);
}

/**
 * @param {number} controller
 * @returns {Column<ClusterNode>[]}
 */
const nodeColumns = (controller) => [
  { title: "Node", cell: (n) => h("b", {}, String(n.id)) },
  { title: "State", cell: nodeState, style: "wrap" },
  { title: "Address", cell: (n) => h("span", { class: "mono" }, n.address) },
  { title: "Rack", cell: (n) => visible(n.rack) || faint("–") },
  { title: "Controller", cell: (n) => (n.id === controller ? "Leader" : faint(n.controller_voter ? "Voter" : "–")) },
  { title: "Leads", cell: (n) => count(n.leaders), style: "number" },
  { title: "Replicas", cell: (n) => count(n.replicas), style: "number" },
  { title: "Disks", cell: (n) => h("span", { class: "stack" }, ...n.disks.map(disk)) },
];

/** @param {Attention} p */
function problemBadges(p) {
  return row(
    p.leader < 0 && badge("No leader", "bad"),
    p.under_replicated && badge("Under-replicated", "warn"),
    p.under_min_in_sync && badge("Under min.insync.replicas", "bad"),
    (p.one_replica || p.replicas.length < p.min_in_sync) && badge("Too few replicas", "warn"),
    p.no_witness && badge("Survives no failure", "warn"),
    p.damaged && badge(`Damaged on ${p.damaged.join(", ")}`, "bad"),
    p.suspects && badge(`Suspect on ${p.suspects.join(", ")}`, "warn"),
    p.moving && badge(`Moving: ${size(p.moving.copied_bytes)} of ${size(p.moving.total_bytes)}`, "faint"),
  );
}

/** @type {Column<Attention>[]} */
const attentionColumns = [
  { title: "Topic", cell: (p) => h("a", { href: link("topic", { name: p.topic }) }, p.topic), style: "short whole" },
  { title: "Partition", cell: (p) => String(p.partition), style: "number" },
  { title: "State", cell: problemBadges },
  { title: "Why", cell: (p) => visible([p.why, p.no_witness?.why].filter(Boolean).join("; ")), style: "wide wrap" },
];
