// One key's chart: its average, in a band from its minimum to its maximum. Each key has its own scale.

import { h, write } from "../dom.js";
import { compact, moment, rounded } from "../format.js";
import { colour, plot } from "../plot.js";

const FEW_POINTS = 40;

function tick(number) {
  const size = Math.abs(number);
  if (size >= 1e15 || (size > 0 && size < 1e-5)) return number.toExponential(1);
  const text = String(+number.toPrecision(12));
  return size >= 1e6 && +number.toPrecision(3) === number ? compact(number) : text;
}

/** A line cannot show a point that has no neighbour, so those get dots, as do all of a few. */
function dotted({ data: [, averages] }) {
  const alone = (at) => averages[at - 1] == null && averages[at + 1] == null;
  return [...averages.keys()].filter((at) => averages[at] != null && (averages.length <= FEW_POINTS || alone(at)));
}

function readout([times, averages, highs, lows], at) {
  if (averages[at] != null) {
    const spread = lows[at] < highs[at] ? ` (${lows[at]} to ${highs[at]})` : "";
    return `${moment(times[at])} · ${spread ? rounded(averages[at]) : lows[at]}${spread}`;
  }
  const known = (column) => column.filter((value) => value != null);
  return times.length
    ? `min ${Math.min(...known(lows))} · max ${Math.max(...known(highs))}`
    : "no numbers in this range";
}

export function trace(key, slot, onZoom) {
  const shade = `--series-${slot}`;
  const figures = h("span.note");
  const edge = { stroke: "transparent", points: { show: false } };
  let range = [0, 1];

  const { element, chart, remove } = plot({
    height: 170,
    scales: { x: { range: () => range } },
    y: {
      values: (_, ticks) => ticks.map(tick),
      size: (_, labels) => Math.max(52, ...(labels ?? []).map((label) => 7 * label.length + 10)),
    },
    series: [
      {},
      { stroke: colour(shade), width: 1.5, points: { show: false, filter: dotted, size: 5, fill: colour(shade) } },
      edge,
      edge,
    ],
    bands: [{ series: [2, 3], fill: colour(shade, "38") }],
    cursor: { y: false, sync: { key: "history" }, drag: { setScale: false, dist: 6 }, bind: { dblclick: () => null } },
    hooks: {
      setCursor: [({ data, cursor }) => write(figures, readout(data, cursor.idx))],
      setSelect: [
        ({ select: { left, width } }) => {
          if (width) onZoom(chart.posToVal(left, "x"), chart.posToVal(left + width, "x"));
          chart.setSelect({ width: 0 }, false);
        },
      ],
    },
  });

  return {
    element: h(`figure.trace.series-${slot}`, {}, h("figcaption", {}, h("h3", {}, key), figures), element),
    remove,
    draw(data, { from, to }) {
      range = [from, to];
      chart.setData(data);
      write(figures, readout(data, chart.cursor.idx));
      element.ariaLabel = `Chart of ${key}: ${readout(data)}`;
    },
  };
}
