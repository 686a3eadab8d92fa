// uPlot, in the console's colours and at its container's width.

import { h } from "./dom.js";
import { DAY, MINUTE, SECOND, YEAR } from "./format.js";

const dark = matchMedia("(prefers-color-scheme: dark)");

// Rows are [least step in ms, label, then what is added at a new year, month, day, hour, minute, second; 1].
const TIME_LABELS = [
  [YEAR, "{YYYY}", null, null, null, null, null, null, 1],
  [28 * DAY, "{MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [DAY, "{D} {MMM}", "\n{YYYY}", null, null, null, null, null, 1],
  [MINUTE, "{HH}:{mm}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [SECOND, "{HH}:{mm}:{ss}", "\n{D} {MMM}", null, "\n{D} {MMM}", null, null, null, 1],
  [1, "{ss}.{fff}", "\n{HH}:{mm}", null, "\n{HH}:{mm}", null, "\n{HH}:{mm}", null, 1],
];

/** For uPlot, which calls it at each drawing, so that a change of theme is followed. */
export function colour(name, opacity = "") {
  return (chart) => getComputedStyle(chart.root).getPropertyValue(name).trim() + opacity;
}

function axis(options) {
  const grid = { stroke: colour("--grid"), width: 1 };
  return { stroke: colour("--muted"), font: "11px system-ui, sans-serif", grid, ticks: { show: false }, ...options };
}

/** `options` are uPlot's, with `x` and `y` for the axes. Call `remove` when it leaves the page. */
export function plot({ x, y, ...options }) {
  const element = h("div.plot", { role: "img" });
  const axes = [axis({ values: TIME_LABELS, space: 70, size: 36, ...x }), axis({ size: 52, space: 28, ...y })];
  const chart = new uPlot(
    { width: 600, ms: 1, legend: { show: false }, padding: [8, 16, 0, 0], axes, ...options },
    options.series.map(() => []),
    element,
  );
  const resizing = new ResizeObserver(() => {
    if (element.clientWidth) chart.setSize({ width: element.clientWidth, height: options.height });
  });
  const repaint = () => chart.redraw();
  resizing.observe(element);
  dark.addEventListener("change", repaint);
  return {
    element,
    chart,
    remove() {
      resizing.disconnect();
      dark.removeEventListener("change", repaint);
      chart.destroy();
    },
  };
}
