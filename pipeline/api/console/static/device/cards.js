// A card for each key's latest value. A number's card puts it on the chart or takes it off.

import { button, empty, fill, h, write } from "../dom.js";
import { ago, count, moment, SECOND, valueText } from "../format.js";

const AT_FIRST = 18;
const SUGGESTED_KEYS = 2;
const NARROW_KEY_LETTERS = 12;
const NARROW_VALUE_LETTERS = 7;
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

function card(key, view) {
  let long = key.length > NARROW_KEY_LETTERS;
  const [value, when] = [h("span.value"), h("span.note")];
  const element = h("button.card", { type: "button" }, h("span.key", { title: key }, key), value, when);
  element.addEventListener("click", () => element.ariaDisabled || view.toggle(key));
  return {
    element,
    show(latest) {
      const slot = view.slots.get(key);
      const chartable = typeof latest.value === "number" || slot !== undefined;
      const text = valueText(latest.value);
      long ||= text.length > NARROW_VALUE_LETTERS; // It never narrows again, so the grid holds still.
      const kinds = [slot !== undefined && `series-${slot}`, !chartable && "plain", long && "long"];
      element.className = ["card", ...kinds.filter(Boolean)].join(" ");
      element.ariaPressed = chartable ? String(slot !== undefined) : null;
      element.ariaDisabled = chartable ? null : "true";
      write(value, (value.title = text));
      write(when, ago(latest.ts));
      when.title = moment(latest.ts);
    },
  };
}

/** Give `update` the values as they come. */
export function cards(view, leaving) {
  const latest = new Map();
  const made = new Map();
  let [shown, most] = [[], AT_FIRST];

  const grid = h("div.cards");
  const search = h("input", {
    type: "search",
    placeholder: "Find a key",
    "aria-label": "Find a key",
    oninput: arrange,
  });
  const more = button("Show more", () => arrange((most *= 4)));
  const tally = h("span.note");
  const tools = h("div.tools", { hidden: true }, search, more, tally);
  const nothing = empty("No values are stored. The device has sent no telemetry, or its flow saves none.");

  function arrange() {
    const wanted = search.value.toLowerCase();
    const found = [...latest.keys()].filter((key) => key.toLowerCase().includes(wanted)).sort(byName);
    shown = found.filter((key, at) => at < most || view.slots.has(key));
    for (const key of shown) if (!made.has(key)) made.set(key, card(key, view));
    const focused = document.activeElement;
    fill(grid, latest.size ? shown.map((key) => made.get(key).element) : nothing);
    if (grid.contains(focused)) focused.focus({ preventScroll: true });
    tools.hidden = latest.size <= AT_FIRST;
    more.hidden = shown.length === found.length;
    write(tally, `${count(shown.length)} of ${count(latest.size)} keys`);
    paint();
  }

  function paint() {
    for (const key of shown) made.get(key).show(latest.get(key));
  }

  function update(values) {
    const known = latest.size;
    for (const { key, ts, value } of values) {
      latest.set(key, { ts, value });
      view.newest = Math.max(view.newest, ts);
    }
    if (!view.chosen) {
      const numbers = [...latest.keys()].filter((key) => typeof latest.get(key).value === "number");
      view.suggest(numbers.sort(byName).slice(0, SUGGESTED_KEYS));
    }
    if (latest.size > known || !latest.size) arrange();
    else paint();
  }

  const ageing = setInterval(paint, SECOND);
  leaving.addEventListener("abort", () => clearInterval(ageing));
  view.addEventListener("change", paint);
  return { element: h("section.stack", { "aria-label": "Latest values" }, tools, grid), update, latest };
}
