// One device: its state, live values, history, recent events and attributes.

import { here, link } from "../address.js";
import { action, keepFresh } from "../connection.js";
import { button, confirmed, empty, fill, h, heading, panel, problemLine, refill, table } from "../dom.js";
import { age, presence, SECOND, valueText } from "../format.js";
import { watch } from "../live.js";
import { cards } from "./cards.js";
import { historyPanel } from "./history.js";
import { recentPanel } from "./recent.js";
import { View } from "./view.js";

function attributesPanel(device, leaving) {
  const [list, problem] = [h("div.scrolling"), problemLine()];
  keepFresh(leaving, problem, async (signal) => {
    const attributes = Object.entries(await device.call("/attributes", { exact: true, signal }));
    const rows = attributes.map(([key, { ts, value }]) => [key, valueText(value), age(ts)]);
    const columns = [["Key", "muted"], ["Value"], ["Sent", "end tight muted wide"]];
    refill(list, rows.length ? table(columns, rows) : empty("The device has sent no attributes."));
    return 5 * SECOND;
  });
  return panel("Attributes", null, problem, list);
}

function contents(api, view, leaving) {
  const [device, values, problem] = [api.device(view.device), cards(view, leaving), problemLine()];
  keepFresh(leaving, problem, (signal, connected) =>
    watch(api, view.device, signal, (moved) => {
      connected();
      values.update(moved);
    }),
  );
  return [
    problem,
    values.element,
    historyPanel(device, view, leaving),
    h("div.columns", {}, recentPanel(device, view, values.latest, leaving), attributesPanel(device, leaving)),
  ];
}

export function devicePage({ api, query, leaving, manages }) {
  const id = query.get("id");
  if (!id) return [heading("Not found"), empty("The address names no device.")];
  const [state, body, problem, failure] = [h("span.facts.muted"), h("div.stack"), problemLine(), problemLine()];
  let shown = null;

  const remove = button(
    "Delete",
    action(failure, async () => {
      const loss = "Its history, latest values, attributes and token go for good. If it sends again, it starts empty.";
      if (!(await confirmed(`Delete ${id}?`, loss, "Delete device"))) return;
      await api.device(id).call("", { method: "DELETE" });
      location.replace(link("devices"));
    }),
    { class: "danger", hidden: true },
  );

  // The contents last as long as the device does. It may be deleted elsewhere, or have yet to send.
  function exists(present) {
    remove.hidden = !(present && manages);
    if (present === Boolean(shown)) return;
    shown?.abort();
    shown = present ? new AbortController() : null;
    fill(state);
    fill(body, present && contents(api, new View(here().query), AbortSignal.any([leaving, shown.signal])));
  }

  keepFresh(leaving, problem, async (signal) => {
    const { online, last_seen, profile } = await api
      .device(id)
      .call("", { signal })
      .catch((error) => {
        if (error.status === 404) exists(false);
        throw error;
      });
    exists(true);
    refill(
      state,
      presence(online),
      h("span", {}, "Last seen ", age(last_seen)),
      profile && h("span", {}, `Profile ${profile}`),
    );
    return 3 * SECOND;
  });

  return [heading(id, state, h("div.tools", {}, remove)), problem, failure, body];
}
