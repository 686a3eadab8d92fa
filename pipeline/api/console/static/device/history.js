// The chart of a device's history, with its controls.

import { reaching } from "../api.js";
import { action, keepFresh } from "../connection.js";
import { button, empty, fill, h, panel, problemLine, write } from "../dom.js";
import { count, DAY, duration, HOUR, MINUTE, moment, SECOND } from "../format.js";
import { binSize, columns } from "./series.js";
import { trace } from "./trace.js";
import { SPANS } from "./view.js";

const MOST_ROWS = 10_000;
const PIXELS_A_BIN = 4;
const LEVELS = { raw: "Raw readings", minute: "Minute rollups", hour: "Hour rollups", day: "Day rollups" };
const BUCKET_MS = { raw: 0, minute: MINUTE, hour: HOUR, day: DAY };
const FEW_BUCKETS = 20;
const STEPS = [
  ["←", "Earlier", -0.5, -0.5],
  ["−", "Zoom out", -0.5, 0.5],
  ["+", "Zoom in", 0.25, -0.25],
  ["→", "Later", 0.5, 0.5],
];

/** The API's answer, and the range that it covers. */
async function read(device, key, range, signal) {
  const ask = async (resolution, covered = range) => ({
    ...(await device.call("/history", { query: { ...covered, key, resolution, limit: MOST_ROWS }, signal })),
    range: covered,
  });
  const spanMs = range.to - range.from;
  let answer = await ask("auto");
  // Where raw readings are too many to fetch, the finest rollup that still has them stands in.
  const crowded = Boolean(answer.next) && answer.resolution === "raw" && spanMs >= 5 * MINUTE;
  if (crowded) answer = await ask("minute");
  if (crowded && !answer.rows.length) answer = await ask("hour");
  // The API leaves out a bucket that starts before the range. Among few, it would be missed.
  const bucketMs = BUCKET_MS[answer.resolution];
  if (spanMs < FEW_BUCKETS * bucketMs) {
    answer = await ask(answer.resolution, { ...range, from: range.from - (range.from % bucketMs) });
  }
  return { ...answer, crowded };
}

function remark({ rows, next, crowded, range: { from, to } }) {
  const range = `${moment(from)} to ${moment(to)}`;
  if (next) return `${range}. Only the first ${count(rows.length)} rows are drawn: zoom in for the rest.`;
  return crowded ? `${range}. Zoom in for raw readings.` : range;
}

async function download(device, view, range) {
  const query = { ...range, key: view.keys };
  const response = await device.request("/history", { query, accept: "text/csv" });
  const href = URL.createObjectURL(await reaching(response.blob()));
  const name = `${view.device.replace(/^\.+/, "_")}-${response.headers.get("Tidemark-Resolution")}.csv`;
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), MINUTE);
}

export function historyPanel(device, view, leaving) {
  const traces = new Map();
  let drawnRange = null;
  const [charts, level, note, problem] = [h("div.stack.traces"), h("span.level"), h("span"), problemLine()];
  const [failure, elsewhere] = [
    problemLine(),
    button("Go to the last reading", () => view.showNewest(), { hidden: true }),
  ];
  const spans = [...SPANS.keys()].map((span) => button(span, () => view.follow(span)));
  const steps = STEPS.map(([sign, title, ...shares]) =>
    button(sign, () => view.shift(...shares), { title, "aria-label": title }),
  );
  const csv = button(
    "Download CSV",
    action(failure, () => download(device, view, (view.fixed && drawnRange) || view.range)),
    {
      title: "The charted keys, over the range shown",
    },
  );
  charts.addEventListener("dblclick", () => view.follow(view.span));

  function arrange() {
    for (const each of spans) each.ariaPressed = String(!view.fixed && each.textContent === view.span);
    for (const [key, each] of traces) {
      if (view.slots.get(key) === each.slot) continue;
      each.remove();
      traces.delete(key);
    }
    for (const [key, slot] of view.slots) {
      if (!traces.has(key)) traces.set(key, { slot, ...trace(key, slot, (from, to) => view.show(from, to)) });
    }
    const figures = view.keys.map((key) => traces.get(key).element);
    fill(charts, figures.length ? figures : empty("Choose a number’s card to chart it."));
  }

  arrange();
  const reload = keepFresh(leaving, problem, async (signal) => {
    const { range, keys } = view;
    if (!keys.length) {
      [level, note].forEach((each) => write(each, ""));
      return MINUTE;
    }
    const answer = await read(device, keys, range, signal);
    const spanMs = range.to - range.from;
    const binMs = binSize(spanMs, Math.max(charts.clientWidth, 300) / PIXELS_A_BIN);
    for (const key of keys) traces.get(key).draw(columns(answer, key, binMs), answer.range);
    drawnRange = answer.range;
    write(level, LEVELS[answer.resolution]);
    level.title = `Each point shows the average, minimum and maximum of up to ${duration(binMs)}, or of one rollup.`;
    write(note, remark(answer));
    elsewhere.hidden = answer.rows.length > 0 || !view.newest || (range.from <= view.newest && view.newest < range.to);
    // A chart that is cheap to read follows closely. Any other moves by about a point at a time.
    if (view.fixed) return MINUTE;
    return answer.rows.length < 100 && !answer.crowded ? 2 * SECOND : Math.min(Math.max(binMs, 2 * SECOND), MINUTE);
  });

  view.addEventListener("change", () => {
    drawnRange = null;
    arrange();
    reload();
  });
  leaving.addEventListener("abort", () => traces.forEach((each) => each.remove()));

  const tools = [
    h("div.segments", { role: "group", "aria-label": "Time span" }, spans),
    h("div.segments.steps", { role: "group", "aria-label": "Zoom and move" }, steps),
    csv,
  ];
  const footer = h("div.tools.apart", {}, h("p.note", {}, level, note), elsewhere);
  const element = panel("History", h("div.tools", {}, tools), problem, failure, charts, footer);
  element.classList.add("history");
  return element;
}
