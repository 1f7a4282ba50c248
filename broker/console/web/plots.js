// Live plots. Nodes only count; the rates are worked out here, from one reading to the next.

import { get, repeat } from "./api.js";
import { h, update } from "./dom.js";
import { duration, rate, throughput, zone } from "./format.js";

/** @import { Traffic } from "./replies.js" */
/** @typedef {"produced" | "fetched" | "requests" | "median" | "tail"} Figure */
/** @typedef {{ seconds: number } & Record<Figure, number | null>} Sample */
/** @typedef {{ title: string, lines: [Figure, string][], format: (n: number) => string, least: number, steps?: number[] }} Plot */

const stepMillis = 1000;
const shortestSeconds = 60;
const longestSeconds = 300;

/** @type {Plot[]} */
const plots = [
  { title: "Throughput", lines: [["produced", "In"], ["fetched", "Out"]], format: throughput, least: 1024,
    steps: Array.from({ length: 48 }, (_, i) => 2 ** i) },
  { title: "Requests", lines: [["requests", "All"]], format: rate, least: 4 },
  { title: "Produce latency", lines: [["median", "Median"], ["tail", "99th percentile"]], format: duration, least: 1e-4 },
];

/** @type {Sample[]} They outlast a visit to another page. */
const samples = [];

/**
 * Estimates a quantile as Prometheus does, by a straight line through its bucket.
 * @param {number} q
 * @param {number[]} counts
 * @param {number[]} bounds
 */
export function quantile(q, counts, bounds) {
  let rank = q * counts.reduce((sum, n) => sum + n, 0);
  for (const [i, n] of counts.entries()) {
    if (n > 0 && rank <= n) {
      const low = bounds[i - 1] ?? 0;
      return low + ((bounds[i] ?? low) - low) * (rank / n);
    }
    rank -= n;
  }
  return null;
}

/**
 * Adds up the nodes that were in both readings, and have not restarted between them.
 * @param {Traffic | undefined} before
 * @param {Traffic} after
 * @returns {Sample}
 */
export function sampleOf(before, after) {
  /** @type {Sample} */
  const sample = { seconds: Date.now() / 1000, produced: null, fetched: null, requests: null, median: null, tail: null };
  /** @type {number[]} */
  let latency = [];
  for (const [node, now] of Object.entries(after.nodes)) {
    const then = before?.nodes[node];
    if (then && now.millis > then.millis && now.requests >= then.requests) {
      for (const figure of /** @type {const} */ (["produced", "fetched", "requests"])) {
        sample[figure] = (sample[figure] ?? 0) + (1000 * (now[figure] - then[figure])) / (now.millis - then.millis);
      }
      latency = now.latency.map((n, i) => (latency[i] ?? 0) + n - (then.latency[i] ?? 0));
    }
  }
  return { ...sample, median: quantile(0.5, latency, after.bounds), tail: quantile(0.99, latency, after.bounds) };
}

/**
 * A canvas cannot use the style sheet's variables, so this reads what one comes to.
 * @param {HTMLElement} probe
 * @param {string} name
 */
function colour(probe, name) {
  probe.style.color = `var(--${name})`;
  return getComputedStyle(probe).color;
}

/**
 * Draws a plot in a new card, and returns the function that brings it up to date.
 * @param {typeof import("./uplot/uPlot.js").default} Chart
 * @param {Plot} plot
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 */
function draw(Chart, plot, parent, signal) {
  const [legend, area, probe] = [h("p", { class: "legend" }),
    h("div", { class: "plot", role: "img", "aria-label": `Plot of ${plot.title}` }), h("span")];
  const title = h("h2", {}, plot.title, h("span", { class: "zone faint" }, zone(Date.now())));
  parent.append(h("section", { class: "card" }, title, legend, area, probe));
  /** @param {number | null | undefined} index */
  const describe = (index) => {
    const sample = samples[index ?? samples.length - 1];
    update(legend, ...plot.lines.map(([figure, name]) => {
      const value = sample?.[figure] ?? null;
      return h("span", {}, h("i"), `${name} `, h("b", {}, value === null ? "–" : plot.format(value)));
    }));
  };
  const axis = { stroke: () => colour(probe, "faint"), font: "11px system-ui, sans-serif", ticks: { show: false } };
  const extent = () => ({ width: area.clientWidth, height: area.clientHeight });
  const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
  const chart = new Chart({
    ...extent(),
    padding: [8, 26, 0, 0],
    legend: { show: false },
    cursor: { y: false, drag: { x: false, y: false }, points: { show: false } },
    hooks: { setCursor: [(u) => describe(u.cursor.idx)] },
    scales: {
      x: { range: () => [Math.min(samples[0]?.seconds ?? Infinity, Date.now() / 1000 - shortestSeconds), Date.now() / 1000] },
      y: { range: (_u, _low, high) => [0, Math.max(1.1 * (high ?? 0), plot.least)] },
    },
    axes: [
      { ...axis, size: 30, space: 80, grid: { show: false }, values: (_u, ticks) => ticks.map((t) => clock.format(1000 * t)) },
      { ...axis, size: 76, space: 28, ...(plot.steps && { incrs: plot.steps }), grid: { stroke: () => colour(probe, "line"), width: 1 },
        values: (_u, ticks) => ticks.map(plot.format) },
    ],
    series: [{}, ...plot.lines.map((_, i) => {
      const stroke = () => colour(probe, i === 0 ? "accent" : "second");
      // A reading between two gaps has no line, so it gets a dot.
      const alone = () => samples.flatMap((_s, j) => (chart.data[i + 1]?.[j - 1] ?? chart.data[i + 1]?.[j + 1] ?? null) === null ? [j] : []);
      return { stroke, width: 1.75, fill: () => stroke().replace(")", ", 0.09)"),
        points: { show: false, size: 4, fill: stroke, filter: alone } };
    })],
  }, [[], ...plot.lines.map(() => [])], area);
  const resized = new ResizeObserver(() => chart.setSize(extent()));
  resized.observe(area);
  const repaint = () => chart.redraw(false, true);
  const themed = new MutationObserver(repaint);
  themed.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", repaint, { signal });
  signal.addEventListener("abort", () => {
    resized.disconnect();
    themed.disconnect();
    chart.destroy();
  });
  return () => {
    chart.setData([samples.map((s) => s.seconds), ...plot.lines.map(([figure]) => samples.map((s) => s[figure]))]);
    describe(chart.cursor.idx);
  };
}

/**
 * @param {HTMLElement} parent
 * @param {AbortSignal} signal
 */
export async function startPlots(parent, signal) {
  const { default: Chart } = await import("./uplot/uPlot.js"); // the rest of the page need not wait for it
  if (signal.aborted) {
    return;
  }
  const redraws = plots.map((plot) => draw(Chart, plot, parent, signal));
  const off = h("p", { class: "faint", hidden: true }, "No node counts requests, since metrics.requests.enable is false.");
  parent.after(off);
  /** @type {Traffic | undefined} */
  let last;
  /** @param {Traffic} traffic */
  const take = (traffic) => {
    const sample = sampleOf(last, traffic);
    const kept = samples.filter((s) => s.seconds > sample.seconds - longestSeconds && s.seconds < sample.seconds);
    samples.splice(0, samples.length, ...kept, sample);
    last = traffic;
    redraws.forEach((redraw) => redraw());
  };
  const step = async () => {
    const traffic = await get("traffic", {}, signal);
    off.hidden = Object.keys(traffic.nodes).length > 0;
    take(traffic);
  };
  await repeat(signal, stepMillis, step, () => take({ nodes: {}, bounds: [] })); // a gap; the page says why
}
