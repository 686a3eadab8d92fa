// Numbers, values and times for people, in the browser's time zone.

import { h } from "./dom.js";

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const YEAR = 365 * DAY;

const UNITS = Object.entries({ year: YEAR, day: DAY, hour: HOUR, minute: MINUTE, second: SECOND });
const formatter = (options) => new Intl.DateTimeFormat(undefined, { hourCycle: "h23", ...options }).format;

export const count = new Intl.NumberFormat().format;
export const compact = new Intl.NumberFormat(undefined, { notation: "compact", maximumSignificantDigits: 3 }).format;
export const moment = formatter({ dateStyle: "medium", timeStyle: "medium" });
export const utcDay = formatter({ dateStyle: "medium", timeZone: "UTC" });
export const clock = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** A computed figure, such as an average. Stored values are shown whole, by `valueText`. */
export const rounded = (number) => String(Math.abs(number) >= 1e4 ? +number.toFixed(1) : +number.toPrecision(5));

export const valueText = (value) => (typeof value === "string" && value ? value : JSON.stringify(value));

export function duration(ms) {
  const [name, size] = UNITS.find(([, size]) => ms >= size) ?? ["millisecond", 1];
  return plural(Math.floor(ms / size), name);
}

export function ago(ts) {
  const ms = Date.now() - ts;
  if (Math.abs(ms) < 5 * SECOND) return "just now";
  return ms > 0 ? `${duration(ms)} ago` : `in ${duration(-ms)}`;
}

export function age(ts) {
  return ts == null ? "never" : h("time", { datetime: new Date(ts).toISOString(), title: moment(ts) }, ago(ts));
}

export const presence = (online) => h(`span.state.${online ? "on" : "off"}`, {}, online ? "Online" : "Offline");
