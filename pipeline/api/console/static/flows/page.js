// An organisation's flows: an editor for one, beside its test run.

import { link } from "../address.js";
import { reaching, segment } from "../api.js";
import { action, keepFresh } from "../connection.js";
import { button, confirmed, field, fill, h, heading, panel, problemLine, write } from "../dom.js";
import { moment } from "../format.js";
import { trialPanel } from "./trial.js";

const ROOT = "root";
const YAML = "application/yaml";

/** Unsaved text outlives a visit to another page, and a reload. */
function draftOf(org, name) {
  const slot = `tidemark.draft.${org}/${name}`;
  return {
    read: () => sessionStorage.getItem(slot),
    keep: (text) => (text === null ? sessionStorage.removeItem(slot) : sessionStorage.setItem(slot, text)),
  };
}

function newFlowForm() {
  const name = h("input", { required: true, placeholder: "A profile’s name", "aria-label": "Profile of a new flow" });
  const onsubmit = (event) => {
    event.preventDefault();
    location.assign(link("flows", { name: name.value }));
  };
  return h("form.tools", { onsubmit }, name, h("button", {}, "New flow"));
}

function provenance(flow) {
  if (!flow) return "Not saved yet. It starts as a copy of root.";
  return flow.saved_at ? `Version ${flow.version}, saved ${moment(flow.saved_at)}.` : "The default flow.";
}

export function flowsPage({ api, org, query, leaving, manages }) {
  const name = query.get("name") || ROOT;
  const [path, draft] = [`/flows/${segment(name)}`, draftOf(org.id, name)];
  let saved, flow;

  const source = h("textarea.editor", {
    rows: 18,
    wrap: "off",
    spellcheck: "false",
    autocapitalize: "off",
    disabled: true,
  });
  const choice = h("select", {
    "aria-label": "Flow",
    onchange: () => location.assign(link("flows", { name: choice.value })),
  });
  const [problem, status] = [problemLine(), h("p.note", { role: "status" })];
  const warning = problemLine();
  const discard = button("Discard changes", () => edited((source.value = saved)), { hidden: true });
  const save = button("Save", action(problem, put), { class: "solid", hidden: true });
  const remove = button(name === ROOT ? "Restore default" : "Delete", action(problem, erase), {
    class: "danger",
    hidden: true,
  });
  const runTest = h("button", { disabled: true }, "Run test"); // Until the editor has its text.
  source.addEventListener("input", edited);

  function edited() {
    const changed = source.value !== saved;
    draft.keep(changed ? source.value : null);
    [discard.hidden, save.hidden, remove.hidden] = [!changed, !manages, !(manages && flow?.saved_at)];
    write(status, changed ? "Unsaved changes. The test run uses them." : provenance(flow));
  }

  async function put() {
    const answer = await api.call(path, { method: "PUT", body: source.value, type: YAML });
    write(warning, answer.warning ? `Saved, but ${answer.warning}.` : "");
    reload();
  }

  async function erase() {
    const [title, effect] =
      name === ROOT
        ? ["Restore the default flow?", "It saves all telemetry and attributes as they are sent."]
        : [`Delete the flow ${name}?`, "Devices of this profile will run root."];
    if (!(await confirmed(title, effect, name === ROOT ? "Restore" : "Delete flow"))) return;
    await api.call(path, { method: "DELETE" });
    draft.keep(null);
    write(warning, "");
    if (name === ROOT) reload();
    else location.replace(link("flows"));
  }

  const reload = keepFresh(leaving, problem, async (signal) => {
    const { flows } = await api.call("/flows", { signal });
    flow = flows.find((each) => each.name === name);
    const response = await api.request(flow ? path : `/flows/${ROOT}`, { accept: YAML, signal });
    saved = (await reaching(response.text())).replaceAll(/\r\n?/g, "\n"); // As a text area holds it.
    const names = new Set([...flows.map((each) => each.name), name]);
    fill(
      choice,
      [...names].map((each) => h("option", { value: each, selected: each === name }, each)),
    );
    Object.assign(source, { value: draft.read() ?? saved, disabled: false });
    runTest.disabled = false;
    edited();
  });

  const who = name === ROOT ? "every device whose profile has no flow of its own" : `devices with the profile ${name}`;
  const editor = h(
    "div.stack",
    {},
    field(`Steps in YAML, for ${who}`, source),
    problem,
    warning,
    h("div.tools.apart", {}, status, h("div.tools", {}, remove, discard, save)),
  );
  return [
    heading("Flows", manages && newFlowForm()),
    h("div.columns", {}, panel("Editor", choice, editor), trialPanel(api, path, source, runTest)),
  ];
}
