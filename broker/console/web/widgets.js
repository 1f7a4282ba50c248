// The parts that every page is made of.

import { isDenial, query } from "./api.js";
import { h, update } from "./dom.js";
import { count, readableSetting, size, time, visible } from "./format.js";

/** @import { Parameters } from "./api.js" */
/** @import { Child } from "./dom.js" */
/** @import { Page, Setting } from "./replies.js" */
/** @typedef {"good" | "warn" | "bad" | "faint"} Tone */

/**
 * What a page is opened with. The signal ends when it is left.
 * @typedef {{ main: HTMLElement, path: string, parameters: Record<string, string>, signal: AbortSignal }} Visit
 */

/**
 * @template Row
 * @typedef {{ title: string, cell: (row: Row) => Child, style?: string, sort?: { href: string, order?: string } }} Column
 */

/**
 * @param {string} path
 * @param {Parameters} [parameters]
 */
export const link = (path, parameters = {}) => `#/${path}${query(parameters)}`;

/**
 * A link to the same page with some parameters changed.
 * @param {Visit} visit
 * @param {Parameters} changes
 */
export const relink = (visit, changes) => link(visit.path, { ...visit.parameters, ...changes });

/**
 * Makes a column's title a link that sorts by it. The unnamed order is the usual, ascending one.
 * The link of the current order reverses it.
 * @param {Visit} visit
 * @param {string} sort
 */
export function sortable(visit, sort) {
  const [current, reversed] = [(visit.parameters.sort ?? "") === sort, Boolean(visit.parameters.reverse)];
  const order = (sort === "") === reversed ? "descending" : "ascending";
  return { href: relink(visit, { sort, reverse: current && !reversed ? 1 : "", page: "" }), order: current ? order : undefined };
}

/**
 * @param {string} title
 * @param {...Child} rest
 */
export function heading(title, ...rest) {
  document.title = `${visible(title)} · Millrace`;
  return h("div", { class: "heading" }, h("h1", {}, visible(title)), ...rest);
}

/**
 * @param {string} text
 * @param {Tone} tone
 */
export const badge = (text, tone) => h("span", { class: `badge ${tone}` }, text);

/** @param {...Child} children */
export const row = (...children) => h("span", { class: "row" }, ...children);

/** @param {string} text */
export const faint = (text) => h("span", { class: "faint" }, text);

/**
 * A size, with the exact number as its tooltip.
 * @param {number} n
 */
export const bytes = (n) => h("span", { title: n >= 0 && `${count(n)} bytes` }, size(n));

/**
 * A setting's value as it is stored, and beside it what that comes to.
 * @param {Setting} setting
 */
export function settingValue({ name, value }) {
  const readable = readableSetting(name, value ?? "");
  return h("span", {}, visible(value ?? ""), readable && faint(` (${readable})`));
}

/**
 * @param {number} share from 0 to 1
 * @param {Tone} [tone]
 */
export function bar(share, tone) {
  const fill = h("span");
  fill.style.width = `${Math.round(100 * share)}%`;
  return h("span", { class: `bar ${tone ?? ""}`, "aria-hidden": "true" }, fill);
}

/** @param {{ bytes: number, cached: number }} usage */
export function cacheShare({ bytes: stored, cached }) {
  if (stored <= 0 || cached < 0) {
    return faint("–");
  }
  return row(bar(cached / stored), h("span", { class: "share", title: size(cached) }, `${Math.round((100 * cached) / stored)}%`));
}

/** @param {[name: string, value: Child, tone?: Tone][]} figures */
export function tiles(figures) {
  return h("dl", { class: "tiles" }, ...figures.map(([name, value, tone]) =>
    h("div", { class: "card" }, h("dt", {}, name), h("dd", { class: tone }, value))));
}

/**
 * @template Row
 * @param {string} name
 * @param {Column<Row>[]} columns
 * @param {Row[]} rows
 * @param {(row: Row) => string} key
 * @param {string} [whenEmpty]
 */
export function table(name, columns, rows, key, whenEmpty) {
  if (rows.length === 0) {
    return h("p", { class: "empty" }, whenEmpty);
  }
  const titles = columns.map(({ title, style, sort }) =>
    h("th", { scope: "col", class: style, "aria-sort": sort?.order },
      sort ? h("a", { id: `sort ${title}`.replaceAll(" ", "-"), href: sort.href, "data-same-list": true }, title) : title),
  );
  const lines = rows.map((r) => h("tr", { "data-key": key(r) },
    ...columns.map((c) => h("td", { class: c.style, "data-title": c.title }, c.cell(r))))); // a narrow screen shows it in each cell
  return h("div", { class: "scroll" }, h("table", { "aria-label": name }, h("thead", {}, h("tr", {}, ...titles)), h("tbody", {}, ...lines)));
}

/**
 * @param {Visit} visit
 * @param {Page<unknown>} list
 */
export function pager(visit, list) {
  const first = list.page * list.size;
  const last = first + list.rows.length;
  /** @type {(text: string, page: number, open: boolean) => Child} */
  const step = (text, page, open) =>
    h("a", { id: `page-${text}`, class: "button", href: relink(visit, { page: open ? page : list.page }),
      "aria-disabled": String(!open), "data-same-list": true }, text);
  const steps = h("span", { class: "actions" }, step("Previous", list.page - 1, first > 0), step("Next", list.page + 1, last < list.total));
  return list.total > list.size && h("div", { class: "foot" }, `${count(first + 1)}–${count(last)} of ${count(list.total)}`, steps);
}

/** @param {unknown} error */
export const messageOf = (error) => (error instanceof Error ? error.message : String(error));

/** @typedef {ReturnType<typeof notices>} Notices */

/**
 * A place for what has gone wrong, which screen readers announce.
 * @param {string} [right] the one that the page needs, to name to a user who lacks it
 */
export function notices(right) {
  const element = h("div", { class: "notices", role: "alert" });
  /** @type {(style: string, lines: string[]) => void} */
  const show = (style, lines) => update(element, ...lines.map((line) => h("p", { class: `notice ${style}` }, visible(line))));
  /** @type {number | undefined} */
  let repliedMillis;
  /** @param {unknown} error why there is nothing to show. A right that the user was never given is no fault. */
  const missing = (error) => {
    const needs = right ? `It needs the right to ${right}, which an administrator can grant.` : messageOf(error);
    show(isDenial(error) ? "faint" : "bad", [isDenial(error) ? `You may not see this. ${needs}` : messageOf(error)]);
  };
  return {
    element,
    missing,
    /** @param {string[] | null} warnings those of the reply that is now shown */
    warn: (warnings) => {
      repliedMillis = Date.now();
      show("warn", warnings ?? []);
    },
    /** @param {unknown} error */
    fail: (error) => show("bad", [messageOf(error)]),
    /** @param {unknown} error why the last reply is still shown, which the style sheet then greys out */
    outdated: (error) => {
      const age = repliedMillis === undefined ? [] : [`What is shown is old: it was read at ${time(repliedMillis).replace(/\.\d+/, "")}.`];
      if (repliedMillis === undefined && isDenial(error)) {
        missing(error);
      } else {
        show("bad outdated", [messageOf(error), ...age]);
      }
    },
  };
}

/**
 * A box that narrows a list as one types. It keeps the text in the address, and calls changed.
 * @param {Visit} visit
 * @param {string} name
 * @param {() => void} changed
 */
export function searchBox(visit, name, changed) {
  const box = h("input", { id: "search", type: "search", placeholder: name, "aria-label": name, "aria-keyshortcuts": "/",
    value: visit.parameters.q });
  box.addEventListener("input", () => {
    Object.assign(visit.parameters, { q: box.value, page: "" });
    history.replaceState(null, "", relink(visit, {}));
    // The links that sort and page may be followed before the reply has redrawn them.
    for (const a of visit.main.querySelectorAll("a[data-same-list]")) {
      const linked = new URLSearchParams(a.getAttribute("href")?.split("?")[1]);
      a.setAttribute("href", link(visit.path, { ...Object.fromEntries(linked), q: box.value }));
    }
    changed();
  });
  return box;
}

/**
 * Returns a function that ends the work that it last started, and starts it again.
 * @param {AbortSignal} signal
 * @param {(signal: AbortSignal) => Promise<void>} work
 */
export function restartable(signal, work) {
  let current = new AbortController();
  return () => {
    current.abort();
    current = new AbortController();
    return work(AbortSignal.any([signal, current.signal]));
  };
}

/**
 * @param {string | Node} name
 * @param {HTMLElement} control
 */
export const labelled = (name, control) => h("label", {}, h("span", {}, name), control);

/**
 * A box for a whole number. One of type number would not do: it reads 1.000 as 1, and drops the comma of 1,5.
 * @param {import("./dom.js").Attributes} attributes
 */
export const digitsBox = (attributes) => h("input", { inputmode: "numeric", pattern: "[0-9]+", title: "Digits only, with no separators",
  autocomplete: "off", ...attributes });

/**
 * @param {Record<string, string>} options their texts, by value
 * @param {string} name
 * @param {string} [chosen]
 */
export function choice(options, name, chosen) {
  return h("select", { id: name, name }, ...Object.entries(options).map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text)));
}

/**
 * Shows a modal dialog, which Escape closes. It is removed from the document when it closes.
 * @param {string} name
 * @param {HTMLElement} content
 * @param {string} [style]
 */
export function modal(name, content, style) {
  const dialog = h("dialog", { "aria-label": name, class: style, close: () => dialog.remove() }, content);
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}
