// The lists of users, ACLs and quotas.

import { CallError, get } from "./api.js";
import { h, update } from "./dom.js";
import { visible } from "./format.js";
import { actionButton } from "./forms.js";
import { keepFresh, refusedPauseMillis } from "./refresh.js";
import { aclColumns, addACLs, deleteUser, describeEntity, rateKinds, removeACL, setPassword, setQuota } from "./security-actions.js";
import { session } from "./session.js";
import { faint, heading, link, notices, pager, restartable, row, searchBox, table } from "./widgets.js";

/** @import { Parameters } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { ACL, Page, Quota, User } from "./replies.js" */
/** @import { Column, Visit } from "./widgets.js" */

/**
 * @param {string} text
 * @param {string} subject tells screen readers the row
 * @param {() => void} click
 */
const rowButton = (text, subject, click) =>
  h("button", { type: "button", class: "link manages", "aria-label": `${text}: ${visible(subject)}`, click }, text);

/**
 * @param {string} [self] the principal who is signed in
 * @returns {Column<User>[]}
 */
const userColumns = (self) => [
  { title: "User", cell: (u) => visible(u.name), style: "wide whole" },
  { title: "Mechanisms", cell: (u) => u.mechanisms.join(", ") },
  { title: "", style: "buttons", cell: ({ name }) => (`User:${name}` === self ? faint("You") :
    row(rowButton("Set password", name, () => setPassword(name)), rowButton("Delete", name, () => deleteUser(name)))) },
];

/** @type {Column<ACL>[]} */
const removableACLColumns = [...aclColumns,
  { title: "", style: "buttons", cell: (a) => rowButton("Remove", `${a.principal} ${a.operation} ${a.name}`, () => removeACL(a)) }];

/** @type {Column<Quota>[]} */
const quotaColumns = [
  { title: "For", cell: describeEntity, style: "wide whole" },
  ...rateKinds.map(({ key, title, show }) =>
    ({ title, cell: (/** @type {Quota} */ q) => (q.rates[key] ? show(q.rates[key]) : ""), style: "number" })),
  { title: "", style: "buttons", cell: (q) => rowButton("Change", describeEntity(q), () => setQuota(q)) },
];

/** A row's buttons keep the row that they were made for, so all of it is its key. */
const keyOf = (/** @type {User | ACL | Quota} */ shown) => JSON.stringify(shown);

/**
 * @typedef {object} Tab
 * @property {string} tab
 * @property {string} title
 * @property {() => HTMLElement} button
 * @property {(parameters: Parameters, signal: AbortSignal, none: string) => Promise<[Page<unknown>, Child]>} read
 */

/** @type {Tab[]} */
const tabs = [
  { tab: "users", title: "Users", button: () => actionButton("add-user", "Add user", () => setPassword(), "primary"),
    read: async (parameters, signal, none) => {
      const users = await get("users", parameters, signal);
      return [users, table("Users", userColumns((await session)?.principal), users.rows, keyOf, none)];
    } },
  { tab: "acls", title: "ACLs", button: () => actionButton("add-acls", "Add ACLs", addACLs, "primary"),
    read: async (parameters, signal, none) => {
      const acls = await get("acls", parameters, signal);
      return [acls, table("ACLs", removableACLColumns, acls.rows, keyOf, none)];
    } },
  { tab: "quotas", title: "Quotas", button: () => actionButton("set-quota", "Set a quota", () => setQuota(), "primary"),
    read: async (parameters, signal, none) => {
      const quotas = await get("quotas", parameters, signal);
      return [quotas, table("Quotas", quotaColumns, quotas.rows, keyOf, none)];
    } },
];

/** @param {Visit} visit */
export async function securityPage(visit) {
  const usual = (await session)?.seesCluster === false ? "quotas" : "users";
  const current = tabs.find(({ tab }) => tab === (visit.parameters.tab ?? usual)) ?? tabs[0];
  if (!current || visit.signal.aborted) {
    return;
  }
  const [problems, list, button] = [notices(), h("section", { class: "card", hidden: true }), current.button()];
  const load = restartable(visit.signal, (signal) => keepFresh(signal, problems, async () => {
    const { q, page } = visit.parameters;
    const read = await current.read({ q, page }, signal, q ? "Nothing has that in its name." : "There are none.").catch((error) => {
      if (error instanceof CallError && (error.status === 400 || error.status === 403)) { // ACLs are off, or not for this user
        return error;
      }
      throw error;
    });
    problems.warn(null);
    [list.hidden, button.hidden] = [false, read instanceof CallError];
    if (read instanceof CallError) {
      update(list, h("p", { class: "empty" }, `Cannot list ${visible(read.message)}.`));
      return refusedPauseMillis;
    }
    return update(list, read[1], pager(visit, read[0]));
  }));
  const links = tabs.map((t) => h("a", { id: `tab-${t.title}`, href: link("security", { tab: t.tab }),
    "aria-current": t === current && "page" }, t.title));
  visit.main.append(heading("Security", h("div", { class: "actions" }, searchBox(visit, "Search", load), button)),
    h("nav", { "aria-label": "Security" }, ...links), problems.element, list);
  await load();
}
