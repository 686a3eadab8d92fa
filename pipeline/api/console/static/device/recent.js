// A device's recent events, newest first, for the charted keys or for any one key.

import { keepFresh } from "../connection.js";
import { empty, fill, h, panel, problemLine, refill, table } from "../dom.js";
import { clock, moment, SECOND, valueText } from "../format.js";

/** One row for each timestamp. Corrections share theirs, so each takes a further row. */
function rowsOf(windows, keys) {
  const byTime = new Map();
  keys.forEach((key, column) => {
    for (const { ts, value } of Object.hasOwn(windows, key) ? windows[key] : []) {
      if (!byTime.has(ts)) byTime.set(ts, []);
      const rows = byTime.get(ts);
      if (!rows.some((row) => row[column] === "")) rows.unshift(keys.map(() => ""));
      rows.findLast((row) => row[column] === "")[column] = valueText(value);
    }
  });
  const newestFirst = [...byTime].sort(([a], [b]) => b - a);
  return newestFirst.flatMap(([ts, rows]) => rows.map((row) => [h("time", { title: moment(ts) }, clock(ts)), ...row]));
}

/** `known` maps the device's keys to anything, and grows. */
export function recentPanel(device, view, known, leaving) {
  const problem = problemLine();
  const events = h("div.scrolling", { tabindex: 0, role: "group", "aria-label": "Events" });
  const choice = h("select", { "aria-label": "Keys of recent events", onchange: () => reload() });

  const reload = keepFresh(leaving, problem, async (signal) => {
    if (choice.length !== known.size + 1) {
      const option = (label, value) => h("option", { value, selected: value === choice.value }, label);
      fill(
        choice,
        option("Charted keys", ""),
        [...known.keys()].sort().map((key) => option(key, key)),
      );
    }
    const keys = choice.value ? [choice.value] : view.keys.length ? view.keys : [...known.keys()].slice(0, 3);
    const rows = keys.length
      ? rowsOf(await device.call("/recent", { query: { key: keys }, exact: true, signal }), keys)
      : [];
    const columns = [["Time", "tight muted"], ...keys.map((key) => [key, "end"])];
    refill(events, rows.length ? table(columns, rows) : empty("No recent events. Older readings are in the history."));
    return 2 * SECOND;
  });

  view.addEventListener("change", reload);
  return panel("Recent events", choice, problem, events);
}
