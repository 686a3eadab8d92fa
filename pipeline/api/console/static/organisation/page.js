// An organisation's usage, keys and dead letters.

import { link } from "../address.js";
import { keepFresh } from "../connection.js";
import { empty, figure, h, heading, panel, problemLine, refill, table } from "../dom.js";
import { age, count, plural, SECOND } from "../format.js";
import { usagePanel } from "./usage.js";

const REFRESH_MS = 10 * SECOND;
const KEYS_SHOWN = 60;
const LETTERS_SHOWN = 8;

/** A panel whose contents are what `draw` makes of a call's answer. */
function fed(title, leaving, ask, draw) {
  const [body, problem] = [h("div"), problemLine()];
  keepFresh(leaving, problem, async (signal) => {
    refill(body, draw(await ask(signal)));
    return REFRESH_MS;
  });
  return panel(title, null, problem, body);
}

function keys({ keys, total, max_keys }) {
  const full = total >= max_keys;
  return [
    h("dl.figures", {}, figure("In use", `${count(total)} of ${count(max_keys)}`)),
    h("meter", { value: total, max: max_keys, high: 0.9 * max_keys, optimum: 0, "aria-label": "Keys against the cap" }),
    h(
      "div.chips",
      {},
      keys.map(({ key }) => h("code", {}, key)),
    ),
    total > keys.length && h("p.note", {}, `And ${count(total - keys.length)} more.`),
    full && h("p.problem", {}, "The cap is reached: values with a new key are not stored."),
  ];
}

function letters({ reasons, dead_letters }) {
  const counted = Object.entries(reasons).sort(([, a], [, b]) => b - a);
  if (!counted.length) return empty("None. Every message could be stored.");
  const share = (letters) => h("meter", { value: letters, max: counted[0][1], "aria-hidden": "true" });
  const rows = counted.map(([reason, letters]) => [h("code", {}, reason), share(letters), count(letters)]);
  const newest = dead_letters.map(({ arrived_at, device, reason, detail }) =>
    h(
      "li",
      {},
      h(
        "p.tools.apart",
        {},
        h("span", {}, device && h("a", { href: link("device", { id: device }) }, device), " ", h("code", {}, reason)),
        age(arrived_at),
      ),
      h("p.note", {}, detail),
    ),
  );
  return [
    h(
      "div.reasons",
      {},
      table(
        [
          ["Reason", "tight"],
          ["", "share"],
          ["Letters", "end tight"],
        ],
        rows,
      ),
    ),
    h("h3.note", {}, "Newest"),
    h("ol.entries", {}, newest),
  ];
}

export function organisationPage({ api, org, leaving }) {
  const retention = org.retention_days ? `for ${plural(org.retention_days, "day")}` : "for ever";
  const raw = plural(Math.min(org.raw_days, org.retention_days ?? Infinity), "day");
  const ask = (path, limit) => (signal) => api.call(path, { query: { limit }, signal });
  return [
    heading(org.id, h("span.muted", {}, `Hourly and daily history is kept ${retention}, and raw rows for ${raw}`)),
    usagePanel(api, org, leaving),
    h(
      "div.columns",
      {},
      fed("Keys", leaving, ask("/keys", KEYS_SHOWN), keys),
      fed("Dead letters", leaving, ask("/dead-letters", LETTERS_SHOWN), letters),
    ),
  ];
}
