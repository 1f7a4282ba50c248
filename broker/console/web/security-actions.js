// Changing users, ACLs and quotas.

import { get, post } from "./api.js";
import { h } from "./dom.js";
import { size, visible } from "./format.js";
import { caution, showForm, showPreviewed, textBox, withDoubt } from "./forms.js";
import { badge, choice, faint, labelled, link, table } from "./widgets.js";

/** @import { ACL, Entity, EntityName, Quota } from "./replies.js" */
/** @import { Column } from "./widgets.js" */

/** @param {string} [existing] the user, unless one is to be added */
export function setPassword(existing) {
  const name = textBox("name", { required: true, value: existing, readonly: Boolean(existing), autocomplete: "username" });
  /** @param {string} field */
  const secret = (field) => h("input", { name: field, type: "password", required: true, autocomplete: "new-password" });
  const [password, again] = [secret("password"), secret("again")];
  const fields = [existing && caution("The user's connections are closed, and its clients need the new password."), labelled("Name", name),
    h("div", { class: "pair" }, labelled("Password", password), labelled("Password again", again)),
    !isSecureContext && caution("This page does not use TLS, so the password crosses the network as it is.")];
  showForm(existing ? `Set the password of ${existing}` : "Add a user", existing ? "Set" : "Add", fields, async () => {
    if (password.value !== again.value) {
      throw new Error("The passwords differ.");
    }
    const user = existing ?? name.value.trim();
    await withDoubt(existing ? "The password may have been set." : "The user may have been added.",
      post("users", { name: user, password: password.value, exists: Boolean(existing) }));
    return { text: existing ? `Set the password of ${user}.` : `Added user ${user}.` };
  });
}

/** @param {string} name */
export function deleteUser(name) {
  const fields = [caution("Its connections are closed. Its ACLs and quotas stay, and apply to any later user of that name.")];
  showForm(`Delete user ${name}`, "Delete", fields, async () => {
    await withDoubt("The user may have been deleted.", post("user-deletion", { name }));
    return { text: `Deleted user ${name}.` };
  }, { destroys: true });
}

/** @type {Column<ACL>[]} */
export const aclColumns = [
  { title: "Principal", cell: (a) => visible(a.principal), style: "short whole" },
  { title: "Permission", cell: (a) => badge(a.permission, a.permission === "deny" ? "bad" : "good") },
  { title: "Operation", cell: (a) => a.operation },
  { title: "Resource", cell: (a) => a.resource },
  { title: "Name", cell: (a) => h("span", {}, visible(a.name), a.pattern === "prefixed" && faint(" (prefix)")), style: "wide whole" },
  { title: "Host", cell: (a) => visible(a.host), style: "mono" },
];

/** @param {ACL[]} acls */
const aclTable = (acls) => table("ACLs", aclColumns, acls, (a) => a.operation);

export async function addACLs() {
  const { operations } = await get("acls", {});
  const principal = textBox("principal", { required: true, placeholder: "User:alice" });
  const permission = choice({ allow: "Allow", deny: "Deny, whatever else allows" }, "permission");
  const resource = choice(Object.fromEntries(Object.keys(operations).map((kind) => [kind, kind])), "resource", "topic");
  const name = textBox("name", { required: true, placeholder: "* for all" });
  const pattern = choice({ literal: "The whole name", prefixed: "A prefix" }, "pattern");
  const host = textBox("host", { required: true, value: "*" });
  const boxes = h("fieldset", { class: "checks" });
  const showResource = () => {
    name.disabled = pattern.disabled = resource.value === "cluster";
    boxes.replaceChildren(h("legend", {}, "Operations"), ...(operations[resource.value] ?? []).map((value) =>
      h("label", {}, h("input", { type: "checkbox", value }), value)));
  };
  resource.addEventListener("change", showResource);
  showResource();
  const fields = [h("div", { class: "pair" }, labelled("Principal", principal), labelled("Permission", permission),
    labelled("Resource", resource), labelled("From an IP address or CIDR block", host),
    labelled("Name", name), labelled("Match", pattern)), boxes];
  showPreviewed("Add ACLs", "Add", fields, async () => {
    const named = name.disabled ? { name: "kafka-cluster", pattern: "literal" } : { name: name.value.trim(), pattern: pattern.value };
    const acls = [...boxes.querySelectorAll("input")].filter((box) => box.checked).map((box) => ({
      principal: principal.value.trim(), permission: permission.value, operation: box.value, resource: resource.value,
      host: host.value.trim(), ...named,
    }));
    await post("acls", { acls, validateOnly: true });
    const grantsAll = acls.some((a) => a.permission === "allow" && a.resource === "cluster" && ["all", "alter"].includes(a.operation));
    return {
      shown: [aclTable(acls), grantsAll && caution("Whoever may alter the cluster can grant themselves everything else.")],
      apply: async () => {
        await withDoubt("The ACLs may have been added. It is safe to press Add again.", post("acls", { acls, validateOnly: false }));
        return { text: `Added the ACLs for ${acls[0]?.principal}.`, href: link("security", { tab: "acls", q: acls[0]?.principal }) };
      },
    };
  }, "large");
}

/** @param {ACL} acl */
export function removeACL(acl) {
  const effect = acl.permission === "deny" ? "What it denies is allowed at once, if another ACL allows it." :
    "Clients that rely on it are refused at once.";
  showForm("Remove an ACL", "Remove", [aclTable([acl]), caution(effect)], async () => {
    await withDoubt("The ACL may have been removed.", post("acl-deletion", acl));
    return { text: `Removed the ACL of ${acl.principal}.` };
  }, { style: "large", destroys: true });
}

/** @type {{ key: string, title: string, hint: string, show: (rate: number) => string }[]} */
export const rateKinds = [
  { key: "producer_byte_rate", title: "Produce", hint: "per second, such as 10MiB", show: (n) => `${size(n)}/s` },
  { key: "consumer_byte_rate", title: "Fetch", hint: "per second, such as 10MiB", show: (n) => `${size(n)}/s` },
  { key: "request_percentage", title: "Request time", hint: "percent of one core", show: (n) => `${n}%` },
  { key: "controller_mutation_rate", title: "Mutations", hint: "partitions per second", show: (n) => `${n}/s` },
  { key: "connection_creation_rate", title: "Connections", hint: "per second, for an IP address", show: (n) => `${n}/s` },
];

/** @type {[part: keyof Entity, noun: string][]} */
const entityParts = [["user", "user"], ["client", "client id"], ["ip", "IP address"]];

/** @param {Entity} entity */
export function describeEntity(entity) {
  return entityParts.flatMap(([part, noun]) => {
    const named = entity[part];
    return named ? [named.default ? `the default ${noun}` : `${noun} "${visible(named.name ?? "")}"`] : [];
  }).join(" with ");
}

/** Fields that say whom a quota is for. */
function entityFields() {
  const parts = entityParts.map(([part, noun]) => {
    const how = choice({ "": "Not part of it", named: "One by name", default: "The default" }, `${part}-kind`, part === "user" ? "named" : "");
    const name = textBox(part, { required: true, disabled: !how.value });
    how.addEventListener("change", () => (name.disabled = how.value !== "named"));
    /** @returns {EntityName | undefined} */
    const read = () => ({ named: { name: name.value.trim() }, default: { default: true } })[how.value];
    return { part, read, element: h("div", { class: "pair" }, labelled(`Which ${noun}`, how), labelled(`The ${noun}`, name)) };
  });
  /** @returns {Entity} */
  const read = () => Object.fromEntries(parts.map((p) => [p.part, p.read()]));
  return { elements: parts.map((p) => p.element), read };
}

/** @param {Quota} [existing] */
export function setQuota(existing) {
  const { rates: had, ...entity } = existing ?? { rates: /** @type {Quota["rates"]} */ ({}) };
  const whose = existing ? { elements: [], read: () => entity } : entityFields();
  const boxes = rateKinds.map((kind) => ({ ...kind, box: textBox(kind.key, { value: had[kind.key] }) }));
  const fields = [...whose.elements, h("div", { class: "pair" }, ...boxes.map(({ title, hint, box }) => labelled(`${title}, ${hint}`, box))),
    faint(`A quota applies to each node separately. ${existing ? "Empty a box to remove that limit." : "An empty box changes nothing."}`)];
  showPreviewed(existing ? `Change the quota of ${describeEntity(existing)}` : "Set a quota", "Set", fields, async () => {
    const edited = boxes.filter(({ box }) => box.value.trim() !== box.defaultValue);
    if (edited.length === 0) {
      throw new Error("No rate has been changed.");
    }
    const change = { ...whose.read(), rates: Object.fromEntries(edited.map(({ key, box }) => [key, box.value.trim()])) };
    const read = await post("quotas", { ...change, validateOnly: true });
    const limits = edited.map(({ key, title, show }) => `${title}: ${read.rates[key] ? show(read.rates[key]) : "removed"}.`);
    return {
      shown: [caution(`For ${describeEntity(read)}. ${limits.join(" ")}`)],
      apply: async () => {
        await withDoubt("The quota may have been changed. It is safe to press Set again.", post("quotas", { ...change, validateOnly: false }));
        return { text: `Changed the quota of ${describeEntity(read)}.` };
      },
    };
  });
}
