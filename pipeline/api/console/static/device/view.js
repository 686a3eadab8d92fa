// What a device's chart shows: which keys, over which time. It lives in the page's address.

import { remember } from "../address.js";
import { DAY, HOUR, MINUTE, SECOND, YEAR } from "../format.js";

export const SPANS = new Map(
  Object.entries({
    "15m": 15 * MINUTE,
    "1h": HOUR,
    "6h": 6 * HOUR,
    "24h": DAY,
    "3d": 3 * DAY,
    "30d": 30 * DAY,
    "1y": YEAR,
    "5y": 5 * YEAR,
  }),
);
const DEFAULT_SPAN = "24h";
const LONGEST_MS = 60 * YEAR;
const COLOURS = [0, 1, 2, 3, 4, 5];

/** Fires `change`. */
export class View extends EventTarget {
  /** Each charted key's colour. */
  slots = new Map();
  /** The newest reading's time, which may be ahead of the browser's clock. */
  newest = 0;

  constructor(query) {
    super();
    this.device = query.get("id");
    this.span = SPANS.has(query.get("span")) ? query.get("span") : DEFAULT_SPAN;
    const [from, to] = [Number(query.get("from")), Number(query.get("to"))];
    this.fixed = from >= 0 && to > from && to < Date.now() + DAY ? { from, to } : null;
    this.chosen = query.has("key");
    for (const key of query.getAll("key")) this.#add(key);
  }

  get keys() {
    return [...this.slots.keys()];
  }

  get range() {
    return this.fixed ?? { from: this.#now - SPANS.get(this.span), to: this.#now };
  }

  get #now() {
    return Math.max(Date.now(), this.newest + 1);
  }

  /** Until the person chooses, chart these keys, and where the readings are. */
  suggest(keys) {
    if (this.chosen || !keys.length) return;
    for (const key of keys) this.#add(key);
    if (!this.fixed && this.newest < this.range.from) this.showNewest();
    else this.#changed();
  }

  toggle(key) {
    if (!this.slots.delete(key)) this.#add(key);
    this.#changed();
  }

  /** A span that ends now, and moves with the clock. */
  follow(span) {
    [this.span, this.fixed] = [span, null];
    this.#changed();
  }

  showNewest() {
    const spanMs = SPANS.get(this.span);
    this.show(this.newest - 0.95 * spanMs, this.newest + 0.05 * spanMs);
  }

  show(from, to) {
    const spanMs = Math.round(Math.min(Math.max(to - from, SECOND), LONGEST_MS));
    const end = Math.min(Math.round(Math.max(from, 0)) + spanMs, this.#now);
    this.fixed = { from: Math.max(end - spanMs, 0), to: end };
    this.#changed();
  }

  /** Move each end by a share of the span. */
  shift(fromShare, toShare) {
    const { from, to } = this.range;
    this.show(from + fromShare * (to - from), to + toShare * (to - from));
  }

  /** When every colour is taken, the key that was chosen first makes room. */
  #add(key) {
    if (this.slots.size === COLOURS.length) this.slots.delete(this.keys[0]);
    const taken = [...this.slots.values()];
    this.slots.set(
      key,
      COLOURS.find((slot) => !taken.includes(slot)),
    );
  }

  #changed() {
    this.chosen ||= this.slots.size > 0;
    remember({ id: this.device, key: this.keys, span: this.span, ...this.fixed });
    this.dispatchEvent(new Event("change"));
  }
}
