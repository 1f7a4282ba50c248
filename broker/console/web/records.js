// The record browser. The address says what it shows: the form's answers, and a page's cursor or tail=1.

import { CallError, repeat } from "./api.js";
import { preview } from "./bytes.js";
import { h, update } from "./dom.js";
import { count, time } from "./format.js";
import { showRecord } from "./record.js";
import { watched } from "./refresh.js";
import { Search } from "./search.js";
import { seekForm } from "./seek.js";
import { Tail } from "./tail.js";
import { bytes, link, notices, relink, table } from "./widgets.js";

/** @import { Entries, Entry } from "./replies.js" */
/** @import { Gap } from "./tail.js" */
/** @import { Column, Visit } from "./widgets.js" */

const tailMillis = 500;
/** The parameters that say where in the records the view is, all cleared. */
const nowhere = { before: "", after: "", tail: "" };

/** @type {Column<Entry>[]} */
const columns = [
  { title: "Time", cell: (r) => time(r.timestamp), style: "faint" },
  { title: "Partition", cell: (r) => String(r.partition), style: "number" },
  { title: "Offset", cell: (r) => h("button", { type: "button", class: "link", "aria-haspopup": "dialog" }, String(r.offset)),
    style: "number" },
  { title: "Key", cell: (r) => preview(r.key), style: "mono short" },
  { title: "Value", cell: (r) => preview(r.value), style: "mono wide" },
  { title: "Size", cell: (r) => bytes((r.key?.size ?? 0) + (r.value?.size ?? 0)), style: "number faint" },
];

/** @param {Entry} r */
const keyOf = (r) => `${r.partition} ${r.offset}`;

/**
 * @param {string} id
 * @param {string} text
 * @param {() => void} click
 */
const button = (id, text, click) => h("button", { id, type: "button", click }, text);

class RecordBrowser {
  /** @type {Search | Tail | undefined} */
  #source;
  /** @type {Entries | undefined} those of an earlier source, until this one has some */
  #shown;
  #reading = new AbortController();

  #problems = notices("read this topic");
  #rows = h("div", { click: (event) => this.#openRecord(event) });
  #status = h("span", { role: "status" });
  #progress = h("progress", { "aria-label": "Searched", hidden: true });
  #stop = button("stop", "Stop", () => this.#interrupt("Continue the search"));
  #retry = button("retry", "", () => this.#read());
  #older = button("older", "Older", () => this.#turn(this.#older, "before"));
  #newer = button("newer", "Newer", () => this.#turn(this.#newer, "after"));
  #tail = h("button", { id: "tail", type: "button", class: "actions", click: () => this.#toggleTail() }, "Tail live");

  /**
   * @param {Visit} visit
   * @param {string} topic
   */
  constructor(visit, topic) {
    this.visit = visit;
    this.topic = topic;
    this.seek = seekForm(visit.parameters, () => this.#ask(this.#live));
    this.seek.form.append(this.#tail);
    const steps = h("span", { class: "actions" }, this.#stop, this.#retry, this.#older, this.#newer);
    visit.main.append(this.seek.form, this.#problems.element,
      h("section", { class: "card records" }, h("div", { class: "foot" }, this.#status, this.#progress, steps), this.#rows));
  }

  get #live() {
    return Boolean(this.visit.parameters.tail);
  }

  /** Shows what the address asks for. */
  load() {
    this.#source = new (this.#live ? Tail : Search)(this.topic, this.visit.parameters);
    return this.#read();
  }

  /**
   * @param {"pushState" | "replaceState"} how
   * @param {Record<string, string>} changes
   */
  #move(how, changes) {
    const [from, to] = [link(this.visit.path, this.visit.parameters), relink(this.visit, { ...nowhere, ...changes })];
    history[to === from ? "replaceState" : how](null, "", to);
    this.visit.parameters = Object.fromEntries(new URLSearchParams(to.slice(to.indexOf("?"))));
  }

  /** Ties the address to the newest records that are shown, so that Back or a reload does not show later ones. */
  #pin() {
    const { from = "newest", before, after } = this.visit.parameters;
    if (this.#live || (from === "newest" && !before && !after)) {
      this.#move("replaceState", { before: this.#source?.entries?.after ?? "" });
    }
  }

  /** @param {boolean} live whether to tail, if the form starts from the newest record */
  #ask(live) {
    const answers = this.seek.answers();
    this.#move("pushState", { ...answers, tail: live && answers.from === "newest" ? "1" : "" });
    this.#shown = undefined; // its cursors may be of other partitions
    update(this.#rows);
    this.load();
  }

  /**
   * @param {HTMLElement} pressed
   * @param {"before" | "after"} edge
   */
  #turn(pressed, edge) {
    if (this.#shown && pressed.ariaDisabled === "false") {
      this.#pin();
      this.#move("pushState", { [edge]: this.#shown[edge] });
      scrollTo(0, 0);
      this.load();
    }
  }

  #toggleTail() {
    if (this.#live) {
      this.#stopTail("Paused");
      return;
    }
    this.seek.chooseNewest();
    if (!this.seek.form.reportValidity()) {
      return;
    }
    const { parameters } = this.visit;
    const unchanged = Object.entries(this.seek.answers()).every(([name, value]) => value === (parameters[name] ?? ""));
    if (this.#source instanceof Tail && unchanged) {
      this.#move("replaceState", { tail: "1" });
      this.#read();
    } else {
      this.#ask(true);
    }
  }

  /** Reads from the source, from where it last got to. */
  #read() {
    this.#reading.abort();
    this.#reading = new AbortController();
    const [source, signal] = [this.#source, AbortSignal.any([this.visit.signal, this.#reading.signal])];
    return source instanceof Tail ? this.#follow(source, signal) : source && this.#search(source, signal);
  }

  /**
   * @param {Search} search
   * @param {AbortSignal} signal
   */
  async #search(search, signal) {
    try {
      while (!search.done) {
        this.#report(search.summary, { searching: Boolean(search.filter.key) });
        const searched = search.entries?.searched;
        if (searched === undefined) {
          this.#progress.removeAttribute("value");
        } else {
          this.#progress.value = searched / (searched + search.left);
        }
        const entries = await search.advance(signal);
        const missing = entries.indexed && search.filter.match !== "part" ? "No record has that key" : "No key contains that";
        this.#show(entries, search.filter.key ? `${missing} ${search.done ? "here" : "so far"}.` : "There are no records here.");
      }
      this.#report(search.summary);
    } catch (error) {
      if (!signal.aborted) {
        (this.#shown ? this.#problems.outdated : this.#problems.missing)(error);
        this.#interrupt("Try again");
      }
    }
  }

  /** @param {string} retry what the button that goes on says */
  #interrupt(retry) {
    const focused = document.activeElement === this.#stop;
    this.#reading.abort();
    this.#report(this.#source instanceof Search && this.#source.entries ? `Stopped. ${this.#source.summary}` : "Stopped", { retry });
    if (focused) {
      this.#retry.focus();
    }
  }

  /**
   * @param {Tail} tail
   * @param {AbortSignal} signal
   */
  #follow(tail, signal) {
    /** @param {unknown} error why the tail is not live */
    const waiting = (error) => {
      this.#problems.outdated(error);
      this.#reportTail("Waiting");
    };
    const poll = async () => {
      const entries = await tail.advance(signal);
      this.#show(entries, "Waiting for records.", tail.gaps);
      this.#reportTail(entries.newer > 0 ? "Catching up" : "Live");
      return entries.newer > 0 ? 0 : tailMillis;
    };
    this.#reportTail("Starting");
    return repeat(signal, tailMillis, () => watched(poll(), waiting), (error) => {
      waiting(error);
      // Status 503 is for what passes by itself, such as an election.
      if (!(error instanceof CallError && error.status === 503)) {
        this.#stopTail("Stopped");
      }
    });
  }

  /** @param {string} state */
  #stopTail(state) {
    this.#reading.abort();
    this.#pin();
    this.#reportTail(state);
  }

  /** @param {string} state */
  #reportTail(state) {
    const losses = this.#source instanceof Tail && this.#source.losses;
    this.#report(h("span", {}, state, losses && ". ", losses && h("span", { class: "warn" }, losses)));
  }

  /**
   * Updates the status and the buttons.
   * @param {Node | string} summary
   * @param {{ searching?: boolean, retry?: string }} [offers]
   */
  #report(summary, { searching = false, retry = "" } = {}) {
    update(this.#status, summary);
    update(this.#retry, retry);
    this.#retry.hidden = retry === "";
    this.#progress.hidden = this.#stop.hidden = !searching;
    this.#tail.ariaPressed = String(this.#live);
    const { older = 0, newer = 0, unread = 0 } = this.#shown ?? {}; // a partition that is unread may have records either way
    const paused = this.#source instanceof Tail && this.#shown !== undefined;
    this.#older.ariaDisabled = String(older + unread === 0);
    this.#newer.ariaDisabled = String(this.#live || (newer + unread === 0 && !paused));
  }

  /**
   * @param {Entries} entries
   * @param {string} whenEmpty
   * @param {Gap[]} [gaps]
   */
  #show(entries, whenEmpty, gaps = []) {
    const { from = "newest" } = this.visit.parameters;
    this.#shown = entries;
    this.seek.offerChoices(entries);
    this.#problems.warn([...(entries.jumps ?? []), ...(entries.warnings ?? [])]);
    const records = this.#live || from === "newest" ? entries.records.toReversed() : entries.records;
    const list = table("Records", columns, records, keyOf, whenEmpty);
    for (const { offsets, cursor, next } of gaps) {
      const show = h("a", { href: relink(this.visit, { ...nowhere, before: cursor }) }, "Show them");
      list.querySelector(`[data-key="${keyOf(next)}"]`)?.after(h("tr", { class: "gap warn", "data-key": cursor },
        h("td", { colspan: columns.length }, `Offsets passed over here: ${count(offsets)}. `, show)));
    }
    update(this.#rows, list);
  }

  /** @param {Event} event */
  #openRecord({ target }) {
    const line = target instanceof Element ? target.closest("tr") : null;
    const record = this.#shown?.records.find((r) => keyOf(r) === line?.dataset.key);
    if (record && (target instanceof HTMLButtonElement || getSelection()?.isCollapsed)) {
      showRecord(this.topic, record, this.visit.parameters.schemas);
    }
  }
}

/**
 * @param {Visit} visit
 * @param {string} topic
 */
export async function recordsTab(visit, topic) {
  await new RecordBrowser(visit, topic).load();
}
