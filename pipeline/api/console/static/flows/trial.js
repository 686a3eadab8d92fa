// A test run of the text in the editor: what each block makes of a message.

import { Refusal } from "../api.js";
import { action } from "../connection.js";
import { field, fill, h, panel, problemLine } from "../dom.js";

const SAMPLE = '{"temperature": 21.5, "status": "running"}';
const DROPPED = {
  duplicate: "it is a duplicate",
  too_old: "it is too old",
  no_values: "it has no values",
  key_cap: "the plan has no room for its keys",
};

function verdict({ error, saved_as, dropped, skipped_keys }) {
  if (error) return h("p.verdict.failed", {}, `Would become a dead letter: ${error}`);
  if (dropped) return h("p.verdict", {}, `Would not be stored: ${DROPPED[dropped]}`);
  if (!saved_as) return h("p.verdict", {}, "Would not be saved");
  const without = skipped_keys.length ? `, without keys that the plan has no room for: ${skipped_keys.join(", ")}` : "";
  return h("p.verdict.saved", {}, `Would be saved as ${saved_as}${without}`);
}

function step({ line, block, outcome, values }) {
  const title = h(
    "p.tools.apart",
    {},
    h("span", {}, h("strong", {}, block), ` → ${outcome}`),
    h("span.note", {}, `line ${line}`),
  );
  return h("li", {}, title, values && h("p.muted", {}, h("code", {}, JSON.stringify(values))));
}

const report = (record) => h("div", {}, verdict(record), h("ol.entries", {}, record.steps.map(step)));

/** The payload goes as it was typed, since parsing would round its long integers. */
function bodyOf(payload, rest) {
  try {
    JSON.parse(payload);
  } catch (error) {
    throw new Refusal(400, `The payload is not JSON: ${error.message}`);
  }
  return `{"payload": ${payload}, ${JSON.stringify(rest).slice(1)}`;
}

/** `start` is the button that runs it. */
export function trialPanel(api, path, source, start) {
  const payload = h("textarea", { rows: 4, spellcheck: "false", autocapitalize: "off" }, SAMPLE);
  const device = h("input", { value: "test", required: true });
  const kind = h("select", {}, h("option", {}, "telemetry"), h("option", {}, "attributes"));
  const [results, problem] = [h("div.stack.results", { role: "status" }), problemLine()];

  const onsubmit = action(problem, async () => {
    fill(results);
    const body = bodyOf(payload.value, { flow: source.value, device: device.value, kind: kind.value });
    const { records } = await api.call(`${path}/test`, { method: "POST", body, exact: true });
    fill(results, records.map(report));
  });

  const run = h("div.tools.apart", {}, h("span.note", {}, "A test run stores and counts nothing."), start);
  const sender = h("div.pair", {}, field("Device", device), field("Kind", kind));
  return panel(
    "Test run",
    null,
    h("form.stack", { onsubmit }, field("Payload, as a device would post it", payload), sender, run, problem, results),
  );
}
