// History's rows as the columns that a chart draws: time, average, maximum, minimum.

import { DAY, HOUR, MINUTE, SECOND } from "../format.js";

const BIN_SIZES = [
  ...[1, 10, 100],
  ...[1, 2, 5, 10, 30].map((n) => n * SECOND),
  ...[1, 2, 5, 10, 15, 30].map((n) => n * MINUTE),
  ...[1, 2, 3, 6, 12].map((n) => n * HOUR),
  ...[1, 2, 7, 30, 90].map((n) => n * DAY),
];
const GAP_STEPS = 10;
const NEARBY_STEPS = 5;

const median = (numbers) => numbers.sort((a, b) => a - b)[numbers.length >> 1];

/** The round size that cuts `spanMs` into at most `most` bins. */
export function binSize(spanMs, most) {
  return BIN_SIZES.find((size) => spanMs / size <= most) ?? BIN_SIZES.at(-1);
}

function figures({ ts, values }, key, raw) {
  if (!Object.hasOwn(values, key)) return [];
  const value = values[key];
  if (!raw) return [{ ...value, ts }];
  return typeof value === "number" ? [{ ts, sum: value, count: 1, min: value, max: value }] : [];
}

/** A bin keeps its extremes, so a spike survives however many rows share it. */
function merged(points, binMs) {
  const bins = [];
  for (const point of points) {
    const last = bins.at(-1);
    if (last && Math.floor(last.ts / binMs) === Math.floor(point.ts / binMs)) {
      last.sum += point.sum;
      last.count += point.count;
      last.min = Math.min(last.min, point.min);
      last.max = Math.max(last.max, point.max);
    } else bins.push(point);
  }
  return bins;
}

/** The line breaks where the device was silent for much longer than was usual at the time. */
function withGaps(bins) {
  const steps = bins.slice(1).map((bin, at) => bin.ts - bins[at].ts);
  const usual = (at) => median(steps.slice(Math.max(at - NEARBY_STEPS, 0), at + NEARBY_STEPS + 1));
  return bins.flatMap((bin, at) => (steps[at] > GAP_STEPS * usual(at) ? [bin, { ts: bin.ts + 1 }] : [bin]));
}

export function columns({ rows, resolution }, key, binMs) {
  const points = rows.flatMap((row) => figures(row, key, resolution === "raw"));
  const bins = withGaps(merged(points, binMs));
  return [
    bins.map((bin) => bin.ts),
    bins.map((bin) => (bin.count ? bin.sum / bin.count : null)),
    bins.map((bin) => bin.max ?? null),
    bins.map((bin) => bin.min ?? null),
  ];
}
